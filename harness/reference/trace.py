"""A run of a model as a straight line of ops, each with its rule and its shapes settled."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from .numbers import to_real
from .rule import Node
from .storing import finish


@dataclass
class Trace:
    """Its values are numbered on their own, and each is written once."""

    values: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    constants: dict[int, Array] = field(default_factory=dict)  # in real numbers, as compactly as they fit
    inputs: list[int] = field(default_factory=list)

    def constant(self, index: int) -> Array:
        return self.constants[index].astype(np.float64)

    def needed(self, wanted: Collection[int], known: Collection[int] = ()) -> list[Node]:
        """The nodes that lead from the `known` values to the `wanted` ones."""
        pending, found = {index for index in wanted if index not in known}, []
        for node in reversed(self.nodes):
            if not pending.isdisjoint(node.op.outputs):
                pending.update(index for index in node.operands if index not in known)
                found.append(node)
        return found[::-1]

    def run(self, inputs: Sequence[Array], wanted: Sequence[int]) -> list[Array]:
        """The real numbers in the `wanted` values, from inputs as stored."""
        held = {i: to_real(self.values[i], array) for i, array in zip(self.inputs, inputs, strict=True)}

        def read(index: int) -> Array:
            return held[index] if index in held else self.constant(index)

        with np.errstate(all="ignore"):
            for node in walk(self.needed(wanted), held, wanted):
                results = node.compute([read(index) for index in node.operands])
                for index, result in zip(node.op.outputs, results, strict=True):
                    assert result.shape == self.values[index].shape, f"{node.op.name}'s rules disagree"
                    held[index] = finish(node, index, result)
        return [read(index) for index in wanted]


def walk(nodes: Sequence[Node], held: dict[int, Any], keep: Collection[int]) -> Iterator[Node]:
    """Each node in turn. After it, drops from `held` whatever no later node reads."""
    last = {index: node for node in nodes for index in (*node.op.outputs, *node.operands)}
    kept = set(keep)
    for node in nodes:
        yield node
        for index in (*node.operands, *node.op.outputs):
            if last[index] is node and index not in kept:
                held.pop(index, None)
