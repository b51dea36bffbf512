"""Runs backends in a spawned process, so that a driver can't take the harness down."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import IO, Any, TypeVar

from ...lowlevel.errors import LiteprobeError, UsageError
from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ...lowlevel.runners import RunnerInfo
from ..agent import server as worker_process

DEFAULT_TIMEOUT = 300.0
_START_TIMEOUT = 120.0  # importing on a slow board is not the driver's fault, so it has its own limit
_STDERR_BYTES = 8192
# Not multiprocessing's spawn, which would run the user's main module again.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    f"from {worker_process.__name__} import serve; serve(int(sys.argv[1]))"
)
_T = TypeVar("_T")


class Stopped(LiteprobeError):
    """A backend got no further. `status` is crash, timeout, error, unsupported or unavailable."""

    def __init__(self, status: str, reason: str, stderr: str = "") -> None:
        super().__init__(reason)
        self.status, self.reason, self.stderr = status, reason, stderr


class Worker:
    """One process, started on demand and again after it is lost. `timeout` applies to each call.

    One thread uses it at a time, but any thread may close it.
    """

    def __init__(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 (closed by close)
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)  # so that the process writes on after a truncation
        self.models_opened = 0  # by the present process
        self._state, self._closed = threading.Lock(), False

    def open(self, model: Model, spec: str) -> RunnerInfo:
        """Builds `model` on a backend, in place of the one before."""
        self.clear_stderr()
        self.models_opened += 1
        return self._request(worker_process.open_model, (model, spec), "building the model")

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Runs the open model afresh: outputs poisoned, state reset."""
        return self._request(worker_process.run_model, (list(inputs),), "running the model")

    def release(self) -> None:
        """Closes the open model."""
        if self._process is not None:
            self._request(worker_process.close_model, (), "closing the model")

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Calls a module-level function in the process."""
        return self._request(function, arguments, f"in {function.__name__.strip('_').replace('_', ' ')}")

    @property
    def stderr(self) -> str:
        """The end of what the process has printed since the last `open`."""
        with self._state:
            if self._closed:
                return ""
            start = max(os.fstat(self._log.fileno()).st_size - _STDERR_BYTES, 0)
            return os.pread(self._log.fileno(), _STDERR_BYTES, start).decode(errors="replace").strip()

    def clear_stderr(self) -> None:
        with self._state:
            if not self._closed:
                self._log.truncate(0)

    def restart(self) -> None:
        """Ends the process and whatever it started. The next call gets a new one."""
        with self._state:
            process, self._process, self.models_opened = self._process, None, 0
        if process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):  # stuck inside a kernel driver
                process.wait(10)
            if process.stdin:
                process.stdin.close()

    def close(self) -> None:
        with self._state:
            self._closed = True
            self._log.close()
        self.restart()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self) -> subprocess.Popen[bytes]:
        ours, theirs = socket.socketpair()
        with self._state, ours, theirs:
            if self._closed:
                raise Stopped("error", "the worker was closed")
            process = self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(theirs.fileno()), *sys.path],
                stdin=subprocess.PIPE,  # never written: the worker ends when this pipe does
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=os.environ,  # not C's copy, which an OpenCL loader cuts short as it parses it
                start_new_session=True,
            )
            self._connection = Connection(ours.detach())
        self._receive(process, _START_TIMEOUT, "starting")
        return process

    def _request(self, function: Callable[..., _T], arguments: tuple[Any, ...], doing: str) -> _T:
        try:
            process = self._process or self._start()
            with contextlib.suppress(ConnectionError):  # _receive finds out what became of it
                self._connection.send((function, arguments))
            status, payload = self._receive(process, self.timeout, doing)
        except BaseException:
            self.restart()  # its answer would be taken for that of the next request
            raise
        if status == "ok":
            result: _T = payload
            return result
        if status == "usage":
            raise UsageError(payload)
        stderr = self.stderr
        if status == "error":  # the driver's state is unknown now
            self.restart()
        raise Stopped(status, payload, stderr)

    def _receive(self, process: subprocess.Popen[bytes], timeout: float, doing: str) -> Any:
        deadline = time.monotonic() + timeout
        with contextlib.suppress(EOFError, OSError):
            while not self._connection.poll(0.1) and process.poll() is None:
                if time.monotonic() > deadline:
                    reason = f"no answer within {timeout:g} s while {doing}; --timeout sets the limit"
                    raise Stopped("timeout", reason, self.stderr)
            if self._connection.poll():
                return self._connection.recv()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        raise Stopped("crash", f"the worker {_fate(process.returncode)} while {doing}", self.stderr)


def _fate(code: int | None) -> str:
    if code is None:
        return "broke its connection"
    if code >= 0:
        return f"exited with code {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"died of {name}" + (" (out of memory?)" if -code == signal.SIGKILL else "")
