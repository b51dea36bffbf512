"""Gives a quantized graph float inputs and outputs, for delegates that keep integers only inside them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...lowlevel.model import Graph, GraphEditor, Value, analysis
from ...lowlevel.model.graph import Array
from ..reference.numbers import step_of, to_real, to_stored


def has_quantized_border(graph: Graph, part: Collection[int]) -> bool:
    """Whether quantized numbers enter or leave these ops."""
    others = [op for index, op in enumerate(graph.ops) if index not in part]
    needed = {*graph.outputs, *(value for op in others for value in op.inputs)}
    leaving = [value for index in part for value in graph.ops[index].outputs if value in needed]
    return any(step_of(graph.values[value]) for value in (*analysis.border(graph, part)[0], *leaving))


def with_float_borders(graph: Graph) -> Graph:
    """QUANTIZE ops come first, then the graph's own ops, then DEQUANTIZE ops."""
    edit = GraphEditor(graph)
    inner, edit.nodes = edit.nodes, []
    for position, value in enumerate(edit.inputs):
        if step_of(value):
            edit.inputs[position] = _as_float(value)
            edit.op("QUANTIZE", edit.inputs[position], outputs=[value])
    edit.nodes += inner
    for position, value in enumerate(edit.outputs):
        if step_of(value):
            edit.outputs[position] = edit.op("DEQUANTIZE", value, outputs=[_as_float(value)])
    return edit.graph()


def _as_float(value: Value) -> Value:
    return Value(f"{value.name}@float", value.shape)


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
