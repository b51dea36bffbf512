"""Adds the explanations to a result."""

from __future__ import annotations

from collections.abc import Sequence

from ....lowlevel.model import Graph
from ....lowlevel.model.graph import Array
from ...device.agent import Agent, Stopped
from ...reports.result import Result
from ...verdict.status import Status
from ..trial import Trial
from .alone import may_be_untold, offer
from .fallback import explain_fallback
from .known_faults import matches
from .words import read_refusal

_MOST_SUSPECTS = 3


def explain(result: Result, trial: Trial, agent: Agent) -> None:
    """For a user's model. It may build the model again, or single ops of it, on `agent`."""
    model, stop = trial.model, trial.stop
    result.graph = [op.name for op in model.graph.ops]
    if trial.info is not None:
        explain_fallback(result, agent, model, trial.info)
    elif stop is not None and stop.status == Status.UNSUPPORTED:
        _ask_again(result, trial, stop, agent)
    for fault, index in list(matches(model.graph, result))[:_MOST_SUSPECTS]:
        op = f"op {index} ({model.graph.ops[index].name})"
        result.notes.append(f"{op} fits the known fault {fault.name}: {fault.words}; bisect can confirm it")


def _ask_again(result: Result, trial: Trial, stop: Stopped, agent: Agent) -> None:
    if may_be_untold(agent, trial.model, read_refusal(trial.model, f"{stop.reason}\n{stop.stderr}")):
        agent.restart()
        again = offer(agent, trial.model, trial.spec)
        if again.stop is not None and again.refusal.words:
            result.reason, result.stderr = again.refusal.words, again.stop.stderr
            result.log, result.rewrite = again.stop.reason, again.refusal.rewrite


def name_known_fault(result: Result, graph: Graph, result_of_graph: Result, inputs: Sequence[Array]) -> None:
    """`graph` holds just the ops that went wrong, so a fault that fits is the likely one."""
    for fault, _ in matches(graph, result_of_graph, inputs):
        result.known_fault = fault.name
        result.notes.append(f"it fits the known fault {fault.name}: {fault.words}")
        return
