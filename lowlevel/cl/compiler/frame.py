"""Lays out a kernel of chains: the steps of their stages, and the barriers between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from .templates import render
from .tiling import Steps, Task

# The parameters of a stage's section, among them the function for each step that it has.
Stage: TypeAlias = Mapping[str, Any]


def steps_of(task: Task) -> tuple[str, ...]:
    return ("finish",) if task.steps is Steps.MAP else ("gather", "merge", "finish")


def kernel(name: str, chains: Sequence[Sequence[Stage]], threads: int, scratch: int, opening: str) -> str:
    """All chains take their first stages together, then their second, and so on."""
    turns = [[chain[i] for chain in chains if i < len(chain)] for i in range(max(map(len, chains)))]
    stages = opening + f"\n{render('BARRIER')}\n".join(map(_turn, turns))
    return render(
        "CHAINS", {"kernel": name, "threads": threads, "scratch": max(scratch, 1), "stages": stages}
    )


def _turn(stages: Sequence[Stage]) -> str:
    lines = []
    for step in ("gather", "merge"):
        if calls := _calls(stages, step):
            lines += [*calls, render("BARRIER")]
    if (chunks := max(stage["chunks"] for stage in stages)) > 1:
        lines = [render("CHUNKS", {"chunks": chunks, "steps": "\n".join(lines)})]
    return "\n".join([*lines, *_calls(stages, "finish")])


def _calls(stages: Sequence[Stage], step: str) -> list[str]:
    return [render("BRANCH", {**stage, "step": stage[step]}) for stage in stages if step in stage]
