"""Builds small models op by op, for conformance cases, reproducers and tests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import UsageError
from . import ops
from .graph import Graph, Op, Quantization, Value
from .model import Model
from .schema import enum_values


def _table_named_after(name: str) -> str:
    """For an op without a definition, the schema's naming convention is the best guess."""
    wanted = name.replace("_", "").lower() + "options"
    tables = (*enum_values("BuiltinOptions"), *enum_values("BuiltinOptions2"))
    found = next((table for table in tables if table.lower() == wanted), None)
    if found is None:
        raise UsageError(f"the schema has no options for {name}")
    return found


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
        An op needs `outputs` where its definition can't give their shapes.
        """
        inputs = tuple(item if type(item) is int else self.constant(item) for item in operands)
        definition = ops.definition(Op(name, inputs, (), custom=custom))
        options = {**definition.defaults, **options}
        table = (definition.table or _table_named_after(name)) if options else ""
        if not outputs:
            site = ops.site(self.values, Op(name, inputs, (), options, table, custom))
            outputs = self._results(site, dtype, quantization)
        results = tuple(self.add(value) for value in outputs)
        self.ops.append(Op(name, inputs, results, options, table, custom, version))
        return results[0] if results else -1

    def _results(self, site: ops.Site, dtype: str, quantization: Quantization | None) -> list[Value]:
        """A result of the data's own type also has its quantization, unless another is given."""
        shapes, results = site.result_shapes(), list[Value]()
        if not shapes:
            return []
        types = [dtype] if dtype and len(shapes) == 1 else site.result_types(len(shapes))
        for shape, natural in zip(shapes, types, strict=True):
            kind = dtype if dtype and natural == types[0] else natural
            grid = quantization if natural == types[0] else None
            if grid is None and site.having(ops.Role.DATA) and kind == site.data.dtype:
                grid = site.data.quantization
            name = f"{site.op.name.lower()}{len(self.values) + len(results)}"
            results.append(Value(name, shape, kind, quantization=grid))
        return results

    def graph(self, *outputs: int) -> Graph:
        return Graph(tuple(self.values), tuple(self.ops), tuple(self.inputs), outputs)

    def model(self, *outputs: int, name: str = "<built>") -> Model:
        return Model.from_graph(self.graph(*outputs), name)
