"""Hands the ops that were seen to fail to the second opinions."""

from __future__ import annotations

from dataclasses import replace

from ..kernels.opinions import wants_opinions, with_opinions
from ..result import Result
from .parts import Part, Trials


def with_second_opinions(result: Result, trials: Trials) -> Result:
    """On the first culprit that a search or a piece has named."""
    if not wants_opinions(result) or (failure := trials.failure or _failing_piece(result, trials)) is None:
        return result
    part, seen = failure
    if seen is trials.whole:  # a model of one op, whose samples aren't the part's
        seen = trials.fault_in(part) or replace(seen, outputs=[])
    with trials.oracle(part) as oracle:
        return with_opinions(result, trials.agent, oracle, seen)


def _failing_piece(result: Result, trials: Trials) -> tuple[Part, Result] | None:
    if result.culprit is None:
        return None
    index = result.culprit.index
    if (piece := trials.expectations.oracle().interior.piece(index)) is None:
        return None
    parts = (Part(piece.model, piece.inputs(sample), (index,)) for sample in range(len(piece)))
    return next(((part, seen) for part in parts if (seen := trials.fault_in(part))), None)
