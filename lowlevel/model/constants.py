"""The real values of a graph's constants, whether stored as fp16, sparse or quantized."""

from __future__ import annotations

import numpy as np

from ..errors import ModelError
from . import ops
from .graph import NUMERIC_TYPES, Array, Graph, Op, Value

_DENSE = 0  # DimensionType


def unpacks_constant(graph: Graph, op: Op) -> bool:
    """Whether `op` only turns a stored weight into floats, and so does no work at run time."""
    return ops.has(op, ops.Trait.UNPACKS) and bool(op.inputs) and is_constant(graph, op.inputs[0])


def is_constant(graph: Graph, index: int) -> bool:
    return index >= 0 and _stored(graph, index).data is not None


def constant(graph: Graph, index: int) -> Array | None:
    """A value's real numbers if it is constant, seen through DEQUANTIZE and DENSIFY ops.

    Floats and quantized numbers come as float32, which is what TFLite unpacks them to.
    """
    if index < 0:
        return None
    value = _stored(graph, index)
    if value.data is None or value.dtype not in NUMERIC_TYPES:
        return None
    data = value.data if value.sparsity is None else _densify(value, value.data)
    if value.quantization is not None and data.dtype.kind in "iu":
        return value.quantization.dequantize(data).astype(np.float32)
    return data.astype(np.float32) if data.dtype == np.float16 else data


def _stored(graph: Graph, index: int) -> Value:
    for _ in range(2):  # DENSIFY, then DEQUANTIZE, is the longest chain
        producer = graph.producers.get(index)
        op = None if producer is None else graph.ops[producer]
        if op is None or not ops.has(op, ops.Trait.UNPACKS) or not op.inputs:
            break
        index = op.inputs[0]
    return graph.values[index]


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
