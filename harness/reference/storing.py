"""What happens to an op's result on its way into a tensor."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from ...lowlevel.model.parts import integer_range
from .numbers import fits_single, has_steps_by_channel, is_exact, step_of
from .rule import Traced
from .tiles import in_tiles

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
    activate = ACTIVATIONS[node.activation]
    if step_of(value) and not has_steps_by_channel(value):
        return in_tiles(lambda part: on_steps(value, np.asarray(activate(part)), rounded), result)
    result = np.asarray(activate(result))
    if step_of(value):
        return on_steps(value, result, rounded)
    return result.astype(value.dtype, copy=False) if is_exact(value) else result  # integers wrap around


def on_steps(value: Value, real: Array, rounded: bool = True) -> Array:
    """The nearest numbers that a quantized tensor can hold. NaN stays."""
    grid = value.quantization
    assert grid is not None
    scale, zero_point = grid.aligned(real.ndim)
    if not rounded:
        low, high = (
            np.asarray((float(end) - zero_point) * scale, real.dtype) for end in integer_range(value.dtype)
        )
        return np.asarray(real.clip(low, high))
    within = np.float32 if real.dtype == np.float32 and fits_single(value) else np.float64
    counts = grid.counts(real, value.dtype, within)
    counts *= scale.astype(within)
    counts += 0  # a negative zero is no step
    return counts.astype(real.dtype, copy=False)
