"""What a known fault is, and the op that it is held against."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ...lowlevel.model import Graph, Op, ops
from ...lowlevel.model.analysis import ancestors
from ...lowlevel.model.constants import is_constant
from ...lowlevel.model.graph import Array, Shape
from ...lowlevel.model.ops import Role, Site
from ..reference.ops import RULES


class Symptom(Enum):
    WRONG = auto()
    NAN = auto()
    CRASH = auto()


@dataclass(frozen=True)
class Suspect:
    """An op of a model that went wrong. `inputs` are the model's, where they are known."""

    graph: Graph
    op: Op
    inputs: Sequence[Array] = ()

    @property
    def site(self) -> Site:
        return ops.site(self.graph.values, self.op)

    def shape(self, position: int = 0) -> Shape:
        return self.site.shape(position)

    def is_constant(self, position: int) -> bool:
        return is_constant(self.graph, self.op.inputs[position])

    def lowest(self) -> float:
        """Of its first operand, where that is an input; else 0."""
        given = dict(zip(self.graph.inputs, self.inputs, strict=False))
        return float(given[self.op.inputs[0]].min()) if self.op.inputs[0] in given else 0.0

    def has_quantized_weights(self) -> bool:
        return any(self.graph.values[i].quantization for i in self.site.having(Role.WEIGHTS))

    def has_constant_data(self) -> bool:
        return any(is_constant(self.graph, index) for index in self.site.having(Role.DATA))

    def feeds_a_sum(self) -> bool:
        """Whether a convolution, a MEAN, a SOFTMAX or the like comes after it."""
        graph = self.graph
        summing = [
            op for op in graph.ops if op.name == "SOFTMAX" or (op.name in RULES and RULES[op.name].sums)
        ]
        before = ancestors(graph, [index for op in summing for index in op.inputs])
        return any(graph.ops[index] is self.op for index in before)


@dataclass(frozen=True)
class KnownFault:
    name: str
    backends: tuple[str, ...]
    ops: tuple[str, ...]  # none stands for any
    words: str
    case: str  # of the sweep, after "ops/"
    applies: Callable[[Suspect], object] = lambda suspect: True
    symptom: Symptom = Symptom.WRONG
