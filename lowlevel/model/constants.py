"""The real values of a graph's constants, whether narrow, sparse or quantized."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ..errors import ModelError
from . import ops
from .graph import NARROW_BITS, NUMERIC_TYPES, Array, Blocks, Graph, Op, Quantization, Shape, Value

_DENSE = 0  # DimensionType


@dataclass(frozen=True)
class Factors:
    """real = scale × (step − zero), where the tables have an entry for each block of the steps."""

    steps: Array
    block: Shape
    scales: Array
    zeros: Array

    def multiplied(self) -> Array:
        scales, zeros, steps = self.scales, self.zeros, self.steps
        if steps.ndim == 2 and self.block[0] == 1 and steps.size and not steps.shape[1] % self.block[1]:
            numbers = steps.astype(np.float32).reshape(
                len(steps), -1, self.block[1]
            )  # no table is spread out
            if zeros.any():
                numbers -= zeros[..., None]
            numbers *= scales[..., None]
            return numbers.reshape(steps.shape)
        for axis, size in enumerate(self.block):
            if scales.shape[axis] > 1:
                blocks = np.arange(self.steps.shape[axis]) // size
                scales, zeros = scales.take(blocks, axis), zeros.take(blocks, axis)
        return np.asarray((self.steps.astype(np.float32) - zeros) * scales)


def unpacks_constant(graph: Graph, op: Op) -> bool:
    """Whether `op` only turns a stored weight into floats, and so does no work at run time."""
    return ops.has(op, ops.Trait.UNPACKS) and bool(op.inputs) and is_constant(graph, op.inputs[0])


def is_constant(graph: Graph, index: int) -> bool:
    return index >= 0 and stored(graph, index).data is not None


def constant(graph: Graph, index: int) -> Array | None:
    """A value's real numbers if it is constant, seen through DEQUANTIZE and DENSIFY ops.

    Floats and quantized numbers come as float32, which is what TFLite unpacks them to.
    """
    return None if index < 0 else real_numbers(stored(graph, index))


def real_numbers(value: Value) -> Array | None:
    """Those that a stored constant stands for. None if it holds no numbers."""
    if (data := _dense_numbers(value)) is None:
        return None
    if value.blocks is not None:
        return _in_blocks(value, value.blocks, data).multiplied()
    if value.quantization is not None and data.dtype.kind in "iu":
        return _dequantized(value.quantization, data)
    return data.astype(np.float32) if data.dtype == np.float16 else data


def _dequantized(grid: Quantization, data: Array) -> Array:
    """In float32. Where that holds both factors, its product is the same as float64's, rounded."""
    scale, zero_point = grid.aligned(data.ndim)
    if data.itemsize > 2 or np.abs(zero_point).max() >= 2**16 or np.any(scale.astype(np.float32) != scale):
        return grid.dequantize(data).astype(np.float32)
    numbers = data.astype(np.float32)
    if zero_point.any():
        numbers -= zero_point.astype(np.float32)
    numbers *= scale.astype(np.float32)
    return numbers


def factors(value: Value) -> Factors | None:
    """The same before they are multiplied out. None unless it is a constant of quantized integers."""
    if (data := _dense_numbers(value)) is None or data.dtype.kind not in "iu":
        return None
    if value.blocks is not None:
        return _in_blocks(value, value.blocks, data)
    if (grid := value.quantization) is None:
        return None
    scales, zeros = np.broadcast_arrays(*grid.aligned(data.ndim), np.empty([1] * data.ndim))[:2]
    block = tuple(extent if count == 1 else 1 for extent, count in zip(data.shape, scales.shape, strict=True))
    return Factors(data, block, scales.astype(np.float32), zeros.astype(np.float32))


def _dense_numbers(value: Value) -> Array | None:
    if value.data is None:
        return None
    if value.dtype in NARROW_BITS:
        data = _widened(value.dtype, value.data)
        data = data if value.sparsity is not None else data[: value.size].reshape(value.shape)
    elif value.dtype in NUMERIC_TYPES:
        data = value.data
    else:
        return None
    return data if value.sparsity is None else _densify(value, data)


def as_read(site: ops.Site, position: int) -> Value:
    """A constant operand with the type and scales that TFLite's kernels take it to have."""
    value, role = site.operand(position), site.definition.operands(site.op)[position][1]
    grid, weights = value.quantization, site.having(ops.Role.WEIGHTS)
    if value.data is None or not weights:
        return value
    if role is ops.Role.WEIGHTS and grid and value.dtype == "uint8" and site.data.dtype == "float32":
        # Old converters typed symmetric int8 weights as uint8.
        symmetric = replace(grid, zero_point=(0,) * len(grid.scale))
        return replace(value, dtype="int8", data=value.data.view(np.int8), quantization=symmetric)
    source, kernel = site.data.quantization, site.values[weights[0]].quantization
    if role is ops.Role.BIAS and grid is None and "int" in value.dtype and source and kernel:
        scales = tuple(source.scale[0] * scale for scale in kernel.scale)  # those of the sum that it joins
        if len(scales) in (1, value.size):
            return replace(value, quantization=Quantization(scales, (0,) * len(scales), len(value.shape) - 1))
    return value


def _widened(dtype: str, raw: Array) -> Array:
    """Narrow integers as int8, the lowest bits of a byte first, and narrow floats as float32."""
    raw, bits = np.frombuffer(np.ascontiguousarray(raw), np.uint8), NARROW_BITS[dtype]
    if "int" in dtype:
        # Each byte becomes a word, whose bytes have one number each in their top bits.
        count = 8 // bits
        words, spread = raw.astype(f"<u{count}"), np.zeros(len(raw), f"<u{count}")
        for place in range(count):
            spread |= (words & ((1 << bits) - 1 << bits * place)) << (8 - bits) * (place + 1)
        numbers = spread.view(np.uint8 if dtype[0] == "u" else np.int8) >> 8 - bits
        return numbers.view(np.int8)
    import ml_dtypes  # few models need it

    kind = np.dtype(getattr(ml_dtypes, dtype))
    return np.frombuffer(raw, kind, raw.size // kind.itemsize).astype(np.float32)


def _in_blocks(value: Value, blocks: Blocks, data: Array) -> Factors:
    block = [1] * data.ndim
    if blocks.axes is not None:
        block = [1 if axis in blocks.axes else n for axis, n in enumerate(data.shape)]
    if blocks.shape:
        block = list(blocks.shape)
    elif blocks.size and block:
        block[-1] = blocks.size
    damaged = ModelError(f"the model is damaged: the scales of tensor {value.name!r} don't fit its shape")
    if len(block) != data.ndim or min(block, default=0) < 1:
        raise damaged
    counts = [-(-n // size) for n, size in zip(data.shape, block, strict=True)]

    def entries(table: Value | None) -> Array:
        numbers = np.zeros(1) if table is None else real_numbers(table)
        if numbers is None or numbers.size not in (1, math.prod(counts)):
            raise damaged
        return np.broadcast_to(numbers.astype(np.float32).reshape(counts if numbers.size > 1 else ()), counts)

    return Factors(data, tuple(block), entries(blocks.scales), entries(blocks.zero_points))


def unpackers(graph: Graph, index: int) -> list[int]:
    """The ops that unpack a value from what is stored, the last one first."""
    found: list[int] = []
    while len(found) < 2 and index in graph.producers:  # DENSIFY, then DEQUANTIZE, is the longest chain
        op = graph.ops[graph.producers[index]]
        if not ops.has(op, ops.Trait.UNPACKS) or not op.inputs:
            break
        found.append(graph.producers[index])
        index = op.inputs[0]
    return found


def stored(graph: Graph, index: int) -> Value:
    """A value as it is before any op unpacks it."""
    chain = unpackers(graph, index)
    return graph.values[graph.ops[chain[-1]].inputs[0] if chain else index]


def _densify(value: Value, data: Array) -> Array:
    """Each level of the format is one axis, dense or CSR; block axes follow the tensor's own."""
    sparsity, rank = value.sparsity, len(value.shape)
    try:
        order = [int(axis) for axis in sparsity.traversalOrder]
        levels: list[Array] = []
        count = 1
        for level in sparsity.dimMetadata:
            if level.format == _DENSE:
                if count * level.denseSize > value.size:
                    raise ValueError("more elements than the shape holds")
                repeats = np.full(count, level.denseSize)
                indices = np.tile(np.arange(level.denseSize), count)
            else:
                repeats = np.diff(np.asarray(level.arraySegments.values, np.int64))
                indices = np.asarray(level.arrayIndices.values, np.int64)
                if repeats.sum() != len(indices):
                    raise ValueError("segments and indices disagree")
            levels = [*(np.repeat(outer, repeats) for outer in levels), indices]
            count = len(indices)
        position = [levels[order.index(axis)] for axis in range(rank)]
        for block, axis in enumerate(() if sparsity.blockMap is None else sparsity.blockMap):
            at = order.index(rank + block)
            position[axis] = position[axis] * sparsity.dimMetadata[at].denseSize + levels[at]
        dense = np.zeros(value.shape, data.dtype)
        dense[tuple(position)] = data
    except (ValueError, IndexError, TypeError, AttributeError) as error:
        raise ModelError(f"the sparse tensor {value.name!r} is damaged: {error}") from None
    return dense
