"""An oracle that works out its samples and their expectations from the model."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np

from ...lowlevel.errors import ClosedError, UnsupportedError, UsageError
from ...lowlevel.model import Graph, Model, Value, ops
from ...lowlevel.model.analysis import ancestors
from ...lowlevel.model.graph import Array
from ..cache import Arrays, DiskCache, Store
from ..inputs.datasets import Dataset
from ..inputs.explore import explore, usual_recipes
from ..inputs.generate import Range, Recipe, generate_one, vary
from ..inputs.state import fed_back
from ..progress import Stage
from ..reference.evaluator import Evaluator, Steps, by_step
from ..reference.formats import FORMATS, to_nearest
from ..reference.numbers import is_exact, step_of, to_real, to_stored
from ..reference.ops.products import is_dynamic_range
from ..status import PRECISIONS, Method, Source
from .activations import Activations
from .band import Band, derived_band, fixed_band, pack, step_band, unpack, user_band
from .cpu import RunOnCpu, values_on_cpu
from .interior import ComputedInterior, has_small_tensors, needs_influence
from .memory import check_memory, spare_threads
from .oracle import NoReference, Oracle, judged_values

# How each step of a sequence gets its inputs: a recipe, and whether the given inputs are varied in it.
_Sequence: TypeAlias = tuple[tuple[Recipe, bool], ...]

# The first step meets no state, the second shows that it was written, and later ones that it is updated.
USUAL_STEPS = 4
_LOOK_AHEAD = 2  # sequences; each one in progress takes its own memory
_WEIGHTS_WORTH_KEEPING = 10_000
_KEPT_PIECES = 8  # traces, so that each backend's thread finds that of its piece for the next sample


@dataclass(frozen=True)
class _Span:
    """Steps that the reference runs together: all of a sequence, or one whose state is all in its inputs."""

    steps: _Sequence
    first: int
    sequence: _Sequence = field(compare=False)

    @property
    def places(self) -> range:
        return range(self.first, self.first + len(self.steps))


@dataclass(frozen=True)
class Sampling:
    """What to try a model on. `given` and `ranges` are by input position."""

    samples: int = 3
    seed: int = 0
    given: Mapping[int, Array] = field(default_factory=dict)
    ranges: Mapping[int, Range] = field(default_factory=dict)
    rtol: float | None = None
    atol: float | None = None
    dataset: Dataset | None = None  # each of its samples is tried in place of `given` and its variations
    steps: int | None = None  # in each sequence, for a model with state
    earlier: Steps = ()  # the inputs of the steps that lead up to `given` in the first sequence


def compute_oracle(
    model: Model,
    sampling: Sampling,
    cpu: RunOnCpu,
    disk: DiskCache | None = None,
    precision: str | None = None,
    is_shared: bool = True,
) -> ComputedOracle:
    """There are at least two samples, or a stale output couldn't be told from a fresh one.

    A `precision` that is sure to be examined changes no result. It lets the work begin early, and be shared.
    Nor does `is_shared`, which says whether more than one backend may be examined.
    """
    check_memory(model)
    oracle = ComputedOracle(model, sampling, cpu, disk or DiskCache(), precision)
    try:
        oracle.prepare(max(sampling.samples, 2), sampling.seed, is_shared)
    except BaseException:
        oracle.close()
        raise
    return oracle


class ComputedOracle(Oracle):
    def __init__(
        self, model: Model, sampling: Sampling, cpu: RunOnCpu, disk: DiskCache, foreseen: str | None
    ) -> None:
        tolerances = sampling.rtol, sampling.atol
        self._tolerances = None if tolerances == (None, None) else tolerances
        super().__init__(model, Method.USER if self._tolerances else Method.DERIVED, Source.FLOAT64)
        self._given, self._ranges, self._run_on_cpu = sampling.given, sampling.ranges, cpu
        self._earlier, self._disk, self._asked_cpu = sampling.earlier, disk, False
        self._dataset, self._fed_back = sampling.dataset, fed_back(model)
        if model.carries_state or self._fed_back:
            self.steps = sampling.steps or USUAL_STEPS
        self._wanted, self._store = judged_values(model.graph), Store()
        self._sequences: list[_Sequence] = []
        self._extras: list[_Sequence] = []
        self._remarks: dict[str, None] = {}  # the evaluator's, also where its results come from the disk
        self._evaluator: Evaluator | None = Evaluator(model, self._cpu)  # None once `cpu` is the reference
        self._evaluator_of_piece = lru_cache(_KEPT_PIECES)(lambda piece: Evaluator(piece, self._cpu))
        self._foreseen = None if self._tolerances else foreseen
        self._all_cut, self._is_small = not needs_influence(model), has_small_tensors(model)
        self._activations, self._closed = Activations(model, self.inner), False
        self._spare_threads, self._begun = spare_threads(model, _LOOK_AHEAD), set[object]()
        self._ahead = ThreadPoolExecutor(self._spare_threads or 1)
        self.resources = ExitStack()  # closed with it

    def prepare(self, count: int, seed: int, is_shared: bool) -> None:
        assert self._evaluator is not None
        try:
            self._choose_sequences(count, seed)
        except UnsupportedError as error:
            self._leave_to_cpu(str(error))
            self._choose_sequences(count, seed)
        else:
            self.interior = interior = ComputedInterior(
                self, self._activations, self._bands_of_piece, self._kept_for_samples, is_shared
            )
            self.resources.callback(interior.close)
            self.knows_floats = self._tolerances is None
            self.notes += self._remarks
            if lacking := ", ".join(self._evaluator.borrowed):
                self.method = Method.USER if self._tolerances else Method.MIXED
                self.borrowed_ops = set(self._evaluator.borrowed_ops)
                self.notes.append(f"cpu supplied the results of {lacking}, which the float64 reference lacks")
            if self._foreseen:
                self._work_ahead(self._sequences[1:], self._foreseen)
                if needs_influence(self.model):
                    self._begin("influence", partial(interior.influence, self._foreseen))
        if self._extras:
            kinds = ", ".join(dict.fromkeys(str(sequence[0][0]) for sequence in self._extras))
            self.notes.append(f"the usual inputs barely moved an output, so others were added: {kinds}")

    def _leave_to_cpu(self, lacking: str) -> None:
        self._store.close()
        self._ahead.shutdown(cancel_futures=True)
        self._evaluator, self._foreseen, self.reference, self._store = None, None, Source.CPU, Store()
        self.method, how = (Method.USER, "") if self._tolerances else (Method.FIXED, " with fixed tolerances")
        self.notes.append(f"judged against cpu{how}, since the float64 reference lacks {lacking}")
        if self.model.carries_state and self.steps > 1:
            self.steps = 1
            self.notes.append("its state was not carried from one run to the next")

    def _choose_sequences(self, count: int, seed: int) -> None:
        def sequence(recipe: Recipe, varied: bool = False) -> _Sequence:
            at_given = len(self._earlier)
            return tuple((replace(recipe, step=n), varied or n > at_given) for n in range(self.steps))

        recipes, self._extras = usual_recipes(self.model, count, seed), []
        if self._dataset is not None:  # consecutive files are the steps
            files = [(Recipe(seed, number), False) for number in range(len(self._dataset))]
            self._sequences = [tuple(files[i : i + self.steps]) for i in range(0, len(files), self.steps)]
            self.files = dict(enumerate(self._dataset.names))
        elif len(self._given) == len(self.model.inputs):
            self._sequences = [sequence(recipe, number > 0) for number, recipe in enumerate(recipes)]
        else:
            if self._foreseen:
                self._work_ahead([sequence(recipes[1])], self._foreseen)
            found = explore(
                self.model,
                recipes,
                lambda recipe: (
                    self._truth(sequence(recipe), self.steps - 1, True)
                    if recipe in recipes
                    else self._estimate(sequence(recipe))
                ),
            )
            self._extras = [sequence(recipe) for recipe in found]
            self._sequences = [*map(sequence, recipes[: max(count - len(found), 2)]), *self._extras]
            if self._given:  # an output that depends on the given inputs alone must change too
                self._sequences.append(sequence(Recipe(seed, count), True))
        self._truth(self._sequences[0], len(self._sequences[0]) - 1, True)  # shows what the reference lacks

    def __len__(self) -> int:
        return sum(map(len, self._sequences))

    def inputs(self, sample: int) -> list[Array]:
        number, step = divmod(sample, self.steps)
        with _as_reference():
            return self._inputs(self._sequences[number], step)

    def is_extra(self, sample: int) -> bool:
        return self._sequences[sample // self.steps] in self._extras

    def inner(self, sample: int, wanted: Sequence[int]) -> list[Array]:
        """The real numbers in any values of the main graph."""
        with _as_reference():
            return self._run(self._leading_to(sample), wanted)[-1]

    def bands(self, sample: int, precision: str) -> list[Band]:
        if to_nearest(precision) not in PRECISIONS:
            raise UsageError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
        graph, (number, step) = self.model.graph, divmod(sample, self.steps)
        with _as_reference():
            if self._tolerances is None and self._evaluator is not None:
                self._work_ahead(self._sequences[number + 1 : number + 1 + _LOOK_AHEAD], precision)
                return self._derived(self._sequences[number], step, precision)
            truths = zip(self._wanted, self._truth(self._sequences[number], step), strict=True)
        if self._tolerances is not None:
            return [user_band(graph.values[index], truth, *self._tolerances) for index, truth in truths]
        return [
            fixed_band(
                graph.values[i], truth, precision, _step_behind(graph, i), _rounds_activations(self.model, i)
            )
            for i, truth in truths
        ]

    def close(self) -> None:
        self._closed = True
        self._store.close()
        self._activations.close()
        self._ahead.shutdown(cancel_futures=True)  # it waits: the next model may need the memory
        self.resources.close()

    def _cpu(self, model: Model, inputs: Sequence[Array]) -> list[Array]:
        self._asked_cpu = True
        return self._run_on_cpu(model, inputs)

    def _kept(self, key: object, make: Callable[[], Arrays]) -> Arrays:
        """What rests on `cpu` isn't kept: it is only as current as the libraries that this run has."""
        return self._disk.get((self._tolerances, key), make, lambda: not self._asked_cpu)

    def _kept_for_samples(self, key: object, samples: Sequence[int], make: Callable[[], Arrays]) -> Arrays:
        return self._kept((self.model, list(map(self._leading_to, samples)), key), make)

    def _bands_of_piece(
        self, model: Model, inputs: Sequence[Array], precision: str, result: Callable[[], Array | None]
    ) -> Arrays:
        wanted, evaluator = judged_values(model.graph), self._evaluator_of_piece(model)
        values = [model.graph.values[index] for index in wanted]

        def derive() -> Arrays:
            bounds = evaluator.quick_bounds(inputs, precision, wanted)
            return pack([derived_band(*pair) for pair in zip(values, bounds, strict=True)])

        with _as_reference():
            if self._tolerances is not None:
                pairs = zip(values, map(comparable, values, evaluator.run(inputs, wanted)), strict=True)
                return pack([user_band(*pair, *self._tolerances) for pair in pairs])
            if evaluator.is_within_a_step(inputs, precision) and (known := result()) is not None:
                return pack([step_band(values[0], known)])
            return derive() if _is_quick(model) else self._kept((model, list(inputs), precision), derive)

    def _begin(self, key: object, task: Callable[[], object]) -> None:
        """A task only fills a store. If it fails, whoever needs its result repeats it and gets the error."""
        if self._spare_threads and key not in self._begun:
            self._begun.add(key)
            with suppress(RuntimeError):  # the pool is shut down
                self._ahead.submit(task)

    def _work_ahead(self, sequences: Sequence[_Sequence], precision: str) -> None:
        def derive(sequence: _Sequence) -> None:
            for step in range(1 if self.model.carries_state else len(sequence)):
                self._derived(sequence, step, precision)

        for sequence in sequences[:_LOOK_AHEAD]:
            self._begin((sequence[0], precision), partial(derive, sequence))

    def _span(self, sequence: _Sequence, step: int) -> _Span:
        return (
            _Span(sequence, 0, sequence)
            if self.model.carries_state
            else _Span((sequence[step],), step, sequence)
        )

    def _leading_to(self, sample: int) -> list[list[Array]]:
        """The inputs of the steps that the reference needs for a sample, and then its own."""
        number, step = divmod(sample, self.steps)
        span = self._span(self._sequences[number], step)
        return [self._inputs(span.sequence, place) for place in range(span.first, step + 1)]

    def _derived(self, sequence: _Sequence, step: int, precision: str) -> list[Band]:
        span, first_recipe = self._span(sequence, step), sequence[0][0]
        offered = self._samples_for_interior(sequence, self._all_cut or FORMATS[precision].is_half)

        def watch(place: int, index: int, truth: Array) -> None:
            if self._closed:
                raise ClosedError("the oracle is closed")
            if span.first + place in offered:
                self._activations.offer(offered[span.first + place], index, truth)

        def simulate(inputs: list[list[Array]]) -> Arrays:
            assert self._evaluator is not None
            name = (
                f"{os.path.basename(self.model.name)}: {precision} tolerances of sample {first_recipe.number}"
            )
            steps = self._evaluator.bounds_steps(
                inputs, precision, self._wanted, watch, Stage(name, "ops").advance
            )
            values = [self.model.graph.values[index] for index in self._wanted]
            # Each tensor's bounds are freed as soon as it has its band.
            return self._with_notes(pack([derived_band(v, found.pop(0)) for found in steps for v in values]))

        def derive() -> Arrays:
            inputs = [self._inputs(sequence, place) for place in span.places]
            return self._kept((self.model, inputs, precision), partial(simulate, inputs))

        bands = unpack(self._without_notes(self._store.get((precision, span), derive)))
        return by_step(bands, len(span.steps))[step - span.first]

    def _samples_for_interior(self, sequence: _Sequence, all_cut: bool) -> dict[int, int]:
        """By step, those of its samples whose inner tensors are likely to be asked for.

        `all_cut` says that nearly all ops will get pieces, as in a quantized model or at fp16.
        """
        (recipe, varied), last = sequence[0], len(sequence) - 1
        if self._sequences:
            number = (
                self._sequences.index(sequence)
                if sequence in (self._sequences[0], *self._sequences[-2:])
                else -1
            )
        else:  # these two keep their places, whatever is added
            number = recipe.number if recipe.number < 2 and not varied else -1
        first = number * self.steps
        if number >= 0 and all_cut and self._is_small and len(self._sequences) <= Sampling.samples:
            return {step: first + step for step in range(len(sequence))}
        is_last = all_cut and self._sequences[-1:] == [sequence]
        return {last: first + last} if is_last or (number == 0 and (self._foreseen or all_cut)) else {}

    def _inputs(self, sequence: _Sequence, step: int, will_be_judged: bool = True) -> list[Array]:
        def make(place: int) -> list[Array]:
            fed: dict[int, Array] = {}
            if place and self._fed_back:  # the reference's own outputs, so that each step stands alone
                if self.model.carries_state:
                    outputs = self._run([stored(n) for n in range(place)], self.model.graph.outputs)[-1]
                else:
                    outputs = self._truth(sequence, place - 1, will_be_judged)
                for position, source in self._fed_back.items():
                    fed[position] = to_stored(self.model.inputs[position], outputs[source])
            return self._make_inputs(*sequence[place], fed)

        def stored(place: int) -> list[Array]:
            return list(
                self._store.get(("inputs", sequence[place]), lambda: _numbered([make(place)])).values()
            )

        if not self.model.inputs or (self._dataset is not None and self.steps == 1):  # nothing worth keeping
            return make(step)
        first = step
        while self._fed_back and first and not self._store.holds(("inputs", sequence[first - 1])):
            first -= 1
        for place in range(first, step):  # in order, or a long sequence would recurse as deep
            stored(place)
        return stored(step)

    def _make_inputs(self, recipe: Recipe, varied: bool, fed: Mapping[int, Array]) -> list[Array]:
        if not varied and recipe.step < len(self._earlier):
            return [fed.get(position, array) for position, array in enumerate(self._earlier[recipe.step])]
        given = self._given if self._dataset is None else self._dataset.read(recipe.number)

        def make(position: int) -> Array:
            if position in fed:
                return fed[position]
            if position not in given:
                return generate_one(self.model, position, recipe, self._ranges.get(position))
            return vary(self.model, position, given[position], recipe) if varied else given[position]

        return [make(position) for position in range(len(self.model.inputs))]

    def _run(self, steps: list[list[Array]], wanted: Sequence[int]) -> list[list[Array]]:
        if self._evaluator is None:
            return [values_on_cpu(self._cpu, self.model, inputs, wanted) for inputs in steps]
        values = [self.model.graph.values[index] for index in wanted]
        return [list(map(comparable, values, step)) for step in self._evaluator.run_steps(steps, wanted)]

    def _truth(self, sequence: _Sequence, step: int, will_be_judged: bool = False) -> list[Array]:
        if will_be_judged and self._foreseen:
            return [band.expected for band in self._derived(sequence, step, self._foreseen)]
        span = self._span(sequence, step)

        def run(inputs: list[list[Array]]) -> Arrays:
            return self._with_notes(_numbered(self._run(inputs, self._wanted)))

        def make() -> Arrays:
            inputs = [self._inputs(sequence, place, will_be_judged) for place in span.places]
            return self._kept((self.model, inputs, "truth"), partial(run, inputs))

        truth = self._without_notes(self._store.get(("truth", span), make))
        return by_step(list(truth.values()), len(span.steps))[step - span.first]

    def _estimate(self, sequence: _Sequence) -> list[Array]:
        """The outputs of its last step, closely enough to see whether they move."""
        if self._evaluator is None or self.steps > 1:
            return self._truth(sequence, self.steps - 1)
        inputs, evaluator = self._inputs(sequence, 0), self._evaluator
        key = self.model, inputs, "estimate"
        return list(self._kept(key, lambda: _numbered([evaluator.estimate(inputs)])).values())

    def _with_notes(self, arrays: Arrays) -> Arrays:
        return {**arrays, "notes": np.array([*self._evaluator.notes] if self._evaluator else [], str)}

    def _without_notes(self, arrays: Arrays) -> Arrays:
        self._remarks |= dict.fromkeys(arrays["notes"].tolist())
        return {name: array for name, array in arrays.items() if name != "notes"}


@contextmanager
def _as_reference() -> Iterator[None]:
    """Some inputs can lead where the first ones didn't, such as into a loop without end."""
    try:
        yield
    except NoReference:
        raise
    except UnsupportedError as error:
        raise NoReference(f"on one of the inputs, the float64 reference lacks {error}") from None


def comparable(value: Value, numbers: Array) -> Array:
    """A result of the evaluator's, as a band holds it."""
    return to_real(value, numbers) if is_exact(value) else numbers


def _is_quick(piece: Model) -> bool:
    """Whether working its bands out takes hardly longer than hashing its inputs, to look for them."""
    weights = sum(value.size for value in piece.graph.values if value.data is not None)
    return len(piece.graphs) == 1 and weights < _WEIGHTS_WORTH_KEEPING


def _rounds_activations(model: Model, index: int) -> bool:
    """Whether a dynamic-range op may lie before the value."""
    graph = model.graph
    sites = [ops.site(graph.values, graph.ops[position]) for position in ancestors(graph, [index])]
    if any(site.definition.callees for site in sites):
        sites += [ops.site(callee.values, op) for callee in model.graphs[1:] for op in callee.ops]
    return any(map(is_dynamic_range, sites))


def _step_behind(graph: Graph, index: int) -> float:
    op = graph.ops[graph.producers[index]] if index in graph.producers else None
    return step_of(graph.values[op.inputs[0]]) if op and op.name == "DEQUANTIZE" else 0.0


def _numbered(steps: Sequence[Sequence[Array]]) -> Arrays:
    return {str(number): array for number, array in enumerate(array for step in steps for array in step)}
