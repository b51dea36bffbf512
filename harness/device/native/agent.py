"""The host's handle on a native agent. To its user it is like any other."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ....lowlevel.cl import pocl
from ....lowlevel.errors import DriverError, UnavailableError, UnsupportedError
from ....lowlevel.model import Model
from ....lowlevel.model.graph import Array
from ....lowlevel.runners import RunnerInfo
from ....lowlevel.runners.precision import computes_in_fp32
from ....lowlevel.runners.registry import parse_spec, runner_class
from ...agent import caches, machine
from ...agent.protocol import Message, ProtocolError, field
from ...status import Status
from ..agent import Agent, Stopped
from ..remote import Remote
from .engines import Engine, OpenClEngine, TfLiteEngine
from .litert import MlDriftEngine, NpuEngine, WebGpuEngine
from .machine import NativeMachine

ENGINES: dict[str, type[Engine]] = {
    **dict.fromkeys(("cpu", "xnnpack", "gpu", "external", "nnapi"), TfLiteEngine),
    "litert-gpu": MlDriftEngine,
    "webgpu": WebGpuEngine,
    "npu": NpuEngine,
    "cl": OpenClEngine,
}


class NativeAgent(Agent):
    def __init__(self, timeout: float, remote: Remote) -> None:
        super().__init__(timeout, remote)
        self.remote = remote
        self._resident: RunnerInfo | None = None
        self._machine = NativeMachine(remote, self.request, self.restart, lambda: self.stderr)

    def request(self, name: str, doing: str, **fields: object) -> Message:
        """Raises `UnavailableError` as a runner would, so that a backend can catch it."""
        try:
            reply = self.ask(name, doing, dict, **fields)
        except Stopped as stop:
            if stop.status == Status.UNAVAILABLE:
                raise UnavailableError(stop.reason) from None
            raise
        self.start_seconds += field(reply, "seconds", float | int | None) or 0
        return reply

    def describe(self, spec: str) -> str:
        with self._as_stopped("looking for the backend"):
            return self._engine(self.remote.placed_spec(spec)).describe()

    def survey(self, part: str) -> list[dict[str, Any]]:
        with self._as_stopped(f"listing {part}"):
            if part == "opencl":
                return machine.listed(self._machine.cl_devices())
            if part != "libraries":
                raise UnavailableError(f"listing them {self._needs_python}")
            library, version = self._machine.tflite(), self._machine.tflite_version()
            return [{"name": "TFLite C API", "path": library, "detail": f"version {version}"}]

    def add_resident_route(self) -> RunnerInfo | None:
        return self._resident

    def _build(self, model: Model, spec: str, time_on: Sequence[Array] | None) -> RunnerInfo:
        def is_fp32(hint: bytes | None) -> bool:
            return self.remote.remembered(("fp32", spec, hint), lambda: computes_in_fp32(engine.infer, hint))

        with self._as_stopped("building the model"):
            engine, self._machine.caches = self._engine(spec), self._cache_folder
            if any(value.dynamic_axes for value in model.inputs):
                model = model.with_input_shapes([value.shape for value in model.inputs])
            self._stateful = False  # of whatever is opened on the way
            precision, notes = runner_class(engine.spec.name).precision(engine.spec, model, is_fp32)
            if time_on is not None:  # a timed start includes loading the libraries, which asking has done
                engine.describe()
                self.restart()
            self.start_seconds = 0
            info = engine.open(model, time_on)
        info = replace(info, precision=info.precision or precision, notes=(*info.notes, *notes))
        self._resident = info if isinstance(engine, OpenClEngine) else None
        return info

    @property
    def _needs_python(self) -> str:
        if self.remote.is_phone:
            return "isn't possible on Android, where litert-gpu is the GPU backend that apps run"
        return "needs the Python agent: install liteprobe on the device"

    def _engine(self, text: str) -> Engine:
        spec = parse_spec(text)
        if spec.name not in ENGINES:
            raise UnavailableError(f"{spec.name} {self._needs_python}")
        return ENGINES[spec.name](self._machine, spec, self.run)

    def _hello(self) -> Message:
        folder = self._cache_folder
        return {
            "prefixes": machine.DRIVER_VARIABLES,
            "defaults": {pocl.SPECIALIZATION: "0"} if self._machine.tries_many_groups else {},
            "overrides": {**(dict.fromkeys(caches.VARIABLES, folder) if folder else {}), **self.variables},
        }

    @contextlib.contextmanager
    def _as_stopped(self, doing: str) -> Iterator[None]:
        """The host's half of a backend ends a request in the same ways as the agent's half."""
        try:
            yield
        except UnsupportedError as error:
            raise Stopped(Status.UNSUPPORTED, str(error), self.stderr) from None
        except UnavailableError as error:
            raise Stopped(Status.UNAVAILABLE, str(error), self.stderr) from None
        except DriverError as error:
            raise Stopped(Status.ERROR, str(error), self.stderr) from None
        except ProtocolError as error:
            raise self.remote.garbled(doing, error) from None
