"""What happens to an op's result on its way into a tensor."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from .numbers import is_exact, step_of
from .rule import Traced

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "TANH": np.tanh,
}


def finish(node: Traced, index: int, result: Array, rounded: bool = True) -> Array:
    """Applies the fused activation, then the range and the steps of the tensor that takes the result."""
    value = node.values[index]
    result = np.asarray(ACTIVATIONS[node.op.activation](result))
    if step_of(value):
        return on_steps(value, result, rounded)
    return result.astype(value.dtype, copy=False) if is_exact(value) else result  # integers wrap around


def on_steps(value: Value, real: Array, rounded: bool = True) -> Array:
    """The nearest numbers that a quantized tensor can hold. NaN stays."""
    assert value.quantization is not None
    if rounded:
        nearest = value.quantization.dequantize(value.quantization.quantize(real, value.dtype))
        return np.where(np.isnan(real), np.nan, nearest).astype(real.dtype)
    limits = np.iinfo(value.dtype)
    low, high = (value.quantization.dequantize(np.full(real.shape, end)) for end in (limits.min, limits.max))
    return np.asarray(np.clip(real, low, high), real.dtype)
