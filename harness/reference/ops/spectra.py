"""RFFT2D, as an op with two real results: the real and the imaginary parts."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....lowlevel.model.graph import Array
from ..formats import FloatFormat
from ..rounding import storage_error
from ..rule import Interval, Rule, Sums, Traced


def _spectrum(node: Traced, x: Array) -> list[Array]:
    spectrum = np.fft.rfft2(x, node.integers(1))
    return [spectrum.real, spectrum.imag]


def _terms(node: Traced) -> int:
    return math.prod(node.integers(1))


def _total(node: Traced, x: Array) -> Array:
    """Over the part of each plane that the transform reads, for every frequency alike."""
    height, width = node.integers(1)
    return np.broadcast_to(x[..., :height, :width].sum(axis=(-2, -1), keepdims=True), node.output.shape)


def _error(node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat) -> Array:
    """Each stage of butterflies rounds numbers as large as the signal's norm, or as its peak frequency."""
    stages, norm = math.log2(_terms(node)) + 1, np.sqrt(_total(node, np.square(operands[0])))
    return np.asarray(math.sqrt(stages) * (form.unit * norm + storage_error(result, form)))


def _bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    low, high = operands[0]
    radius = _total(node, (high - low) / 2)
    return [(part - radius, part + radius) for part in node.compute([(low + high) / 2])]


def _variance(node: Traced, operands: Sequence[Array], variances: Sequence[Array | None]) -> Array:
    return np.zeros(()) if variances[0] is None else _total(node, variances[0]) / 2


SPECTRUM = Rule(_spectrum, _error, _bounds, sums=Sums(_terms, _variance))
