"""Between what a tensor stores and the real numbers that it stands for."""

from __future__ import annotations

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array


def step_of(value: Value) -> float:
    """The quantization step, or 0."""
    if value.quantization is None or "int" not in value.dtype:
        return 0.0
    return max(value.quantization.scale)


def is_exact(value: Value) -> bool:
    """Whether the tensor holds plain integers or booleans."""
    return ("int" in value.dtype or value.dtype == "bool") and not step_of(value)


def to_real(value: Value, stored: Array) -> Array:
    """As float64. Complex numbers get a last axis of two."""
    if stored.dtype.kind == "c":
        return np.stack([stored.real, stored.imag], axis=-1).astype(np.float64)
    if value.quantization is not None and step_of(value):
        return value.quantization.dequantize(stored)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return np.asarray(stored, np.float64)


def to_stored(value: Value, real: Array) -> Array:
    if value.dtype.startswith("complex"):
        return np.asarray(real[..., 0] + 1j * real[..., 1], value.dtype)
    if value.quantization is not None and step_of(value):
        return value.quantization.quantize(real, value.dtype)
    with np.errstate(all="ignore"):
        return np.array(real, value.dtype, order="C")
