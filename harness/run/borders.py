"""Gives a quantized graph float inputs and outputs, for delegates that keep integers only inside them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...lowlevel.model import Graph, Op, Value, passes
from ...lowlevel.model.graph import Array
from ..reference.numbers import step_of, to_real, to_stored


def has_quantized_border(graph: Graph, part: Collection[int]) -> bool:
    """Whether quantized numbers enter or leave these ops."""
    others = [op for index, op in enumerate(graph.ops) if index not in part]
    needed = {*graph.outputs, *(value for op in others for value in op.inputs)}
    leaving = [value for index in part for value in graph.ops[index].outputs if value in needed]
    return any(step_of(graph.values[value]) for value in (*passes.border(graph, part)[0], *leaving))


def with_float_borders(graph: Graph) -> Graph:
    """QUANTIZE ops come first, then the graph's own ops, then DEQUANTIZE ops."""
    values = list(graph.values)

    def outside(index: int) -> int:
        if not step_of(values[index]):
            return index
        values.append(Value(f"{values[index].name}@float", values[index].shape))
        return len(values) - 1

    inputs, outputs = tuple(map(outside, graph.inputs)), tuple(map(outside, graph.outputs))
    first = [Op("QUANTIZE", (a,), (b,)) for a, b in zip(inputs, graph.inputs, strict=True) if a != b]
    last = [
        Op("DEQUANTIZE", (a,), (b,), version=2) for a, b in zip(graph.outputs, outputs, strict=True) if a != b
    ]
    return Graph(tuple(values), (*first, *graph.ops, *last), inputs, outputs)


def as_floats(values: Sequence[Value], arrays: Sequence[Array]) -> list[Array]:
    return [
        to_real(value, array).astype("float32") if step_of(value) else array
        for value, array in zip(values, arrays, strict=True)
    ]


def as_stored(values: Sequence[Value], arrays: Sequence[Array]) -> list[Array]:
    return [
        to_stored(value, array.astype("float64")) if step_of(value) else array
        for value, array in zip(values, arrays, strict=True)
    ]
