"""Narrows a failing list of ops down to the few that fail together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

Fails: TypeAlias = Callable[[Sequence[int]], bool]

_MOST_PRUNING_BUILDS = 24


def failing_window(ops: Sequence[int], fails: Fails) -> list[int]:
    """A run of `ops`, which fail as a whole, that fails but not without its first op.

    The shortest failing prefix gives the op where the fault shows. That op alone usually fails too; if not,
    the window grows backwards until it holds the op where the fault arises.
    """
    end = _first(lambda length: fails(ops[:length]), 0, len(ops))
    passing, length = 0, 1
    while length < end and not fails(ops[end - length : end]):
        passing, length = length, min(2 * length, end)
    length = _first(lambda length: fails(ops[end - length : end]), passing, length)
    return list(ops[end - length : end])


def _first(holds: Callable[[int], bool], no: int, yes: int) -> int:
    """A number in (no, yes] that holds while the one before it doesn't. Unlike a sorted search, this ends
    on such a pair even if a fault fades and returns."""
    while yes - no > 1:
        middle = (no + yes) // 2
        no, yes = (no, middle) if holds(middle) else (middle, yes)
    return yes


def pruned(ops: Sequence[int], fails: Fails) -> list[int]:
    """Drops ever smaller groups of ops from the back, for as long as the rest still fails."""
    kept, size, builds = list(ops), len(ops) // 2, 0
    while size:
        end = len(kept)
        while end > 0 and builds < _MOST_PRUNING_BUILDS:
            start = max(end - size, 0)
            if rest := kept[:start] + kept[end:]:
                builds += 1
                kept = rest if fails(rest) else kept
            end = start
        size //= 2
    return kept
