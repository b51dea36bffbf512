"""Ops that change how numbers are stored."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....lowlevel.model import Value
from ....lowlevel.model.graph import Array
from ....lowlevel.model.schema import enum_values, schema
from ..draft import Draft, Wire, need
from ..generator import generates
from ..number_types import BOOL, FLOAT, INT32, INTEGERS, REAL
from ..quantize import spanning


@generates("QUANTIZE", types=REAL)
def quantize(d: Draft, op: str, x: Wire) -> Wire:
    if d.number_type.activations is not None:  # both sides are about to get a scale
        return d.op(op, x)
    dtype = d.pick("int8", "uint8", "int16")
    return d.op(op, x, dtype=dtype, quantization=spanning(d.spans([x])[0], dtype))


@generates("DEQUANTIZE", types=(FLOAT,))
def dequantize(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, quantize(d, "QUANTIZE", x), version=2)


@generates("DENSIFY", types=(FLOAT,), ranks=(2,))
def densify(d: Draft, op: str, x: Wire) -> Wire:
    depth = x.shape[1]
    block = 4 if depth % 4 == 0 and d.chance() else 1
    kernel = sparse_weights(
        d, d.weights(d.channels(), depth, terms=depth), block, d.pick("float32", "float16")
    )
    return d.op("FULLY_CONNECTED", x, kernel, d.weights(kernel.shape[0]))


@generates("CAST", types=(FLOAT, *INTEGERS, BOOL), span=(0, 100))
def cast(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, dtype=d.pick(*sorted({"float32", "int32", "int64", "int16", "uint8"} - {x.dtype})))


@generates("BITCAST", types=(FLOAT, INT32))
def bitcast(d: Draft, op: str, x: Wire) -> Wire:
    dtype = d.pick("uint32", "int16", "uint8")
    parts = np.dtype(x.dtype).itemsize // np.dtype(dtype).itemsize
    need(parts)
    return d.op(op, x, outputs=[d.like(x.shape if parts == 1 else (*x.shape, parts), dtype)])


def sparse_weights(d: Draft, weights: Array, block: int, dtype: str) -> Wire:
    """Keeps about half of each row, in blocks along the last axis, in TFLite's compressed-row form."""
    rank, blocks = weights.ndim, weights.reshape(-1, weights.shape[-1] // block, block)
    kept = d.rng.random(blocks.shape[:2]) < 0.5
    kept[:, 0] |= ~kept.any(axis=1)
    sparsity = schema().SparsityParametersT()
    sparsity.dimMetadata = [*map(_dense_level, weights.shape[:-1]), _sparse_level(kept)]
    if block > 1:
        sparsity.dimMetadata.append(_dense_level(block))
        sparsity.blockMap = [rank - 1]
    sparsity.traversalOrder = list(range(len(sparsity.dimMetadata)))
    packed = Value("sparse", weights.shape, dtype, blocks[kept].astype(dtype).ravel(), sparsity=sparsity)
    dense = d.op("DENSIFY", d.add(packed))
    return dense if dtype == "float32" else d.op("DEQUANTIZE", dense, version=3)


def _dense_level(size: int) -> Any:
    level = schema().DimensionMetadataT()
    level.denseSize = size
    return level


def _sparse_level(kept: Array) -> Any:
    api = schema()
    level = api.DimensionMetadataT()
    level.format = enum_values("DimensionType")["SPARSE_CSR"]
    level.arraySegmentsType = level.arrayIndicesType = enum_values("SparseIndexVector")["Int32Vector"]
    level.arraySegments, level.arrayIndices = api.Int32VectorT(), api.Int32VectorT()
    level.arraySegments.values = np.cumsum([0, *kept.sum(axis=1)]).tolist()
    level.arrayIndices.values = kept.nonzero()[1].tolist()
    return level
