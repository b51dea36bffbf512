"""Pools and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....lowlevel.model.graph import Array
from .. import images
from ..formats import U32, FloatFormat
from ..intervals import hull, rising
from ..numbers import step_of
from ..rounding import exact, storage_error, within
from ..rule import Interval, Rule, Sums, Traced
from ..totals import total_error
from .reductions import mean_variance

# Overlapping windows are laid out while that takes no more than twice the image and this many elements.
_SPARE_ELEMENTS = 1_000_000


def _taps(node: Traced) -> int:
    return math.prod(node.window.size)


def _average_error(node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat) -> Array:
    x, count = operands[0], _taps(node)

    def rows() -> Array:
        return np.moveaxis(images.patches(x, node.window), 5, 3).reshape(*result.shape, count)

    divisor, fits = images.pool_counts(x, node.window), result.size * count <= 2 * x.size + _SPARE_ELEMENTS
    energy = node.compute([np.square(x)])[0] * divisor
    error = total_error(result * divisor, energy, count, rows if fits else None, form)
    return np.asarray(error / divisor + storage_error(result, form))


@within
def _bilinear_error(node: Traced, operands: Sequence[Array], y: Array, form: FloatFormat) -> Array:
    x, size, options = operands[0], node.integers(1), node.op.options
    # The position is a float32, or for integer kernels a multiple of a scale with 10 fraction bits.
    drift = 2 * U32 * sum(x.shape[1:3]) + (2.0**-12 * sum(size) if step_of(node.output) else 0)

    def limit(top: Array, bottom: Array) -> Array:
        return np.asarray(3 * form.ulp * np.maximum(top, -bottom) + drift * (top - bottom))

    return images.from_neighbours(limit, x, size, options)


def _pixels(node: Traced) -> list[Array]:
    bytewise = node.data.dtype in ("int8", "uint8")
    return images.nearest_pixels(node.data.shape, node.integers(1), node.op.options, bytewise)


def _nearest(node: Traced, x: Array) -> Array:
    rows, columns = _pixels(node)
    return np.asarray(x.take(rows[0], 1).take(columns[0], 2))


def _has_close_calls(node: Traced) -> bool:
    return any((ways != ways[0]).any() for ways in _pixels(node))


def _nearest_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    """On the boundary between two pixels, either is right."""
    low, high = operands[0]
    for axis, ways in enumerate(_pixels(node), 1):
        distinct = np.unique(ways, axis=0)
        low = hull([low.take(way, axis) for way in distinct])[0]
        high = hull([high.take(way, axis) for way in distinct])[1]
    return [(low, high)]


RULES = {
    "AVERAGE_POOL_2D": Rule(
        lambda node, x: images.average_pool_2d(x, node.window),
        _average_error,
        rising,
        sums=Sums(_taps, mean_variance),
    ),
    "MAX_POOL_2D": Rule(lambda node, x: images.max_pool_2d(x, node.window), exact, rising, gates=True),
    "RESIZE_BILINEAR": Rule(
        lambda node, x: images.resize_bilinear(x, node.integers(1), node.op.options), _bilinear_error, rising
    ),
    "RESIZE_NEAREST_NEIGHBOR": Rule(
        _nearest, exact, _nearest_bounds, leeway=_has_close_calls, on_integers=True
    ),
}
