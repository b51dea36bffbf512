"""The one way to make a graph from others: extract, join, replace and prune."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..errors import MisuseError
from . import analysis, ops
from .graph import Graph, Op, Quantization, Value
from .new_ops import new_constant, new_op, new_results
from .shapes import with_known_shapes
from .versions import lowest_version


@dataclass(frozen=True, eq=False)
class Node:
    """An op that holds its tensors themselves. An omitted operand is None."""

    op: Op  # for its name and options; its numbers mean nothing here
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value, ...]
    intermediates: tuple[Value, ...] = ()
    origins: tuple[int, ...] = ()  # the ops of the graph that was read, which this one stands for

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    @cached_property
    def values(self) -> list[Value]:
        return list(dict.fromkeys((*self.operands, *self.outputs, *self.intermediates)))

    @cached_property
    def site(self) -> ops.Site:
        values = self.values
        return ops.site(values, self.numbered({value: index for index, value in enumerate(values)}))

    def __str__(self) -> str:
        def side(values: Sequence[Value | None]) -> str:
            return ", ".join(
                f"{'constant ' * (x.data is not None)}{x.dtype}{list(x.shape)}" for x in values if x
            )

        return f"{self.name}({side(self.inputs)}) -> {side(self.outputs)}"

    def numbered(self, numbers: Mapping[Value, int]) -> Op:
        return replace(
            self.op,
            inputs=tuple(-1 if value is None else numbers[value] for value in self.inputs),
            outputs=tuple(numbers[value] for value in self.outputs),
            intermediates=tuple(numbers[value] for value in self.intermediates),
        )

    def substituted(self, changes: Mapping[Value, Value]) -> Node:
        if changes.keys().isdisjoint(self.values):
            return self
        return replace(
            self,
            inputs=tuple(value and changes.get(value, value) for value in self.inputs),
            outputs=tuple(changes.get(value, value) for value in self.outputs),
            intermediates=tuple(changes.get(value, value) for value in self.intermediates),
        )


class GraphEditor:
    """A graph under change. A tensor is its `Value`, so any other operand, a number too, is a constant.

    >>> edit = GraphEditor()
    >>> x = edit.input(Value("x", (1, 8)))
    >>> edit.outputs = [edit.op("MUL", x, 0)]
    >>> graph = edit.graph()
    """

    def __init__(self, graph: Graph | None = None) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self._listed: list[Value] = []  # tensors keep the order that they had, and new ones follow
        self._frame = graph or Graph((), (), (), ())
        self._made = 0
        if graph is not None:
            self.join(graph)

    def fork(self) -> GraphEditor:
        other = GraphEditor()
        vars(other).update({name: copy.copy(held) for name, held in vars(self).items()})
        return other

    def join(self, graph: Graph) -> tuple[list[Value], list[Value]]:
        """Adds a graph that shares no tensor with this one. Returns the inputs and outputs that it brings."""
        seen, values = set(self._listed), []
        for value in graph.values:
            values.append(replace(value) if value in seen else value)
            seen.add(values[-1])
        inputs, outputs = [values[i] for i in graph.inputs], [values[i] for i in graph.outputs]
        self.nodes += [_node(op, values, index) for index, op in enumerate(graph.ops)]
        self._listed += values
        self.inputs += inputs
        self.outputs += outputs
        return inputs, outputs

    def input(self, value: Value) -> Value:
        self.inputs.append(value)
        return value

    def constant(self, data: Any, dtype: str = "", quantization: Quantization | None = None) -> Value:
        self._made += 1
        return new_constant(f"constant{self._made}", data, dtype, quantization)

    def op(self, name: str, *operands: Any, **options: Any) -> Value:
        """Appends an op with one result. The arguments are those of `results`."""
        (result,) = self.results(name, *operands, **options)
        return result

    def results(
        self,
        name: str,
        *operands: Any,
        dtype: str = "",
        quantization: Quantization | None = None,
        outputs: Sequence[Value] = (),
        **options: Any,
    ) -> list[Value]:
        """Appends an op, at the lowest version that covers it. Operands that don't fit raise `OperandError`.

        It needs `outputs` only where its definition can't give their shapes.
        """
        node = Node(new_op(name, (), options), self._as_values(name, operands), ())
        outputs = outputs or new_results(node.site, self._made + 1, dtype, quantization)
        self._made += len(outputs)
        node = replace(node, outputs=tuple(outputs))
        self.nodes.append(replace(node, op=replace(node.op, version=lowest_version(node.site))))
        return list(outputs)

    def substitute(self, changes: Mapping[Value, Value]) -> None:
        """Puts each new tensor wherever the old one is read, written or listed."""
        self.nodes = [node.substituted(changes) for node in self.nodes]
        self.inputs, self.outputs, self._listed = (
            [changes.get(value, value) for value in values]
            for values in (self.inputs, self.outputs, self._listed)
        )

    def replace(self, node: Node, patch: GraphEditor) -> None:
        """Puts the ops of `patch` in the place of `node`, and its outputs in the place of the node's.

        The patch reads this graph's tensors directly. The node's results keep their names.
        """
        at = self.nodes.index(node)
        _check_order([*(inserted := patch.in_place_of(node)), *self.nodes[at + 1 :]])
        self.nodes[at : at + 1] = inserted

    def in_place_of(self, node: Node) -> list[Node]:
        """This graph's ops, writing the node's results. One that no op here computes gets a RESHAPE."""
        forms = [[(v.shape, v.dtype, v.quantization) for v in side] for side in (node.outputs, self.outputs)]
        if forms[0] != forms[1]:
            raise MisuseError(f"{node.name} gives {forms[0]}, and its replacement {forms[1]}")
        written = {value for each in self.nodes for value in each.outputs}
        renamed: dict[Value, Value] = {}
        for old, new in zip(node.outputs, self.outputs, strict=True):
            if new in written and new not in renamed:
                renamed[new] = old
            else:
                self.op("RESHAPE", new, self.constant(old.shape, "int32"), outputs=[old])
        return [replace(each.substituted(renamed), origins=node.origins) for each in self.nodes]

    def prune(self) -> None:
        """Drops the ops that no output or state needs, and the tensors that nothing uses."""
        graph = self.graph()
        self.nodes = [self.nodes[index] for index in analysis.ancestors(graph, graph.outputs, effects=True)]
        used = set(self._used())
        self._listed = [value for value in self._listed if value in used]

    def graph(self) -> Graph:
        values = dict.fromkeys((*self._listed, *self._used()))
        numbers = {value: number for number, value in enumerate(values)}
        return replace(
            self._frame,
            values=tuple(values),
            ops=tuple(node.numbered(numbers) for node in self.nodes),
            inputs=tuple(numbers[value] for value in self.inputs),
            outputs=tuple(numbers[value] for value in self.outputs),
        )

    def _used(self) -> list[Value]:
        return [*self.inputs, *(value for node in self.nodes for value in node.values), *self.outputs]

    def _as_values(self, name: str, operands: Sequence[Any]) -> tuple[Value | None, ...]:
        """Numbers that are data get the type of the tensors that are."""
        op = Op(name, tuple(range(len(operands))), ())
        data = [position for position, role in ops.definition(op).operands(op) if role is ops.Role.DATA]
        tensors = [operands[position] for position in data if isinstance(operands[position], Value)]
        dtype = tensors[0].dtype if tensors and tensors[0].quantization is None else ""
        values = list(operands)
        for position, item in enumerate(operands):
            if item is not None and not isinstance(item, Value):
                values[position] = self.constant(item, dtype if position in data else "")
        return tuple(values)


def extract(
    graph: Graph,
    kept: Collection[int],
    inputs: Iterable[int] | None = None,
    outputs: Iterable[int] | None = None,
    known: Mapping[int, Value] | None = None,
) -> Graph:
    """The `kept` ops as a graph of their own, with the weights and the setting up that they need.

    Its ports are the ops' border, unless they are given. `known` has what a run showed of some tensors.
    """
    if inputs is None or outputs is None:
        entering, leaving = analysis.border(graph, kept)
        inputs, outputs = entering if inputs is None else inputs, leaving if outputs is None else outputs
    inputs, outputs, chosen = list(inputs), list(outputs), analysis.with_support(graph, kept)
    part = [graph.ops[index] for index in chosen]
    used = {*inputs, *outputs, *(i for op in part for i in (*op.inputs, *op.outputs, *op.intermediates))}
    # A dynamic tensor's declared shape is only a placeholder, and a nameless one is known by its old number.
    values = {index: (known or {}).get(index, graph.values[index]) for index in sorted(used - {-1})}
    for index, value in values.items():  # a constant stays the same one, and so does what is known of it
        if value.data is None or value.variable or value.dynamic_axes or value.stored_name is not None:
            values[index] = replace(value, dynamic_axes=(), stored_name=None)
    edit = GraphEditor()
    edit._listed = list(values.values())
    edit.nodes = [_node(graph.ops[index], values, index) for index in chosen]
    edit.inputs, edit.outputs = [values[i] for i in inputs], [values[i] for i in outputs]
    return with_known_shapes(edit.graph())[0]


def exposing(graph: Graph, values: Sequence[int]) -> Graph:
    """The graph with the same inputs, and these values as its outputs."""
    return extract(graph, analysis.ancestors(graph, values), graph.inputs, values)


def _node(op: Op, values: Sequence[Value] | Mapping[int, Value], index: int) -> Node:
    return Node(
        op,
        tuple(values[i] if i >= 0 else None for i in op.inputs),
        tuple(values[i] for i in op.outputs),
        tuple(values[i] for i in op.intermediates),
        (index,),
    )


def _check_order(nodes: Sequence[Node]) -> None:
    unwritten = {value for node in nodes for value in node.outputs}
    for node in nodes:
        if early := unwritten.intersection(node.operands):
            raise MisuseError(f"{node.name} would read {early.pop().name!r} before it is written")
        unwritten.difference_update(node.outputs)
