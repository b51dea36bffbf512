"""Comparisons, selections, and ops on booleans and bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....lowlevel.model.graph import Array
from ..intervals import corners, is_point, rising, scrambling, widened
from ..numbers import step_of
from ..rounding import exact
from ..rule import BoundsRule, Interval, Node, Rule

# Integer kernels compare on a common scale, with 8 bits below the step.
_RESCALING = 2.0**-6


def _blurred(node: Node, operands: Sequence[Interval]) -> list[Interval]:
    first, second = (node.values[index] for index in node.operands)
    blur = (
        0 if first.quantization == second.quantization else _RESCALING * max(step_of(first), step_of(second))
    )
    return [widened(interval, blur) if blur else interval for interval in operands]


def _order_bounds(node: Node, operands: Sequence[Interval]) -> list[Interval]:
    return corners(node, _blurred(node, operands))


def _equal_bounds(node: Node, operands: Sequence[Interval]) -> list[Interval]:
    a, b = _blurred(node, operands)
    return [(is_point(a) & is_point(b) & (a[0] == b[0]), (a[0] <= b[1]) & (b[0] <= a[1]))]


def _unequal_bounds(node: Node, operands: Sequence[Interval]) -> list[Interval]:
    [(surely, maybe)] = _equal_bounds(node, operands)
    return [(~maybe, ~surely)]


def _select(node: Node, a: Array, b: Array, condition: Array) -> Array:
    return np.where(condition, a, b)


def _select_rows(node: Node, a: Array, b: Array, condition: Array) -> Array:
    if condition.size == 1:
        return (a if condition.item() else b).reshape(node.output.shape)
    return np.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)


def _select_bounds(node: Node, operands: Sequence[Interval]) -> list[Interval]:
    a, b, conditions = operands
    lows, highs = ([node.compute([a[side], b[side], each])[0] for each in conditions] for side in (0, 1))
    return [(np.minimum(*lows), np.maximum(*highs))]


def _shift_right(a: Array, b: Array) -> Array:
    return np.asarray(a >> np.clip(b, 0, 8 * a.itemsize - 1))


def _exact(function: Any, bounds: BoundsRule) -> Rule:
    return Rule(lambda _, *operands: function(*operands), exact, bounds, on_integers=True)


RULES = {
    "LESS": _exact(np.less, _order_bounds),
    "LESS_EQUAL": _exact(np.less_equal, _order_bounds),
    "GREATER": _exact(np.greater, _order_bounds),
    "GREATER_EQUAL": _exact(np.greater_equal, _order_bounds),
    "EQUAL": _exact(np.equal, _equal_bounds),
    "NOT_EQUAL": _exact(np.not_equal, _unequal_bounds),
    "LOGICAL_AND": _exact(np.logical_and, rising),
    "LOGICAL_OR": _exact(np.logical_or, rising),
    "LOGICAL_NOT": _exact(np.logical_not, corners),
    "BITWISE_XOR": _exact(np.bitwise_xor, scrambling),
    "STABLEHLO_AND": _exact(np.bitwise_and, scrambling),
    "STABLEHLO_SHIFT_LEFT": _exact(np.left_shift, scrambling),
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
