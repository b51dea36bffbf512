"""Parts of a model with their true inputs, and trying them on the backend."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ....lowlevel.errors import UnsupportedError
from ....lowlevel.model import Model, passes
from ....lowlevel.model.graph import Array
from ...device.agent import Agent
from ...oracle.computed import Sampling, compute_oracle
from ...oracle.cpu import RunOnCpu, values_on_cpu
from ...oracle.oracle import Oracle
from ...reference.evaluator import Evaluator
from ...reference.numbers import to_stored
from ...reports.result import Result
from ...verdict.band import Band
from ...verdict.status import FAILURES, WRONG_NUMBERS, Diagnosis, Status
from ..decision import result_of
from ..subjects import InputOptions
from ..trial import try_model

# A part has the whole model's fault only if it goes wrong in the same way.
_ALIKE = (WRONG_NUMBERS, (Status.CRASH, Status.ERROR), (Status.TIMEOUT,))
_FLAKY_TRIES = 6


@dataclass(frozen=True)
class Piece:
    """Some ops as a model of their own. `ops` are their indices in the whole model."""

    model: Model
    inputs: list[Array]
    ops: tuple[int, ...]


class Cutter:
    """Cuts pieces from one model, and feeds each what the reference has there for one input."""

    def __init__(self, model: Model, inputs: Sequence[Array], cpu: RunOnCpu) -> None:
        self._model, self._inputs, self.graph = model, inputs, model.graph
        self._known = dict(zip(model.graph.inputs, inputs, strict=True))
        self.ops = passes.working_ops(model.graph)
        self._compute: Callable[[Sequence[Array], Sequence[int]], list[Array]]
        try:
            evaluator = Evaluator(model, cpu)
            self.graph, self._compute = evaluator.shaped(inputs), evaluator.run
        except UnsupportedError:
            self._compute = partial(values_on_cpu, cpu, model)

    def prepare(self, values: Iterable[int]) -> None:
        """Computes these activations in one run."""
        if wanted := [index for index in dict.fromkeys(values) if index not in self._known]:
            for index, real in zip(wanted, self._compute(self._inputs, wanted), strict=True):
                self._known[index] = to_stored(self.graph.values[index], real)

    def piece(self, ops: Collection[int]) -> Piece:
        inputs, outputs = passes.border(self.graph, ops)
        self.prepare(inputs)
        values = list(self.graph.values)
        for index in inputs:  # the stored shape of a dynamic tensor is only a placeholder
            values[index] = replace(values[index], shape=self._known[index].shape)
        part = passes.cut(replace(self.graph, values=tuple(values)), ops, inputs, outputs)
        return Piece(
            passes.with_graph(self._model, part), [self._known[i] for i in inputs], tuple(sorted(ops))
        )


class _FirstSample(Oracle):
    def __init__(self, whole: Oracle) -> None:
        super().__init__(whole.model, whole.method, whole.reference, whole.notes)
        self._whole, self.steps = whole, whole.steps

    def __len__(self) -> int:
        return self.steps

    def inputs(self, sample: int) -> list[Array]:
        return self._whole.inputs(sample)

    def bands(self, sample: int, precision: str) -> list[Band]:
        return self._whole.bands(sample, precision)


class Trials:
    """Runs pieces on the backend, and counts the builds of each `stage`."""

    def __init__(
        self,
        agent: Agent,
        cpu: RunOnCpu,
        spec: str,
        options: InputOptions,
        whole: Result,
        progress: Callable[[str], object],
    ) -> None:
        self.agent, self.cpu, self.spec, self.whole = agent, cpu, spec, whole
        self._options, self.tell = options, progress
        self.stage, self.builds = "search", Counter[str]()

    def oracle(self, piece: Piece) -> Oracle:
        given, rtol, atol = dict(enumerate(piece.inputs)), self._options.rtol, self._options.atol
        return compute_oracle(
            piece.model, Sampling(2, given=given, steps=self._options.steps, rtol=rtol, atol=atol), self.cpu
        )

    def check(self, piece: Piece, quick: bool = False) -> Result:
        """A `quick` check tries the piece's own input alone. It can show a fault, but prove nothing."""
        self.builds[self.stage] += 1
        with self.oracle(piece) as oracle:
            result = self._check(piece, self.spec, _FirstSample(oracle) if quick else oracle)
        first, last = piece.ops[0], piece.ops[-1]
        span = f"op {first}" if first == last else f"{len(piece.ops)} ops from {first} to {last}"
        news = "no fault" if quick and result.status == Status.INCONCLUSIVE else result.status
        self.tell(f"{self.stage}: {span}: {news}")
        return result

    def fault_in(self, piece: Piece) -> Result | None:
        """The piece's result, if it goes wrong in the way that the whole model does."""
        # A stale output shows only when the input changes.
        quick = self.whole.status == Status.FAIL and not any(
            out.diagnosis == Diagnosis.STALE for out in self.whole.outputs
        )
        for _ in range(_FLAKY_TRIES if self.whole.status == Status.FLAKY else 1):
            result = self.check(piece, quick)
            if any(result.status in alike and self.whole.status in alike for alike in _ALIKE):
                return result
        return None

    @property
    def control(self) -> str:
        return "xnnpack" if self.spec.partition(":")[0].strip() == "cpu" else "cpu"

    def is_sound(self, piece: Piece) -> bool:
        """Whether another backend runs the piece and gets it right, so that cutting didn't break it."""
        with self.oracle(piece) as oracle:
            return self._check(piece, self.control, oracle).status not in (*FAILURES, Status.UNSUPPORTED)

    def _check(self, piece: Piece, spec: str, oracle: Oracle) -> Result:
        return result_of(try_model(self.agent, piece.model, spec, lambda: oracle))
