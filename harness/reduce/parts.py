"""Parts of a model with their true inputs, and trying them on the backend."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Model, analysis
from ...lowlevel.model.edit import extract
from ...lowlevel.model.graph import Array
from ..device.agent import Agent
from ..inputs.subjects import InputOptions
from ..oracle.band import Band
from ..oracle.computed import Sampling, compute_oracle
from ..oracle.cpu import RunOnCpu, values_on_cpu
from ..oracle.oracle import Oracle
from ..parity.decision import result_of
from ..parity.trial import try_model
from ..reference.evaluator import Evaluator, Steps
from ..reference.numbers import to_stored
from ..result import Result
from ..status import FAILURES, WRONG_NUMBERS, Diagnosis, Status

# A part has the whole model's fault only if it goes wrong in the same way.
_ALIKE = (WRONG_NUMBERS, (Status.CRASH, Status.ERROR), (Status.TIMEOUT,))
_FLAKY_TRIES = 6


@dataclass(frozen=True)
class Part:
    """Some ops as a model of their own. `ops` are their indices in the whole model.

    Where they carry state, `earlier` has the inputs of the steps that build it up for `inputs`.
    """

    model: Model
    inputs: list[Array]
    ops: tuple[int, ...]
    earlier: Steps = ()


class Cutter:
    """Cuts pieces from one model, and feeds each what the reference has there in the last of `steps`."""

    def __init__(self, model: Model, steps: Steps, cpu: RunOnCpu) -> None:
        self._model, self._steps, self._cpu, self.graph = model, steps, cpu, model.graph
        self._known = [dict(zip(model.graph.inputs, inputs, strict=True)) for inputs in steps]
        self.ops = analysis.working_ops(model.graph)
        self._compute: Callable[[Steps, Sequence[int]], list[list[Array]]]
        try:
            evaluator = Evaluator(model, cpu)
            self.graph, self._compute = evaluator.shaped(steps[-1]), evaluator.run_steps
        except UnsupportedError:
            self._compute = self._on_cpu

    def _on_cpu(self, steps: Steps, wanted: Sequence[int]) -> list[list[Array]]:
        return [values_on_cpu(self._cpu, self._model, inputs, wanted) for inputs in steps]

    def prepare(self, values: Iterable[int]) -> None:
        """Computes these activations in one run."""
        if wanted := [index for index in dict.fromkeys(values) if index not in self._known[-1]]:
            for known, found in zip(self._known, self._compute(self._steps, wanted), strict=True):
                for index, real in zip(wanted, found, strict=True):
                    known[index] = to_stored(self.graph.values[index], real)

    def piece(self, ops: Collection[int]) -> Part:
        inputs, outputs = analysis.border(self.graph, ops)
        self.prepare(inputs)
        *earlier, last = ([known[index] for index in inputs] for known in self._known)
        seen = {  # a dynamic tensor's stored shape says nothing
            index: replace(self.graph.values[index], shape=array.shape)
            for index, array in zip(inputs, last, strict=True)
        }
        part = extract(self.graph, ops, inputs, outputs, seen)
        model, shapes = self._model.part(part), [array.shape for array in last]
        fitting = [step for step in earlier if [array.shape for array in step] == shapes]
        return Part(model, last, tuple(sorted(ops)), fitting if model.carries_state else ())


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

    def oracle(self, piece: Part) -> Oracle:
        given, options = dict(enumerate(piece.inputs)), self._options
        sampling = Sampling(
            2, given=given, rtol=options.rtol, atol=options.atol, steps=options.steps, earlier=piece.earlier
        )
        return compute_oracle(piece.model, sampling, self.cpu)

    def check(self, piece: Part, quick: bool = False) -> Result:
        """A `quick` check tries the piece's own input alone. It can show a fault, but prove nothing."""
        self.builds[self.stage] += 1
        with self.oracle(piece) as oracle:
            result = self._check(piece, self.spec, _FirstSample(oracle) if quick else oracle)
        first, last = piece.ops[0], piece.ops[-1]
        span = f"op {first}" if first == last else f"{len(piece.ops)} ops from {first} to {last}"
        news = "no fault" if quick and result.status == Status.INCONCLUSIVE else result.status
        self.tell(f"{self.stage}: {span}: {news}")
        return result

    def fault_in(self, piece: Part) -> Result | None:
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

    def is_sound(self, piece: Part) -> bool:
        """Whether another backend runs the piece and gets it right, so that cutting didn't break it."""
        with self.oracle(piece) as oracle:
            return self._check(piece, self.control, oracle).status not in (*FAILURES, Status.UNSUPPORTED)

    def _check(self, piece: Part, spec: str, oracle: Oracle) -> Result:
        return result_of(try_model(self.agent, piece.model, spec, lambda: oracle))
