"""What a tensor should hold, and how far each element may be from that."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from ...lowlevel.model.parts import integer_range
from ..reference.fixed import FIXED_STEPS, fixed_allowance
from ..reference.formats import to_nearest
from ..reference.numbers import difference, is_exact, step_of, to_real
from ..reference.overflow import Limit
from ..reference.simulation import Bounds
from ..reference.tiles import in_tiles, pair_in_tiles, tiles_of

# The RMS of the errors, as a share of allowances that come from a simulated spread.
_NORM_LIMIT = 0.35
# Drivers may saturate, so a number at the end of fp16 stands for infinity.
_AS_GOOD_AS_INFINITE = 6e4
_SPOTS, _MANY = 250, 4000
_MODEST = 1e38  # a size that float32 holds
_ABOVE_TINY = 1e-30  # from here on, adding float32's least normal number changes nothing


@dataclass(frozen=True)
class Band:
    """In real numbers, also for a quantized tensor. An infinite allowance accepts anything, NaN too.

    An infinity with no allowance, such as a mask's, needs a huge number of its sign.
    """

    expected: Array
    below: Array
    above: Array
    # The most that the RMS of error / allowance may be: honest errors don't all lie at the limit.
    norm_limit: float = 1.0
    # The elements that come from a number too large for the precision, and the first such number.
    overflowed: Array | None = None
    overflow: str = ""
    overflow_op: int = -1  # the op that makes that number, or −1 for a constant or an input
    doubt: str = ""  # why nothing can be said of the tensor, not even of its shape
    overflow_limit: str = Limit.FLOAT.value
    overflow_is_certain: bool = False  # whether an op's own result is beyond the precision's range

    @classmethod
    def around(cls, expected: Array, allowance: Array | float) -> Band:
        width = np.where(np.isfinite(expected), allowance, np.inf)
        return cls(expected, width, width)

    @property
    def low(self) -> Array:
        return in_tiles(lambda x, side: _finite(x) - side, self.expected, self.below)

    @property
    def high(self) -> Array:
        return in_tiles(lambda x, side: _finite(x) + side, self.expected, self.above)

    @cached_property
    def widest(self) -> float:
        """Of the allowances."""
        return float(np.maximum(self.below.max(initial=0), self.above.max(initial=0)))

    @cached_property
    def extent(self) -> tuple[float, float] | None:
        """The least and the greatest expected number, if all are finite and there are any."""
        if not self.expected.size:
            return None
        low, high = float(self.expected.min()), float(self.expected.max())
        return (low, high) if math.isfinite(low) and math.isfinite(high) else None

    def unjudged(self, value: Value) -> Array:
        """The elements in which anything that the tensor can hold would pass."""
        if not is_exact(value) and self.widest < math.inf:
            return np.zeros(self.expected.shape, bool)
        if not is_exact(value):
            return np.asarray((self.below == np.inf) | (self.above == np.inf))
        whole_type = 1.0 if value.dtype == "bool" else 2.0 ** np.iinfo(value.dtype).bits - 1
        return np.asarray(np.add(self.below, self.above, dtype=np.float64) >= whole_type)

    def without_overflowed(self) -> Band:
        """The same, but that it accepts anything behind the overflow."""
        if self.overflowed is None:
            return self
        below, above = (np.where(self.overflowed, np.inf, side) for side in (self.below, self.above))
        return replace(self, below=below, above=above)

    def ratios(self, actual: Array) -> Array:
        """Each element's error over its allowance: above 1 is wrong. Never NaN."""
        operands = actual, self.expected, self.below, self.above
        with np.errstate(all="ignore"):
            if (places := few_differences(actual, self.expected)) is None:
                return in_tiles(_ratios, *operands)
            ratios = np.zeros(actual.shape)
            ratios.flat[places] = _ratios(*(x.flat[places] for x in operands))
            return ratios

    def severity(self, actual: Array, ratios: Array, exactly: bool = True) -> float:
        """The worse of the worst element and the norm, each over its limit.

        Unless it is wanted `exactly`, one that is below 1 may be given too low.
        """
        worst = float(ratios.max(initial=0))
        if self.norm_limit >= 1 or not (0 if exactly else self.norm_limit) < worst < 1e100:
            return worst
        # Against the wider side: next to a clamp, the other has next to no room.
        operands = [actual, self.expected, self.below, self.above, ratios]
        if (places := few_differences(actual, self.expected)) is not None:
            operands = [x.flat[places] for x in operands]
        with np.errstate(all="ignore"):
            mean = sum(float(_squared_shares(*parts).sum()) for parts in tiles_of(*operands)) / ratios.size
        return max(worst, math.sqrt(mean) / self.norm_limit)

    def accepts(self, actual: Array) -> bool:
        if actual.shape != self.expected.shape:
            return False
        if actual.size > _MANY:  # most wrong tensors show it in a few elements
            spots = np.arange(0, actual.size, actual.size // _SPOTS | 1)
            some = (x.flat[spots] for x in (actual, self.expected, self.below, self.above))
            with np.errstate(all="ignore"):
                if _ratios(*some).max() > 1:
                    return False
        return self.severity(actual, self.ratios(actual), exactly=False) <= 1

    def to_arrays(self) -> dict[str, Array]:
        arrays = {name: getattr(self, name) for name in _FIELDS}
        return {name: np.asarray(array) for name, array in arrays.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Band:
        sides = arrays["expected"], arrays["below"], arrays["above"]
        overflow = arrays.get("overflowed"), str(arrays["overflow"]), int(arrays.get("overflow_op", -1))
        limit = Limit(str(arrays.get("overflow_limit", Limit.FLOAT.value))).value
        doubt, certain = str(arrays.get("doubt", "")), bool(arrays.get("overflow_is_certain", False))
        return cls(*sides, float(arrays["norm_limit"]), *overflow, doubt, limit, certain)


_FIELDS = [item.name for item in fields(Band)]


def few_differences(actual: Array, expected: Array) -> Array | None:
    """Their flat indices, if a large tensor is exact in most places, as a cache or a quantized one is."""
    if actual.size <= _MANY or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return None
    if actual is expected:
        return np.zeros(0, np.intp)
    glance = slice(None, None, actual.size // _SPOTS | 1)
    if np.count_nonzero(actual.flat[glance] != expected.flat[glance]) > _SPOTS / 8:
        return None
    differs = actual != expected
    return np.flatnonzero(differs) if np.count_nonzero(differs) < actual.size / 16 else None


def _finite(x: Array) -> Array:
    return x if np.isfinite(x).all() else np.asarray(np.nan_to_num(x))


def _ratios(actual: Array, expected: Array, below: Array, above: Array) -> Array:
    error = difference(actual, expected)
    if math.isfinite(error.sum()):  # the same in a third of the time
        ratios = np.asarray(error / above)
        np.fmax(ratios, np.divide(error, -below, out=error), out=ratios)
        return np.asarray(np.abs(np.fmax(ratios, 0) if math.isnan(ratios.sum()) else ratios, out=ratios))
    allowance = np.where(error < 0, below, above)
    huge = np.isinf(expected) & (actual * np.sign(expected) >= _AS_GOOD_AS_INFINITE)
    ratio = np.abs(error) / allowance
    return np.where(huge | (error == 0) | np.isinf(allowance), 0.0, np.where(np.isnan(ratio), np.inf, ratio))


def _squared_shares(actual: Array, expected: Array, below: Array, above: Array, ratios: Array) -> Array:
    shares = np.square((actual - expected) / np.maximum(below, above))
    return np.asarray(shares if math.isfinite(shares.sum()) else np.where(ratios > 0, shares, 0))


def pack(bands: Sequence[Band]) -> dict[str, Array]:
    return {f"{i}.{name}": array for i, band in enumerate(bands) for name, array in band.to_arrays().items()}


def unpack(arrays: Mapping[str, Array]) -> list[Band]:
    grouped: dict[str, dict[str, Array]] = {}
    for key, array in arrays.items():
        number, _, name = key.partition(".")
        grouped.setdefault(number, {})[name] = array
    return [Band.from_arrays(grouped[str(number)]) for number in range(len(grouped))]


def rms(array: Array) -> float:
    """Over the finite elements."""
    with np.errstate(all="ignore"):
        flat = np.asarray(array, np.float64).reshape(-1)
        if 1e-200 < (energy := float(flat @ flat)) < math.inf:
            return math.sqrt(energy / flat.size)
    finite = np.abs(array[np.isfinite(array)])
    peak = float(finite.max(initial=0))
    return peak * math.sqrt(float(np.mean(np.square(finite / peak)))) if peak else 0.0


def derived_band(value: Value, bounds: Bounds) -> Band:
    truth = to_real(value, bounds.truth) if is_exact(value) else np.asarray(bounds.truth, np.float64)
    if bounds.doubt is not None:
        return replace(Band.around(truth, np.inf), doubt=str(bounds.doubt))
    with np.errstate(all="ignore"):
        is_modest = bool(np.vdot(truth, truth) < _MODEST**2)  # the quickest way to see that all are finite
        sides = partial(_allowances, value, is_modest)
        below, above = pair_in_tiles(sides, bounds.truth, bounds.low, bounds.high)
    if not (is_modest or bounds.at_pole) and np.isinf(truth).any():
        firm = np.isinf(truth) & (bounds.low == bounds.high)
        below, above = (np.where(firm, np.float32(0), side) for side in (below, above))
    limit = 1.0
    if bounds.simulated and not is_exact(value):
        # Few elements don't average out, and whole steps are not noise.
        limit = _NORM_LIMIT + (1 - _NORM_LIMIT) / math.sqrt(max(truth.size, 1))
        if step := step_of(value):
            limit += step / max(_median_of_wider(below, above), step)
        limit = math.sqrt(limit**2 + bounds.open_share)  # the other side of a jump is at the very limit
    band = Band(truth, below, above, min(limit, 1.0))
    if (overflow := bounds.overflow) is None:
        return band
    return replace(
        band,
        overflowed=bounds.overflowed,
        overflow=str(overflow),
        overflow_op=-1 if overflow.op is None else overflow.op,
        overflow_limit=overflow.limit.value,
        overflow_is_certain=overflow.limit is Limit.FLOAT and overflow.op is not None and not overflow.close,
    )


def step_band(value: Value, stored: Array) -> Band:
    """One step to either side of these, as far as the type reaches."""
    (least, most), width = integer_range(value.dtype), _width(np.asarray(step_of(value)))
    below, above = (np.asarray(has_room * width) for has_room in (stored > least, stored < most))
    return Band(to_real(value, stored), below, above)


def _allowances(value: Value, is_modest: bool, truth: Array, low: Array, high: Array) -> list[Array]:
    """How far the bounds lie from the truth. As float32, rounded up."""
    # Where the output's own type overflows, infinity is the right answer and so is the largest number.
    known = np.True_ if is_modest else np.isfinite(truth.astype("f4") if value.dtype == "float32" else truth)
    all_known, widths = known.all(), []
    for larger, smaller in ((truth, low), (high, truth)):
        if all_known and (places := few_differences(larger, smaller)) is not None:
            widths.append(np.zeros(truth.shape, np.float32))
            widths[-1].flat[places] = _width(difference(larger.flat[places], smaller.flat[places]))
        else:
            gap = np.asarray(larger - smaller) if truth.dtype == np.float32 else difference(larger, smaller)
            width = _width(gap)
            widths.append(width if all_known else np.where(known, width, np.float32(np.inf)))
    return widths


def _width(side: Array) -> Array:
    width = side.astype(np.float32)
    width *= np.float32(1 + 1e-6)
    if (least := width.min(initial=1)) > _ABOVE_TINY:
        return width
    if not least >= 0:
        width = np.where(np.isfinite(side), np.maximum(width, 0), np.float32(np.inf))
    return np.asarray(width + (side > 0) * np.finfo(np.float32).tiny)


def _median_of_wider(below: Array, above: Array) -> float:
    """Of a sample, if there are many."""
    wider = np.sort(np.maximum(*(x.reshape(-1)[:: x.size // _MANY | 1] for x in (below, above))))
    return (float(wider[(len(wider) - 1) // 2]) + float(wider[len(wider) // 2])) / 2 if len(wider) else 0.0


def fixed_band(
    value: Value, expected: Array, precision: str, step: float = 0.0, dynamic_range: bool = False
) -> Band:
    """`step` is that of the quantized tensor behind a float output, if there is one."""
    if is_exact(value):
        return Band.around(expected, 0.0)
    if step := step or step_of(value):
        return Band.around(expected, (FIXED_STEPS + 0.01) * step)
    precision = to_nearest(precision)
    precision = "mixed" if (value.dtype, precision) == ("float16", "fp32") else precision
    return Band.around(expected, fixed_allowance(expected, precision, dynamic_range))


def user_band(value: Value, expected: Array, rtol: float | None, atol: float | None) -> Band:
    """atol + rtol × |expected|. Without atol, elements near zero are held to rtol × the tensor's RMS."""
    if is_exact(value):
        return Band.around(expected, atol or 0.0)
    floor = (rtol or 0.0) * rms(expected) if atol is None else atol
    return Band.around(expected, floor + (rtol or 0.0) * np.abs(np.nan_to_num(expected)))
