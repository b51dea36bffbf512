"""Turns a graph into a trace, and refuses what the reference can't know."""

from __future__ import annotations

from dataclasses import replace

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Graph, Op, Value, ops
from ...lowlevel.model.constants import constant
from ...lowlevel.model.graph import NUMERIC_TYPES
from ...lowlevel.model.passes import working_ops
from .numbers import is_exact
from .ops import RULES
from .rule import Node
from .storing import ACTIVATIONS
from .trace import Trace


class Tracer:
    """`places` says where in the trace each value of the graph is."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self.trace, self.places = graph, Trace(), dict[int, int]()
        work = working_ops(graph)
        if missing := {graph.ops[i].name for i in work if ops.definition(graph.ops[i]).name not in RULES}:
            raise UnsupportedError(", ".join(sorted(missing)))
        for index in graph.inputs:
            self.places[index] = self._add(graph.values[index])
            self.trace.inputs.append(self.places[index])
        for position in work:
            op = graph.ops[position]
            try:
                self._emit(op, position)
            except ops.OperandError as error:
                raise UnsupportedError(f"{op.name} with these operands ({error})") from None
        for index in graph.outputs:
            self.place(index)

    def place(self, index: int) -> int:
        """A value that no op has written must be a constant."""
        if index >= 0 and index not in self.places:
            value = self._graph.values[index]
            self.places[index] = self._add(value)
            if (data := constant(self._graph, index)) is None:
                raise UnsupportedError(f"a source for the tensor {value.name!r}")
            self.trace.constants[self.places[index]] = data.reshape(value.shape)
        return self.places.get(index, -1)

    def _add(self, value: Value) -> int:
        if value.dtype not in NUMERIC_TYPES or value.dtype.startswith("complex"):
            raise UnsupportedError(f"{value.dtype} tensors")
        self.trace.values.append(value)
        return len(self.trace.values) - 1

    def _emit(self, op: Op, origin: int) -> None:
        values, bound = self.trace.values, replace(op, inputs=tuple(map(self.place, op.inputs)))
        # Stored shapes are out of date once an input is resized.
        for index, shape in zip(op.outputs, ops.site(values, bound).result_shapes(), strict=True):
            if 0 in shape:
                raise ops.OperandError("its result is empty")
            self.places[index] = self._add(replace(self._graph.values[index], shape=shape))
        bound = replace(bound, outputs=tuple(self.places[index] for index in op.outputs))
        node = Node(ops.definition(op), bound, values, RULES[op.name], origin)
        if lacking := _lacking(node):
            raise UnsupportedError(lacking)
        self.trace.nodes.append(node)


def _lacking(node: Node) -> str:
    if node.op.activation not in ACTIVATIONS:
        return f"the fused activation {node.op.activation}"
    if is_exact(node.data) and not node.rule.on_integers:
        return f"{node.op.name} on integers"
    return node.rule.lacks(node) if node.rule.lacks else ""
