"""The host's handle on an agent: the process in which drivers run, so that they can't take the host down."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ...bindings.bionic import PRELUDE_NOT_BUILT
from ...lowlevel.errors import LiteprobeError, UsageError
from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ...lowlevel.runners import RunnerInfo
from ...lowlevel.runners.spec import join, split
from ..agent.protocol import Message, ProtocolError, field, typed
from ..agent.session import HOST
from ..hazards import SanitizerFinding
from ..status import PRECISIONS, Status
from .connection import Connection, Ended, start_limit
from .device import Device, DeviceError, presented_as
from .driver_log import driver_failure
from .segments import segments

DEFAULT_TIMEOUT = 300.0
_STOPS = (Status.UNSUPPORTED, Status.UNAVAILABLE, Status.ERROR)
# TfLiteRegistration is passed by value, and grew in 2022 and again in 2023.
_PLUGIN_HINT = "a plugin crashes like this on another version of TFLite: name its own with --tflite-lib"
_T = TypeVar("_T")


class Stopped(LiteprobeError):
    """A backend got no further. `status` is crash, timeout, error, unsupported or unavailable."""

    def __init__(self, status: Status, reason: str, stderr: str = "", hint: str = "") -> None:
        self.status, self.event, self.stderr = status, reason, stderr
        self.reason = f"{reason}; {hint}" if hint else reason
        super().__init__(self.reason)


class EmulationFailed(Stopped):
    """What stands in for a phone's driver failed. That says nothing about the delegate."""


class Cancelled(LiteprobeError):
    """The host closed the agent, so what it was doing has no result."""


@dataclass(frozen=True)
class Run:
    """One inference. A `fresh` one starts from the model's first state, and another from the run before."""

    inputs: Sequence[Array]
    fresh: bool = True


class Agent:
    """One process, started on demand and again after it is lost. `timeout` applies to each reply.

    One thread uses it at a time, but any thread may close it.
    """

    def __init__(self, timeout: float = DEFAULT_TIMEOUT, device: Device | None = None) -> None:
        self.timeout, self.device = timeout, device or Device()
        self.models_opened = 0  # by the present process
        self.start_seconds = 0.0  # of the model that is open
        # By backend and kind of dynamic-range op, whether a probe found that its activations stay floats.
        self.float_kernels: dict[tuple[str, Hashable], bool] = {}
        self.variables: Mapping[str, str] = {}  # for each new process; an empty one is unset
        self.findings: list[SanitizerFinding] | None = None  # in the open model's runs, under the sanitizer
        self._connection: Connection | None = None
        self._cache_folder: str | None = None
        self._stateful, self._op_counts = False, (0, 0)
        self._state, self.closed = threading.Lock(), False

    def describe(self, spec: str) -> str:
        """The name of the device that a backend would run on."""
        doing, placed = "looking for the backend", self.device.placed_spec(spec)
        return self.ask("describe", doing, lambda reply: str(field(reply, "device", str)), backend=placed)

    def survey(self, part: str) -> list[dict[str, Any]]:
        """One of `agent.machine.SURVEYS`."""
        return self.ask(
            "survey", f"listing {part}", lambda reply: list(field(reply, "found", [dict])), part=part
        )

    def open(self, model: Model, spec: str, time_on: Sequence[Array] | None = None) -> RunnerInfo:
        """Builds `model` on a backend, in place of the one before. `time_on` prepares it for timing."""
        try:
            return self._open(model, spec, time_on)
        except Stopped as stop:
            emulated = presented_as(spec) or PRELUDE_NOT_BUILT in stop.stderr
            if stop.status != Status.ERROR or not emulated or self._fails_without_emulation(model, spec):
                raise
            reason = (
                f"liteprobe's emulation for {spec} failed, which says nothing of the delegate: {stop.reason}"
            )
            raise EmulationFailed(stop.status, reason, stop.stderr) from None

    def _fails_without_emulation(self, model: Model, spec: str) -> bool:
        name, pairs = split(spec)
        try:
            self._open(
                model, join(name, {k: v for k, v in pairs.items() if k not in ("as", "precision")}), None
            )
        except Stopped as stop:
            return stop.status != Status.UNSUPPORTED
        self.release()
        return False

    def _open(self, model: Model, spec: str, time_on: Sequence[Array] | None) -> RunnerInfo:
        self.clear_stderr()
        try:
            info = self._build(model, self.device.placed_spec(spec), time_on)
        except Stopped as stop:
            if stop.status == Status.CRASH and split(spec)[0] == "external":
                raise Stopped(stop.status, stop.reason, stop.stderr, _PLUGIN_HINT) from None
            if stop.status in (Status.UNSUPPORTED, Status.UNAVAILABLE):
                self._stop_if_driver_failed(f"{stop.reason}\n{stop.stderr}", stop)
            raise
        finally:
            if self._connection is not None:
                self.models_opened += 1
        self._stop_if_driver_failed(self.stderr)  # WebGPU builds on without the kernel
        self._stateful, self._op_counts = model.stateful, (len(model.graph.ops), model.total_ops)
        return self._believed(info)

    def add_resident_route(self) -> RunnerInfo | None:
        """Lets the open model run with its inputs and outputs on the GPU, if its backend can."""

        def read(reply: Message) -> RunnerInfo | None:
            return None if reply.get("info") is None else typed(reply, "info", RunnerInfo)

        info = self.ask("add_resident_route", "building the model", read)
        return None if info is None else self._believed(info)

    def run_batch(self, runs: Sequence[Run], route: str = HOST) -> list[list[Array]]:
        """Runs the open model on each, with its outputs poisoned. Each run has the whole time limit."""
        listed = [{"inputs": list(run.inputs), "reset": run.fresh and self._stateful} for run in runs]
        with self._exchange("running the model") as connection:
            connection.send({"request": "run", "route": route, "runs": listed})
            return [field(self._receive(connection), "outputs", [np.ndarray]) for _ in runs]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self.run_batch([Run(inputs)])[0]

    def release(self) -> None:
        """Closes the open model."""
        if self._connection is not None:
            self.ask("close", "closing the model", dict)

    def ask(self, request: str, doing: str, read: Callable[[Message], _T], /, **fields: Any) -> _T:
        """Any request with one reply. `read` takes what is wanted from it, and checks that with `field`."""
        with self._exchange(doing) as connection, self.device.files() as file_of:
            if isinstance(model := fields.get("model"), Model):
                fields["model"] = segments(model.parts, file_of)
            connection.send({"request": request, **fields})
            return read(self._receive(connection))

    @contextlib.contextmanager
    def empty_caches(self) -> Iterator[Callable[[], int]]:
        """Until the block ends, processes keep the drivers' disk caches in a new folder on the device.

        Gives a function that waits until the caches are written, and returns their size.
        """
        with self.device.cache_folder() as (self._cache_folder, measure):
            self.restart()
            try:
                yield measure
            finally:
                self.restart()
                self._cache_folder = None

    @contextlib.contextmanager
    def environment_of(self, variables: Mapping[str, str]) -> Iterator[None]:
        """Until the block ends, processes have these in place of `variables`."""
        self.restart()
        before, self.variables = self.variables, variables
        try:
            yield
        finally:
            self.variables = before
            self.restart()

    @property
    def stderr(self) -> str:
        """The end of what the process has printed since the last `open`."""
        connection = self._connection
        return "" if connection is None else self.device.drivers_words(connection.log)

    def clear_stderr(self) -> None:
        if (connection := self._connection) is not None:
            connection.clear_log()

    def restart(self) -> None:
        """Ends the process and whatever it started. The next request gets a new one."""
        with self._state:
            connection, self._connection, self.models_opened = self._connection, None, 0
        if connection is not None:
            connection.close()

    def close(self) -> None:
        with self._state:
            self.closed = True
        self.restart()

    def __enter__(self) -> Agent:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _build(self, model: Model, spec: str, time_on: Sequence[Array] | None) -> RunnerInfo:
        def read(reply: Message) -> RunnerInfo:
            self.start_seconds = field(reply, "seconds", float | int)
            return typed(reply, "info", RunnerInfo)

        return self.ask(
            "open", "building the model", read, model=model, name=model.name, backend=spec, time_on=time_on
        )

    def _believed(self, info: RunnerInfo) -> RunnerInfo:
        """The verdict and its tolerances rest on what the agent says of the open model."""
        main_ops, total_ops = self._op_counts
        on_cpu = list(info.cpu_ops or ())
        if info.precision not in PRECISIONS:
            claim = f"the precision {info.precision[:40]!r}"
        elif not 0 <= info.delegated_ops <= info.total_ops <= total_ops:
            claim = f"{info.delegated_ops} of {info.total_ops} ops delegated, in a model of {total_ops}"
        elif not all(0 <= index < main_ops for index in on_cpu) or (
            on_cpu and info.delegated_ops == info.total_ops
        ):
            claim = f"{info.delegated_ops} of {info.total_ops} ops delegated, with {on_cpu[:8]} on the CPU"
        elif not 0 <= info.partitions <= total_ops:
            claim = f"{info.partitions} partitions of {total_ops} ops"
        elif not 0 <= self.start_seconds < math.inf:
            claim = f"a start of {self.start_seconds} s"
        else:
            return info
        stop = impossible(claim, self.stderr)
        self.restart()
        raise stop

    def _stop_if_driver_failed(self, log: str, stop: Stopped | None = None) -> None:
        if (failure := driver_failure(log)) is None:
            return
        (status, reason), stderr = failure, self.stderr if stop is None else stop.stderr
        if stop is not None and stop.status == status:  # its reason says what to install
            reason = f"{reason}; {stop.reason}"
        self.restart()
        raise Stopped(status, reason, stderr) from None

    def _hello(self) -> Message:
        libraries, wanted = self.device.placed_libraries(), not self.device.environment
        hello = {"libraries": libraries, "cache_folder": self._cache_folder, "environment": wanted}
        return {**hello, "variables": self.variables} if self.variables else hello

    def _start(self) -> Connection:
        device = self.device
        command, hello = device.command(), self._hello()
        with self._state:
            if self.closed:
                raise Cancelled("the agent was closed")
            connection = self._connection = Connection(command)
        connection.send({"request": "hello", **hello})
        try:
            environment = field(connection.receive(start_limit(self.timeout)), "environment", dict)
        except (TimeoutError, Ended, ProtocolError) as error:
            last_words = "".join(f": {line}" for line in self.stderr.splitlines()[-1:])
            reason = self._explain(error, "starting", start_limit(self.timeout))[1]
            where = f"on {device.target}, " if device.target else ""
            raise DeviceError(where + reason + last_words) from None
        device.environment = {**environment, **device.environment}
        return connection

    @contextlib.contextmanager
    def _exchange(self, doing: str) -> Iterator[Connection]:
        try:
            yield self._connection or self._start()
        except Stopped as stop:
            if stop.status == Status.ERROR:  # the driver's state is unknown now
                self.restart()
            self.device.check_disk(f"{stop.reason}\n{stop.stderr}", doing)
            raise
        except (TimeoutError, Ended, ProtocolError) as error:
            stderr = self.stderr
            try:
                raise Stopped(*self._explain(error, doing, self.timeout), stderr) from None
            finally:
                self.restart()
        except BaseException:
            self.restart()  # its answer would be taken for that of the next request
            raise

    def _receive(self, connection: Connection) -> Message:
        reply = connection.receive(self.timeout)
        if "stop" not in reply:
            return reply
        stop, reason = field(reply, "stop", str), field(reply, "reason", str)
        if stop == "usage":
            raise UsageError(reason)
        if stop not in _STOPS:
            raise ProtocolError(f"a reply has the unknown stop {stop[:40]!r}")
        raise Stopped(Status(stop), reason, connection.log)

    def _check_open(self) -> None:
        if self.closed:
            raise Cancelled("the agent was closed") from None

    def _explain(self, error: Exception, doing: str, seconds: float) -> tuple[Status, str]:
        self._check_open()
        if (connection := self._connection) is not None:
            error = self.device.blame(error, connection, doing)
            self.device.check_disk(connection.log, doing)
        if isinstance(error, Ended):
            return Status.CRASH, f"the agent {self.device.fate(error.code)} while {doing}"
        if isinstance(error, ProtocolError):
            return Status.CRASH, f"the agent's reply was garbled while {doing}: {error}"
        return Status.TIMEOUT, f"no answer within {seconds:g} s while {doing}; --timeout sets the limit"


def impossible(claim: str, stderr: str = "") -> Stopped:
    return Stopped(Status.ERROR, f"the agent's reply can't be true: it claims {claim}", stderr)


def read_times(reply: Message) -> list[float]:
    times: list[float] = field(reply, "times", [float | int])
    if not times or not all(0 <= seconds < math.inf for seconds in times):
        raise impossible(f"runs that took {times[:4]} s")
    return times
