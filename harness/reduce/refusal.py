"""From a model that a backend refuses to the ops that it refuses."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from msgspec import structs

from ...lowlevel.model import Graph
from ...lowlevel.model.constants import unpacks_constant
from ..delegation.fallback import left_op
from ..delegation.offers import Offers
from ..oracle.oracle import NoReference
from ..result import Culprit, LeftOp, Result
from ..status import Status
from ..text import listed
from . import reproducer, search
from .parts import Trials

_MOST_COMBINATIONS = 3
_log = logging.getLogger(__name__)


def trace_refusal(trials: Trials) -> Result:
    """The whole model's result, with `refused_ops` and `culprit`."""
    whole, offers = trials.whole, Offers(trials.agent, trials.expectations.subject.model, trials.spec)
    graph = offers.graph
    ops = [
        i for i, op in enumerate(graph.ops) if offers.can_stand_alone(i) and not unpacks_constant(graph, op)
    ]
    found: dict[int, tuple[LeftOp, str]] = {}  # with the backend's own words
    stopping: dict[tuple[str, str], bool] = {}
    for count, index in enumerate(ops):
        known, left = offers.knows(index), left_op(offers, index)
        if not known:
            _log.info("op %d alone, %d of %d: %s", index, count + 1, len(ops), left.why)
        if left.refused:
            refusal, kind = offers.alone(index).refusal, (left.op, left.why)
            if kind not in stopping:
                stopping[kind] = refusal.whole or offers.stop_the_build([index])
            found[index] = structs.replace(left, stops_build=stopping[kind]), refusal.words
    rest = _add_combinations(found, offers, [i for i in ops if not (i in found and found[i][0].stops_build)])
    if not found:
        return whole.noting("no culprit: the backend takes every part of the model")
    refused = [_described(graph, left) for left, _ in found.values()]
    refused.sort(key=lambda op: (not op.stops_build, op.index))
    # Where the whole model's log gives a reason, the op with that reason is the one that it met first.
    first = min(
        refused,
        key=lambda op: (not op.stops_build, found[op.index][1] != whole.reason, op.shows_with is not None),
    )
    others = [op.index for op in refused if op is not first]
    culprit = Culprit(
        first.index,
        first.op,
        first.shows_with or [],
        others,
        rest,
        first.inputs,
        first.outputs,
        first.options,
    )
    reason = f"op {first.index}, {reproducer.spelled_out(graph, first.index)}, is {first.why}"
    whole = replace(whole, reason=reason, culprit=culprit, refused_ops=refused, rewrite=first.rewrite)
    return (
        whole
        if rest
        else whole.noting("without these ops the model is still refused, so there is more to find")
    )


def _add_combinations(found: dict[int, tuple[LeftOp, str]], offers: Offers, ops: list[int]) -> bool:
    """Adds the ops that stop the build only together. Returns whether the others are then rid of such."""

    @cache
    def tried(*kept: int) -> bool:
        answer = offers.together(kept)
        stopped = answer.stop is not None and (answer.refusal.whole or offers.stop_the_build(kept))
        _log.info("%d ops from %d to %d: %s", len(kept), kept[0], kept[-1], "refused" if stopped else "built")
        return stopped

    def stops(kept: Sequence[int]) -> bool:
        return bool(kept) and tried(*kept)

    for _ in range(_MOST_COMBINATIONS):
        if not stops(ops):
            break
        index, *helpers = search.pruned(search.failing_window(ops, stops), stops)
        answer = offers.together([index, *helpers])
        words = answer.refusal.words or (answer.stop.reason if answer.stop else "")
        beside = ", ".join(listed(offers.graph, [helper]) for helper in helpers)
        why = f"refused together with {beside}" if helpers else "refused beside any other op"
        left = LeftOp(index, offers.graph.ops[index].name, f"{why}: {words}", True, answer.refusal.rewrite)
        found[index] = structs.replace(left, stops_build=True, shows_with=helpers), words
        ops = [other for other in ops if other not in (index, *helpers)]
    return not stops(ops)


def _described(graph: Graph, left: LeftOp) -> LeftOp:
    op = graph.ops[left.index]
    inputs, outputs = (
        [{"dtype": graph.values[i].dtype, "shape": list(graph.values[i].shape)} for i in side if i >= 0]
        for side in (op.inputs, op.outputs)
    )
    return structs.replace(left, inputs=inputs, outputs=outputs, options=reproducer.set_options(op))


def with_reproducer(traced: Result, trials: Trials, out: str) -> Result:
    assert traced.culprit is not None
    try:
        part = trials.cutter.part([traced.culprit.index, *traced.culprit.shows_with])
        result = trials.check(part)
        if result.status == Status.PASS and result.delegated_ops == result.total_ops:
            return traced.noting("no reproducer: with the shapes that it has at run time, the op is accepted")
        return replace(traced, reproducer=reproducer.write(out, part, result, trials, traced.reason))
    except NoReference as error:
        return traced.noting(f"no reproducer: {error}")
