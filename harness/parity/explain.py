"""Adds the explanations to a result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ..catalogue.entry import Kind
from ..catalogue.logs import names_no_op
from ..catalogue.matching import fitting, matches
from ..catalogue.refusals import XNNPACK_RANK
from ..delegation.fallback import MOST_BUILDS, with_fallback
from ..delegation.forced import is_all_forced
from ..delegation.offers import Offers, may_be_untold, offer
from ..device.agent import Agent, Stopped
from ..result import Fallback, Result
from ..status import Status
from ..text import listed
from .check import CheckedSubject
from .decision import with_late_crash
from .precompiled import naming_precompiled
from .trial import Trial


def explain(agent: Agent, checked: CheckedSubject) -> Result:
    """Says why ops were refused. It may build more on `agent`."""
    result, trial, model, stop = checked.result, checked.trial, checked.trial.model, checked.trial.stop
    if checked.expectations.subject.precompiled is not None:
        return result
    if trial.info is not None:
        result, crash = with_fallback(result, agent, model, trial.info)
        result = with_late_crash(result, trial, crash) if crash else result
    elif stop is not None and stop.status == Status.UNSUPPORTED:
        result = _asked_again(result, trial, agent)
        if names_no_op(stop.reason) and not trial.refusal.words:
            result = _naming_the_op(result, trial, stop, agent)
        if is_all_forced(model):
            result = replace(result, fallback=Fallback(cpu_ops_forced=True), rewrite=None)
    return naming_precompiled(result, model)


def _asked_again(result: Result, trial: Trial, agent: Agent) -> Result:
    if may_be_untold(agent, trial.model, trial.refusal):
        agent.restart()
        again = offer(agent, trial.model, trial.spec)
        if (stop := again.stop) is not None and (refusal := again.refusal).words:
            return replace(
                result, reason=refusal.words, stderr=stop.stderr, log=stop.reason, rewrite=refusal.rewrite
            )
    return result


def _naming_the_op(result: Result, trial: Trial, stop: Stopped, agent: Agent) -> Result:
    """Offers the ops alone, those of the highest rank first, until one stops the build in the same way."""
    offers = Offers(agent, trial.model, trial.spec)
    graph = offers.graph

    def rank(index: int) -> int:
        op = graph.ops[index]
        return max(len(graph.values[i].shape) for i in (*op.inputs, *op.outputs) if i >= 0)

    for index in sorted(filter(offers.can_stand_alone, range(len(graph.ops))), key=rank, reverse=True):
        if offers.builds >= MOST_BUILDS:
            break
        alone = offers.alone(index).stop
        if alone is None or not names_no_op(alone.reason):
            continue
        op = listed(graph, [index])
        if trial.spec.name == "xnnpack" and rank(index) > XNNPACK_RANK:
            reason = f"rank {rank(index)} isn't supported for {op}: XNNPACK's limit is {XNNPACK_RANK}"
        else:
            operands = (graph.values[i] for i in graph.ops[index].inputs if i >= 0)
            forms = ", ".join(f"{value.dtype}{list(value.shape)}" for value in operands)
            reason = f"the delegate takes {op} of {forms}, and then fails to prepare it"
        known = fitting(graph, index, trial.spec, Kind.REFUSAL)
        return replace(result, reason=reason, log=stop.reason, rewrite=known[0].rewrite if known else None)
    return result


def with_known_fault(result: Result, model: Model, inputs: Sequence[Array]) -> Result:
    """`model` holds just the ops that went wrong, so a fault that fits is the likely one."""
    for fault, _ in matches(model.graphs, result, inputs):
        return fault.put_on(result).noting(f"it fits the known fault {fault.id}: {fault.description}")
    return result
