"""A run of a model as a straight line of ops, each with its rule and its shapes settled."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.constants import real_numbers
from ...lowlevel.model.graph import Array
from ...lowlevel.model.ops import Role, Trait
from .matrix import Matrix, as_operand
from .numbers import is_exact
from .rule import Traced
from .storing import finish

FloatType: TypeAlias = type[np.floating[Any]]


@dataclass(frozen=True)
class Caveat:
    """A random op, or with a `guard`, a value that settled a shape or the length of a loop."""

    op: int  # its position in the main graph
    name: str
    guard: int | None = None

    def __str__(self) -> str:
        if self.guard is None:
            return f"it comes from op {self.op} ({self.name}), which is random"
        return f"rounding could change a shape or a turn of control at op {self.op} ({self.name})"


@dataclass
class Trace:
    """Its values are numbered on their own, and each is written once."""

    values: list[Value] = field(default_factory=list)
    nodes: list[Traced] = field(default_factory=list)
    # In real numbers, as compactly as they fit. Large weights stay as stored, and are unpacked for each use.
    constants: dict[int, Array | Value] = field(default_factory=dict)
    packed: dict[int, int] = field(default_factory=dict)  # each unpacked constant's stored form
    inputs: list[int] = field(default_factory=list)  # of every step, one after another
    producers: dict[int, int] = field(default_factory=dict)  # the position of the node that writes a value
    # What the shape or the content of a value rests on, beside arithmetic.
    caveats: dict[int, frozenset[Caveat]] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)  # for whoever reads the verdict, each once
    borrowed: dict[str, None] = field(default_factory=dict)  # the ops that `cpu` supplies
    borrowed_ops: set[int] = field(default_factory=set)  # and their positions in the main graph
    general: bool = True  # whether it holds for any inputs of the same shapes
    plans: dict[object, Any] = field(default_factory=dict)  # of its simulations
    _matrices: dict[int, Matrix | None] = field(default_factory=dict)

    def constant(self, index: int, dtype: FloatType = np.float64) -> Array:
        data = self.compact(index)
        return data if is_exact(self.values[index]) else np.asarray(data, dtype)

    def compact(self, index: int) -> Array:
        """A constant's real numbers, not widened."""
        held = self.constants[index]
        if not isinstance(held, Value):
            return held
        numbers = real_numbers(held)
        assert numbers is not None
        return numbers.reshape(held.shape)

    def matrix(self, node: Traced, position: int) -> Array | None:
        """The operand as a `Matrix`, if it is a large constant and the node's rule takes one there."""
        index = node.operands[position]
        if node.rule.matrix is None or index not in self.constants or node.rule.matrix(node) != position:
            return None
        if index not in self._matrices:
            self._matrices[index] = Matrix.of(self.values[self.packed.get(index, index)])
        return None if (found := self._matrices[index]) is None else as_operand(found)

    def operands(self, node: Traced, held: Mapping[int, Array], dtype: FloatType) -> list[Array]:
        """Those that aren't `held` are constants. A table that is only looked up isn't widened."""
        found = []
        for position, index in enumerate(node.operands):
            if (numbers := held.get(index)) is None and (numbers := self.matrix(node, position)) is None:
                numbers = self.compact(index) if node.fact(self.looks_up) else self.constant(index, dtype)
            found.append(numbers)
        return found

    def looks_up(self, node: Traced) -> bool:
        """Whether the node only takes rows from a constant table, which then needn't be widened first."""
        if not node.definition.traits & Trait.MOVES or not node.having(Role.INDEX):
            return False
        return all(index in self.constants for index in node.having(Role.DATA))

    def needed(self, wanted: Collection[int], known: Collection[int] = ()) -> list[Traced]:
        """The nodes that lead from the `known` values to the `wanted` ones."""
        pending, found = list(wanted), set[int]()
        while pending:
            index = pending.pop()
            position = None if index in known else self.producers.get(index)
            if position is not None and position not in found:
                found.add(position)
                pending += self.nodes[position].operands
        return [self.nodes[position] for position in sorted(found)]

    def run(
        self,
        held: dict[int, Array],
        wanted: Sequence[int],
        keep_all: bool = False,
        dtype: FloatType = np.float64,
    ) -> list[Array]:
        """The numbers in the `wanted` values. `held` has those of the inputs, and may gain others."""
        nodes = self.needed(wanted, held)
        with np.errstate(all="ignore"):
            for node in nodes if keep_all else walk(nodes, held, wanted):
                results = node.compute(self.operands(node, held, dtype))
                for index, result in zip(node.op.outputs, results, strict=True):
                    assert result.shape == self.values[index].shape, f"{node.op.name}'s rules disagree"
                    wide = result if is_exact(self.values[index]) else np.asarray(result, dtype)
                    held[index] = finish(node, index, wide)
        return [held[index] if index in held else self.constant(index, dtype) for index in wanted]


def walk(nodes: Sequence[Traced], held: dict[int, Any], keep: Collection[int]) -> Iterator[Traced]:
    """Each node in turn. After it, drops from `held` whatever no later node reads."""
    last = {index: node for node in nodes for index in (*node.op.outputs, *node.operands)}
    kept = set(keep)
    for node in nodes:
        yield node
        for index in (*node.operands, *node.op.outputs):
            if last[index] is node and index not in kept:
                held.pop(index, None)
