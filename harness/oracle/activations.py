"""The reference's inner tensors, and single ops cut out of the model to be fed with them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Graph, Model, Value, analysis, ops
from ...lowlevel.model.constants import is_constant, unpackers, unpacks_constant
from ...lowlevel.model.edit import extract
from ...lowlevel.model.graph import NUMERIC_TYPES, Array, Shape
from ..cache import Arrays, Store, fingerprint
from ..reference.numbers import fits_single, has_steps_by_channel, to_real, to_stored
from ..reference.tiles import tiles_of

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
    """One op as a graph. `sources` and `results` are the whole graph's values for its inputs and outputs."""

    graph: Graph
    sources: tuple[int, ...]
    results: tuple[int, ...]
    name: str  # unique among the cuts of one model


class Activations:
    """A sample's tensors are computed together, when the first that wasn't offered is asked for."""

    def __init__(self, model: Model, inner: Inner) -> None:
        self.model, self._inner = model, inner
        self._store, self._turn = Store(_IN_MEMORY), threading.Lock()
        self._computed: set[int] = set()
        self._shapes: dict[tuple[int, int], Shape] = {}  # by sample and value, without reading the file
        self._on_steps: set[tuple[int, int]] = set()  # the quantized tensors that lost nothing, not even NaN
        graph = model.graph
        self.live = frozenset(analysis.ancestors(graph, graph.outputs))  # the ops that the outputs need
        self._live_values, self._dead_values = list(graph.inputs), list[int]()
        for index in numeric_ops(graph):
            (self._live_values if index in self.live else self._dead_values).extend(graph.ops[index].outputs)
        self._known = {*self._live_values, *self._dead_values}

    def get(self, sample: int, value: int) -> Array:
        """As the tensor stores it."""
        self._require(sample, value)
        return self._store.get((sample, value), dict)["array"]

    def known_result(self, sample: int, cut: Cut) -> Array | None:
        """What a quantized op gives when it is cut out, if it then gets just what it had in the model."""
        tensors = (*cut.sources, *cut.results)
        for value in tensors:
            self._require(sample, value)
        is_same = all((sample, value) in self._on_steps for value in tensors)
        has_state = any(value.variable for value in cut.graph.values)
        return self.get(sample, cut.results[0]) if is_same and not has_state else None

    def _shape(self, sample: int, value: int) -> Shape:
        self._require(sample, value)
        return self._shapes[sample, value]

    def _require(self, sample: int, value: int) -> None:
        with self._turn:
            if sample not in self._computed and not self._store.holds((sample, value)):
                self._compute(sample, self._live_values)
                # The reference may lack an op that no output needs.
                with contextlib.suppress(UnsupportedError):
                    self._compute(sample, self._dead_values)
                self._computed.add(sample)
        if not self._store.holds((sample, value)):
            raise UnsupportedError(f"the reference has no value for {self.model.graph.values[value].name!r}")

    def offer(self, sample: int, value: int, numbers: Array) -> None:
        """Takes a tensor from a run that is made for another purpose."""
        tensor = self.model.graph.values[value]

        def store() -> Arrays:
            stored = to_stored(tensor, numbers)
            self._shapes[sample, value] = stored.shape
            if fits_single(tensor) and _are_equal(tensor, stored, numbers):
                self._on_steps.add((sample, value))
            return {"array": stored}

        if value in self._known:
            self._store.get((sample, value), store)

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
            shape, *others = {self._shape(sample, value) for sample in samples}
            frozen = value in computed and value not in sources
            held = [self.get(sample, value) for sample in samples] if frozen else []
            if others or any(np.any(other != held[0]) for other in held[1:]):
                return None
            values[value] = replace(values[value], shape=shape, data=held[0] if held else None)
        unpacking = {i for value, _ in roles if is_constant(graph, value) for i in unpackers(graph, value)}
        kept = tuple(graph.ops[i] for i in (*sorted(unpacking), index))
        alone = Graph(tuple(values), kept, tuple(sources), op.outputs)
        settled = [(values[value].shape, values[value].data) for value in (*computed, *op.outputs)]
        name = f"op {index} with {fingerprint(settled)}"
        return Cut(extract(alone, range(len(kept)), sources, op.outputs), tuple(sources), op.outputs, name)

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


def _are_equal(tensor: Value, stored: Array, numbers: Array) -> bool:
    parts = [(stored, numbers)] if has_steps_by_channel(tensor) else tiles_of(stored, numbers)
    return all(np.array_equal(to_real(tensor, part), real) for part, real in parts)
