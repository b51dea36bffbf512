"""What a graph is made of: tensors and ops, as plain, immutable data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

# The schema's types that are NumPy's under the same name.
NUMERIC_TYPES = frozenset(
    {"bool", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
# The types that only weights have, and the bits of one number. `Value.data` holds their raw bytes.
NARROW_BITS = {"int2": 2, "int4": 4, "uint4": 4, "float8_e4m3fn": 8, "float8_e5m2": 8, "bfloat16": 16}
UNLIMITED = -math.inf, math.inf
_PAST_HALVES = 1 + 2.0**-50  # takes a half away from zero, which `rint` alone takes to an even number


@dataclass(frozen=True)
class Quantization:
    """real = scale × (stored − zero_point), with one entry per tensor or one per index of `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int = 0

    def dequantize(self, stored: Array) -> Array:
        scale, zero_point = self.aligned(stored.ndim)
        real = np.asarray(np.subtract(stored, zero_point, dtype=np.float64))
        return np.asarray(np.multiply(real, scale, out=real if len(self.scale) == 1 else None))

    def quantize(self, real: Array, dtype: str) -> Array:
        """Rounds halves away from zero, as TFLite does, and saturates. NaN is taken for zero."""
        levels = self.counts(real, dtype)
        levels += self.aligned(real.ndim)[1]
        if (unknown := np.isnan(levels)).any():
            levels = np.where(unknown, np.clip(self.aligned(real.ndim)[1], *integer_range(dtype)), levels)
        return levels.astype(dtype)

    def counts(
        self,
        real: Array,
        dtype: str,
        within: type[np.floating[Any]] = np.float64,
        limits: tuple[float, float] = UNLIMITED,
    ) -> Array:
        """What `quantize` gives less the zero point, as a new array of floats in which NaN stays.

        The numbers are first clamped to `limits`.
        """
        per_step, least, most = self._counting(dtype, real.ndim if len(self.scale) > 1 else 0, within, limits)
        counts = np.asarray(np.multiply(real, per_step, dtype=within))
        if self._has_zero_scale:  # a channel that holds only zeros
            counts = np.where(real == 0, 0, counts)
        np.rint(counts, out=counts)
        return np.asarray(counts.clip(least, most, out=counts))

    def _counting(
        self, dtype: str, rank: int, within: type[np.floating[Any]], limits: tuple[float, float]
    ) -> list[Array]:
        """The steps in one unit, and the least and the greatest count."""
        if (key := (dtype, rank, within, limits)) not in self._countings:
            scale, zero_point = self.aligned(rank)
            least, most = (float(end) - zero_point for end in integer_range(dtype))
            with np.errstate(divide="ignore", over="ignore"):
                per_step = _PAST_HALVES / scale
                ends = [np.clip(np.rint(limit and limit * per_step), least, most) for limit in limits]
                self._countings[key] = [np.asarray(x, within) for x in (per_step, *ends)]
        return self._countings[key]

    @cached_property
    def _countings(self) -> dict[object, list[Array]]:
        return {}

    @cached_property
    def _has_zero_scale(self) -> bool:
        return 0 in self.scale

    def aligned(self, rank: int) -> tuple[Array, Array]:
        """The scales and zero points, to be broadcast against a tensor of this rank."""
        if len(self.scale) == 1:
            return self._scalars
        # Old converters gave a per-channel bias the axis of its weights.
        trailing = max(rank - 1 - self.axis, 0)
        shape = -1, *[1] * trailing
        scale, zero_point = self._arrays
        return scale.reshape(shape), zero_point.reshape(shape)

    @cached_property
    def largest_scale(self) -> float:
        return max(self.scale)

    @cached_property
    def _scalars(self) -> tuple[Array, Array]:
        return np.array(self.scale[0]), np.array(self.zero_point[0])

    @cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return np.array(self.scale), np.array(self.zero_point)


@cache
def integer_range(dtype: str) -> tuple[int, int]:
    limits = np.iinfo(dtype)
    return limits.min, limits.max


@dataclass(frozen=True, eq=False)
class Blocks:
    """Quantization whose scales and zero points are tensors, with an entry for each block of weights."""

    scales: Value
    zero_points: Value | None = None
    size: int = 0  # of a block, along the last axis
    shape: Shape = ()  # of a block, where it spans several axes
    axes: Shape | None = None  # those that the scales run along, in the schema's multi-axis form


@dataclass(frozen=True, eq=False)
class Value:
    """One tensor of a graph."""

    name: str
    shape: Shape
    dtype: str = "float32"  # the schema's type in lower case
    data: Array | None = None  # a constant; flat when it is sparse, and raw bytes when not numeric
    quantization: Quantization | None = None
    dynamic_axes: tuple[int, ...] = ()
    variable: bool = False
    sparsity: Any = None  # the schema's SparsityParametersT
    blocks: Blocks | None = None
    stored_name: bytes | None = None  # where the file's differs from `name`: it is empty, or no UTF-8
    has_rank: bool = True  # the schema's flag, which old converters never set
    # Fields of the schema's TensorT and of its quantization that mean nothing here, kept for the writer.
    other_fields: Mapping[str, Any] = field(default_factory=dict)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        if self.dtype in NARROW_BITS:
            return -(-self.size * NARROW_BITS[self.dtype] // 8)
        return self.size * (np.dtype(self.dtype).itemsize if self.dtype in NUMERIC_TYPES else 1)


@dataclass(frozen=True, eq=False)
class Op:
    """One operator. Tensors are indices into `Graph.values`; an omitted optional input is −1."""

    name: str  # the builtin's name, such as CONV_2D, or a custom op's own
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # Keys as in schema.fbs; `padding` and `fused_activation_function` hold their enum's name.
    options: Mapping[str, Any] = field(default_factory=dict)
    options_table: str = ""
    custom: bytes | None = None  # a custom op's options; None for a builtin
    version: int = 1
    intermediates: tuple[int, ...] = ()
    other_fields: Mapping[str, Any] = field(default_factory=dict)  # of the schema's OperatorT, as in `Value`

    @property
    def activation(self) -> str:
        return str(self.options.get("fused_activation_function", "NONE"))
