"""A model's graph as plain, immutable data. Edit one with `dataclasses.replace`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from .ops import Role, definition
from .parts import NUMERIC_TYPES, Array, Op, Quantization, Shape, Value

__all__ = ["NUMERIC_TYPES", "Array", "Graph", "Op", "Quantization", "Shape", "Value"]


@dataclass(frozen=True, eq=False)
class Graph:
    """Ops in execution order, over numbered values."""

    values: tuple[Value, ...]
    ops: tuple[Op, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @cached_property
    def producers(self) -> dict[int, int]:
        """The index of the op that writes each value."""
        return {value: index for index, op in enumerate(self.ops) for value in op.outputs}

    @cached_property
    def consumers(self) -> dict[int, list[int]]:
        """The indices of the ops that read each value, once per operand. Unread values are absent."""
        readers: dict[int, list[int]] = {}
        for index, op in enumerate(self.ops):
            for value in op.inputs:
                if value >= 0:
                    readers.setdefault(value, []).append(index)
        return readers

    @cached_property
    def varying(self) -> frozenset[int]:
        """The values that depend on what the inputs hold."""
        varying = set(self.inputs)
        for op in self.ops:
            read = (index for index, role in definition(op).operands(op) if role is not Role.TEMPLATE)
            if varying.intersection(read):
                varying.update(op.outputs)
        return frozenset(varying)
