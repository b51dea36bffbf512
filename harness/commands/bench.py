"""`bench`: starts, times and judges a model on several backends, each in an agent of its own."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ...lowlevel.runners import RunnerInfo
from ...lowlevel.runners.registry import parse_spec
from ..agent.protocol import field
from ..agent.session import HOST, RESIDENT
from ..device.agent import Agent, Stopped, read_times
from ..inputs.subjects import InputOptions, Subject
from ..jobs.runner import Batch, Job, JobRunner
from ..options import USUAL_BACKENDS
from ..oracle.expectations import Expectations
from ..oracle.oracle import NoReference
from ..parity.check import subject_result
from ..parity.coverage import Pieces, examine
from ..parity.precompiled import examine_whole, name_precompiled
from ..parity.trial import Trial, try_open_model
from ..result import Report, Result
from ..status import FAILURES, Status

_ROUNDS = 10


@dataclass(frozen=True)
class BenchOptions:
    """`runs` and `seconds` each limit the timing of one route of one backend."""

    runs: int = 200
    seconds: float = 5.0
    cold: bool = True
    profile: bool = False

    def __post_init__(self) -> None:
        if self.runs < 1:
            raise UsageError(f"runs must be at least 1, not {self.runs}")
        if not 0 < self.seconds < math.inf:
            raise UsageError(f"seconds must be a positive number, not {self.seconds}")


def bench_subjects(
    runner: JobRunner,
    subjects: Sequence[Subject],
    named: tuple[str, ...],
    inputs: InputOptions,
    options: BenchOptions,
) -> Report:
    backends = named or runner.options.beside(USUAL_BACKENDS)
    if options.profile and all(parse_spec(backend).name != "cl" for backend in backends):
        raise UsageError("--profile times the kernels of the cl backend: add -b cl")

    def batches() -> Iterator[Batch]:
        for number, subject in enumerate(subjects):
            expectations = Expectations(subject, inputs, runner.host_agent())
            work = partial(_bench, runner, expectations, backends, options)
            job = Job(subject.model.name, backends, work, subject.signature)
            yield Batch(str(number), [job], expectations.close)

    return runner.report(runner.run(batches()), named)


def _bench(
    runner: JobRunner, expectations: Expectations, backends: Sequence[str], options: BenchOptions
) -> Iterator[Result]:
    subject = expectations.subject
    try:
        inputs = expectations.oracle().inputs(0)
    except NoReference as error:
        for backend in backends:
            result = subject_result(subject, Trial(subject.model, backend, no_reference=error))
            name_precompiled(result, subject.model)
            yield result
        return
    with ExitStack() as stack:
        contenders = [_Contender(stack.enter_context(runner.new_agent()), spec, options) for spec in backends]
        for contender in contenders:
            contender.start(stack, subject.precompiled or subject.model, inputs)
        # Short turns in a rotating order, so that heat, clocks and neighbours treat all alike.
        rounds = min(_ROUNDS, options.runs)
        for number in range(rounds):
            share = (number + 1) * options.runs // rounds - number * options.runs // rounds
            first = number % len(contenders)
            for contender in (*contenders[first:], *contenders[:first]):
                contender.take_turn(share, options.seconds / rounds)
        for contender in contenders:
            yield contender.finish(expectations)


class _Contender:
    """One backend. The very runner that was timed is the one that is judged."""

    def __init__(self, agent: Agent, backend: str, options: BenchOptions) -> None:
        self._agent, self._backend, self._options = agent, backend, options
        self._infos: dict[str, RunnerInfo] = {}
        self._times: dict[str, list[float]] = {HOST: [], RESIDENT: []}
        self._figures: dict[str, Any] = {}
        self._notes: list[str] = []
        self._stopped: Stopped | None = None

    def start(self, stack: ExitStack, model: Model, inputs: list[Array]) -> None:
        agent = self._agent
        with self._until_stopped():
            cached_bytes = stack.enter_context(agent.empty_caches()) if self._options.cold else None
            agent.open(model, self._backend, inputs)
            agent.release()
            if cached_bytes is not None:
                self._figures["cold_start_ms"] = agent.start_seconds * 1e3
                cached_bytes()
            agent.restart()
            self._infos[HOST] = agent.open(model, self._backend, inputs)
            self._figures["warm_start_ms"] = agent.start_seconds * 1e3
            self._figures["peak_memory_mb"] = self._warm_up(HOST) / 1e6
            try:
                if info := agent.add_resident_route():
                    self._infos[RESIDENT] = info
                    self._warm_up(RESIDENT)
            except Stopped as stop:
                if stop.status != Status.UNSUPPORTED:
                    raise
                self._notes.append(f"no resident I/O: {stop.reason}")

    def take_turn(self, runs: int, seconds: float) -> None:
        with self._until_stopped():
            for route in self._infos if self._stopped is None else ():
                times = self._agent.ask(
                    "time", "timing the model", read_times, route=route, runs=runs, seconds=seconds
                )
                self._times[route] += times

    def finish(self, expectations: Expectations) -> Result:
        """Judging comes after timing, so a backend that goes wrong under load is caught."""
        trial = self._try(expectations, HOST)
        result = host = self._judge(expectations, trial, Pieces.NEVER)
        figures: dict[str, Any] = {"median_ms": None}
        if host.outputs:
            figures.update(self._figures, host_ms=_latency(self._times[HOST]))
            if self._options.profile and parse_spec(self._backend).name == "cl":
                with self._until_stopped():
                    figures["profile"] = self._agent.ask(
                        "profile", "profiling", lambda reply: field(reply, "launches", [dict])
                    )
        if host.outputs and RESIDENT in self._infos:
            resident = self._judge(expectations, self._try(expectations, RESIDENT), Pieces.NEVER)
            if resident.status == host.status:
                figures["resident_ms"] = _latency(self._times[RESIDENT])
            elif host.status not in FAILURES:
                result = resident
                result.reason = f"with resident I/O: {resident.reason}"
        if result is host and host.status not in FAILURES:  # last, since pieces replace the open model
            result = host = self._judge(expectations, trial, Pieces.AUTO)
        if result is host and host.outputs and host.status not in FAILURES:
            result.median_ms = figures["median_ms"] = figures["host_ms"]["median"]
        result.notes += self._notes
        result.extra.update(figures)
        return result

    def _try(self, expectations: Expectations, route: str) -> Trial:
        model, started = expectations.subject.model, time.monotonic()
        if self._stopped is None:
            info = self._infos[route]
            trial = try_open_model(self._agent, model, self._backend, info, expectations.oracle, route)
        else:
            trial = Trial(model, self._backend, stop=self._stopped, stderr=self._stopped.stderr)
        trial.seconds = time.monotonic() - started
        return trial

    def _judge(self, expectations: Expectations, trial: Trial, pieces: Pieces) -> Result:
        compiled = expectations.subject.precompiled
        found = examine_whole(trial, compiled) if compiled else examine(self._agent, trial, pieces)
        result = subject_result(expectations.subject, trial, examination=found)
        name_precompiled(result, trial.model)
        return result

    def _warm_up(self, route: str) -> int:
        return self._agent.ask(
            "warm_up", "warming up", lambda reply: int(field(reply, "peak_bytes", int)), route=route
        )

    @contextmanager
    def _until_stopped(self) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            self._stopped = stop


def _latency(seconds: Sequence[float]) -> dict[str, float]:
    median, p90, p99 = (np.percentile(seconds, (50, 90, 99)) * 1e3).tolist()
    return {"median": median, "p90": p90, "p99": p99, "runs": len(seconds)}
