"""From a graph that failed to a named fault, confirmed in a fresh process and shrunk."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ...lowlevel.model.analysis import working_ops
from ..oracle.oracle import Oracle
from ..parity.explain import name_known_fault
from ..reduce import reproducer, search
from ..reduce.culprits import cutter_for, smallest
from ..reduce.parts import Part, Trials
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


def triage(grown: Grown, oracle: Oracle, trials: Trials, found_before: Collection[str]) -> TracedFault:
    whole, cutter = trials.whole, cutter_for(oracle, trials)
    seen: dict[tuple[int, ...], Result | None] = {}

    def fails(ops: Sequence[int]) -> bool:
        if ops and tuple(ops) not in seen:
            seen[tuple(ops)] = trials.fault_in(cutter.piece(ops))
        return seen.get(tuple(ops)) is not None

    # A crash while the graph grew was that of its last op.
    ops = cutter.ops[-1:] if whole.status == Status.CRASH and fails(cutter.ops[-1:]) else cutter.ops
    ops = search.pruned(search.failing_window(ops, fails), fails)
    if not fails(ops):
        return _not_repeated(whole)
    piece, result = cutter.piece(ops), seen[tuple(ops)]
    assert result is not None
    use = next(
        filter(None, (grown.uses.get(index) for op in ops for index in cutter.graph.ops[op].outputs)), None
    )
    name = _name(piece, result, use)
    if name in found_before:
        result.model = name
        return TracedFault(result, use)
    trials.agent.restart()  # what an earlier graph left behind must not be the cause
    if (result := trials.fault_in(piece)) is None:
        return _not_repeated(whole)
    is_sound = trials.is_sound(piece)
    if is_sound:
        piece, result = smallest(piece, result, trials)
    result.notes = []
    name_known_fault(result, piece.model.graph, result, piece.inputs)
    described = _described(name, piece, result)
    described.notes.append(
        f"{trials.control} " + ("gets it right" if is_sound else "doesn't get it right either")
    )
    own = result
    return TracedFault(
        described, use, lambda folder: reproducer.write(folder, piece, own, trials, described.reason)
    )


def _name(piece: Part, result: Result, use: OpUse | None) -> str:
    """It is the same for the same fault in other graphs and runs, as far as that can be told."""
    probe = Result("", result.backend, result.status)
    name_known_fault(probe, piece.model.graph, result, piece.inputs)
    if probe.known_fault:
        return f"fuzz/{probe.known_fault}"
    op, number_type = (use.op, use.number_type) if use else (piece.model.graph.ops[0].name, "any")
    kind = "wrong" if result.status in WRONG_NUMBERS else result.status
    return f"fuzz/{op}/{number_type}/{kind}" + ("-with-others" if len(piece.ops) > 1 else "")


def _described(name: str, piece: Part, result: Result) -> Result:
    graph = piece.model.graph
    listing = [reproducer.spelled_out(graph, index) for index in working_ops(graph)]
    described = replace(result, model=name, notes=list(result.notes))
    described.ops = [graph.ops[index].name for index in working_ops(graph)]
    described.reason = f"{', then '.join(listing)}: {result.reason}"
    return described


def _not_repeated(whole: Result) -> TracedFault:
    reason = f"{whole.model} failed once, and no part of it did again: {whole.reason}"
    return TracedFault(replace(whole, model=NOT_REPEATED, status=Status.FLAKY, reason=reason, ops=[]))
