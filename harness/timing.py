"""Times one backend on one model, and judges the very runner that was timed."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..lowlevel.errors import UsageError
from ..lowlevel.model import Model
from ..lowlevel.model.graph import Array
from ..lowlevel.runners import RunnerInfo
from .agent.protocol import field
from .agent.session import HOST, RESIDENT
from .backends import Backend
from .device.agent import Agent, Stopped, read_times
from .oracle.expectations import Expectations
from .parity.check import judge_trial
from .parity.precompiled import naming_precompiled
from .parity.trial import Trial, try_open_model
from .result import Latency, Result, Timing
from .status import FAILURES, Pieces, Status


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


class Contender:
    def __init__(self, agent: Agent, backend: Backend, options: BenchOptions) -> None:
        self._agent, self._backend, self._options = agent, backend, options
        self._infos: dict[str, RunnerInfo] = {}
        self._times: dict[str, list[float]] = {HOST: [], RESIDENT: []}
        self._figures: dict[str, Any] = {}  # of a `Timing`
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
        trial, figures, median = self._try(expectations, HOST), self._figures, None
        result = host = self._judge(expectations, trial, Pieces.NEVER)
        if host.outputs:
            figures["host_ms"] = _latency(self._times[HOST])
            if self._options.profile and self._backend.name == "cl":
                with self._until_stopped():
                    figures["profile"] = self._agent.ask(
                        "profile", "profiling", lambda reply: field(reply, "launches", [dict])
                    )
        if host.outputs and RESIDENT in self._infos:
            resident = self._judge(expectations, self._try(expectations, RESIDENT), Pieces.NEVER)
            if resident.status == host.status:
                figures["resident_ms"] = _latency(self._times[RESIDENT])
            elif host.status not in FAILURES:
                result = replace(resident, reason=f"with resident I/O: {resident.reason}")
        if result is host and host.status not in FAILURES:  # last, since pieces replace the open model
            result = self._judge(expectations, trial, Pieces.AUTO)
            median = figures["host_ms"].median if result.outputs and result.status not in FAILURES else None
        return replace(result.noting(*self._notes), timing=Timing(median, **figures if host.outputs else {}))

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
        return naming_precompiled(judge_trial(self._agent, expectations.subject, trial, pieces), trial.model)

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


def _latency(seconds: Sequence[float]) -> Latency:
    median, p90, p99 = (np.percentile(seconds, (50, 90, 99)) * 1e3).tolist()
    return Latency(median, p90, p99, len(seconds))
