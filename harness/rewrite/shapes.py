"""Which ops may be rewritten, given that most rules write the present shapes into the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...lowlevel.model import GraphEditor, Value, ops
from ...lowlevel.model.edit import Node


class Shapes:
    """A shape that rests on an input's numbers is never touched, and a dynamic axis stays dynamic."""

    def __init__(self, edit: GraphEditor) -> None:
        self._unknown: set[Value] = set()
        for node in edit.nodes:
            if not self._unknown.isdisjoint(node.operands) or _is_shaped_at_run_time(node):
                self._unknown.update(node.outputs)

    def allow(self, node: Node) -> bool:
        return self._unknown.isdisjoint(node.outputs)

    def allow_form(self, node: Node, form: Sequence[Node]) -> bool:
        """With a dynamic axis, each op must work element by element, or be the same on the same shapes."""
        if not is_resizable(node):
            return True
        known = set(node.operands)

        def holds_for_any_size(each: Node) -> bool:
            if ops.has(each.op, ops.Trait.ELEMENTWISE):
                return all(
                    x.data is None or x in known or max(x.shape[:-1], default=1) == 1 for x in each.operands
                )
            pairs = zip(each.inputs, node.inputs, strict=False)
            alike = all(a is b or (a and b and a.shape == b.shape and not a.dynamic_axes) for a, b in pairs)
            return (
                each.name == node.name
                and alike
                and [y.shape for y in each.outputs] == [y.shape for y in node.outputs]
            )

        return all(map(holds_for_any_size, form))

    def carried_over(self, node: Node, form: list[Node]) -> list[Node]:
        """The form, with the op's dynamic axes on its new tensors."""
        if not is_resizable(node):
            return form
        like = node.outputs[0]
        inner = [y for each in form for y in each.outputs if y not in node.outputs and y.rank == like.rank]
        changes = {y: replace(y, dynamic_axes=like.dynamic_axes) for y in inner}
        return [each.substituted(changes) for each in form]


def is_resizable(node: Node) -> bool:
    return any(value.dynamic_axes for value in node.values)


def _is_shaped_at_run_time(node: Node) -> bool:
    site = node.site
    operands = site.definition.operands(site.op)
    computed = [
        at
        for at, (i, role) in enumerate(operands)
        if i >= 0 and role.shapes_result and site.values[i].data is None
    ]
    if node.name == "SLICE" and computed == [1]:  # only its place moves
        return -1 in site.integers(2)
    return bool(computed)
