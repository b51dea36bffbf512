"""Starts, times and judges a model on several backends, each in a worker of its own."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ...lowlevel.runners import RunnerInfo
from ...lowlevel.runners.registry import parse_spec
from ..agent import caches, session
from ..agent.session import HOST, RESIDENT
from ..device.agent import DEFAULT_TIMEOUT, Stopped, Worker
from ..reports.result import Report, Result
from .check import USUAL_BACKENDS, NoReference, Progress, Reference, RunOptions, check_target
from .subjects import InputOptions, Target

_ROUNDS = 10


@dataclass(frozen=True)
class BenchOptions:
    """`runs` and `seconds` each limit the timing of one route of one backend."""

    runs: int = 200
    seconds: float = 5.0
    cold: bool = True
    profile: bool = False
    timeout: float = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        if self.runs < 1:
            raise UsageError(f"runs must be at least 1, not {self.runs}")
        if not 0 < self.seconds < math.inf:
            raise UsageError(f"seconds must be a positive number, not {self.seconds}")
        RunOptions(self.timeout)


def bench_targets(
    targets: Sequence[Target],
    named: tuple[str, ...],
    inputs: InputOptions,
    options: BenchOptions,
    progress: Progress = lambda result: None,
) -> Report:
    backends = named or USUAL_BACKENDS
    if options.profile and all(parse_spec(backend).name != "cl" for backend in backends):
        raise UsageError("--profile times the kernels of the cl backend: add -b cl")
    results = []
    for target in targets:
        with Reference(target, inputs, options.timeout) as reference:
            for result in _bench(target, backends, reference, options):
                progress(result)
                results.append(result)
    return Report(results, named)


def _bench(
    target: Target, backends: Sequence[str], reference: Reference, options: BenchOptions
) -> Iterator[Result]:
    try:
        inputs = reference.oracle().inputs(0)
    except NoReference as error:
        for backend in backends:
            yield Result(target.model.name, backend, "inconclusive", str(error), signature=target.signature)
        return
    with ExitStack() as stack:
        contenders = [stack.enter_context(_contender(backend, options)) for backend in backends]
        for contender in contenders:
            contender.start(target.model, inputs)
        # Short turns in a rotating order, so that heat, clocks and neighbours treat all alike.
        rounds = min(_ROUNDS, options.runs)
        for number in range(rounds):
            share = (number + 1) * options.runs // rounds - number * options.runs // rounds
            first = number % len(contenders)
            for contender in (*contenders[first:], *contenders[:first]):
                contender.take_turn(share, options.seconds / rounds)
        for contender in contenders:
            yield contender.finish(target, reference)


@contextmanager
def _contender(backend: str, options: BenchOptions) -> Iterator[_Contender]:
    with tempfile.TemporaryDirectory(prefix="liteprobe-", ignore_cleanup_errors=True) as folder:
        contender = _Contender(backend, options, folder if options.cold else None)
        with contender:
            yield contender


class _Contender(Worker):
    """A worker whose `open` and `run` lead to the very runner that was timed, so that one is judged."""

    def __init__(self, backend: str, options: BenchOptions, folder: str | None) -> None:
        super().__init__(options.timeout)
        self._backend, self._options, self._folder = backend, options, folder
        self._infos: dict[str, RunnerInfo] = {}
        self._times: dict[str, list[float]] = {}
        self._figures: dict[str, Any] = {}
        self._notes: list[str] = []
        self._stopped: Stopped | None = None
        self._route = HOST

    def start(self, model: Model, inputs: list[Array]) -> None:
        arguments = model, self._backend, inputs, self._folder
        with self._until_stopped():
            _, seconds = self.call(session.start_backend, *arguments)
            self.call(session.close_backend)
            if self._folder is not None:
                self._figures["cold_start_ms"] = seconds * 1e3
                caches.settled_bytes(self._folder)
            self.restart()
            self._infos[HOST], seconds = self.call(session.start_backend, *arguments)
            self._figures["warm_start_ms"] = seconds * 1e3
            self._figures["peak_memory_mb"] = self.call(session.warm_up, HOST) / 1e6
            try:
                if info := self.call(session.start_resident_route):
                    self._infos[RESIDENT] = info
                    self.call(session.warm_up, RESIDENT)
            except Stopped as stop:
                if stop.status != "unsupported":
                    raise
                self._notes.append(f"no resident I/O: {stop.reason}")

    def take_turn(self, runs: int, seconds: float) -> None:
        with self._until_stopped():
            for route in self._infos if self._stopped is None else ():
                self._times.setdefault(route, []).extend(self.call(session.time_runs, route, runs, seconds))

    def finish(self, target: Target, reference: Reference) -> Result:
        """Judging comes after timing, so a backend that goes wrong under load is caught."""
        run = RunOptions(self.timeout)
        result = check_target(self, target, self._backend, reference, run)
        result.notes += self._notes
        result.extra["median_ms"] = None
        if not result.outputs:
            return result
        result.extra.update(self._figures, host_ms=_latency(self._times[HOST]))
        if result.status in ("pass", "inconclusive"):
            result.median_ms = result.extra["median_ms"] = result.extra["host_ms"]["median"]
        if self._options.profile and parse_spec(self._backend).name == "cl":
            with self._until_stopped():
                result.extra["profile"] = self.call(session.profile_kernels)
        if RESIDENT in self._infos:
            self._route = RESIDENT
            resident = check_target(self, target, self._backend, reference, run)
            if resident.status == result.status:
                result.extra["resident_ms"] = _latency(self._times[RESIDENT])
            elif result.status in ("pass", "inconclusive"):
                result.status, result.reason = resident.status, f"with resident I/O: {resident.reason}"
                result.median_ms = result.extra["median_ms"] = None
        return result

    def open(self, model: Model, spec: str) -> RunnerInfo:
        if self._stopped is not None:
            raise self._stopped
        return self._infos[self._route]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self.call(session.run_afresh, self._route, list(inputs))

    def release(self) -> None:
        """The runner stays, for the other route's turn."""

    @contextmanager
    def _until_stopped(self) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            self._stopped = stop


def _latency(seconds: Sequence[float]) -> dict[str, float]:
    median, p90, p99 = (np.percentile(seconds, (50, 90, 99)) * 1e3).tolist()
    return {"median": median, "p90": p90, "p99": p99, "runs": len(seconds)}
