"""`--sanitize`: an agent whose OpenCL driver is Oclgrind, and whose runs fail on what that finds."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

from ...bindings import bionic, layer
from ...bindings.opencl import OpenCL
from ...bindings.platforms import Platform
from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ...lowlevel.runners import RunnerInfo
from ..agent.session import HOST
from ..backends import SANITIZED, Backend
from ..delegation.arithmetic import arithmetic
from ..device.agent import Agent, EmulationFailed, Run, Stopped
from ..device.device import Device
from ..status import Status
from . import oclgrind

_STEPS_A_SECOND = 3e5  # of `_work`, for the quickest kernels


def require_sanitizer(backends: Sequence[Backend], is_remote: bool) -> None:
    if is_remote:
        raise UsageError("--sanitize runs on this machine: leave out --on, and name a phone's GPU with as=")
    for backend in backends:
        if backend.name not in SANITIZED:
            raise UsageError(f"--sanitize takes the backends {' and '.join(SANITIZED)}, not {backend}")
        if "device" in backend.pairs:
            raise UsageError(f"--sanitize runs on Oclgrind, so leave out the device of {backend}")
    oclgrind.runtime()


class SanitizedAgent(Agent):
    """Other backends than OpenCL's run in it as usual."""

    def __init__(self, timeout: float, device: Device) -> None:
        super().__init__(timeout, device)
        self.variables = {
            OpenCL.variable: str(bionic.layer_for(Platform.here())),
            layer.DRIVER: oclgrind.runtime(),
            layer.EXACT_MEMORY: "1",
            **oclgrind.VARIABLES,
        }
        self._opened: tuple[Model, str] | None = None

    def open(self, model: Model, spec: str, time_on: Sequence[Array] | None = None) -> RunnerInfo:
        self.findings, self._opened = None, None
        if self._connection and oclgrind.findings_in(self._connection.whole_log):
            self.restart()  # a process logs only so many
        if Backend(spec).name not in SANITIZED:
            return super().open(model, spec, time_on)
        if (seconds := _work(model) / _STEPS_A_SECOND) > self.timeout:
            raise self._too_slow(f"a run would take it over {math.floor(seconds):,} s")
        self._opened = model, spec
        with self._telling_its_own_failures(()):
            return super().open(model, spec, time_on)

    def run_batch(self, runs: Sequence[Run], route: str = HOST) -> list[list[Array]]:
        if self._opened is None:
            return super().run_batch(runs, route)
        results = []
        for count, run in enumerate(runs, 1):
            with self._telling_its_own_failures(runs[:count]):
                results += super().run_batch([run], route)
            self.findings = oclgrind.findings_in(self._log)  # also of the kernels that ran in the build
            if self.findings:
                raise Stopped(Status.FAIL, oclgrind.in_words(self.findings), self.stderr)
        return results

    @property
    def _log(self) -> str:
        return self._connection.whole_log if self._connection else ""

    @contextlib.contextmanager
    def _telling_its_own_failures(self, runs: Sequence[Run]) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            if stop.status == Status.TIMEOUT:
                raise self._too_slow(f"it gave no answer within {self.timeout:g} s") from None
            if stop.status in (Status.CRASH, Status.ERROR) and not self._stops_without_it(runs, stop.status):
                raise _own_failure(oclgrind.own_failure(stop.stderr) or stop.reason, stop.stderr) from None
            if failure := oclgrind.own_failure(stop.stderr):  # a kernel that it can't create is no refusal
                raise _own_failure(failure, stop.stderr) from None
            raise
        if failure := oclgrind.own_failure(self._log):
            stderr = self.stderr
            self.restart()
            raise _own_failure(failure, stderr)

    def _stops_without_it(self, runs: Sequence[Run], status: Status) -> bool:
        assert self._opened is not None
        try:
            with self.environment_of({}):
                super().open(*self._opened)
                if runs:
                    super().run_batch(runs)
        except Stopped as stop:
            return stop.status == status
        return False

    def _too_slow(self, why: str) -> Stopped:
        return Stopped(Status.INCONCLUSIVE, f"{oclgrind.TOO_LARGE}: {why}; --timeout sets the limit")


def _own_failure(what: str, stderr: str) -> Stopped:
    return EmulationFailed(Status.ERROR, f"{oclgrind.FAILED}: {what}", stderr)


def _work(model: Model) -> float:
    """A run's multiply-adds, and a step for each element that it writes."""
    graph = model.graph
    return sum(arithmetic(graph, op) + sum(graph.values[i].size for i in op.outputs) for op in graph.ops)
