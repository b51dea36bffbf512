"""The bounds rules that many ops share."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...lowlevel.model.graph import Array
from .rule import BoundsRule, Interval, Traced


def rising(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    """For an op whose results never fall when an operand grows."""
    lows = node.compute([low for low, _ in operands])
    highs = (
        lows if all(low is high for low, high in operands) else node.compute([high for _, high in operands])
    )
    return list(zip(lows, highs, strict=True))


def corners(node: Traced, operands: Sequence[Sequence[Array]]) -> list[Interval]:
    """For an elementwise op that goes one way in each operand, whichever way that is."""
    distinct = [ends[:1] if all(end is ends[0] for end in ends) else ends for ends in operands]
    return [hull([node.compute(corner)[0] for corner in itertools.product(*distinct)])]


def turning_at(point: float) -> BoundsRule:
    """Like `corners`, for an op that changes direction where its first operand is `point`."""

    def bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
        low, high = operands[0]
        return corners(node, [(low, high, np.clip(point, low, high)), *operands[1:]])

    return bounds


def hull(outcomes: Sequence[Array]) -> Interval:
    return reduce(np.minimum, outcomes), reduce(np.maximum, outcomes)


def is_point(interval: Interval) -> Array:
    return np.asarray(interval[0] == interval[1])


def unknown_where(mask: Array, interval: Interval, dtype: str) -> Interval:
    """Those elements may be anything that the type holds."""
    if not mask.any():
        return interval
    ends: tuple[Any, Any] = np.nan, np.nan
    if dtype == "bool":
        ends = False, True
    elif interval[0].dtype.kind in "iu":
        ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)  # type: ignore[assignment]
    return np.where(mask, ends[0], interval[0]), np.where(mask, ends[1], interval[1])


def scrambling(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    """For an elementwise op on bits, where nearby operands say nothing of each other's results."""
    [result] = node.compute([low for low, _ in operands])
    unsure = ~reduce(np.logical_and, map(is_point, operands))
    return [unknown_where(unsure, (result, result), node.output.dtype)]


def widened(interval: Interval, width: Array | float, keep_sign: bool = False) -> Interval:
    low, high = interval[0] - width, interval[1] + width
    # Without it, the square root of a square would have no bounds.
    if keep_sign and (crossed := (interval[0] >= 0) & (low < 0)).any():
        low = np.where(crossed, 0, low)
    return np.asarray(low), np.asarray(high)
