"""The host's handle on a native agent. To its user it is like any other."""

from __future__ import annotations

import contextlib
import secrets
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ....lowlevel.cl import pocl
from ....lowlevel.errors import DriverError, UnavailableError, UnsupportedError
from ....lowlevel.model import Model
from ....lowlevel.model.graph import Array
from ....lowlevel.runners import RunnerInfo
from ....lowlevel.runners.registry import parse_spec
from ...agent import caches, machine
from ...agent.protocol import Message, ProtocolError, field
from ...status import Status
from ..agent import Agent, Stopped
from ..device import DeviceError
from ..remote import Remote
from . import interpreted
from .backend import NativeBackend
from .litert import NativeLiteRtGpu
from .opencl import NativeCl, list_devices

BACKENDS: dict[str, type[NativeBackend]] = {
    "cpu": interpreted.NativeCpu,
    "xnnpack": interpreted.NativeXnnpack,
    "gpu": interpreted.NativeGpu,
    "external": interpreted.NativeExternal,
    "nnapi": interpreted.NativeNnapi,
    "litert-gpu": NativeLiteRtGpu,
    "cl": NativeCl,
}
_NEEDS_PYTHON = "needs the Python agent: install liteprobe on the device"


class NativeAgent(Agent):
    def __init__(self, timeout: float, remote: Remote) -> None:
        super().__init__(timeout, remote)
        self.remote = remote
        self._resident: RunnerInfo | None = None
        self._tries_many_groups = False

    @property
    def cache_folder(self) -> str | None:
        return self._cache_folder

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
            return self._backend(self.remote.placed_spec(spec)).describe()

    def survey(self, part: str) -> list[dict[str, Any]]:
        with self._as_stopped(f"listing {part}"):
            if part == "opencl":
                return machine.listed([each.device for each in list_devices(self)])
            if part != "libraries":
                raise UnavailableError(f"listing them {_NEEDS_PYTHON}")
            library = interpreted.tflite_library(self.remote)
            version = interpreted.find(self, library, "TfLiteInterpreterCreate")
            return [{"name": "TFLite C API", "path": library, "detail": f"version {version}"}]

    def add_resident_route(self) -> RunnerInfo | None:
        return self._resident

    @contextlib.contextmanager
    def empty_caches(self) -> Iterator[Callable[[], int]]:
        store, doing = self.remote.store, "handling a cache folder"
        folder = f"{store.folder}/{caches.FOLDER_PREFIX}{secrets.token_hex(6)}"
        quoted = shlex.quote(folder)
        store.shell(f"mkdir {quoted}", doing)
        self.restart()
        self._cache_folder = folder
        try:  # the drivers' background threads get a second to finish writing
            yield lambda: _last_number(
                store.shell(f"sleep 1; find {quoted} -type f -exec cat {{}} + | wc -c", doing).output
            )
        finally:
            self.restart()
            self._cache_folder = None
            with contextlib.suppress(DeviceError):
                store.shell(f"rm -rf {quoted}", doing)

    def _build(self, model: Model, spec: str, time_on: Sequence[Array] | None) -> RunnerInfo:
        with self._as_stopped("building the model"):
            backend = self._backend(spec)
            if any(value.dynamic_axes for value in model.inputs):
                model = model.with_input_shapes([value.shape for value in model.inputs])
            self._stateful = False  # of whatever is opened on the way
            precision, notes = backend.precision(model)
            if time_on is not None:  # a timed start includes loading the libraries, which asking has done
                backend.device_name()
                self.restart()
            self.start_seconds = 0
            info = backend.open(model, time_on)
        info = replace(info, precision=precision, notes=(*info.notes, *notes))
        self._resident = info if backend.resident else None
        return info

    def _backend(self, text: str) -> NativeBackend:
        spec = parse_spec(text)
        if spec.name not in BACKENDS:
            raise UnavailableError(f"{spec.name} {_NEEDS_PYTHON}")
        if spec.name in ("gpu", "litert-gpu") and not self._tries_many_groups:
            self._tries_many_groups = True
            self.restart()
        return BACKENDS[spec.name](self, spec)

    def _hello(self) -> Message:
        folder = self._cache_folder
        return {
            "prefixes": machine.DRIVER_VARIABLES,
            "defaults": {pocl.SPECIALIZATION: "0"} if self._tries_many_groups else {},
            "overrides": {} if folder is None else dict.fromkeys(caches.VARIABLES, folder),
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


def _last_number(output: str) -> int:
    return next((int(word) for word in reversed(output.split()) if word.isdecimal()), 0)
