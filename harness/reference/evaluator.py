"""The one way into the reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ...lowlevel.model import Graph, Model, Value
from ...lowlevel.model.graph import NUMERIC_TYPES, Array, Shape
from .borrowed import RunOnCpu
from .complexes import is_complex
from .formats import FORMATS, FloatFormat
from .moves import copied_from
from .numbers import fits_single, is_exact, to_numbers
from .ops.products import is_within_a_step
from .simulation import Bounds, LazyInputs, Tick, simulate
from .trace import Trace
from .tracer import Tracer

_Item = TypeVar("_Item")
# The inputs of each run in a sequence, which starts from the model's first state.
Steps: TypeAlias = Sequence[Sequence[Array]]
_Shapes: TypeAlias = tuple[tuple[Shape, ...], ...]  # of those inputs

_KEPT_TRACES = 4
_LONGEST_SUM_IN_FLOAT32 = 8192  # terms, which lose at most as much as one rounding to fp16


@dataclass(frozen=True)
class _Traced:
    trace: Trace
    wanted: list[int]  # of every step, one after another
    places: list[dict[int, int]]  # of the main graph's values, in each step


class Evaluator:
    """Runs a model in float64. Inputs are as stored. Results are real numbers, or plain integers.

    `wanted` names values of the main graph, by default its outputs; one run gives any number of them.
    `cpu` runs each op that the reference can't know. `UnsupportedError` says what the reference lacks for
    the model even so. Any other error is a bug in it.
    """

    def __init__(self, source: Model | Graph | Sequence[Graph], cpu: RunOnCpu | None = None) -> None:
        graphs = source.graphs if isinstance(source, Model) else source
        self._graphs, self._cpu = (graphs,) if isinstance(graphs, Graph) else graphs, cpu
        self.graph = self._graphs[0]
        self._unpacked: WeakKeyDictionary[Value, Array] = WeakKeyDictionary()
        self._traces: dict[tuple[tuple[int, ...], _Shapes], _Traced] = {}
        # What the runs so far have met: the ops that `cpu` supplied, and remarks on the model.
        self.borrowed: dict[str, None] = {}
        self.borrowed_ops: set[int] = set()
        self.notes: dict[str, None] = {}

    def run(self, inputs: Sequence[Array], wanted: Sequence[int] | None = None) -> list[Array]:
        return self.run_steps([inputs], wanted)[0]

    def estimate(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs in float32, which takes half the time, for questions that rounding doesn't decide."""
        traced = self._traced([inputs], None)
        held = {place: numbers() for place, numbers in self._held(traced, [inputs], _narrow_numbers).items()}
        return traced.trace.run(held, traced.wanted, dtype=np.float32)

    def run_steps(self, steps: Steps, wanted: Sequence[int] | None = None) -> list[list[Array]]:
        traced = self._traced(steps, wanted)
        held = {place: numbers() for place, numbers in self._held(traced, steps).items()}
        return by_step(traced.trace.run(held, traced.wanted), len(steps))

    def bounds(
        self, inputs: Sequence[Array], precision: str, wanted: Sequence[int] | None = None
    ) -> list[Bounds]:
        """How far honest rounding at this precision can move each result."""
        return self.bounds_steps([inputs], precision, wanted)[0]

    def quick_bounds(self, inputs: Sequence[Array], precision: str, wanted: Sequence[int]) -> list[Bounds]:
        """The same for a single op. At fp16 they are worked out in float32, wherever that loses nothing."""
        form = FORMATS[precision]
        if not form.is_half or not all(_is_within(x, form) for x in inputs):
            return self.bounds(inputs, precision, wanted)
        traced = self._traced([inputs], wanted)
        if _suits_float32(traced.trace):
            held = self._held(traced, [inputs], _narrow_numbers)
            found = simulate(traced.trace, held, precision, traced.wanted, kind=np.float32)
            if all(not b.overflow and _is_within(b.low, form) and _is_within(b.high, form) for b in found):
                return found
        return self.bounds(inputs, precision, wanted)

    def bounds_steps(
        self,
        steps: Steps,
        precision: str,
        wanted: Sequence[int] | None = None,
        watch: Callable[[int, int, Array], object] = lambda step, index, truth: None,
        tick: Tick = lambda total: None,
    ) -> list[list[Bounds]]:
        """Errors that a step leaves in the state count in the steps after it.

        `watch` sees the real values of the main graph that each step computes on the way.
        """
        traced = self._traced(steps, wanted)
        at_place: dict[int, list[tuple[int, int]]] = {}
        for step, places in enumerate(traced.places):
            for index, place in places.items():
                if not is_complex(self.graph.values[index]):
                    at_place.setdefault(place, []).append((step, index))

        def tell(place: int, truth: Array) -> None:
            for step, index in at_place.get(place, ()):
                watch(step, index, truth)

        trace, count = traced.trace, len(traced.wanted)
        caveats = [
            sorted(trace.caveats.get(index, ()), key=lambda caveat: caveat.op) for index in traced.wanted
        ]
        guards = sorted({caveat.guard for each in caveats for caveat in each if caveat.guard is not None})
        found = simulate(trace, self._held(traced, steps), precision, [*traced.wanted, *guards], tell, tick)
        firm = {
            index for index, b in zip(guards, found[count:], strict=True) if np.array_equal(b.low, b.high)
        }
        results = [
            replace(bounds, doubt=next((caveat for caveat in each if caveat.guard not in firm), None))
            for bounds, each in zip(found, caveats, strict=False)
        ]
        return by_step(results, len(steps))

    def is_within_a_step(self, inputs: Sequence[Array], precision: str) -> bool:
        """Whether the model is one op whose `bounds` are a step to either side, on any inputs like these."""
        if not all(fits_single(self.graph.values[index]) for index in self.graph.outputs):
            return False
        traced = self._traced([inputs], None)
        trace, nodes = traced.trace, traced.trace.needed(traced.wanted)
        if len(nodes) != 1 or not nodes[0].rule.sums:
            return False
        bias = nodes[0].operands[2:]
        return all(index in trace.constants for index in bias) and is_within_a_step(
            nodes[0], [trace.constant(index) for index in bias], FORMATS[precision]
        )

    def copied(self, inputs: Sequence[Array], entry: int, out: int) -> Array:
        """For each element of an output, the flat index of the input's that it is a copy of, or else −1."""
        traced = self._traced([inputs], None)
        return copied_from(
            traced.trace, self._held(traced, [inputs]), traced.trace.inputs[entry], traced.wanted[out]
        )

    def shaped(self, inputs: Sequence[Array]) -> Graph:
        """The main graph, with the shapes that its values have on these inputs."""
        traced, values = self._traced([inputs], None), list(self.graph.values)
        for index, place in traced.places[0].items():
            values[index] = replace(values[index], shape=traced.trace.values[place].shape)
        return replace(self.graph, values=tuple(values))

    def _held(
        self, traced: _Traced, steps: Steps, read: Callable[[Value, Array], Array] = to_numbers
    ) -> LazyInputs:
        stored = (pair for inputs in steps for pair in zip(self.graph.inputs, inputs, strict=True))
        numbers = (partial(read, self.graph.values[index], array) for index, array in stored)
        return dict(zip(traced.trace.inputs, numbers, strict=False))  # the trace may have more steps

    def _traced(self, steps: Steps, wanted: Sequence[int] | None) -> _Traced:
        wanted = tuple(self.graph.outputs if wanted is None else wanted)
        key = wanted, tuple(tuple(array.shape for array in inputs) for inputs in steps)
        if (traced := self._traces.get(key) or self._holding(*key)) is None:
            tracer, found, places = Tracer(self._graphs, self._unpacked, self._cpu), [], []
            for inputs in steps:
                found += tracer.step(inputs, wanted)
                places.append(tracer.places)
            traced = _Traced(tracer.trace, found, places)
            self.borrowed |= tracer.trace.borrowed
            self.borrowed_ops |= tracer.trace.borrowed_ops
            self.notes |= tracer.trace.notes
            if tracer.trace.general:
                self._traces = dict([*self._traces.items(), (key, traced)][-_KEPT_TRACES:])
        return traced

    def _holding(self, wanted: Sequence[int], shapes: _Shapes) -> _Traced | None:
        """A trace that was made for other values or more steps, if it computes these on its way."""
        values = [self.graph.values[index] for index in wanted]
        if any(is_complex(value) or value.dtype not in NUMERIC_TYPES for value in values):
            return None
        for (_, held), traced in self._traces.items():
            places = traced.places[: len(shapes)]
            if held[: len(shapes)] == shapes and all(index in each for each in places for index in wanted):
                return _Traced(traced.trace, [each[index] for each in places for index in wanted], places)
        return None


def _narrow_numbers(value: Value, stored: Array) -> Array:
    if stored.dtype == np.float32 and value.dtype == "float32":
        return stored
    numbers = to_numbers(value, stored)
    return numbers.astype(np.float32) if numbers.dtype.kind == "f" else numbers


def _suits_float32(trace: Trace) -> bool:
    """Whether its own rounding is nothing beside fp16's. It would miss a quantized tensor's steps."""
    computed = (value for index, value in enumerate(trace.values) if index not in trace.constants)
    longest = max((node.fact(node.rule.sums.terms) for node in trace.nodes if node.rule.sums), default=0)
    is_plain = all(value.dtype == "float32" or is_exact(value) for value in computed)
    return is_plain and longest <= _LONGEST_SUM_IN_FLOAT32 and not (trace.caveats or trace.borrowed)


def _is_within(x: Array, form: FloatFormat) -> bool:
    """Whether the format's range holds all its numbers, none of which is NaN."""
    return x.dtype.kind != "f" or -form.largest <= x.min(initial=0) <= x.max(initial=0) <= form.largest


def by_step(items: list[_Item], steps: int) -> list[list[_Item]]:
    count = len(items) // steps
    return [items[step * count : (step + 1) * count] for step in range(steps)]
