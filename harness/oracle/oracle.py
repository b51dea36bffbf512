"""The inputs to try on a model, and what each must give."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial

from ...lowlevel.errors import UnsupportedError, UsageError
from ...lowlevel.model import Graph, Model
from ...lowlevel.model.graph import Array
from ...lowlevel.model.passes import working_ops
from ..device.agent import Worker
from ..reference.evaluator import Evaluator
from ..reference.numbers import step_of
from ..verdict.band import PRECISIONS, Band, derived_band, fixed_band, user_band
from ..verdict.choices import find_choices
from .cpu import CpuReference, Run
from .explore import explore, usual_recipes
from .generate import Range, Recipe, generate_one, vary
from .store import Arrays, Store

_LOOK_AHEAD = 2  # samples; each one in progress takes its own memory

_BYTES_PER_ELEMENT = 200  # of the largest tensor; measured, with its neighbours and their noisy copies


class Oracle:
    """Samples for one model, and their expected outputs. Any number of threads may share one.

    `method` says where the tolerances come from: "derived" from simulated rounding, "fixed", or the
    "user". `reference` says where the expected numbers do: "float64" or "cpu".
    """

    def __init__(self, model: Model, method: str, reference: str, notes: Sequence[str] = ()) -> None:
        self.model, self.method, self.reference, self.notes = model, method, reference, list(notes)

    def __len__(self) -> int:
        raise NotImplementedError

    def inputs(self, sample: int) -> list[Array]:
        raise NotImplementedError

    def bands(self, sample: int, precision: str) -> list[Band]:
        """One for each of `judged_values`."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Oracle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def judged_values(graph: Graph) -> list[int]:
    """The outputs, then the scores behind those that hold a choice."""
    return [*graph.outputs, *(value for choice in find_choices(graph) for value in choice.evidence)]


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


def make_oracle(
    model: Model,
    *,
    samples: int = 3,
    seed: int = 0,
    given: Mapping[int, Array] | None = None,
    ranges: Mapping[int, Range] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    run_cpu: Run | None = None,
    worker: Worker | None = None,
) -> Oracle:
    """There are at least two samples, or a stale output couldn't be told from a fresh one.

    `given` and `ranges` are by input position. Where the reference lacks an op, `run_cpu` runs the model
    on `cpu`. Whatever else has to run there does so in `worker`, by default one of the oracle's own.
    """
    if samples < 1:
        raise UsageError(f"samples must be at least 1, not {samples}")
    check_memory(model)
    tolerances = None if rtol is None and atol is None else (rtol, atol)
    oracle = _ComputedOracle(model, given or {}, ranges or {}, tolerances, run_cpu, worker)
    try:
        oracle.prepare(max(samples, 2), seed)
    except BaseException:
        oracle.close()
        raise
    return oracle


class _ComputedOracle(Oracle):
    def __init__(
        self,
        model: Model,
        given: Mapping[int, Array],
        ranges: Mapping[int, Range],
        tolerances: tuple[float | None, float | None] | None,
        run_cpu: Run | None,
        worker: Worker | None,
    ) -> None:
        super().__init__(model, "derived" if tolerances is None else "user", "float64")
        self._given, self._ranges, self._tolerances = given, ranges, tolerances
        self._wanted, self._store = judged_values(model.graph), Store()
        self._samples: list[tuple[Recipe, bool]] = []  # and whether the given inputs are varied in it
        self._cpu = CpuReference(model, run_cpu, worker)
        self._program: Evaluator | None = None

    def prepare(self, count: int, seed: int) -> None:
        recipes = usual_recipes(self.model, count, seed)
        try:
            self._program = _reference_for(self.model.graph)
            self._truth((recipes[0], False))  # some operands show that they don't fit only when used
        except UnsupportedError as error:
            self._program, self.reference = None, "cpu"
            self.method, how = ("user", "") if self._tolerances else ("fixed", " with fixed tolerances")
            self.notes.append(f"judged against cpu{how}, since the float64 reference lacks {error}")
        if len(self._given) == len(self.model.inputs):
            self._samples = [(recipe, number > 0) for number, recipe in enumerate(recipes)]
            return
        found = explore(self.model, recipes, lambda recipe: self._truth((recipe, False)))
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

    def close(self) -> None:
        self._store.close()
        self._cpu.close()

    def _make_inputs(self, recipe: Recipe, varied: bool) -> list[Array]:
        def make(position: int) -> Array:
            if position not in self._given:
                return generate_one(self.model, position, recipe, self._ranges.get(position))
            given = self._given[position]
            return vary(self.model, position, given, recipe) if varied else given

        return [make(position) for position in range(len(self.model.inputs))]

    def _truth(self, key: tuple[Recipe, bool]) -> list[Array]:
        def compute() -> Arrays:
            inputs = self._make_inputs(*key)
            return _numbered((self._program or self._cpu).run(inputs, self._wanted))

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


def pack(bands: Sequence[Band]) -> Arrays:
    return {f"{i}.{name}": array for i, band in enumerate(bands) for name, array in band.to_arrays().items()}


def unpack(arrays: Arrays) -> list[Band]:
    grouped: dict[str, dict[str, Array]] = {}
    for key, array in arrays.items():
        number, _, name = key.partition(".")
        grouped.setdefault(number, {})[name] = array
    return [Band.from_arrays(grouped[str(number)]) for number in range(len(grouped))]
