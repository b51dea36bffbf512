"""Starts and ends an agent's process, and keeps what it prints.

It imports only the standard library, so that a command can start an agent before its own slow imports.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from typing import IO, NamedTuple

EXIT_SECONDS = 5  # for a process that has closed its output, or was killed inside a kernel driver
_LOG_BYTES = 8192
_PIPE_BYTES = 256 << 10  # all of a user's pipes share 64 MB
# With the host's own search path, so that the agent is the same liteprobe.
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; import liteprobe.harness.agent.__main__"


class Started(NamedTuple):
    process: subprocess.Popen[bytes]
    log: ProcessLog


_early: dict[object, Started] = {}  # by all that the process took from this one


def local_command() -> list[str]:
    return [sys.executable, "-c", _BOOT, *map(os.fspath, sys.path)]


def start_early() -> None:
    """An agent on this machine, which does its imports while the caller does its own."""
    command = local_command()
    with contextlib.suppress(OSError):  # `start` will meet it again, where it can be reported
        _early[_inheritance(command)] = _spawn(command)
        atexit.register(_end_unused)


def start(command: Sequence[str]) -> Started:
    return _early.pop(_inheritance(command), None) or _spawn(command)


def _inheritance(command: Sequence[str]) -> object:
    return tuple(command), frozenset(os.environ.items())


def _end_unused() -> None:
    for process, log in _early.values():
        with process:
            end_process(process)
        log.close()


def _spawn(command: Sequence[str]) -> Started:
    log = ProcessLog()
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log.writer,
        env=os.environ,  # not C's copy, which an OpenCL loader cuts short as it parses it
        start_new_session=True,
    )
    _widen(process.stdin)
    _widen(process.stdout)
    return Started(process, log)


def end_process(process: subprocess.Popen[bytes]) -> None:
    """Kills a process that leads a session, with all that it started."""
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(EXIT_SECONDS)


def _widen(pipe: IO[bytes] | None) -> None:
    """Through the usual 64 KB, a model takes thousands of turns between the two processes."""
    if sys.platform == "linux" and pipe is not None:
        import fcntl

        with contextlib.suppress(OSError):  # the user's share of pipe memory is used up
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


class ProcessLog:
    """A file and not a pipe: all that was printed before a reply is there when the reply is."""

    def __init__(self) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="liteprobe-log-")
        self._reader = os.fdopen(descriptor, "rb", buffering=0)
        self.writer = open(self._path, "ab", buffering=0)  # noqa: SIM115 (closed by close)
        self._turn = threading.Lock()
        self._unlink()

    def tail(self) -> str:
        with self._turn:
            if self._reader.closed:
                return ""
            size, half = self._reader.seek(0, os.SEEK_END), _LOG_BYTES // 2
            self._reader.seek(0)
            if size <= _LOG_BYTES:
                return self._reader.read(size).decode(errors="replace").strip()
            start = self._reader.read(half)  # a shader's error comes first, and then the flood
            self._reader.seek(size - half)
            return (start + b"\n[...]\n" + self._reader.read(half)).decode(errors="replace").strip()

    def clear(self) -> None:
        with self._turn:
            if not self.writer.closed:
                self.writer.truncate(0)

    def close(self) -> None:
        with self._turn:
            self._reader.close()
            self.writer.close()
        self._unlink()

    def _unlink(self) -> None:
        with contextlib.suppress(OSError):  # Windows keeps the name of a file for as long as it is open
            os.unlink(self._path)
