"""Cases for quantized graphs, and for weights stored as fp16, int8 or sparse."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ....lowlevel.model import Quantization
from ....lowlevel.model.graph import Array, Shape
from ..case import Case
from ..draft import Draft, Wire
from ..number_types import DYNAMIC_RANGE, INT8, UINT8
from ..ops.conversions import sparse_weights
from ..ops.elementwise import UNIT_SCALE
from ..quantize import int8_weights
from .variants import in_context, spelled

_IMAGE: Shape = (1, 5, 6, 3)
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_TYPES = {"int8": INT8, "uint8": UINT8}
_Store = Callable[[Draft, Array, int], Wire]


def cases() -> Iterator[Case]:
    yield from in_context(_round_trip("int8", _IMAGE))
    for dtype, shape in (("uint8", _IMAGE), ("int8", (1, 9)), ("int8", (2, 3, 5, 4))):
        yield _round_trip(dtype, shape)
    for dtype in ("int8", "uint8"):
        for case in _conversions(dtype):
            yield replace(case, stored_as=_TYPES[dtype], quick=case.variant in ("int8-input", "int8-output"))
        for op in (
            "ADD",
            "MUL",
            "MAX_POOL_2D",
            "AVERAGE_POOL_2D",
            "MEAN",
            "CONCATENATION",
            "LOGISTIC",
            *_WEIGHTED,
        ):
            yield replace(_quantized(op, dtype), quick=(op, dtype) == ("CONV_2D", "int8"))
    for op in _WEIGHTED:
        yield replace(_stored("DEQUANTIZE", op, "fp16", _half), quick=op == "CONV_2D")
        yield _stored(
            "DEQUANTIZE", op, "int8", lambda d, w, axis: d.op("DEQUANTIZE", int8_weights(d, w, axis))
        )
        yield replace(_stored(op, op, "dynamic-range", int8_weights), stored_as=DYNAMIC_RANGE)
    for op in ("CONV_2D", "FULLY_CONNECTED"):
        for block, dtype in ((1, "float32"), (4, "float32"), (1, "float16")):
            case = _stored("DENSIFY", op, f"sparse-{dtype}-block{block}", _sparse(block, dtype))
            yield replace(case, quick=(op, dtype) == ("CONV_2D", "float16"))


def _grid(dtype: str, reach: float) -> Quantization:
    """Covers about ±`reach`, with a zero point off the middle."""
    return Quantization((reach / 120,), (5 if dtype == "int8" else 133,))


def _round_trip(dtype: str, shape: Shape) -> Case:
    def build(draft: Draft) -> Wire:
        value = draft.op("QUANTIZE", draft.source(shape), dtype=dtype, quantization=_grid(dtype, 0.8))
        return draft.op("DEQUANTIZE", value, version=2)

    return Case(
        "QUANTIZE", f"{spelled(shape)}-{dtype}-and-back", build, ("quantized",), stored_as=_TYPES[dtype]
    )


def _conversions(dtype: str) -> Iterator[Case]:
    def source(draft: Draft) -> Wire:
        return draft.input(_IMAGE, None, dtype, quantization=_grid(dtype, 1))

    target: dict[str, Any] = {"dtype": "int8", "quantization": _grid("int8", 0.7)}
    traits = ("quantized",)
    yield Case("DEQUANTIZE", f"{dtype}-input", lambda d: d.op("DEQUANTIZE", source(d), version=2), traits)
    yield Case("QUANTIZE", f"{dtype}-to-int8", lambda d: d.op("QUANTIZE", source(d), **target), traits)
    yield Case(
        "QUANTIZE",
        f"{dtype}-output",
        lambda d: d.op("QUANTIZE", d.source(_IMAGE), dtype=dtype, quantization=_grid(dtype, 0.8)),
        traits,
    )


def _layer(draft: Draft, op: str) -> tuple[Shape, Array, int]:
    """An input's shape, weights for it, and their axis of output channels."""
    if op == "FULLY_CONNECTED":
        return (1, 16), draft.weights(8, 16, terms=16), 0
    if op == "CONV_2D":
        return (1, 5, 6, 8), draft.weights(5, 1, 1, 8, terms=8), 0
    return (1, 5, 6, 5), draft.weights(1, 3, 3, 5, terms=9), 3


def _quantized(op: str, dtype: str) -> Case:
    def build(draft: Draft) -> Wire:
        grid = _grid(dtype, 1)
        if op in _WEIGHTED:
            shape, weights, axis = _layer(draft, op)
            value = draft.input(shape, None, dtype, quantization=grid)
            if dtype == "int8" and op != "FULLY_CONNECTED":
                kernel = int8_weights(draft, weights, axis)
            else:
                whole = Quantization((float(np.abs(weights).max()) / 127,), (0 if dtype == "int8" else 128,))
                kernel = draft.constant(whole.quantize(weights, dtype), quantization=whole)
            steps = tuple(grid.scale[0] * step for step in (draft.value(kernel).quantization or grid).scale)
            sums = Quantization(steps, (0,) * len(steps))
            bias = draft.constant(
                sums.quantize(draft.weights(weights.shape[axis], terms=9), "int32"), "", sums
            )
            return draft.op(op, value, kernel, bias, quantization=_grid(dtype, 2), version=3)
        value = draft.input(_IMAGE, None, dtype, quantization=grid)
        if op in ("ADD", "MUL"):
            other = draft.input(_IMAGE, None, dtype, quantization=_grid(dtype, 0.6))
            return draft.op(op, value, other, quantization=_grid(dtype, 1.2), version=2)
        if op == "CONCATENATION":
            return draft.op(op, value, draft.input(_IMAGE, None, dtype, quantization=grid), axis=3, version=2)
        if op == "MEAN":
            return draft.op(op, value, [1, 2], quantization=_grid(dtype, 0.4), keep_dims=True, version=2)
        if op == "LOGISTIC":
            return draft.op(op, value, quantization=UNIT_SCALE[dtype], version=2)
        return draft.op(op, value, filter_height=2, filter_width=2, stride_h=2, stride_w=2, version=2)

    return Case(op, f"quantized-{dtype}", build, ("quantized",), stored_as=_TYPES[dtype])


def _stored(subject: str, op: str, name: str, store: _Store) -> Case:
    def build(draft: Draft) -> Wire:
        shape, weights, axis = _layer(draft, op)
        return draft.op(
            op, draft.source(shape), store(draft, weights, axis), draft.weights(weights.shape[axis])
        )

    suffix = "" if subject == op else f"-for-{op.lower()}"
    return Case(subject, f"{name}-weights{suffix}", build, (f"{name} weights",))


def _half(draft: Draft, weights: Array, axis: int) -> Wire:
    return draft.op("DEQUANTIZE", draft.constant(weights, "float16"), version=3)


def _sparse(block: int, dtype: str) -> _Store:
    return lambda draft, weights, axis: sparse_weights(draft, weights, block, dtype)
