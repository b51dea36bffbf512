"""Starts and ends an agent's process, and keeps what it prints.

Its imports are quick, so that a command can start an agent before its own slow imports.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import NamedTuple

from ...bindings import system

EXIT_SECONDS = 5  # for a process that has closed its output, or was killed inside a kernel driver
_LOG_BYTES = 8192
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
    process = system.start_apart(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log.writer,
        env=os.environ,  # not C's copy, which an OpenCL loader cuts short as it parses it
    )
    system.widen_pipe(process.stdin)
    system.widen_pipe(process.stdout)
    return Started(process, log)


def end_process(process: subprocess.Popen[bytes]) -> None:
    """Kills a process that was started apart, with all that it started."""
    system.kill_with_children(process)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(EXIT_SECONDS)


class ProcessLog:
    """A file and not a pipe: all that was printed before a reply is there when the reply is."""

    def __init__(self) -> None:
        self._reader, self.writer = system.open_log("liteprobe-log-")
        self._turn = threading.Lock()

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

    def whole(self) -> str:
        with self._turn:
            if self._reader.closed:
                return ""
            self._reader.seek(0)
            return self._reader.read().decode(errors="replace")

    def clear(self) -> None:
        with self._turn:
            if not self.writer.closed:
                self.writer.truncate(0)
                self.writer.seek(0)  # on Windows the process shares this place, and doesn't append

    def close(self) -> None:
        with self._turn:
            self._reader.close()
            self.writer.close()
