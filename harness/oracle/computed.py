"""An oracle that works out its samples and their expectations from the model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from ...lowlevel.errors import UnsupportedError, UsageError
from ...lowlevel.model import Graph, Model
from ...lowlevel.model.graph import Array
from ...lowlevel.model.passes import working_ops
from ..reference.evaluator import Evaluator
from ..reference.numbers import step_of
from ..verdict.band import PRECISIONS, Band, derived_band, fixed_band, pack, unpack, user_band
from ..verdict.choices import find_choices
from ..verdict.status import Method, Source
from .cpu import RunOnCpu, values_on_cpu
from .explore import explore, usual_recipes
from .generate import Range, Recipe, generate_one, vary
from .given import Dataset
from .interior import ComputedInterior
from .oracle import Oracle, judged_values
from .store import Arrays, Store

_LOOK_AHEAD = 2  # samples; each one in progress takes its own memory

_BYTES_PER_ELEMENT = 200  # of the largest tensor; measured, with its neighbours and their noisy copies


def check_memory(model: Model) -> None:
    """Refuses at once a model whose expectations would get the process killed for want of memory."""
    computed = (model.graph.values[index] for index in model.graph.varying)
    largest = max(computed, key=lambda value: value.size, default=None)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if largest is not None and (needed := largest.size * _BYTES_PER_ELEMENT) > memory:
        raise UsageError(
            f"{model.name}: the reference needs about {needed / 2**30:.1f} GiB for tensor {largest.name!r} "
            f"{list(largest.shape)}, and this machine has {memory / 2**30:.1f}: use smaller shapes, or "
            "`liteprobe record` on a larger machine"
        )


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


def compute_oracle(model: Model, sampling: Sampling, cpu: RunOnCpu) -> ComputedOracle:
    """There are at least two samples, or a stale output couldn't be told from a fresh one."""
    if sampling.samples < 1:
        raise UsageError(f"samples must be at least 1, not {sampling.samples}")
    check_memory(model)
    oracle = ComputedOracle(model, sampling, cpu)
    try:
        oracle.prepare(max(sampling.samples, 2), sampling.seed)
    except BaseException:
        oracle.close()
        raise
    return oracle


class ComputedOracle(Oracle):
    def __init__(self, model: Model, sampling: Sampling, cpu: RunOnCpu) -> None:
        tolerances = sampling.rtol, sampling.atol
        self._tolerances = None if tolerances == (None, None) else tolerances
        super().__init__(model, Method.USER if self._tolerances else Method.DERIVED, Source.FLOAT64)
        self._given, self._ranges, self._cpu = sampling.given, sampling.ranges, cpu
        self._dataset = sampling.dataset
        self._wanted, self._store = judged_values(model.graph), Store()
        self._samples: list[tuple[Recipe, bool]] = []  # and whether the given inputs are varied in it
        self._program: Evaluator | None = None
        self._extras: list[Recipe] = []
        self.resources = ExitStack()  # closed with it

    def prepare(self, count: int, seed: int) -> None:
        recipes = usual_recipes(self.model, count, seed)
        try:
            self._program = _reference_for(self.model.graph)
            self._truth((recipes[0], False))  # some operands show that they don't fit only when used
        except UnsupportedError as error:
            self._program, self.reference = None, Source.CPU
            self.method, how = (
                (Method.USER, "") if self._tolerances else (Method.FIXED, " with fixed tolerances")
            )
            self.notes.append(f"judged against cpu{how}, since the float64 reference lacks {error}")
        if self._program is not None:
            self.interior = interior = ComputedInterior(self, self.inner, self._bands_of_piece)
            self.resources.callback(interior.close)
        if self._dataset is not None:
            self._samples = [(Recipe(seed, number), False) for number in range(len(self._dataset))]
            self.files = dict(enumerate(self._dataset.names))
            return
        if len(self._given) == len(self.model.inputs):
            self._samples = [(recipe, number > 0) for number, recipe in enumerate(recipes)]
            return
        found = self._extras = explore(self.model, recipes, lambda recipe: self._truth((recipe, False)))
        if found:
            kinds = ", ".join(dict.fromkeys(map(str, found)))
            self.notes.append(f"the usual inputs left an output idle, so others were added: {kinds}")
        self._samples = [(recipe, False) for recipe in (*recipes[: max(count - len(found), 2)], *found)]
        if self._given:  # an output that depends on the given inputs alone must change too
            self._samples.append((Recipe(seed, count), True))

    def __len__(self) -> int:
        return len(self._samples)

    def inputs(self, sample: int) -> list[Array]:
        key = self._samples[sample]
        if self._dataset is not None:  # they are on disk already
            return self._make_inputs(*key)
        return list(self._store.get(("inputs", key), lambda: _numbered(self._make_inputs(*key))).values())

    def bands(self, sample: int, precision: str) -> list[Band]:
        if precision not in PRECISIONS:
            raise UsageError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
        graph = self.model.graph
        values = [graph.values[index] for index in self._wanted]
        if self._tolerances is not None:
            pairs = zip(values, self._truth(self._samples[sample]), strict=True)
            return [user_band(value, truth, *self._tolerances) for value, truth in pairs]
        if (program := self._program) is None:
            return [
                fixed_band(graph.values[index], truth, precision, _step_behind(graph, index))
                for index, truth in zip(self._wanted, self._truth(self._samples[sample]), strict=True)
            ]

        def derive(number: int) -> Arrays:
            bounds = program.bounds(self.inputs(number), precision, self._wanted)
            return pack([derived_band(*pair) for pair in zip(values, bounds, strict=True)])

        # All backends want the same sample first. Rather than wait for it, a thread works on a later one.
        store = self._store
        for later in range(sample + 1, min(sample + 1 + _LOOK_AHEAD, len(self))):
            key = precision, later
            if store.is_being_made((precision, sample)) and not (
                store.holds(key) or store.is_being_made(key)
            ):
                store.get(key, partial(derive, later))
        return unpack(store.get((precision, sample), partial(derive, sample)))

    def is_extra(self, sample: int) -> bool:
        return self._samples[sample][0] in self._extras

    def inner(self, sample: int, wanted: Sequence[int]) -> list[Array]:
        """The real numbers in any values of the main graph."""
        assert self._program is not None
        return Evaluator(replace(self.model.graph, outputs=tuple(wanted))).run(self.inputs(sample))

    def _bands_of_piece(self, model: Model, inputs: Sequence[Array], precision: str) -> list[Band]:
        wanted, evaluator = judged_values(model.graph), Evaluator(model)
        values = [model.graph.values[index] for index in wanted]
        if self._tolerances is not None:
            truths = evaluator.run(inputs, wanted)
            return [user_band(*pair, *self._tolerances) for pair in zip(values, truths, strict=True)]
        bounds = evaluator.bounds(inputs, precision, wanted)
        return [derived_band(*pair) for pair in zip(values, bounds, strict=True)]

    def close(self) -> None:
        self._store.close()
        self.resources.close()

    def _make_inputs(self, recipe: Recipe, varied: bool) -> list[Array]:
        given = self._given if self._dataset is None else self._dataset.read(recipe.number)

        def make(position: int) -> Array:
            if position not in given:
                return generate_one(self.model, position, recipe, self._ranges.get(position))
            return vary(self.model, position, given[position], recipe) if varied else given[position]

        return [make(position) for position in range(len(self.model.inputs))]

    def _truth(self, key: tuple[Recipe, bool]) -> list[Array]:
        def compute() -> Arrays:
            inputs = self._make_inputs(*key)
            if self._program is None:
                return _numbered(values_on_cpu(self._cpu, self.model, inputs, self._wanted))
            return _numbered(self._program.run(inputs, self._wanted))

        return list(self._store.get(("truth", key), compute).values())


def _reference_for(graph: Graph) -> Evaluator:
    evaluator = Evaluator(graph)
    settled = {choice.op for choice in find_choices(graph)}
    for op in (graph.ops[index] for index in working_ops(graph)):
        lists = op.name == "TFLite_Detection_PostProcess" or (
            op.name == "TOPK_V2" and op.outputs[1] in graph.consumers
        )
        if lists and op not in settled:
            raise UnsupportedError(f"{op.name} inside a graph")
    return evaluator


def _step_behind(graph: Graph, index: int) -> float:
    op = graph.ops[graph.producers[index]] if index in graph.producers else None
    return step_of(graph.values[op.inputs[0]]) if op and op.name == "DEQUANTIZE" else 0.0


def _numbered(arrays: Sequence[Array]) -> Arrays:
    return {str(number): array for number, array in enumerate(arrays)}
