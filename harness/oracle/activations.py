"""The reference's inner tensors, and single ops cut out of the model to be fed with them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Graph, Model, analysis, ops
from ...lowlevel.model.constants import is_constant, unpackers, unpacks_constant
from ...lowlevel.model.edit import extract
from ...lowlevel.model.graph import NUMERIC_TYPES, Array
from ..cache import Store, fingerprint
from ..reference.numbers import to_stored

# Takes a sample and values of the main graph. Gives their real numbers.
Inner: TypeAlias = Callable[[int, Sequence[int]], list[Array]]

_IN_MEMORY = 256 << 20  # bytes; the rest goes to a temporary file
_ELEMENTS_AT_ONCE = 128 << 20  # that one run of the reference keeps, in float64


def numeric_ops(graph: Graph) -> list[int]:
    """The ops that compute numbers at run time: those that a pass can say something about."""
    return [
        index
        for index, op in enumerate(graph.ops)
        if op.outputs
        and not unpacks_constant(graph, op)
        and all(graph.values[value].dtype in NUMERIC_TYPES for value in op.outputs)
    ]


@dataclass(frozen=True)
class Cut:
    """One op as a graph. `sources` are the values of the whole graph that its inputs stand for."""

    graph: Graph
    sources: tuple[int, ...]
    name: str  # unique among the cuts of one model


class Activations:
    """A sample's tensors are computed together, when the first that wasn't offered is asked for."""

    def __init__(self, model: Model, inner: Inner) -> None:
        self.model, self._inner = model, inner
        self._store, self._turn = Store(_IN_MEMORY), threading.Lock()
        self._computed: set[int] = set()
        graph = model.graph
        self.live = frozenset(analysis.ancestors(graph, graph.outputs))  # the ops that the outputs need
        self._live_values, self._dead_values = list(graph.inputs), list[int]()
        for index in numeric_ops(graph):
            (self._live_values if index in self.live else self._dead_values).extend(graph.ops[index].outputs)
        self._known = {*self._live_values, *self._dead_values}

    def get(self, sample: int, value: int) -> Array:
        """As the tensor stores it."""
        with self._turn:
            if sample not in self._computed and not self._store.holds((sample, value)):
                self._compute(sample, self._live_values)
                # The reference may lack an op that no output needs.
                with contextlib.suppress(UnsupportedError):
                    self._compute(sample, self._dead_values)
                self._computed.add(sample)
        if not self._store.holds((sample, value)):
            raise UnsupportedError(f"the reference has no value for {self.model.graph.values[value].name!r}")
        return self._store.get((sample, value), dict)["array"]

    def offer(self, sample: int, value: int, numbers: Array) -> None:
        """Takes a tensor from a run that is made for another purpose."""
        if value in self._known:
            tensor = self.model.graph.values[value]
            self._store.get((sample, value), lambda: {"array": to_stored(tensor, numbers)})

    def cut(self, index: int, samples: Sequence[int]) -> Cut | None:
        """None for an op that can't stand alone, or whose shapes differ between these samples."""
        graph = self.model.graph
        op = graph.ops[index]
        definition = ops.definition(op)
        roles = [(value, role) for value, role in definition.operands(op) if value >= 0]
        computed = [v for v, _ in roles if not is_constant(graph, v) and not graph.values[v].variable]
        if definition.effect is ops.Effect.RANDOM or not self._known.issuperset([*computed, *op.outputs]):
            return None
        # Only what decides a shape becomes a constant. Delegates have other kernels for constant operands,
        # and don't fold the ops that make one from constants.
        fixed = {value for value, role in roles if role.shapes_result}
        sources = [value for value in dict.fromkeys(computed) if value not in fixed]
        # Converters leave ops whose operands are all stored. Such a piece needs no input.
        all_stored = not definition.callees and all(is_constant(graph, value) for value, _ in roles)
        if not sources and not all_stored:
            return None
        values = list(graph.values)
        for value in (*computed, *op.outputs):
            first, *others = (self.get(sample, value) for sample in samples)
            frozen = value in computed and value not in sources
            if any(first.shape != other.shape or (frozen and np.any(first != other)) for other in others):
                return None
            values[value] = replace(values[value], shape=first.shape, data=first if frozen else None)
        unpacking = {i for value, _ in roles if is_constant(graph, value) for i in unpackers(graph, value)}
        kept = tuple(graph.ops[i] for i in (*sorted(unpacking), index))
        alone = Graph(tuple(values), kept, tuple(sources), op.outputs)
        settled = [(values[value].shape, values[value].data) for value in (*computed, *op.outputs)]
        name = f"op {index} with {fingerprint(settled)}"
        return Cut(extract(alone, range(len(kept)), sources, op.outputs), tuple(sources), name)

    def close(self) -> None:
        self._store.close()

    def _compute(self, sample: int, wanted: Sequence[int]) -> None:
        values = self.model.graph.values
        groups: list[list[int]] = [[]]
        size = 0
        for index in (index for index in wanted if not self._store.holds((sample, index))):
            size += values[index].size
            if size > _ELEMENTS_AT_ONCE:
                groups.append([])
                size = values[index].size
            groups[-1].append(index)
        for group in filter(None, groups):
            reals = self._inner(sample, group)
            for index in reversed(group):
                self.offer(sample, index, reals.pop())
