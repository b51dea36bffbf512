"""How far a product's partial sums stray on their way to the total.

Terms of random sign stay near their root sum of squares. Those of an edge filter on a bright patch, or of a
Fourier basis on a tone, rise for a long stretch and then fall. Each addition then rounds a large number.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from ...lowlevel.model.graph import Array
from .formats import FloatFormat
from .images import conv_2d
from .matrix import Matrix
from .numbers import step_of
from .rule import Traced

# Where the sums are looked at, as shares of the terms. No slow wave has a node at both.
_STOPS = (0.3, 0.62)
# n terms raise the error at most √(n ÷ 6) times. With fewer than these, the margins cover that.
_FEWEST_IN_HALF, _FEWEST_IN_SINGLE = 24, 512


def may_stray(node: Traced, count: float, form: FloatFormat) -> bool:
    """Whether it could matter. It can't where the result is rounded far more coarsely than the sums."""
    if form.sums_in_half:
        return count >= _FEWEST_IN_HALF
    return count >= _FEWEST_IN_SINGLE and not form.is_half and not step_of(node.output)


def detours(node: Traced, operands: Sequence[Array], result: Array, dtype: DTypeLike) -> Array:
    """The mean square of the partial sums' distance from a straight line between zero and the total."""
    assert node.rule.sums is not None
    assert node.rule.sums.axes is not None
    data, weights = np.asarray(operands[0], dtype), operands[1]
    weights = weights if isinstance(weights, Matrix) else np.asarray(weights, dtype)
    shape = [1] * weights.ndim
    for axis in node.rule.sums.axes(node):
        shape[axis] = weights.shape[axis]
    count = math.prod(shape)
    early, late = (round(share * count) for share in _STOPS)
    place = np.arange(count).reshape(shape)
    factors = (np.asarray((place < stop) - stop / count, dtype) for stop in (early, late))
    if node.op.name == "CONV_2D" and data.shape[3] == weights.shape[3]:  # the total spares most of the terms
        total = np.asarray(result - sum(bias.reshape(-1) for bias in operands[2:]), dtype)
        head, tail = (conv_2d(data, weights, node.window, part) for part in (slice(early), slice(late, None)))
        distances = [head - total * (early / count), tail - total * (1 - late / count)]
    elif isinstance(weights, Matrix):
        scaled = np.stack([(data.reshape(-1, count) * factor).reshape(data.shape) for factor in factors])
        distances = list(node.compute([scaled, weights])[0])
    else:
        distances = [node.compute([data, weights * factor])[0] for factor in factors]
    squares = [np.square(distance, dtype=result.dtype) for distance in distances]
    return np.asarray(sum(squares) / len(squares))
