"""A model's graph as plain, immutable data. `GraphEditor` makes one from another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .ops import Effect, Role, definition
from .parts import NARROW_BITS, NUMERIC_TYPES, Array, Blocks, Op, Quantization, Shape, Value

__all__ = ["NARROW_BITS", "NUMERIC_TYPES", "Array", "Blocks", "Graph", "Op", "Quantization", "Shape", "Value"]

UNDELEGATED = b"VALIDATION:"  # TFLite offers no delegate a subgraph whose name starts so


@dataclass(frozen=True, eq=False)
class Graph:
    """Ops in execution order, over numbered values."""

    values: tuple[Value, ...]
    ops: tuple[Op, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    name: bytes | None = None  # None leaves it to the writer
    other_fields: Mapping[str, Any] = field(default_factory=dict)  # of the schema's SubGraphT, as in `Value`

    @property
    def is_kept_from_delegates(self) -> bool:
        return (self.name or b"").startswith(UNDELEGATED)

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
        """The values that can differ from one run to the next."""
        varying = set(self.inputs)
        for op in self.ops:
            read = (index for index, role in definition(op).operands(op) if role is not Role.TEMPLATE)
            # State holds earlier inputs, and a call may read some.
            if (
                varying.intersection(read)
                or definition(op).effect is not Effect.NONE
                or definition(op).callees
            ):
                varying.update(op.outputs)
        return frozenset(varying)
