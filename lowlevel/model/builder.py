"""Builds small models op by op, for conformance cases, reproducers and tests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import ops
from .graph import Graph, Op, Quantization, Value
from .model import Model

_OPTIONS_TABLES = {
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), "MaximumMinimumOptions"),
    **dict.fromkeys(ops.POOLS, "Pool2DOptions"),
    **dict.fromkeys(ops.REDUCTIONS, "ReducerOptions"),
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "TOPK_V2": "TopKV2Options",
    "RNN": "RNNOptions",
}
_STEP = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
_DEFAULTS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("CONV_2D", "TRANSPOSE_CONV", *ops.POOLS), _STEP),
    **{name: {"fused_activation_function": "NONE"} for name in ("ADD", "SUB", "MUL", "DIV")},
    "DEPTHWISE_CONV_2D": {**_STEP, "depth_multiplier": 1},
    "FULLY_CONNECTED": {"fused_activation_function": "NONE"},
    "BATCH_MATMUL": {"adj_x": False},
    "SOFTMAX": {"beta": 1.0},
    "GELU": {"approximate": False},
    "STRIDED_SLICE": {"begin_mask": 0},
    **{name: {"keep_dims": False} for name in ops.REDUCTIONS},
    **{name: {"align_corners": False} for name in ops.RESIZES},
}


class GraphBuilder:
    """Each method returns the index of the value that it adds.

    >>> b = GraphBuilder()
    >>> x = b.input((1, 8, 8, 3))
    >>> model = b.model(b.op("MEAN", x, [1, 2], keep_dims=True))
    """

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.ops: list[Op] = []
        self.inputs: list[int] = []

    def add(self, value: Value) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def input(self, shape: Sequence[int], dtype: str = "float32", name: str = "", **fields: Any) -> int:
        """`fields` are `Value`'s, such as `quantization` and `dynamic_axes`."""
        value = Value(name or f"input{len(self.inputs)}", tuple(shape), dtype, **fields)
        self.inputs.append(self.add(value))
        return self.inputs[-1]

    def constant(self, data: Any, dtype: str = "", quantization: Quantization | None = None) -> int:
        """Unless `dtype` says otherwise, doubles are stored as float32 and 64-bit integers as int32."""
        array = np.asarray(data)
        dtype = dtype or {"float64": "float32", "int64": "int32"}.get(array.dtype.name, array.dtype.name)
        name = f"constant{len(self.values)}"
        return self.add(Value(name, array.shape, dtype, array.astype(dtype), quantization))

    def op(
        self,
        name: str,
        *operands: Any,
        dtype: str = "",
        quantization: Quantization | None = None,
        outputs: Sequence[Value] = (),
        custom: bytes | None = None,
        version: int = 1,
        **options: Any,
    ) -> int:
        """Adds an op and returns its first output; further outputs have the next indices.

        An `int` operand is a value's index (−1 for none), and anything else becomes a constant.
        Ops outside the op set need `outputs`, since their shapes can't be inferred.
        """
        inputs = tuple(item if type(item) is int else self.constant(item) for item in operands)
        options = {**_DEFAULTS.get(name, {}), **options}
        table = _OPTIONS_TABLES.get(name, name.title().replace("_", "") + "Options") if options else ""
        if not outputs:
            source = self.values[inputs[{"SPLIT": 1, "TRANSPOSE_CONV": 2}.get(name, 0)]]
            dtype = dtype or ("float32" if name == "DEQUANTIZE" else source.dtype)
            if quantization is None and dtype == source.dtype:
                quantization = source.quantization
            shapes = ops.output_shapes(self.values, Op(name, inputs, (), options, table, custom))
            outputs = [
                Value(f"{name.lower()}{len(self.values) + i}", shape, dtype, quantization=quantization)
                for i, shape in enumerate(shapes)
            ]
        results = tuple(self.add(value) for value in outputs)
        self.ops.append(Op(name, inputs, results, options, table, custom, version))
        return results[0]

    def graph(self, *outputs: int) -> Graph:
        return Graph(tuple(self.values), tuple(self.ops), tuple(self.inputs), outputs)

    def model(self, *outputs: int, name: str = "<built>") -> Model:
        return Model.from_graph(self.graph(*outputs), name)
