"""What the runs could have shown about one output, whatever the backend gave."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from ..oracle.band import Band
from ..reference.numbers import has_steps_by_channel, step_of, to_real
from ..status import Doubt, Method

# An output that stays below both is idle, and one above them that zeros would pass is swamped by noise.
IDLE_SIZE, _IDLE_STEPS = 1e-2, 4


@dataclass
class Evidence:
    value: Value
    rejects_zeros: bool = False
    rejects_stale: bool = False
    unknowable: str = ""  # why the reference can't say what it holds
    has_poles: bool = False  # whether some finite element had no bounds
    _low: float = math.inf
    _high: float = -math.inf
    _widest: float = 0.0
    _last: tuple[int, Array] | None = None

    def add(self, sample: int, band: Band) -> None:
        if band.extent and band.widest < math.inf and not band.unjudged(self.value).any():
            self._low, self._high = min(self._low, band.extent[0]), max(self._high, band.extent[1])
            self._widest = max(self._widest, band.widest)
        elif (finite := np.isfinite(band.expected)).any():
            expected, unjudged = band.expected[finite], band.unjudged(self.value)
            self._low = min(self._low, float(expected.min()))
            self._high = max(self._high, float(expected.max()))
            self.has_poles |= bool(np.any(finite & unjudged))
            sides = (float(side.max(initial=0, where=~unjudged)) for side in (band.below, band.above))
            self._widest = max(self._widest, *sides)
        if not self.rejects_zeros:
            self.rejects_zeros = self._zeros_fail(band)
        if not self.rejects_stale and self._last is not None and self._last[0] != sample:
            self.rejects_stale = not band.accepts(self._last[1])
        self._last = None if self.rejects_stale else (sample, band.expected)

    @property
    def resolution(self) -> float:
        """The widest allowance of a judged element over the range, both over all samples.

        A constant's range is its size.
        """
        if self._low > self._high:
            return math.inf
        span = self._high - self._low or abs(self._high)
        if not span:
            return math.inf if self._widest else 0.0
        return self._widest / span

    @property
    def proves(self) -> bool:
        """Whether zeros would have failed, and so would an error as large as the output's range."""
        return self.rejects_zeros and self.resolution < 1

    def doubt(self, method: Method, precision: str, has_inputs: bool) -> tuple[Doubt, str] | None:
        """Why runs that were all within tolerance prove nothing about this output."""
        peak = max(self._high, -self._low)
        if self.unknowable and not self.rejects_zeros:
            return Doubt.UNKNOWABLE, self.unknowable
        if self._low > self._high:
            words = "the reference has no finite number in it for any input tried; give --input or --range"
            return Doubt.UNKNOWABLE, words
        if not self.rejects_zeros and method == Method.USER and peak:
            return Doubt.LOOSE, "zeros would pass too under the given --rtol and --atol"
        if not self.rejects_zeros and peak > max(IDLE_SIZE, _IDLE_STEPS * step_of(self.value)):
            return Doubt.LOOSE, f"its rounding noise at {precision} is so large that zeros would pass too"
        if not self.rejects_zeros:
            return Doubt.IDLE, (
                f"no input exercised it (its values stay within {peak:.2g}), so zeros would pass too; "
                "give a real one with --input"
            )
        if not self.rejects_stale and has_inputs:
            return Doubt.STEADY, (
                f"no input changed it by more than its tolerance at {precision}, "
                "so a stale result would pass too"
            )
        return None

    def _zeros_fail(self, band: Band) -> bool:
        """Both the number zero and zero bytes, which differ where there is a zero point."""
        if band.accepts(np.broadcast_to(np.zeros((), band.expected.dtype), band.expected.shape)):
            return False
        if not step_of(self.value):
            return True
        shape = band.expected.shape if has_steps_by_channel(self.value) else ()
        return not band.accepts(
            np.broadcast_to(to_real(self.value, np.zeros(shape, self.value.dtype)), band.expected.shape)
        )


@dataclass
class Unjudged:
    """The elements of one output in which anything would pass, over the distinct samples."""

    count: int = 0
    total: int = 0
    nan: int = 0  # those where the reference has NaN
    hidden: int = 0  # and of these, those where the backend gave a number
    samples: set[int] = field(default_factory=set)

    def add(self, sample: int, value: Value, band: Band, actual: Array | None) -> None:
        if sample in self.samples:
            return
        self.samples.add(sample)
        self.total += band.expected.size
        self.count += int(np.count_nonzero(band.unjudged(value)))
        if actual is not None and not band.extent:
            nan = np.isnan(band.expected)
            self.nan += int(np.count_nonzero(nan))
            self.hidden += int(np.count_nonzero(nan & ~np.isnan(actual)))

    def __str__(self) -> str:
        why = "the reference has NaN there"
        if self.nan < self.count:
            why = "the reference has NaN or infinity in or before them, or allows any value there"
        numbers = f"; the backend gives a number for NaN in {self.hidden:,}" if self.hidden else ""
        return f"{self.count:,} of {self.total:,} elements were not judged, since {why}{numbers}"
