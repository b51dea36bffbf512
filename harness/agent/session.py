"""What runs inside a benchmark's worker: one backend, on host arrays and on tensors that stay on the GPU."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ...lowlevel import GlContext, Model, Runner, Tensor, open_runner
from ...lowlevel.model.graph import Array
from ...lowlevel.runners import RunnerInfo
from ...lowlevel.runners.registry import parse_spec
from . import caches, memory

HOST, RESIDENT = "host", "resident"
_WARM_UP_RUNS, _WARM_UP_SECONDS = 10, 0.5
_SLOW = 0.05  # seconds a run, past which waking up from another backend's turn doesn't show


@dataclass
class _Route:
    """`once` returns when the device has finished. `results` runs other inputs the same way."""

    runner: Runner
    once: Callable[[], object]
    results: Callable[[list[Array]], list[Array]]
    latest: float = 0.0


class _Session:
    def __init__(self, model: Model, backend: str, inputs: list[Array], folder: str | None) -> None:
        self.model, self.spec, self.inputs, self.stack = model, parse_spec(backend), inputs, ExitStack()
        self.options = {} if folder is None else caches.redirect(folder, backend)
        self.baseline = memory.resident()
        self.routes: dict[str, _Route] = {}
        self.gl: GlContext | None = None

    def open(self, cl: Any = None, **options: object) -> Runner:
        spec = self.spec
        if self.gl is None and (spec.name == "gl" or (spec.name == "cl" and spec["io"] == "ssbo")):
            device = spec["device"] if spec.name == "gl" else None
            self.gl = self.stack.enter_context(GlContext(device, threaded=False, linger=True))
        runner = open_runner(self.model, spec.text, gl=self.gl, cl=cl, options={**self.options, **options})
        return self.stack.enter_context(runner)


_sessions: list[_Session] = []


def start_backend(
    model: Model, backend: str, inputs: list[Array], folder: str | None
) -> tuple[RunnerInfo, float]:
    """In a new process: the seconds from nothing loaded to the first result."""
    session = _Session(model, backend, inputs, folder)
    _sessions.append(session)
    started = time.perf_counter()
    runner = session.open()
    runner.infer(inputs)
    seconds = time.perf_counter() - started
    session.routes[HOST] = _Route(runner, lambda: runner.infer(inputs), runner.infer)
    return runner.info, seconds


def start_resident_route() -> RunnerInfo | None:
    """Builds the model again with its inputs and outputs on the GPU, if the backend can do that."""
    session = _sessions[-1]
    spec, environment = session.spec, None
    if spec.name == "gl":
        runner = session.open(io="ssbo")
    elif spec.name == "cl":
        from ...lowlevel.cl import ClEnvironment

        environment = session.stack.enter_context(ClEnvironment(spec["device"], gl=session.gl))
        runner = session.open(environment, io="buffer" if session.gl is None else "ssbo")
    else:
        return None
    gl = session.gl

    def upload(array: Array) -> Tensor:
        tensor = Tensor.wrap(array.copy(), gl=gl, cl=environment)
        for view in (tensor.ssbo_read, tensor.ssbo_write) if gl else (tensor.cl_read, tensor.cl_write):
            with view():  # the write view leaves the GPU's copy as the only valid one
                pass
        return tensor

    def run(tensors: list[Tensor]) -> list[Tensor]:
        results = runner.run(tensors)
        if environment is not None:
            environment.queue.finish()
        if gl is not None:
            gl.finish()
        return results

    tensors = [upload(array) for array in session.inputs]
    session.routes[RESIDENT] = _Route(
        runner,
        lambda: run(tensors),
        lambda arrays: [result.numpy() for result in run([upload(array) for array in arrays])],
    )
    return runner.info


def warm_up(route: str) -> int:
    """Returns the most host memory that the backend has taken so far."""
    time_runs(route, _WARM_UP_RUNS, _WARM_UP_SECONDS)
    return max(memory.peak() - _sessions[-1].baseline, 0)


def time_runs(name: str, most: int, budget: float) -> list[float]:
    """The seconds of each of up to `most` runs: as many as fit the budget, and at least one."""
    route, times, clock = _sessions[-1].routes[name], list[float](), time.perf_counter
    once = route.once
    if route.latest < _SLOW:
        once()
    gc.disable()
    try:
        deadline = clock() + budget
        while not times or (len(times) < most and clock() < deadline):
            started = clock()
            once()
            times.append(clock() - started)
    finally:
        gc.enable()
    route.latest = times[-1]
    return times


def run_afresh(name: str, inputs: list[Array]) -> list[Array]:
    route = _sessions[-1].routes[name]
    if route.runner.model.stateful:
        route.runner.reset()
    route.runner.poison()
    return route.results(inputs)


def profile_kernels() -> list[dict[str, Any]]:
    """Each launch of `cl`, with the median of its milliseconds on the device."""
    session = _sessions[-1]
    runner: Any = session.routes[HOST].runner
    launches = zip(*(runner.profile(session.inputs) for _ in range(5)), strict=True)
    return [{"kernel": runs[0][0], "ms": statistics.median(ms for _, ms in runs)} for runs in launches]


def close_backend() -> None:
    while _sessions:
        _sessions.pop().stack.close()
