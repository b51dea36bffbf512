"""What happens to an op's result on its way into a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from ...lowlevel.model.parts import UNLIMITED, Quantization, integer_range
from .numbers import fits_single, has_steps_by_channel, is_exact, step_of
from .rule import Traced
from .tiles import TILE, in_tiles

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda x: x,
    "RELU": lambda x: x.clip(0, math.inf) if x.dtype.kind == "f" else np.maximum(x, 0),  # thrice as quick
    "RELU6": lambda x: x.clip(0, 6),
    "RELU_N1_TO_1": lambda x: x.clip(-1, 1),
    "TANH": np.tanh,
}
_LIMITS = {"RELU": (0.0, math.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}


def finish(node: Traced, index: int, result: Array, rounded: bool = True) -> Array:
    """Applies the fused activation, then the range and the steps of the tensor that takes the result."""
    value, name = node.values[index], node.activation
    if not step_of(value):
        result = result if name == "NONE" else np.asarray(ACTIVATIONS[name](result))
        return result.astype(value.dtype, copy=False) if is_exact(value) else result  # integers wrap around
    limits = _LIMITS.get(name, UNLIMITED)  # one clamp does for the activation and the range
    if name != "NONE" and limits is UNLIMITED:
        result = np.asarray(ACTIVATIONS[name](result))
    if not rounded:
        return within_range(value, result, limits)
    if result.size <= TILE or has_steps_by_channel(value):
        return on_steps(value, result, limits)
    return in_tiles(lambda part: on_steps(value, part, limits), result)


def on_steps(value: Value, real: Array, limits: tuple[float, float] = UNLIMITED) -> Array:
    """The nearest numbers that a quantized tensor can hold, after a clamp to `limits`. NaN stays."""
    grid = value.quantization
    assert grid is not None
    within = np.float32 if real.dtype == np.float32 and fits_single(value) else np.float64
    counts = grid.counts(real, value.dtype, within, limits)
    counts *= grid.aligned(real.ndim)[0].astype(within)
    counts += 0  # a negative zero is no step
    return counts.astype(real.dtype, copy=False)


def within_range(value: Value, real: Array, limits: tuple[float, float] = UNLIMITED) -> Array:
    assert value.quantization is not None
    rank = real.ndim if has_steps_by_channel(value) else 0
    return np.asarray(real.clip(*_ends(value.quantization, value.dtype, rank, real.dtype, limits)))


@lru_cache(1024)
def _ends(
    grid: Quantization, dtype: str, rank: int, kind: DTypeLike, limits: tuple[float, float]
) -> list[Array]:
    scale, zero_point = grid.aligned(rank)
    low, high = ((float(end) - zero_point) * scale for end in integer_range(dtype))
    return [np.asarray(np.clip(limit, low, high), kind) for limit in limits]
