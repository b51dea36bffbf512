"""The random errors of the noisy runs, and the spread that they show."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from ...lowlevel.model.graph import Array
from .formats import FloatFormat
from .tiles import in_tiles

_TRUNCATION = 0.75  # the mean loss from rounding towards zero, in unit roundoffs
# The partial sums of n terms of unit energy stray from a straight line by n ÷ √12 in all, each addition loses
# `_TRUNCATION` of that, and rounding to the nearest has a variance of 0.09 n.
_SCATTER = _TRUNCATION / math.sqrt(12 * 0.09)
_DRIFT = 1.5  # in unit roundoffs: the worst rounding, with room for the limit on the errors' norm
_ABOVE_MEDIAN = 4.0  # the mean of a variance's estimates is below this many medians, even from one run
_KEY_MASK = 0x2545F491  # any odd number with mixed bits, so that zero gets noise too
_PER_DRAW = math.sqrt(3) / 2**31
_FACTORS_AT_ONCE = 1024
_EXPONENT = 0x7F800000  # the bits of a float32 that hold it


class Noise:
    """Equal numbers round alike, so noise follows the number: on a flat image it doesn't average out."""

    def __init__(self, form: FloatFormat) -> None:
        self._form, self._factors = form, np.zeros(0, np.int32)
        # fp16's noise is thousands of times float32's own, so those runs needn't be slow.
        self.dtype = np.float32 if form.is_half else np.float64

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(0)  # slow to make, and most pieces need none

    def keys(self, truth: Array) -> Array:
        bits = truth.astype(np.float32).view(np.int32)
        return np.asarray((bits >> 10 if self._form.is_half else bits) ^ _KEY_MASK, np.int32)

    def amplitude(self, deviation: Array | float, dtype: DTypeLike) -> Array:
        """The factor that gives `draw` this standard deviation."""
        return np.asarray(deviation * _PER_DRAW, dtype)

    def draw(self, keys: Array, dtype: DTypeLike, runs: int | None) -> Array:
        """Uniform over the range of int32. Several `runs` lie along a new first axis."""
        if len(self._factors) < (runs or 1):
            self._factors = self._rng.integers(-(2**31), 2**31, _FACTORS_AT_ONCE, np.int32) | 1
        factors, self._factors = self._factors[: runs or 1], self._factors[runs or 1 :]
        factors = factors.reshape((runs,) + (1,) * keys.ndim if runs else ())
        return np.asarray(np.multiply(keys, factors), dtype)

    def held(self, x: Array) -> Array:
        """The nearest numbers of fp16, as float32. Those beyond its range stay there."""
        return in_tiles(_nearest_half, np.asarray(x, np.float32))

    def held_low(self, x: Array) -> Array:
        """The same where a backend truncates, and flushes."""
        held = self.held(x)
        return self.flushed(held if np.array_equal(held, x) else np.where(held == x, held, self.truncated(x)))

    def truncated(self, x: Array) -> Array:
        return self.flushed(np.asarray(x * (1 - _TRUNCATION * self._form.unit), self.dtype))

    def truncated_sum(self, total: Array, terms: float) -> Array:
        """Each addition loses a share of its partial sum, and on average those hold half of the total."""
        return np.asarray(total * (1 - _TRUNCATION * self._form.sum_unit * terms / 2))

    def truncation_scatter(self, terms: float) -> float:
        """How far those losses vary with the terms' order, in the errors of rounding to the nearest."""
        return _SCATTER * math.sqrt(terms) * self._form.sum_unit / self._form.unit

    def drifted(self, x: Array, truth: Array) -> Array:
        """After a rounding that takes it further from the truth."""
        return np.asarray(x * (1 + np.copysign(_DRIFT * self._form.unit, (x - truth) * x)))

    def flushed(self, x: Array) -> Array:
        return np.asarray(x * (np.abs(x) >= self._form.smallest))


def _nearest_half(x: Array) -> Array:
    """Adding a number 2¹³ times as large rounds 13 bits off. NumPy's own float16 takes many times as long."""
    power = np.asarray(x.view(np.int32) & _EXPONENT).view(np.float32).clip(2.0**-14, 2.0**15)
    power *= np.float32(1.5 * 2**13)
    return np.asarray(np.copysign(x + power - power, x))


def deviation(observed: Array, floor: Array | float, gated: bool, inherits: bool) -> Array:
    """A few runs say little about one element, so the steady `floor` is scaled up to fit its channel.

    `inherits` says whether the floor holds the operands' errors as well as the op's own.
    """
    if not observed.size:
        return observed

    def by_channel(array: Array) -> Array:
        many = array.ndim > 1 and array.size >= 8 * array.shape[-1]
        return np.nan_to_num(array, posinf=0).reshape(-1, *array.shape[-1:] * many)

    ratios = by_channel(np.asarray(observed / floor))
    excess = ratios.mean(axis=0)
    variance = np.maximum(observed, floor * np.maximum(excess, np.maximum(excess.mean() / 2, 1)))
    if not inherits and ratios.any():
        # Where a sum cancels, its own error vanishes and the inherited one doesn't. One such element lifts
        # the mean a millionfold, far above both the worst error seen and the usual ratio.
        usual = max(_ABOVE_MEDIAN * float(np.median(ratios[ratios > 0])), 1)
        variance = np.minimum(variance, np.maximum(floor * usual, np.fmax.reduce(observed, axis=None)))
    if gated:
        # A ReLU that stayed shut in every run can open on a backend. Its element is then as noisy as the
        # rest of the channel, or, where a few places carry nearly all the noise, as one of those.
        rows = by_channel(np.asarray(variance))
        variance = np.maximum(variance, np.maximum(rows.mean(axis=0), rows.max(axis=0) / 16))
    return np.asarray(np.sqrt(variance))
