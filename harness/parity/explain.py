"""Adds the explanations to a result."""

from __future__ import annotations

from collections.abc import Sequence

from ...lowlevel.model import Graph
from ...lowlevel.model.graph import Array
from ...lowlevel.runners.spec import split
from ..catalogue.entry import Kind
from ..catalogue.logs import names_no_op, read_refusal
from ..catalogue.matching import fitting, matches
from ..catalogue.refusals import XNNPACK_RANK
from ..delegation.fallback import MOST_BUILDS, explain_fallback
from ..delegation.offers import Offers, may_be_untold, offer
from ..device.agent import Agent, Stopped
from ..result import Result
from ..status import Status
from .decision import add_late_crash
from .trial import Trial

_MOST_SUSPECTS = 3


def explain(result: Result, trial: Trial, agent: Agent) -> None:
    """For a user's model. It may build the model again, or single ops of it, on `agent`."""
    model, stop = trial.model, trial.stop
    result.graph = [op.name for op in model.graph.ops]
    if trial.info is not None:
        if crash := explain_fallback(result, agent, model, trial.info):
            add_late_crash(result, trial, crash)
    elif stop is not None and stop.status == Status.UNSUPPORTED:
        _ask_again(result, trial, stop, agent)
        if names_no_op(stop.reason) and not read_refusal(model, f"{stop.reason}\n{stop.stderr}").words:
            _name_the_op(result, trial, stop, agent)
    for fault, index in list(matches(model.graph, result))[:_MOST_SUSPECTS]:
        op = f"op {index} ({model.graph.ops[index].name})"
        result.notes.append(
            f"{op} fits the known fault {fault.id}: {fault.description}. bisect can confirm it"
        )


def _ask_again(result: Result, trial: Trial, stop: Stopped, agent: Agent) -> None:
    if may_be_untold(agent, trial.model, read_refusal(trial.model, f"{stop.reason}\n{stop.stderr}")):
        agent.restart()
        again = offer(agent, trial.model, trial.spec)
        if again.stop is not None and again.refusal.words:
            result.reason, result.stderr = again.refusal.words, again.stop.stderr
            result.log, result.rewrite = again.stop.reason, again.refusal.hint


def _name_the_op(result: Result, trial: Trial, stop: Stopped, agent: Agent) -> None:
    """Offers the ops alone, those of the highest rank first, until one stops the build in the same way."""
    offers = Offers(agent, trial.model, trial.spec)
    graph = offers.graph

    def rank(index: int) -> int:
        op = graph.ops[index]
        return max(len(graph.values[i].shape) for i in (*op.inputs, *op.outputs) if i >= 0)

    for index in sorted(filter(offers.can_stand_alone, range(len(graph.ops))), key=rank, reverse=True):
        if offers.builds >= MOST_BUILDS:
            return
        alone = offers.alone(index).stop
        if alone is None or not names_no_op(alone.reason):
            continue
        op = f"op {index} ({graph.ops[index].name})"
        if split(trial.spec)[0] == "xnnpack" and rank(index) > XNNPACK_RANK:
            result.reason = f"rank {rank(index)} isn't supported for {op}: XNNPACK's limit is {XNNPACK_RANK}"
        else:
            operands = (graph.values[i] for i in graph.ops[index].inputs if i >= 0)
            forms = ", ".join(f"{value.dtype}{list(value.shape)}" for value in operands)
            result.reason = f"the delegate takes {op} of {forms}, and then fails to prepare it"
        known = fitting(graph, index, trial.spec, Kind.REFUSAL)
        result.log, result.rewrite = stop.reason, known[0].hint if known else None
        return


def name_known_fault(result: Result, graph: Graph, result_of_graph: Result, inputs: Sequence[Array]) -> None:
    """`graph` holds just the ops that went wrong, so a fault that fits is the likely one."""
    for fault, _ in matches(graph, result_of_graph, inputs):
        result.known_fault = fault.id
        result.notes.append(f"it fits the known fault {fault.id}: {fault.description}")
        return
