"""From a graph that failed to a named fault, confirmed in a fresh process and shrunk."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from ...lowlevel.model.analysis import working_ops
from ..parity.explain import with_known_fault
from ..reduce import reproducer, search
from ..reduce.parts import Part, Trials
from ..reduce.shrink import smallest
from ..result import Result
from ..status import WRONG_NUMBERS, Status
from .features import OpUse
from .growing import Grown

NOT_REPEATED = "fuzz/not-repeated"


@dataclass(frozen=True)
class TracedFault:
    """`result` is named after the fault. Only that of a new fault has been confirmed and shrunk."""

    result: Result
    use: OpUse | None = None
    write: Callable[[str], str] | None = None  # a reproducer into a folder


def triage(grown: Grown, trials: Trials, found_before: Collection[str]) -> TracedFault:
    whole, cutter, fails = trials.whole, trials.cutter, trials.fails
    # A crash while the graph grew was that of its last op.
    ops = cutter.ops[-1:] if whole.status == Status.CRASH and fails(cutter.ops[-1:]) else cutter.ops
    ops = search.pruned(search.failing_window(ops, fails), fails)
    if (seen := trials.fault_of(ops)) is None:
        return _not_repeated(whole)
    part, made = cutter.part(ops), [index for op in ops for index in cutter.graph.ops[op].outputs]
    use = next(filter(None, map(grown.uses.get, made)), None)
    name = _name(part, _with_known_fault(seen, part, trials), use)
    if name in found_before:
        return TracedFault(replace(seen, model=name), use)
    if (confirmed := trials.confirmed(part)) is None:
        return _not_repeated(whole)
    is_sound = trials.is_sound(part)
    part, result = smallest(part, confirmed, trials) if is_sound else (part, confirmed)
    graph, working = part.model.graph, working_ops(part.model.graph)
    result = _with_known_fault(replace(result, notes=[]), part, trials)
    reason = f"{', then '.join(reproducer.spelled_out(graph, index) for index in working)}: {result.reason}"
    control = f"{trials.control} " + ("gets it right" if is_sound else "doesn't get it right either")
    named = replace(
        result.noting(control), model=name, reason=reason, ops=[graph.ops[i].name for i in working]
    )
    return TracedFault(named, use, lambda folder: reproducer.write(folder, part, result, trials, reason))


def _with_known_fault(result: Result, part: Part, trials: Trials) -> Result:
    tried, inputs, _ = trials.as_tried(part)
    return with_known_fault(result, part.model.part(tried), inputs)


def _name(part: Part, result: Result, use: OpUse | None) -> str:
    """It is the same for the same fault in other graphs and runs, as far as that can be told."""
    if result.known_fault:
        return f"fuzz/{result.known_fault}"
    op, number_type = (use.op, use.number_type) if use else (part.model.graph.ops[0].name, "any")
    kind = "wrong" if result.status in WRONG_NUMBERS else result.status
    return f"fuzz/{op}/{number_type}/{kind}" + ("-with-others" if len(part.ops) > 1 else "")


def _not_repeated(whole: Result) -> TracedFault:
    reason = f"{whole.model} failed once, and no part of it did again: {whole.reason}"
    return TracedFault(replace(whole, model=NOT_REPEATED, status=Status.FLAKY, reason=reason, ops=[]))
