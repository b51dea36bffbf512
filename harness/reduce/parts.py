"""Parts of a model with their true inputs, and trying them on the backend."""

from __future__ import annotations

import contextlib
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...lowlevel.errors import LiteprobeError, UnsupportedError
from ...lowlevel.model import Graph, Model, analysis
from ...lowlevel.model.edit import extract
from ...lowlevel.model.graph import Array
from ..backends import Backend
from ..catalogue.matching import QUANTIZED_BORDER
from ..device.agent import Agent, Stopped
from ..inputs.subjects import InputOptions
from ..oracle.computed import Sampling, compute_oracle
from ..oracle.cpu import RunOnCpu, values_on_cpu
from ..oracle.expectations import Expectations
from ..oracle.oracle import Excerpt, Oracle
from ..parity.borders import BetweenFloats, as_floats, at_8_bit_border, with_float_borders
from ..parity.decision import result_of
from ..parity.trial import run_of, try_model
from ..reference.evaluator import Evaluator, Steps
from ..reference.numbers import to_stored
from ..result import Result
from ..status import FAILURES, WRONG_NUMBERS, Blame, Diagnosis, Status

# A part has the whole model's fault only if it goes wrong in the same way.
_ALIKE = (WRONG_NUMBERS, (Status.CRASH, Status.ERROR), (Status.TIMEOUT,))
_FLAKY_TRIES = 6
_log = logging.getLogger(__name__)


class OutOfTime(LiteprobeError):
    def __init__(self) -> None:
        super().__init__("it took too long; bisect has no time limit")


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

    def arrays(self, values: Sequence[int]) -> list[Array]:
        self.prepare(values)
        return [self._known[-1][index] for index in values]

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
    """Runs parts of a model whose result is `whole`, and counts the builds of each `stage`.

    No build starts after the `deadline`, on the monotonic clock.
    """

    def __init__(
        self,
        agent: Agent,
        expectations: Expectations,
        whole: Result,
        deadline: float = math.inf,
        between_floats: bool = False,
    ) -> None:
        self.agent, self.expectations, self.whole, self._deadline = agent, expectations, whole, deadline
        self.spec, self.stage, self.builds = Backend(whole.backend), "search", Counter[str]()
        self._between_floats = between_floats  # whether 8-bit parts get float borders
        self._seen: dict[tuple[int, ...], Result | None] = {(): None}
        self.failure: tuple[Part, Result] | None = None  # the first culprit's part, and its own result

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

    @property
    def left_on_cpu(self) -> set[int]:
        return {op.index for op in self.whole.fallback.cpu_ops if not op.subgraph}

    @property
    def border_ops(self) -> list[int]:
        """Those that take 8-bit numbers from the CPU, or give it some, on a backend that can't."""
        if self.whole.status not in WRONG_NUMBERS or not QUANTIZED_BORDER.applies_to(self.spec):
            return []
        graph = self.expectations.subject.model.graph
        return at_8_bit_border(graph, set(range(len(graph.ops))) - self.left_on_cpu)

    def aim(self) -> None:
        """Sets how parts run, so that they show the model's fault and none that cutting makes."""
        if self.whole.blame == Blame.RUNTIME and self.whole.delegated_ops < self.whole.total_ops:
            self.spec = Backend("cpu")
        self._between_floats = self.whole.status in WRONG_NUMBERS and QUANTIZED_BORDER.applies_to(self.spec)

    @contextlib.contextmanager
    def without_floats(self) -> Iterator[None]:
        before, self._between_floats = self._between_floats, False
        try:
            yield
        finally:
            self._between_floats = before

    def oracle(self, part: Part) -> Oracle:
        """Its model is the one to run."""
        oracle = part.oracle(self.expectations.options, self.expectations.cpu)
        return BetweenFloats(oracle) if self._gets_floats(part) else oracle

    def as_tried(self, part: Part) -> tuple[Graph, list[Array], int]:
        """The graph that the backend gets, its inputs, and how many ops come before the part's own."""
        own = part.model.graph
        if not self._gets_floats(part):
            return own, part.inputs, 0
        graph = with_float_borders(own)
        return graph, as_floats(part.model.inputs, part.inputs), len(set(graph.inputs) - set(own.inputs))

    def _gets_floats(self, part: Part) -> bool:
        return self._between_floats and bool(QUANTIZED_BORDER.fitting_ops(part.model.graph))

    def check(self, part: Part, quick: bool = False) -> Result:
        """A `quick` check tries the part's own input alone. It can show a fault, but prove nothing."""
        if time.monotonic() > self._deadline:
            raise OutOfTime
        self.builds[self.stage] += 1
        result = self._check(part, self.spec, quick)
        first, last = part.ops[0], part.ops[-1]
        span = f"op {first}" if first == last else f"{len(part.ops)} ops from {first} to {last}"
        news = "no fault" if quick and result.status == Status.INCONCLUSIVE else result.status
        _log.log(
            logging.INFO if self._deadline == math.inf else logging.DEBUG,
            "%s: %s: %s",
            self.stage,
            span,
            news,
        )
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
            return result_of(try_model(self.agent, oracle.model, spec, lambda: oracle))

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
