"""Which ops a delegate left to the CPU, and why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from ...lowlevel.model import Model, ops
from ...lowlevel.model.calls import called
from ...lowlevel.model.constants import unpacks_constant
from ...lowlevel.runners import RunnerInfo
from ..catalogue.logs import NEVER, known_refusal, ops_left
from ..device.agent import Agent, Stopped
from ..result import Fallback, LeftOp, Result
from ..status import Status
from .arithmetic import arithmetic
from .forced import are_forced
from .offers import Offers

MOST_BUILDS = 200  # of single ops, for one graph


def with_fallback(
    result: Result, agent: Agent, model: Model, info: RunnerInfo
) -> tuple[Result, Stopped | None]:
    """It builds single ops on `agent`, and also returns a crash among those that needed an earlier model."""
    partitions, count = info.partitions or None, info.total_ops - info.delegated_ops
    if info.cpu_ops is None or count <= 0:
        return replace(result, fallback=Fallback(partitions=partitions)), None
    offers, share = Offers(agent, model, result.backend), None
    left = list(_explained(offers, model, info.cpu_ops, info.log))
    if inside := count - len(left):
        found = list(_in_subgraphs(agent, model, result.backend, info.cpu_ops))
        if len(found) == inside:
            left += found
        else:
            result = result.noting(
                f"{inside} of the ops on the CPU are in subgraphs, and can't be told apart"
            )
    work = [[arithmetic(graph, op) for op in graph.ops] for graph in model.graphs]
    if (total := sum(map(sum, work))) and len(left) == count:
        share = sum(work[op.subgraph][op.index] for op in left) / total
    if forced := len(left) == count and are_forced(model, left):
        left = [structs.replace(op, rewrite=None) for op in left]
    return replace(result, fallback=Fallback(left, partitions, share, forced)), offers.earlier_crash


def _in_subgraphs(agent: Agent, model: Model, spec: str, left: Sequence[int]) -> Iterator[LeftOp]:
    """TFLite's plans don't say which subgraph they are for, so each is offered as a model of its own."""
    for number in called(model.graphs, [model.graph.ops[index] for index in left]):
        part = model.part(model.graphs[number])
        try:
            info = agent.open(part, spec)
            indices, log = info.cpu_ops or (), info.log
        except Stopped as stop:
            indices, log = tuple(range(len(part.graph.ops))), stop.reason
        for entry in _explained(Offers(agent, part, spec), part, indices, log):
            yield structs.replace(entry, subgraph=number)


def _explained(offers: Offers, model: Model, indices: Sequence[int], log: str) -> Iterator[LeftOp]:
    said = ops_left(model, log)
    for index in indices:
        yield left_op(offers, index, said.get(offers.graph.ops[index].name, []))


def left_op(offers: Offers, index: int, said: Sequence[str] = ()) -> LeftOp:
    """`said` is what the delegate said of this kind of op, without telling which one it meant."""
    name = offers.graph.ops[index].name
    (refused, why), known = _why(offers, index, said), None
    if refused and NEVER not in said:
        known = (
            offers.alone(index).refusal.entry if offers.knows(index) else known_refusal([], "\n".join(said))
        )
    return LeftOp(index, name, why, refused, known.rewrite if known else None)


def _why(offers: Offers, index: int, said: Sequence[str]) -> tuple[bool, str]:
    """Whether the op itself is refused, and in words."""
    graph, op = offers.graph, offers.graph.ops[index]
    tried = graph.consumers.get(op.outputs[0], [index])[0] if unpacks_constant(graph, op) else index
    if NEVER in said:
        return True, f"the delegate says: {NEVER}"
    if not offers.can_stand_alone(tried) or not (offers.builds < MOST_BUILDS or offers.knows(tried)):
        if said:
            return True, f"the delegate says of this kind of op: {said[0]}"
        return False, "not tried alone, and the delegate gave no reason"
    answer = offers.alone(tried)
    if answer.stop is not None and answer.stop.status != Status.UNSUPPORTED:
        return True, f"alone, it ends in {answer.stop.status}: {answer.stop.reason}"
    if answer.stop is not None and tried != index:
        return False, "it unpacks a weight for an op that is refused alone"
    if answer.stop is None and op.name not in answer.left:
        return False, "accepted alone, but outside the partition"
    if words := answer.refusal.words_for(op.name):
        return True, f"refused alone: {words}"
    if ops.callees(op):
        return True, "refused alone; the subgraphs that it calls are offered apart"
    return True, "refused alone, and the delegate gave no reason"
