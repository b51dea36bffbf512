"""What a tensor should hold, and how far each element may be from that."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array

PRECISIONS = ("fp32", "mixed", "fp16")

# Without a reference: (tolerance relative to |element| + the tensor's RMS, absolute floor).
FIXED_TOLERANCES = {"fp32": (1e-3, 1e-6), "mixed": (5e-2, 1e-3), "fp16": (1e-1, 1e-3)}
FIXED_STEPS = 3


@dataclass(frozen=True)
class Band:
    """In real numbers, also for a quantized tensor. An infinite allowance accepts anything, NaN too."""

    expected: Array
    below: Array
    above: Array
    # The most that the RMS of error / allowance may be: honest errors don't all lie at the limit.
    norm_limit: float = 1.0
    # The elements that come from a number too large for the precision, and the first such number.
    overflowed: Array | None = None
    overflow: str = ""

    @classmethod
    def around(cls, expected: Array, allowance: Array | float) -> Band:
        width = np.where(np.isfinite(expected), allowance, np.inf)
        return cls(expected, width, width)

    @property
    def low(self) -> Array:
        return np.asarray(np.nan_to_num(self.expected) - self.below)

    @property
    def high(self) -> Array:
        return np.asarray(np.nan_to_num(self.expected) + self.above)

    def ratios(self, actual: Array) -> Array:
        """Each element's error over its allowance: above 1 is wrong. Never NaN."""
        with np.errstate(all="ignore"):
            error = actual - self.expected
            allowance = np.where(error < 0, self.below, self.above)
            ratio = np.abs(error) / allowance
        return np.where((error == 0) | np.isinf(allowance), 0.0, np.where(np.isnan(ratio), np.inf, ratio))

    def severity(self, ratios: Array) -> float:
        """The worse of the worst element and the norm, each over its limit."""
        worst = float(ratios.max(initial=0))
        if worst == 0 or worst > 1e100:
            return worst
        return max(worst, math.sqrt(float(np.mean(np.square(ratios)))) / self.norm_limit)

    def accepts(self, actual: Array) -> bool:
        return actual.shape == self.expected.shape and self.severity(self.ratios(actual)) <= 1


def to_real(value: Value, stored: Array) -> Array:
    """The numbers that a tensor stands for, as float64. Complex ones get a last axis of two."""
    if stored.dtype.kind == "c":
        return np.stack([stored.real, stored.imag], axis=-1).astype(np.float64)
    if value.quantization is not None and stored.dtype.kind in "iu":
        return value.quantization.dequantize(stored)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return np.asarray(stored, np.float64)


def step_of(value: Value) -> float:
    """The quantization step, or 0."""
    quantized = value.quantization is not None and np.dtype(value.dtype).kind in "iu"
    return max(value.quantization.scale) if quantized and value.quantization else 0.0


def is_exact(value: Value) -> bool:
    """Whether the tensor holds plain integers or booleans."""
    return np.dtype(value.dtype).kind in "iub" and not step_of(value)


def rms(array: Array) -> float:
    """Over the finite elements."""
    finite = np.abs(array[np.isfinite(array)])
    peak = float(finite.max(initial=0))
    return peak * math.sqrt(float(np.mean(np.square(finite / peak)))) if peak else 0.0


def fixed_band(value: Value, expected: Array, precision: str, step: float = 0.0) -> Band:
    """`step` is that of the quantized tensor behind a float output, if there is one."""
    if is_exact(value):
        return Band.around(expected, 0.0)
    if step := step or step_of(value):
        return Band.around(expected, (FIXED_STEPS + 0.01) * step)
    relative, floor = FIXED_TOLERANCES[
        "mixed" if (value.dtype, precision) == ("float16", "fp32") else precision
    ]
    return Band.around(expected, relative * (np.abs(expected) + rms(expected)) + floor)


def user_band(value: Value, expected: Array, rtol: float | None, atol: float | None) -> Band:
    """atol + rtol × |expected|. Without atol, elements near zero are held to rtol × the tensor's RMS."""
    if is_exact(value):
        return Band.around(expected, atol or 0.0)
    floor = (rtol or 0.0) * rms(expected) if atol is None else atol
    return Band.around(expected, floor + (rtol or 0.0) * np.abs(np.nan_to_num(expected)))
