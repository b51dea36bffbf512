"""Takes out what rules leave between them: reshapes in a row, casts that cancel, and work done twice."""

from __future__ import annotations

from collections.abc import Container, Hashable
from dataclasses import replace

from ...lowlevel.model import GraphEditor, Op, Value, ops
from ...lowlevel.model.edit import Node
from .rules.general import fold_constants
from .scope import Scope, only_computes

_SHARED_UP_TO = 4096  # bytes of a constant that is looked up by its content


def tidy(edit: GraphEditor, scope: Scope, new: Container[Op]) -> None:
    """Leaves alone what the `new` ops don't touch."""
    _Tidier(edit, scope, new).run()
    edit.prune()
    scope.look_at(edit)


class _Tidier:
    def __init__(self, edit: GraphEditor, scope: Scope, new: Container[Op]) -> None:
        self._edit, self._scope, self._new = edit, scope, new
        self._instead: dict[Value, Value] = {}  # what to read in place of a tensor
        self._first: dict[Hashable, Value] = {}  # of the equal constants, or the results of equal ops

    def run(self) -> None:
        edit, kept = self._edit, list[Node]()
        edit.nodes = [
            self._with_same_constants(node) if node.op in self._new else node for node in edit.nodes
        ]
        for node in edit.nodes:
            if only_computes(node):
                node = replace(node, inputs=tuple(x and self._original(x) for x in node.inputs))
            touched = node.op in self._new or not self._instead.keys().isdisjoint(node.operands)
            node = self._joined(
                replace(node, inputs=tuple(x and self._instead.get(x, x) for x in node.inputs))
            )
            if touched or node.name == "RESHAPE":
                self._find_equals(node)
            kept.append(node)
            self._scope.note([node])
        edit.nodes = kept
        self._write_outputs_directly()

    def _with_same_constants(self, node: Node) -> Node:
        def first(x: Value) -> Value:
            if x.data is None or x.nbytes > _SHARED_UP_TO or x.sparsity or x.blocks or x.quantization:
                return x
            return self._first.setdefault((x.dtype, x.shape, x.data.tobytes()), x)

        inputs = tuple(x and first(x) for x in node.inputs)
        return replace(node, inputs=inputs) if len(set(inputs)) == len(set(node.inputs)) else node

    def _original(self, x: Value) -> Value:
        original = self._scope.copies.get(x, x)
        return original if original in self._scope.producers else x

    def _joined(self, node: Node) -> Node:
        source = self._scope.producers.get(node.operands[0]) if node.name == "RESHAPE" else None
        if (
            source is None
            or source.name != "RESHAPE"
            or not (_only_reshapes(node) and _only_reshapes(source))
        ):
            return node
        return replace(node, inputs=(source.inputs[0], *node.inputs[1:]))

    def _find_equals(self, node: Node) -> None:
        scope = self._scope
        if not node.outputs or not node.operands or node.op in scope.on_cpu:
            return
        y, source = node.outputs[0], scope.producers.get(node.operands[0])
        if node.name == "RESHAPE" and _only_reshapes(node) and node.operands[0].shape == y.shape:
            self._instead[y] = node.operands[0]
        elif (
            node.name == "CAST"
            and source
            and source.op in scope.undone
            and source.operands[0].dtype == y.dtype
        ):
            self._instead[y] = source.operands[0]
        elif self._may_fold(node) and (folded := fold_constants.apply(node, scope)):
            self._instead.update((each.outputs[0], each.operands[0]) for each in folded)
        elif node.op in self._new and len(node.outputs) == 1 and only_computes(node):
            key = (
                node.name,
                repr(node.op.options),
                node.op.version,
                node.inputs,
                y.shape,
                y.dtype,
                y.quantization,
            )
            if self._first.setdefault(key, y) is not y and node.name not in ("NEG", "LOGICAL_NOT"):  # a copy
                self._instead[y] = self._first[key]

    def _may_fold(self, node: Node) -> bool:
        return not ops.has(node.op, ops.Trait.UNPACKS) and not any(x.dynamic_axes for x in node.values)

    def _write_outputs_directly(self) -> None:
        """An output that only repeats an inner tensor takes that tensor's place."""
        edit, scope = self._edit, self._scope
        for y in edit.outputs:
            inner, node = self._instead.get(y), scope.producers.get(y)
            if node is None or y in scope.copies or inner not in scope.producers or inner in edit.outputs:
                continue
            assert inner is not None
            if sum(inner in each.operands for each in edit.nodes) == 1 and inner in node.operands:
                edit.nodes = [each for each in edit.nodes if each.op is not node.op]
                edit.substitute({inner: y})
                scope.look_at(edit)


def _only_reshapes(node: Node) -> bool:
    """To a shape that is known, and with the same steps."""
    x, *geometry = node.operands
    return (
        all(each.data is not None for each in geometry)
        and not x.dynamic_axes
        and x.quantization == node.outputs[0].quantization
    )
