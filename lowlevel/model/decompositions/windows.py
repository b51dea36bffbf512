"""Ops that reduce each window of their operand."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..graph import Shape
from ..ops.reductions import window_count
from .expansion import Decomposition, Expansion

# By ReduceWindowFunction, and by the one op of a StableHLO body.
_REDUCERS: dict[int | str, str] = {
    1: "SUM",
    2: "REDUCE_PROD",
    3: "REDUCE_MIN",
    4: "REDUCE_MAX",
    5: "REDUCE_ALL",
    6: "REDUCE_ANY",
    "STABLEHLO_ADD": "SUM",
    "STABLEHLO_MULTIPLY": "REDUCE_PROD",
    "STABLEHLO_MINIMUM": "REDUCE_MIN",
    "STABLEHLO_MAXIMUM": "REDUCE_MAX",
    "STABLEHLO_AND": "REDUCE_ALL",
    "STABLEHLO_OR": "REDUCE_ANY",
}
_MOST_TAPS = 1024  # each is an op


def _l2_pool(e: Expansion) -> list[int]:
    options: dict[str, Any] = {**e.site.op.options, "fused_activation_function": "NONE"}
    mean = e.op("AVERAGE_POOL_2D", e.op("SQUARE", e.operand(0)), **options)
    return [e.activated(e.op("SQRT", mean), e.site.op.activation)]


def _reduced(
    e: Expansion, x: int, function: int | str, size: Shape, stride: Shape, dilation: Shape
) -> list[int]:
    """A slice for each place in the window, stacked on the initial value."""
    count = window_count(e.site, e.shape(x), size, stride, dilation)
    e.site.require(function in _REDUCERS and np.prod(size) <= _MOST_TAPS, "its reduction is no usual one")
    layers = [e.op("BROADCAST_TO", e.reshaped(e.operand(1)), np.array(count, np.int32))]
    for tap in np.ndindex(*size):
        first = np.multiply(tap, dilation)
        layers.append(e.op("STRIDED_SLICE", x, first, first + np.multiply(count, stride), stride))
    stack = e.op("PACK", *layers, values_count=len(layers), axis=0)
    return [e.op(_REDUCERS[function], stack, [0])]


def _reduce_window(e: Expansion) -> list[int]:
    size, stride, dilation = (tuple(e.site.integers(position)) for position in (2, 3, 4))
    return _reduced(e, e.operand(0), e.site.option("reduce_function"), size, stride, dilation)


def _stablehlo_reduce_window(e: Expansion) -> list[int]:
    rank, body = len(e.site.shape(0)), e.site.option("body_subgraph_index")
    e.site.require(0 <= body < len(e.graphs) and len(e.graphs[body].ops) == 1, "its body isn't one op")
    keys = "window_dimensions", "window_strides", "window_dilations", "base_dilations"
    size, stride, dilation, spread = (tuple(e.site.option(key) or (1,) * rank) for key in keys)
    edges = e.site.option("padding") or [0, 0] * rank
    padded = e.op(
        "STABLEHLO_PAD",
        e.operand(0),
        e.operand(1),
        edge_padding_low=edges[::2],
        edge_padding_high=edges[1::2],
        interior_padding=[step - 1 for step in spread],
    )
    return _reduced(e, padded, e.graphs[body].ops[0].name, size, stride, dilation)


DECOMPOSITIONS: dict[str, Decomposition] = {
    "L2_POOL_2D": _l2_pool,
    "REDUCE_WINDOW": _reduce_window,
    "STABLEHLO_REDUCE_WINDOW": _stablehlo_reduce_window,
}
