"""One op as a small graph with inputs of its own, and what it must give."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...lowlevel.errors import UnsupportedError, UsageError
from ...lowlevel.model import Graph, GraphEditor, Model, Value, ops
from ...lowlevel.model.calls import with_callees
from ...lowlevel.model.edit import Node
from ...lowlevel.model.graph import Array
from ..inputs.generate import Recipe, generate
from ..oracle.band import fixed_band
from ..parity.borders import with_float_borders
from ..reference.evaluator import Evaluator
from ..reference.numbers import step_of, to_real, to_stored
from ..reference.ops.products import is_dynamic_range
from ..rewrite.rescale import FP16_END, finite_peak
from ..rewrite.scope import Scope

SAMPLES = 2
_LOOPS = ("WHILE", "STABLEHLO_WHILE")  # made-up inputs could keep one turning for ever
_CHOOSERS = ("ARG_MAX", "ARG_MIN", "TOPK_V2")


@dataclass(eq=False)
class Question:
    """`position` is that of the op in `graph`, and `graphs` are those that it may call."""

    likeness: Hashable
    node: Node
    graph: Graph
    position: int
    graphs: Sequence[Graph]
    operands: Sequence[Value]  # for which the graph's inputs stand

    @classmethod
    def about(cls, node: Node, scope: Scope, float_borders: bool = True) -> Question:
        """A quantized tensor is handed over as floats, as it is inside a model."""
        edit = scope.alone(node)
        edit.substitute({x: replace(x, dynamic_axes=()) for x in node.values if x.dynamic_axes})
        position = len(edit.nodes) - 1
        for y, own in zip(list(edit.outputs), node.outputs, strict=True):
            if y.dtype == "float32" and scope.is_read_and_returned(own):
                edit.outputs.append(edit.op("RELU", y))
        graph = edit.graph()
        if float_borders:
            position += sum(bool(step_of(x)) for x in edit.inputs)
            graph = with_float_borders(graph)
        return cls(scope.likeness(node), node, graph, position, scope.graphs, edit.inputs)

    def is_left(self, cpu_ops: Collection[int] | None, start: int) -> bool:
        """Whether the op, or one that it needs, is on the CPU, where this graph's ops begin at `start`."""
        return any(start <= index <= start + self.position for index in cpu_ops or ())

    @cached_property
    def _model(self) -> Model:
        return Model.from_graphs(with_callees(self.graphs, self.graph))

    @cached_property
    def inputs(self) -> list[list[Array]] | None:
        """None for an op that had better not be run."""
        if self.node.name in _LOOPS:
            return None
        try:
            return [self._sample(number) for number in range(SAMPLES)]
        except UsageError:
            return None

    def _sample(self, number: int) -> list[Array]:
        """Numbers that fp16 or the operand's steps hold, so that rounding moves none. One sample has ties."""
        chooses = self.node.name in _CHOOSERS or ops.has(self.node.op, ops.Trait.COMPARES)
        arrays = generate(self._model, Recipe(0, number))
        for at, (array, operand) in enumerate(zip(arrays, self.operands, strict=True)):
            if array.dtype == np.float32 and step_of(operand):
                arrays[at] = np.asarray(to_real(operand, to_stored(operand, array)), np.float32)
            elif array.dtype == np.float32 and np.abs(array).max(initial=0) < 1e4:
                coarse = np.round(array * 2) / 2 if chooses and number else array
                arrays[at] = np.asarray(coarse.astype(np.float16).astype(np.float32))
        return arrays

    @cached_property
    def _expected(self) -> list[list[Array]] | None:
        if self.inputs is None or self.node.site.definition.effect is not ops.Effect.NONE:
            return None
        try:
            evaluator = Evaluator(self._model)
            return [evaluator.estimate(inputs) for inputs in self.inputs]
        except UnsupportedError:
            return None

    @cached_property
    def _outgrows_fp16(self) -> bool:
        """Then the model is at fault, and another form of the op won't help."""
        arrays = [x.data for x in self.node.operands if x.data is not None]
        arrays += [array for sample in self._expected or () for array in sample]
        return any(finite_peak(array) > FP16_END for array in arrays if array.dtype.kind == "f")

    def is_wrong(self, runs: Sequence[Sequence[Array]], precision: str) -> bool:
        """Fixed tolerances are quick, and show a gross fault. The check of the whole finds the rest."""
        if precision != "fp32" and self._outgrows_fp16:
            return False
        coarse = is_dynamic_range(self.node.site)
        for expected, actual in zip(self._expected or (), runs, strict=False):
            for port, own, truth, stored in zip(
                self._model.outputs, self.node.outputs, expected, actual, strict=False
            ):
                wanted = to_real(port, truth) if truth.dtype.kind in "iub" else np.asarray(truth, np.float64)
                step = step_of(own) * (256 if own.dtype == "int16" and step_of(own) else 1)
                band = fixed_band(
                    replace(port, quantization=None, dtype="float32") if step else port,
                    wanted,
                    precision,
                    step,
                    coarse,
                )
                if stored.dtype != port.dtype or not band.accepts(to_real(port, stored)):
                    return True
        return False


def side_by_side(questions: Sequence[Question]) -> Graph:
    edit = GraphEditor()
    for number, question in enumerate(questions):
        values = (
            replace(value, name=f"{number}/{index}", stored_name=None)
            for index, value in enumerate(question.graph.values)
        )
        edit.join(replace(question.graph, values=tuple(values)))
    return edit.graph()
