"""Carries bounds through the ops that don't add many terms. A NaN bound means that there is none."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from ...lowlevel.model import ops
from ...lowlevel.model.graph import Array
from .kernels import Node

Interval: TypeAlias = tuple[Array, Array]

# Where a function of its first operand changes direction.
_TURNS = {"ABS": 0, "SQUARE": 0, "POW": 0, "PRELU": 0, "LEAKY_RELU": 0, "HARD_SWISH": -1.5, "GELU": -0.752}


def propagate(node: Node, operands: Sequence[Interval]) -> list[Interval]:
    """The least and the greatest results that operands within these bounds can give."""
    name = node.op.name
    if name in (*ops.UNARY, *ops.BINARY):
        return [_elementwise(node, operands)]
    if name == "SOFTMAX":
        return [_softmax(*operands[0], node.option("beta"))]
    if name in ("ARG_MAX", "ARG_MIN"):
        low, high = operands[0] if name == "ARG_MAX" else (-operands[0][1], -operands[0][0])
        axis = node.integers(1)[0]
        could_win = ~(high < low.max(axis, keepdims=True))
        last = low.shape[axis] - 1 - np.flip(could_win, axis).argmax(axis)
        return [(np.asarray(could_win.argmax(axis), float), np.asarray(last, float))]
    # The rest only grow with their operands.
    lows, highs = (node.compute(ends) for ends in zip(*operands, strict=True))
    if name == "TOPK_V2":  # the judge holds its indices against the scores instead
        lows[1] = highs[1] = np.full_like(lows[1], np.nan)
    return list(zip(lows, highs, strict=True))


def _elementwise(node: Node, operands: Sequence[Interval]) -> Interval:
    name, (low, high) = node.op.name, operands[0]
    points = [list(ends) for ends in operands]
    if name in _TURNS or name == "SQUARED_DIFFERENCE":
        points[0].append(np.clip(_TURNS.get(name, operands[-1][0]), low, high))
    if name == "SQUARED_DIFFERENCE":
        points[1].append(np.clip(points[0][-1], *operands[1]))
    results = [node.compute(corner)[0] for corner in itertools.product(*points)]
    least, most = reduce(np.minimum, results), reduce(np.maximum, results)
    if name in ("SIN", "COS"):  # the curve leaves its chord by no more than this
        bulge = np.square(high - low) / 8
        return np.maximum(least - bulge, -1), np.minimum(most + bulge, 1)
    if name == "DIV":
        pole = (operands[1][0] <= 0) & (operands[1][1] >= 0)
        return np.where(pole, np.nan, least), np.where(pole, np.nan, most)
    return least, most


def _softmax(low: Array, high: Array, beta: float) -> Interval:
    low, high = (low * beta, high * beta) if beta >= 0 else (high * beta, low * beta)

    def share(own: Array, others: Array) -> Array:
        # Summed from both ends: taking an element out of the total would cancel where it dominates.
        padded = np.pad(others, [(0, 0)] * (others.ndim - 1) + [(1, 1)], constant_values=-np.inf)
        before = np.logaddexp.accumulate(padded[..., :-2], axis=-1)
        after = np.logaddexp.accumulate(padded[..., :1:-1], axis=-1)[..., ::-1]
        return np.asarray(np.exp(own - np.logaddexp(own, np.logaddexp(before, after))))

    return share(low, high), share(high, low)
