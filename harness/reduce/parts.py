"""Parts of a model with their true inputs, and trying them on the backend."""

from __future__ import annotations

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Model, analysis
from ...lowlevel.model.edit import extract
from ...lowlevel.model.graph import Array
from ..backends import Backend
from ..device.agent import Agent, Stopped
from ..inputs.subjects import InputOptions
from ..oracle.computed import Sampling, compute_oracle
from ..oracle.cpu import RunOnCpu, values_on_cpu
from ..oracle.expectations import Expectations
from ..oracle.oracle import Excerpt, Oracle
from ..parity.decision import result_of
from ..parity.trial import run_of, try_model
from ..reference.evaluator import Evaluator, Steps
from ..reference.numbers import to_stored
from ..result import Result
from ..status import FAILURES, WRONG_NUMBERS, Diagnosis, Status

# A part has the whole model's fault only if it goes wrong in the same way.
_ALIKE = (WRONG_NUMBERS, (Status.CRASH, Status.ERROR), (Status.TIMEOUT,))
_FLAKY_TRIES = 6
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Part:
    """Some ops as a model of their own. `ops` are their indices in the whole model.

    Where they carry state, `earlier` has the inputs of the steps that build it up for `inputs`.
    """

    model: Model
    inputs: list[Array]
    ops: tuple[int, ...]
    earlier: Steps = ()

    def oracle(self, options: InputOptions, cpu: RunOnCpu) -> Oracle:
        given = dict(enumerate(self.inputs))
        sampling = Sampling(
            2, given=given, rtol=options.rtol, atol=options.atol, steps=options.steps, earlier=self.earlier
        )
        return compute_oracle(self.model, sampling, cpu)


class Cutter:
    """Cuts parts from one model, and feeds each what the reference has there in the last of `steps`."""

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

    def part(self, ops: Collection[int]) -> Part:
        inputs, outputs = analysis.border(self.graph, ops)
        self.prepare(inputs)
        *earlier, last = ([known[index] for index in inputs] for known in self._known)
        seen = {  # a dynamic tensor's stored shape says nothing
            index: replace(self.graph.values[index], shape=array.shape)
            for index, array in zip(inputs, last, strict=True)
        }
        cut = extract(self.graph, ops, inputs, outputs, seen)
        model, shapes = self._model.part(cut), [array.shape for array in last]
        fitting = [step for step in earlier if [array.shape for array in step] == shapes]
        return Part(model, last, tuple(sorted(ops)), fitting if model.carries_state else ())


class Trials:
    """Runs parts of a model whose result is `whole`, and counts the builds of each `stage`."""

    def __init__(self, agent: Agent, expectations: Expectations, whole: Result) -> None:
        self.agent, self.expectations, self.whole = agent, expectations, whole
        self.spec, self.stage, self.builds = Backend(whole.backend), "search", Counter[str]()
        self._seen: dict[tuple[int, ...], Result | None] = {(): None}

    @cached_property
    def cutter(self) -> Cutter:
        """For the sample that went most wrong."""
        oracle = self.expectations.oracle()
        outputs = [output for output in self.whole.outputs if output.sample is not None]
        worst = max(outputs, key=lambda output: (output.status in FAILURES, output.ratio or 0), default=None)
        sample = self._fatal_sample(oracle) if worst is None else worst.sample or 0
        return Cutter(oracle.model, oracle.steps_to(sample), self.expectations.cpu)

    @property
    def control(self) -> str:
        return "xnnpack" if self.spec.name == "cpu" else "cpu"

    def oracle(self, part: Part) -> Oracle:
        return part.oracle(self.expectations.options, self.expectations.cpu)

    def check(self, part: Part, quick: bool = False) -> Result:
        """A `quick` check tries the part's own input alone. It can show a fault, but prove nothing."""
        self.builds[self.stage] += 1
        result = self._check(part, self.spec, quick)
        first, last = part.ops[0], part.ops[-1]
        span = f"op {first}" if first == last else f"{len(part.ops)} ops from {first} to {last}"
        news = "no fault" if quick and result.status == Status.INCONCLUSIVE else result.status
        _log.info("%s: %s: %s", self.stage, span, news)
        return result

    def fault_in(self, part: Part) -> Result | None:
        """The part's result, if it goes wrong in the way that the whole model does."""
        status = self.whole.status
        # A stale output shows only when the input changes.
        quick = status == Status.FAIL and all(out.diagnosis != Diagnosis.STALE for out in self.whole.outputs)
        for _ in range(_FLAKY_TRIES if status == Status.FLAKY else 1):
            result = self.check(part, quick)
            if any(result.status in alike and status in alike for alike in _ALIKE):
                return result
        return None

    def fault_of(self, ops: Sequence[int]) -> Result | None:
        """As `fault_in`, but each set of ops is tried only once."""
        if tuple(ops) not in self._seen:
            self._seen[tuple(ops)] = self.fault_in(self.cutter.part(ops))
        return self._seen[tuple(ops)]

    def fails(self, ops: Sequence[int]) -> bool:
        return self.fault_of(ops) is not None

    def confirmed(self, part: Part) -> Result | None:
        """In a fresh process: a build before may have left the fault, and a driver logs a cause once."""
        self.agent.restart()
        return self.fault_in(part)

    def is_sound(self, part: Part) -> bool:
        """Whether another backend runs the part and gets it right, so that cutting didn't break it."""
        return self._check(part, self.control).status not in (*FAILURES, Status.UNSUPPORTED)

    def _check(self, part: Part, spec: str, quick: bool = False) -> Result:
        with self.oracle(part) as whole:
            oracle = Excerpt(whole, range(whole.steps)) if quick else whole
            return result_of(try_model(self.agent, part.model, spec, lambda: oracle))

    def _fatal_sample(self, oracle: Oracle) -> int:
        """If the model was built, one of the inputs brought it down."""
        sample = 0
        if self.whole.device is not None:
            with contextlib.suppress(Stopped):
                self.agent.open(oracle.model, self.spec)
                for sample in range(len(oracle)):
                    self.agent.run_batch([run_of(oracle, sample)])
                return 0
        return sample
