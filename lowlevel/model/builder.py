"""Builds small models op by op, for conformance cases, reproducers and tests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from . import ops
from .graph import Graph, Op, Quantization, Value
from .model import Model
from .new_ops import new_constant, new_op, new_results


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
        return self.add(new_constant(f"constant{len(self.values)}", data, dtype, quantization))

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
        An op needs `outputs` where its definition can't give their shapes.
        """
        inputs = tuple(item if type(item) is int else self.constant(item) for item in operands)
        op = new_op(name, inputs, options, custom)
        outputs = outputs or new_results(ops.site(self.values, op), len(self.values), dtype, quantization)
        results = tuple(self.add(value) for value in outputs)
        self.ops.append(Op(name, inputs, results, op.options, op.options_table, custom, version))
        return results[0] if results else -1

    def graph(self, *outputs: int) -> Graph:
        return Graph(tuple(self.values), tuple(self.ops), tuple(self.inputs), outputs)

    def model(self, *outputs: int, name: str = "<built>") -> Model:
        return Model.from_graph(self.graph(*outputs), name)
