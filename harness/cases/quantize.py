"""Post-training quantization of a float graph, as TFLite's converter does it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...lowlevel.model import Graph, Model, Op, Quantization, Value
from ...lowlevel.model.graph import Array
from ..inputs.generate import DEFAULT_RANGE, Range
from .draft import Draft, Wire
from .generator import GENERATORS, Weights
from .number_types import NumberType

_LEAST_REACH = 1e-3  # so that a tensor of zeros still gets a scale
_LARGEST_WEIGHT = {"int8": 127, "int4": 7}


def finished(draft: Draft, *outputs: Wire, name: str = "<built>") -> Model:
    """The draft as a model of its number type."""
    return Model.from_graphs(finished_graphs(draft, *outputs), name)


def finished_graphs(draft: Draft, *outputs: Wire) -> list[Graph]:
    """The main graph and its callees. Each value has the index that it has in the draft."""
    graph = draft.graph(*outputs)
    if draft.number_type.weights is not None:
        floats = [draft.tensor(i) for i in (*graph.inputs, *graph.producers) if _is_float(graph.values[i])]
        spans = draft.spans(floats) if draft.number_type.activations else []
        quantizer = _Quantizer(
            graph, draft.number_type, dict(zip((x.index for x in floats), spans, strict=False))
        )
        for op in graph.ops:
            quantizer.add(op)
        graph = replace(graph, values=tuple(quantizer.values), ops=tuple(quantizer.ops))
    return [graph, *draft.callees]


def quantized_model(model: Model, number_type: NumberType, span: Range = DEFAULT_RANGE) -> Model:
    """Any float model of ops that have generators, calibrated on inputs in `span`."""
    draft, graph = Draft(0, number_type), model.graph
    draft.builder.values, draft.builder.ops = list(graph.values), list(graph.ops)
    draft.builder.inputs, draft.ranges = list(graph.inputs), dict.fromkeys(range(len(graph.inputs)), span)
    return finished(draft, *map(draft.tensor, graph.outputs), name=model.name)


def spanning(span: Range, dtype: str) -> Quantization:
    """A scale and zero point that cover the span and zero. TFLite's int16 kernels need symmetry."""
    low, high, limits = min(span[0], 0), max(span[1], _LEAST_REACH), np.iinfo(dtype)
    if dtype == "int16":
        return Quantization((float(np.float32(max(high, -low) / limits.max)),), (0,))
    scale = float(np.float32((high - low) / (limits.max - limits.min)))
    return Quantization((scale,), (limits.min + round(-low / scale),))


def symmetric(weights: Array, axis: int | None, dtype: str = "int8") -> Quantization:
    """With a scale for each index of `axis`."""
    rows = weights.reshape(1, -1) if axis is None else np.moveaxis(weights, axis, 0)
    peaks = np.abs(rows).reshape(len(rows), -1).max(axis=1)
    return Quantization(tuple((peaks / _LARGEST_WEIGHT[dtype]).tolist()), (0,) * len(peaks), axis or 0)


def int8_weights(draft: Draft, weights: Array, axis: int | None) -> Wire:
    grid = symmetric(weights, axis)
    return draft.constant(grid.quantize(weights, "int8"), quantization=grid)


def _is_float(value: Value) -> bool:
    return value.dtype == "float32"


def _stored(value: Value, dtype: str, grid: Quantization) -> Value:
    if value.data is None:
        return replace(value, dtype=dtype, quantization=grid)
    if dtype != "int4":
        return replace(value, dtype=dtype, quantization=grid, data=grid.quantize(value.data, dtype))
    nibbles = np.pad(grid.quantize(value.data, "int8").ravel(), (0, value.size % 2)).view(np.uint8) & 15
    return replace(value, dtype=dtype, quantization=grid, data=nibbles[::2] | nibbles[1::2] << 4)


class _Quantizer:
    """A value gets its scale from the first op that meets it."""

    def __init__(self, graph: Graph, number_type: NumberType, spans: Mapping[int, Range]) -> None:
        self.values, self.ops = list(graph.values), list[Op]()
        self.number_type, self.spans = number_type, spans
        self.floats = {index for index, value in enumerate(graph.values) if _is_float(value)}

    def add(self, op: Op) -> None:
        generator, dtype = GENERATORS[op.name], self.number_type.activations
        if generator.weights is not None:
            self.store_weights(op, generator.weights)
        if dtype is not None:
            if generator.same_scale:
                op = self.on_one_scale(op, dtype)
            if dtype in generator.fixed_scale:
                self.store(op.outputs[0], dtype, generator.fixed_scale[dtype])
            for index in (*op.inputs, *op.outputs):
                if index in self.floats:
                    self.store(index, dtype, spanning(self.span(index), dtype))
        self.ops.append(op)

    def span(self, index: int) -> Range:
        data = self.values[index].data
        return self.spans[index] if data is None else (float(data.min()), float(data.max()))

    def store(self, index: int, dtype: str, grid: Quantization) -> None:
        if _is_float(self.values[index]):
            self.values[index] = _stored(self.values[index], dtype, grid)

    def grid(self, index: int) -> Quantization:
        grid = self.values[index].quantization
        assert grid is not None
        return grid

    def store_weights(self, op: Op, roles: Weights) -> None:
        index = op.inputs[roles.operand]
        dtype = self.number_type.weights
        activations = self.number_type.activations
        data = self.values[index].data
        if data is None or dtype is None:
            return
        if dtype == "uint8":  # from before scales went by channel
            self.store(index, dtype, spanning(self.span(index), dtype))
        else:
            self.store(index, dtype, symmetric(data, roles.axis, dtype))
        if (
            activations is None
            or roles.bias is None
            or roles.bias >= len(op.inputs)
            or op.inputs[roles.bias] < 0
        ):
            return
        source = op.inputs[roles.source]
        self.store(source, activations, spanning(self.span(source), activations))
        scales = tuple(self.grid(source).scale[0] * scale for scale in self.grid(index).scale)
        sums = "int64" if activations == "int16" else "int32"
        self.store(op.inputs[roles.bias], sums, Quantization(scales, (0,) * len(scales)))

    def on_one_scale(self, op: Op, dtype: str) -> Op:
        """Operands that already have another scale go through a QUANTIZE."""
        sharing = [index for index in (*op.inputs, *op.outputs) if index in self.floats]
        settled = [self.grid(index) for index in sharing if not _is_float(self.values[index])]
        if settled:
            grid = settled[0]
        else:
            ends = [end for index in sharing for end in self.span(index)]
            grid = spanning((min(ends, default=0), max(ends, default=0)), dtype)
        for index in sharing:
            self.store(index, dtype, grid)
        inputs = list(op.inputs)
        for position, index in enumerate(inputs):
            if index in sharing and self.grid(index) != grid:
                value, inputs[position] = self.values[index], len(self.values)
                self.values.append(Value(f"requantized{len(self.values)}", value.shape, dtype, None, grid))
                self.ops.append(Op("QUANTIZE", (index,), (inputs[position],)))
        return replace(op, inputs=tuple(inputs))
