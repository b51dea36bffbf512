"""Picks inputs that move a model's outputs. On noise alone, many a model answers "nothing" every time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...lowlevel.model import Graph, Model, ops
from ...lowlevel.model.graph import Array
from ..reference.numbers import step_of
from ..reference.ops import RULES
from ..reference.rounding import exact
from .generate import Range, Recipe, Style, is_image

_PICTURES: tuple[Style, ...] = ("noise", "shapes", "smooth")
_NEAR_RANGES: tuple[Range | None, ...] = ((0.0, 1.0), None)
# Tried only while no output at all responds, since they may be far from what the model is made for.
_FAR_RANGES: tuple[Range, ...] = ((0.5, 2.0), (-8.0, 8.0), (0.0, 255.0), (-0.03, 0.03), (-255.0, 255.0))
_NEAR_TRIES, _DESPERATE_TRIES = 3, 12
_LIVELY_SHARE = 0.02
_MAP_SIZE, _LIVELY_MAP_SHARE = 20_000, 0.002


def usual_recipes(model: Model, count: int, seed: int) -> list[Recipe]:
    styles = _PICTURES if any(map(is_image, model.inputs)) else _PICTURES[:1]
    return [Recipe(seed, number, styles[number % len(styles)], strays=number == 2) for number in range(count)]


def explore(model: Model, recipes: Sequence[Recipe], truth: Callable[[Recipe], list[Array]]) -> list[Recipe]:
    """Further recipes, each of which moves an output that the first two of `recipes` leave idle."""
    floors = [_floor(model.graph, index) for index in model.graph.outputs]
    base = truth(recipes[0])

    def moved(outputs: list[Array], other: list[Array]) -> set[int]:
        return {i for i, floor in enumerate(floors) if _is_lively(outputs[i], other[i], floor)}

    second = truth(recipes[1])
    live, found = moved(base, second) | moved(second, base), []
    for tries, recipe in enumerate(_candidates(replace(recipes[1], number=-1))):
        if len(live) == len(floors) or (live and tries >= _NEAR_TRIES):
            break
        if gained := moved(truth(recipe), base) - live:
            live |= gained
            found.append(recipe)
    return found


def _candidates(like: Recipe) -> Iterator[Recipe]:
    near = _NEAR_TRIES + 1 if like.style == "noise" else _DESPERATE_TRIES
    spans = [*(_NEAR_RANGES[i % len(_NEAR_RANGES)] for i in range(near)), *_FAR_RANGES]
    # Their numbers don't depend on how many samples were asked for, and never meet those.
    return (replace(like, number=2**32 + i, range=span) for i, span in enumerate(spans))


def _floor(graph: Graph, index: int) -> float:
    """The least change that stands clear of the output's rounding, at any precision."""
    floor = 1e-3
    for _ in graph.ops:
        floor = max(floor, 4 * step_of(graph.values[index]))
        if index not in graph.producers or not (op := graph.ops[graph.producers[index]]).inputs:
            break
        if ops.has(op, ops.Trait.SATURATES):
            return max(floor, 2e-2)
        rule, data = RULES.get(op.name), ops.site(graph.values, op).having(ops.Role.DATA)
        hands_on = rule is not None and rule.error is exact and not rule.jumps
        if not data or not (hands_on or ops.has(op, ops.Trait.CONVERTS | ops.Trait.KEEPS_ORDER)):
            break
        index = data[0]
    return floor


def _is_lively(output: Array, other: Array, floor: float) -> bool:
    output, other = np.asarray(output, np.float64), np.asarray(other, np.float64)
    finite = np.isfinite(output)
    if not output.size or finite.mean() < 0.9:
        return False
    if output.shape != other.shape:
        return True
    with np.errstate(invalid="ignore"):
        size = np.abs(output)
        moving = finite & (size >= floor) & ~(np.abs(output - other) < np.maximum(floor, 0.02 * size))
    if output.ndim > 2 and output.size >= _MAP_SIZE:  # a few pixels of a mask drown in fp16's rounding
        return bool(moving.mean() >= _LIVELY_MAP_SHARE)
    # A classifier has few scores that aren't near zero.
    return bool(moving.sum() >= min(_LIVELY_SHARE * output.size, 8) or np.any(moving & (size >= 0.25)))
