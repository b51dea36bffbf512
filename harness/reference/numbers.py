"""Between what a tensor stores and the real numbers that it stands for."""

from __future__ import annotations

import math
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.constants import real_numbers
from ...lowlevel.model.graph import Array, Blocks
from .tiles import in_tiles

_SANE_SPANS = 1e-5, 1e20  # from a quantized tensor's least number to its greatest
_SINGLE_STEPS = 1e-12, 1e12  # so that a product of two stays well inside float32
_largest_scales: WeakKeyDictionary[Blocks, float] = WeakKeyDictionary()


def step_of(value: Value) -> float:
    """The quantization step, or 0."""
    if value.blocks is not None:
        if value.blocks not in _largest_scales:
            _largest_scales[value.blocks] = float(np.abs(real_numbers(value.blocks.scales)).max())  # type: ignore[arg-type]
        return _largest_scales[value.blocks]
    if value.quantization is None or "int" not in value.dtype:
        return 0.0
    return value.quantization.largest_scale


def has_degenerate_scale(value: Value) -> bool:
    """As a converter gives a tensor that held only zeros, or a mask's huge number, while it calibrated."""
    return (
        bool(step := step_of(value))
        and not _SANE_SPANS[0] < step * 256 ** np.dtype(value.dtype).itemsize < _SANE_SPANS[1]
    )


def fits_single(value: Value) -> bool:
    """Whether the tensor is quantized to steps beside which float32's rounding is nothing."""
    return value.dtype in ("int8", "uint8", "int4") and _SINGLE_STEPS[0] < step_of(value) < _SINGLE_STEPS[1]


def has_steps_by_channel(value: Value) -> bool:
    """Whether its steps depend on an element's place."""
    return value.quantization is not None and len(value.quantization.scale) > 1


def is_exact(value: Value) -> bool:
    """Whether the tensor holds plain integers or booleans."""
    return ("int" in value.dtype or value.dtype == "bool") and not step_of(value)


def to_real(value: Value, stored: Array) -> Array:
    """As float64, but for 64-bit integers, which that can't hold. Complex numbers get a last axis of two."""
    if is_exact(value) and stored.dtype.kind in "iu" and stored.itemsize == 8:
        return stored
    if stored.dtype.kind == "c":
        return np.stack([stored.real, stored.imag], axis=-1).astype(np.float64)
    if value.quantization is not None and step_of(value):
        dequantize = value.quantization.dequantize
        return dequantize(stored) if has_steps_by_channel(value) else in_tiles(dequantize, stored)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return np.asarray(stored, np.float64)


def to_numbers(value: Value, stored: Array) -> Array:
    """What the reference computes on: plain integers and booleans keep their type."""
    return np.asarray(stored, value.dtype) if is_exact(value) else to_real(value, stored)


def is_finite(x: Array) -> bool:
    """The quickest test for it. It may also say no to huge numbers."""
    return math.isfinite(np.vdot(x, x) if x.flags.c_contiguous else x.sum())


def difference(a: Array, b: Array) -> Array:
    """a − b as float64. Integers that differ never give zero, however large they are."""
    if a.dtype.kind in "iu" and a.dtype == b.dtype:
        distance = np.asarray(np.maximum(a, b) - np.minimum(a, b)).view(f"u{a.itemsize}").astype(np.float64)
        return np.where(a < b, -distance, distance)
    return np.asarray(np.subtract(a, b, dtype=np.float64))


def to_stored(value: Value, real: Array) -> Array:
    if value.dtype.startswith("complex"):
        return np.asarray(real[..., 0] + 1j * real[..., 1], value.dtype)
    if value.quantization is not None and step_of(value):
        quantize = partial(value.quantization.quantize, dtype=value.dtype)
        return quantize(real) if has_steps_by_channel(value) else in_tiles(quantize, real)
    with np.errstate(all="ignore"):
        return np.array(real, value.dtype, order="C")


def lowest_or_highest(value: Value, sign: int) -> Array:
    """The finite end of the tensor's range, as the reference holds it."""
    limits: Any = np.iinfo(value.dtype) if "int" in value.dtype else np.finfo(value.dtype)
    return to_numbers(value, np.array(limits.max if sign > 0 else limits.min, value.dtype))
