"""Gives a quantized graph float inputs and outputs, for delegates that keep integers only inside them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ...lowlevel.model import Graph, GraphEditor, Value, analysis
from ...lowlevel.model.graph import Array
from ..oracle.band import Band
from ..oracle.oracle import Oracle
from ..reference.numbers import lowest_or_highest, step_of, to_real, to_stored


def has_quantized_border(graph: Graph, part: Collection[int]) -> bool:
    """Whether quantized numbers enter or leave these ops."""
    return bool(_crossing(graph, part))


def at_8_bit_border(graph: Graph, part: Collection[int]) -> list[int]:
    """Those of these ops through which int8 or uint8 numbers with a scale enter or leave them."""
    crossing = {index for index in _crossing(graph, part) if graph.values[index].dtype in ("int8", "uint8")}
    return [i for i in sorted(part) if crossing.intersection((*graph.ops[i].inputs, *graph.ops[i].outputs))]


def _crossing(graph: Graph, part: Collection[int]) -> list[int]:
    others = [op for index, op in enumerate(graph.ops) if index not in part]
    needed = {*graph.outputs, *(value for op in others for value in op.inputs)}
    leaving = [value for index in part for value in graph.ops[index].outputs if value in needed]
    return [value for value in (*analysis.border(graph, part)[0], *leaving) if step_of(graph.values[value])]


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


class BetweenFloats(Oracle):
    """Another oracle's model with float borders. They add no tolerance, since the inputs lie on the grid."""

    def __init__(self, inner: Oracle) -> None:
        model = inner.model.part(with_float_borders(inner.model.graph))
        super().__init__(model, inner.method, inner.reference, inner.notes)
        self._inner, self.steps = inner, inner.steps

    def __len__(self) -> int:
        return len(self._inner)

    def inputs(self, sample: int) -> list[Array]:
        return as_floats(self._inner.model.inputs, self._inner.inputs(sample))

    def bands(self, sample: int, precision: str) -> list[Band]:
        bands = list(self._inner.bands(sample, precision))
        for position, value in enumerate(self._inner.model.outputs):
            if step_of(value):
                bands[position] = _as_rounded(value, bands[position])
        return bands

    def is_extra(self, sample: int) -> bool:
        return self._inner.is_extra(sample)

    def close(self) -> None:
        self._inner.close()


def _as_rounded(value: Value, band: Band) -> Band:
    """Accepts the floats whose nearest step `band` accepts, and none beyond the tensor's range."""
    step, sides = step_of(value), []
    for sign, side in ((-1, band.below), (1, band.above)):
        expected = sign * np.nan_to_num(band.expected)
        end = np.minimum(expected + side, sign * lowest_or_highest(value, sign))
        last_step = np.floor(end / step + 1e-3)  # an exact band ends on a step, but for rounding
        sides.append(np.where(np.isinf(side), np.inf, np.maximum((last_step + 0.5) * step - expected, 0)))
    return replace(band, below=sides[0], above=sides[1])
