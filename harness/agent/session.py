"""The model that an agent holds open on one backend: on host arrays, and on tensors that stay on the GPU."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ...bindings import system
from ...lowlevel import GlContext, Model, Runner, Tensor, open_runner
from ...lowlevel.model.graph import Array
from ...lowlevel.runners import RunnerInfo
from ...lowlevel.runners.registry import parse_spec
from . import memory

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


class Session:
    """With `time_on`, the inputs that it will be timed on, `start_seconds` includes the first run."""

    def __init__(
        self, model: Model, backend: str, options: Mapping[str, object], time_on: list[Array] | None = None
    ) -> None:
        self._model, self._spec, self._options = model, parse_spec(backend), options
        self._inputs = inputs = time_on or []
        self._memory_before = 0 if time_on is None else memory.resident()
        self.gl: GlContext | None = None
        started = time.perf_counter()
        with ExitStack() as self._stack:
            if time_on is not None:
                self._open_context()
            runner = self._open_runner()
            if time_on is not None:
                runner.infer(inputs)
            self._stack = self._stack.pop_all()
        self.start_seconds, self.info = time.perf_counter() - started, runner.info
        self._routes = {HOST: _Route(runner, lambda: runner.infer(inputs), runner.infer)}

    def run(self, name: str, inputs: list[Array], reset: bool) -> list[Array]:
        """With the outputs poisoned, and with `reset` from a fresh state."""
        route = self._routes[name]
        if reset:
            route.runner.reset()
        route.runner.poison()
        return route.results(inputs)

    def add_resident_route(self) -> RunnerInfo | None:
        """Builds the model again with its inputs and outputs on the GPU, if the backend can do that."""
        gl, environment = self.gl, None
        if self._spec.name == "gl":
            runner = self._open_runner(io="ssbo")
        elif self._spec.name == "cl":
            from ...lowlevel.cl import ClEnvironment

            environment = self._stack.enter_context(ClEnvironment(self._spec["device"], gl=gl))
            runner = self._open_runner(environment, io="buffer" if gl is None else "ssbo")
        else:
            return None

        def upload(array: Array) -> Tensor:
            tensor = Tensor.wrap(array.copy(), gl=gl, cl=environment)
            with tensor.ssbo_write() if gl else tensor.cl_write():
                pass  # it uploads, and leaves the GPU's copy as the only valid one
            return tensor

        def run(tensors: list[Tensor]) -> list[Tensor]:
            results = runner.run(tensors)
            if environment is not None:
                environment.queue.finish()
            if gl is not None:
                gl.finish()
            return results

        tensors = [upload(array) for array in self._inputs]
        self._routes[RESIDENT] = _Route(
            runner,
            lambda: run(tensors),
            lambda arrays: [result.numpy() for result in run([upload(array) for array in arrays])],
        )
        return runner.info

    def warm_up(self, name: str) -> int:
        """Returns the most host memory that the backend has taken so far."""
        self.time_runs(name, _WARM_UP_RUNS, _WARM_UP_SECONDS)
        return max(system.peak_memory() - self._memory_before, 0)

    def time_runs(self, name: str, most: int, budget: float) -> list[float]:
        """The seconds of each of up to `most` runs: as many as fit the budget, and at least one."""
        route, times, clock = self._routes[name], list[float](), time.perf_counter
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

    def profile(self) -> list[dict[str, Any]]:
        """Each launch of `cl`, with the median of its milliseconds on the device."""
        runner: Any = self._routes[HOST].runner
        return [{"kernel": kernel, "ms": ms} for kernel, ms in runner.profile(self._inputs)]

    def close(self) -> None:
        self._stack.close()

    def _open_context(self) -> None:
        """Both routes share it, and it is on this thread, so that no time goes to a thread hop."""
        spec = self._spec
        if spec.name == "gl" or (spec.name == "cl" and spec["io"] == "ssbo"):
            device = spec["device"] if spec.name == "gl" else None
            self.gl = self._stack.enter_context(GlContext(device, threaded=False, linger=True))

    def _open_runner(self, cl: Any = None, **options: object) -> Runner:
        options = {**self._options, **options}
        runner = open_runner(self._model, self._spec.text, gl=self.gl, cl=cl, options=options)
        return self._stack.enter_context(runner)
