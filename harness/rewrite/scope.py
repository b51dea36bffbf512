"""What a rule can know of the graph around its op."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from ...lowlevel.model import Graph, GraphEditor, Op, Value, ops
from ...lowlevel.model.edit import Node
from ...lowlevel.model.graph import Array
from ..reference.evaluator import Evaluator
from ..reference.numbers import to_stored


class Scope:
    """A tensor means the same however it is computed, so a rule may look back at any op that wrote it."""

    def __init__(self, edit: GraphEditor, graphs: list[Graph]) -> None:
        self.graphs = graphs  # of the model; a rule may add one
        self.undone: set[Op] = set()  # the CASTs that lose nothing, so that a CAST back needn't run
        self.copies: dict[Value, Value] = {}  # the results that are copies, and what other ops read instead
        self.on_cpu: set[Op] = set()  # those that are meant to be refused
        self.look_at(edit)

    def look_at(self, edit: GraphEditor) -> None:
        kept_apart = (
            x for node in edit.nodes if not only_computes(node) for x in node.operands if x.data is None
        )
        self.returned = {*edit.outputs, *kept_apart}  # the tensors that a delegate hands over
        self.producers: dict[Value, Node] = {}
        self.readers: dict[Value, list[Node]] = {}
        self.note(edit.nodes)
        for node in edit.nodes:
            for value in node.operands:
                self.readers.setdefault(value, []).append(node)

    def note(self, nodes: Iterable[Node]) -> None:
        self.producers.update((value, node) for node in nodes for value in node.outputs)

    def unpackers(self, value: Value) -> list[Node]:
        """The ops that unpack a constant from what is stored, in the order in which they run."""
        chain: list[Node] = []
        while (node := self.producers.get(value)) is not None and ops.has(node.op, ops.Trait.UNPACKS):
            chain.insert(0, node)
            value = node.operands[0]
        return chain if value.data is not None else []

    def stored(self, value: Value) -> Value:
        chain = self.unpackers(value)
        return chain[0].operands[0] if chain else value

    def is_constant(self, value: Value) -> bool:
        return self.stored(value).data is not None

    def reads_only_constants(self, node: Node) -> bool:
        roles = (role for _, role in node.site.definition.operands(node.site.op))
        pairs = zip(node.inputs, roles, strict=True)
        return all(x is None or role is ops.Role.TEMPLATE or self.is_constant(x) for x, role in pairs)

    def is_read_and_returned(self, y: Value) -> bool:
        is_read = any(map(only_computes, self.readers.get(y, ())))
        return is_read and y in self.returned and self.copies.get(y) not in self.producers

    def alone(self, node: Node) -> GraphEditor:
        """The op as a graph, with its weights. Each other operand is an input."""
        edit, operands = GraphEditor(), dict.fromkeys(node.operands)
        edit.nodes = [*(each for value in operands for each in self.unpackers(value)), node]
        edit.inputs = [value for value in operands if not self.is_constant(value) and not value.variable]
        edit.outputs = list(node.outputs)
        return edit

    def likeness(self, node: Node) -> Hashable:
        """Equal for ops that a backend can hardly tell apart, such as those of repeated layers."""
        roles = (role for _, role in ops.definition(node.op).operands(node.site.op))
        operands = [value and self._form(value, role) for value, role in zip(node.inputs, roles, strict=True)]
        tensors = [*node.inputs, *node.outputs]
        grids = [value and value.quantization for value in tensors]
        repeats = [
            (tensors.index(value), grids.index(grid)) for value, grid in zip(tensors, grids, strict=True)
        ]
        results = [(self._form(y, ops.Role.DATA), self.is_read_and_returned(y)) for y in node.outputs]
        return repr((node.name, node.op.version, node.op.options, node.op.custom, operands, results, repeats))

    def _form(self, value: Value, role: ops.Role) -> object:
        stored = self.stored(value)
        telling = stored.data is not None and (role.shapes_result or value.size == 1)
        return (
            value.shape,
            value.dtype,
            value.variable,
            [node.op.version for node in self.unpackers(value)],
            (stored.dtype, stored.data is None, stored.blocks is None, stored.sparsity is None),
            stored.quantization and len(stored.quantization.scale),
            stored.data.tolist() if telling and stored.data is not None else None,
        )


def only_computes(node: Node) -> bool:
    """Whether the op does nothing but turn its operands into its results."""
    definition = ops.definition(node.op)
    has_state = any(value.variable or value.dtype == "resource" for value in node.values)
    return (
        bool(node.outputs)
        and definition.effect is ops.Effect.NONE
        and not definition.callees
        and not has_state
    )


def evaluated(graph: Graph) -> list[Array]:
    """The outputs of a graph that reads no input's numbers, as they are stored."""
    blanks = [np.zeros(graph.values[index].shape, graph.values[index].dtype) for index in graph.inputs]
    results = zip(graph.outputs, Evaluator(graph).run(blanks), strict=True)
    return [to_stored(graph.values[index], numbers) for index, numbers in results]


def holding(values: Sequence[Value], arrays: Sequence[Array]) -> list[Value]:
    """Constants that can take the place of these tensors."""
    pairs = zip(values, arrays, strict=True)
    return [replace(value, shape=array.shape, data=array, dynamic_axes=()) for value, array in pairs]
