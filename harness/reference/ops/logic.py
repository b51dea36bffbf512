"""Comparisons, selections, and ops on booleans and bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....lowlevel.model.graph import Array
from ..intervals import corners, is_point, rising, scrambling, unknown_where, widened
from ..numbers import step_of
from ..rounding import exact
from ..rule import BoundsRule, Interval, Rule, Traced

# Integer kernels compare real numbers with this many in the last place, whatever the steps are.
_FIXED_POINT = 2.0**-8


def _shared_step(node: Traced) -> float:
    """The step of both operands, if they have one that every kernel tells apart."""
    first, second = (node.values[index] for index in node.operands)
    return (
        step_of(first)
        if first.quantization == second.quantization and step_of(first) > 2 * _FIXED_POINT
        else 0
    )


def _comparison(function: Any, bounds: BoundsRule) -> Rule:
    def result(node: Traced, a: Array, b: Array) -> Array:
        step = _shared_step(node)
        return np.asarray(function(np.rint(a / step), np.rint(b / step)) if step else function(a, b))

    return Rule(result, exact, bounds, on_integers=True)


def _blurred(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    if step := _shared_step(node):
        return [(np.rint(low / step) * step, np.rint(high / step) * step) for low, high in operands]
    if any(step_of(node.values[index]) for index in node.operands):
        return [widened(interval, _FIXED_POINT) for interval in operands]
    return list(operands)


def _order_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    return corners(node, _blurred(node, operands))


def _equal_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    a, b = _blurred(node, operands)
    return [(is_point(a) & is_point(b) & (a[0] == b[0]), (a[0] <= b[1]) & (b[0] <= a[1]))]


def _unequal_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    [(surely, maybe)] = _equal_bounds(node, operands)
    return [(~maybe, ~surely)]


def _select(node: Traced, a: Array, b: Array, condition: Array) -> Array:
    return np.where(condition, a, b)


def _select_rows(node: Traced, a: Array, b: Array, condition: Array) -> Array:
    if condition.size == 1:
        return (a if condition.item() else b).reshape(node.output.shape)
    return np.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)


def _select_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    a, b, conditions = operands
    lows, highs = ([node.compute([a[side], b[side], each])[0] for each in conditions] for side in (0, 1))
    return [(np.minimum(*lows), np.maximum(*highs))]


def _shift_right(a: Array, b: Array) -> Array:
    return np.asarray(a >> np.clip(b, 0, 8 * a.itemsize - 1))


def _shift_left_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    """A count outside the width of the type is undefined, and processors differ on it."""
    [bounds], (fewest, most) = scrambling(node, operands), operands[1]
    return [unknown_where(np.asarray((fewest < 0) | (most >= 8 * most.itemsize)), bounds, node.output.dtype)]


def _exact(function: Any, bounds: BoundsRule) -> Rule:
    return Rule(lambda _, *operands: function(*operands), exact, bounds, on_integers=True)


RULES = {
    "LESS": _comparison(np.less, _order_bounds),
    "LESS_EQUAL": _comparison(np.less_equal, _order_bounds),
    "GREATER": _comparison(np.greater, _order_bounds),
    "GREATER_EQUAL": _comparison(np.greater_equal, _order_bounds),
    "EQUAL": _comparison(np.equal, _equal_bounds),
    "NOT_EQUAL": _comparison(np.not_equal, _unequal_bounds),
    "LOGICAL_AND": _exact(np.logical_and, rising),
    "LOGICAL_OR": _exact(np.logical_or, rising),
    "LOGICAL_NOT": _exact(np.logical_not, corners),
    "BITWISE_XOR": _exact(np.bitwise_xor, scrambling),
    "STABLEHLO_AND": _exact(np.bitwise_and, scrambling),
    "STABLEHLO_SHIFT_LEFT": Rule(
        lambda _, a, b: a << b, exact, _shift_left_bounds, leeway=lambda _: True, on_integers=True
    ),
    "RIGHT_SHIFT": _exact(_shift_right, corners),
    "SELECT": Rule(_select_rows, exact, _select_bounds, gates=True, on_integers=True),
    "SELECT_V2": Rule(_select, exact, _select_bounds, gates=True, on_integers=True),
    "BUCKETIZE": Rule(
        lambda node, x: np.asarray(np.searchsorted(node.option("boundaries") or (), x, "right")),
        exact,
        rising,
        on_integers=True,
    ),
}
