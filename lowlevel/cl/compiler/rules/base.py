"""What a rule is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from ....model.ops import Role, Site
from ..nodes import Dims, Expr, dims, elementwise, reshape
from ..plan import DeviceTraits


@dataclass(frozen=True)
class Call:
    """One op of the graph. Its definition has checked its operands, so a rule needn't."""

    site: Site
    device: DeviceTraits
    node: Callable[[int], Expr]  # of a value

    @property
    def name(self) -> str:
        return self.site.op.name

    @property
    def data(self) -> Expr:
        return self.node(self.site.having(Role.DATA)[0])

    @property
    def shape(self) -> Dims:
        """Of the first result."""
        return dims(self.site.output.shape)

    @property
    def rank(self) -> int:
        """Of the data. A scalar counts as one element along one axis."""
        return max(len(self.site.data.shape), 1)

    def operand(self, position: int) -> Expr:
        return self.node(self.site.op.inputs[position])

    def axis(self, number: int) -> int:
        """An axis of the data, among a node's four."""
        return number % self.rank + 4 - self.rank

    def biased(self, node: Expr) -> Expr:
        for index in self.site.having(Role.BIAS):
            node = elementwise("ADD", node, reshape(self.node(index), node.shape[3:]))
        return node


# The caller applies the fused activation, rounds each result to its type and gives it its shape.
Rule: TypeAlias = Callable[[Call], Expr | list[Expr]]


def unchanged(call: Call) -> Expr:
    """For an op that does nothing but reshape or round."""
    return call.data
