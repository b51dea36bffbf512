"""An op, with the questions that the catalogue's matchers ask of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...lowlevel.model import Graph, Op, Value, ops
from ...lowlevel.model.analysis import ancestors
from ...lowlevel.model.constants import is_constant
from ...lowlevel.model.graph import Array, Shape
from ...lowlevel.model.ops import Role, Site, Trait
from ...lowlevel.model.ops.reductions import reduced_axes
from ..reference.ops import RULES


@dataclass(frozen=True)
class Suspect:
    """`inputs` are the model's, where they are known."""

    graph: Graph
    op: Op
    inputs: Sequence[Array] = ()

    @property
    def site(self) -> Site:
        return ops.site(self.graph.values, self.op)

    def shape(self, position: int = 0) -> Shape:
        return self.site.shape(position)

    def is_constant(self, position: int) -> bool:
        return is_constant(self.graph, self.op.inputs[position])

    def constant_shapes(self) -> list[Shape]:
        return [self.shape(position) for position in (0, 1) if self.is_constant(position)]

    def lowest(self) -> float:
        """Of its first operand, where that is an input; else 0."""
        given = dict(zip(self.graph.inputs, self.inputs, strict=False))
        return float(given[self.op.inputs[0]].min()) if self.op.inputs[0] in given else 0.0

    def has_quantized_weights(self) -> bool:
        return any(self.graph.values[i].quantization for i in self.site.having(Role.WEIGHTS))

    def has_constant_data(self) -> bool:
        return any(is_constant(self.graph, index) for index in self.site.having(Role.DATA))

    def is_binary(self) -> bool:
        return ops.has(self.op, Trait.ELEMENTWISE) and len(self.op.inputs) == 2

    def computes_in(self, *types: str) -> bool:
        """int32 is plain, and the others are quantized."""
        data = self.site.data
        return data.dtype in types and (data.dtype == "int32" or data.quantization is not None)

    def computed(self) -> list[Value]:
        """Its operands and results that aren't stored in the model."""
        values = (self.graph.values[i] for i in (*self.op.inputs, *self.op.outputs) if i >= 0)
        return [value for value in values if value.data is None]

    def has_dynamic_result(self) -> bool:
        """Whether its result's shape may show only when it runs."""
        try:
            self.site.result_shapes()
        except (ops.UnknownShapeError, ops.OperandError):
            return True
        return False

    def is_along_spare_lanes(self) -> bool:
        """Whether operand 1 names the last axis, and that isn't a multiple of 4 long."""
        return self.shape()[-1] % 4 != 0 and not {-1, len(self.shape()) - 1}.isdisjoint(self.site.integers(1))

    def is_tiled_mean(self) -> bool:
        _, height, width, channels = self.site.shape(0, 4)
        return reduced_axes(self.site) == (1, 2) and height % 8 == width % 8 == channels % 4 == 0

    def feeds_a_sum(self) -> bool:
        """Whether a convolution, a MEAN, a SOFTMAX or the like comes after it."""
        graph = self.graph
        summing = [
            op for op in graph.ops if op.name == "SOFTMAX" or (op.name in RULES and RULES[op.name].sums)
        ]
        before = ancestors(graph, [index for op in summing for index in op.inputs])
        return any(graph.ops[index] is self.op for index in before)
