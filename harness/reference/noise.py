"""The random errors of the noisy runs."""

from __future__ import annotations

import math
from collections.abc import Callable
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
        """The factor that gives `moved` this standard deviation."""
        return np.asarray(deviation * _PER_DRAW, dtype)

    def factors(self, runs: int | None, rank: int) -> Array:
        """Times these, keys are uniform over int32. Several `runs` lie along a new first axis."""
        if len(self._factors) < (runs or 1):
            self._factors = self._rng.integers(-(2**31), 2**31, _FACTORS_AT_ONCE, np.int32) | 1
        factors, self._factors = self._factors[: runs or 1], self._factors[runs or 1 :]
        return factors.reshape((runs,) + (1,) * rank if runs else ())

    def mark(self) -> Callable[[], None]:
        """After each call of the function that it gives, the factors are those that come next now."""
        state, factors = self._rng.bit_generator.state, self._factors

        def rewind() -> None:
            self._rng.bit_generator.state, self._factors = state, factors

        return rewind

    def moved(self, x: Array, keys: Array, factors: Array, amplitude: Array) -> Array:
        """With noise added, in the type of `amplitude`."""
        drawn = np.asarray(keys * factors, amplitude.dtype)
        drawn *= amplitude
        return np.asarray(np.add(drawn, x, out=drawn, casting="unsafe"))

    def held(self, x: Array) -> Array:
        """The nearest numbers of fp16, as float32. Those beyond its range stay there."""
        return in_tiles(_nearest_half, np.asarray(x, np.float32))

    def held_low(self, x: Array) -> Array:
        """The same where a backend truncates, and flushes."""

        def low(part: Array) -> Array:
            single = np.asarray(part, np.float32)
            loss = (_nearest_half(single) != part) * np.float32(_TRUNCATION * self._form.unit)
            return self.flushed(single * (1 - loss))

        return in_tiles(low, x)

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
