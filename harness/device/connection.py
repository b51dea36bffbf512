"""One agent process and the frames to and from it. No read or write outlasts its deadline."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from typing import IO, Any

from ..agent import protocol
from ..agent.protocol import Message, ProtocolError

_LOG_BYTES = 8192
_PIPE_BYTES = 256 << 10  # all of a user's pipes share 64 MB
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 5  # for a process that has closed its output, or was killed inside a kernel driver


class Ended(Exception):
    """The process ended, or closed its output. `code` is its exit code, if it has one."""

    def __init__(self, code: int | None) -> None:
        self.code = code


def end_process(process: subprocess.Popen[bytes]) -> None:
    """Kills a process that leads a session, with all that it started."""
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_EXIT_SECONDS)


def _widen(pipe: IO[bytes] | None) -> None:
    """Through the usual 64 KB, a model takes thousands of turns between the two processes."""
    if sys.platform == "linux" and pipe is not None:
        import fcntl

        with contextlib.suppress(OSError):  # the user's share of pipe memory is used up
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


class Connection:
    """A thread does each blocking read and write, since pipes have no portable time limit."""

    def __init__(self, command: Sequence[str]) -> None:
        self._requests: queue.SimpleQueue[protocol.Frame | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Message | Exception] = queue.SimpleQueue()
        self._log = _Log()
        self._process = process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log.writer,
            env=os.environ,  # not C's copy, which an OpenCL loader cuts short as it parses it
            start_new_session=True,
        )
        _widen(process.stdin)
        _widen(process.stdout)
        threading.Thread(target=self._write, args=(process.stdin,), daemon=True).start()
        threading.Thread(target=self._read, args=(process.stdout,), daemon=True).start()

    def send(self, message: Mapping[str, Any]) -> None:
        """Returns at once. If the message can't be delivered, `receive` finds out why."""
        self._requests.put(protocol.encode(message))

    def receive(self, seconds: float) -> Message:
        """Raises `TimeoutError`, `Ended` or `ProtocolError`."""
        deadline = time.monotonic() + seconds
        while True:
            # A child of the driver's may hold the output open after the agent has died.
            ended = self._process.poll() is not None
            try:
                reply = self._replies.get(timeout=1 if ended else _POLL_SECONDS)
            except queue.Empty:
                if ended:
                    raise Ended(self._process.returncode) from None
                if time.monotonic() > deadline:
                    raise TimeoutError from None
                continue
            if isinstance(reply, dict):
                return reply
            if isinstance(reply, ProtocolError):
                raise reply
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            raise Ended(self._process.returncode)

    @property
    def log(self) -> str:
        """The start and end of what the process has printed since `clear_log`."""
        return self._log.tail()

    def clear_log(self) -> None:
        if self._process.poll() is None:  # else the log says why it ended
            self._log.clear()

    def hang_up(self, awaited: str, seconds: float) -> bool:
        """Ends the process's input. Returns whether it then printed `awaited` in time."""
        self._requests.put(None)
        deadline = time.monotonic() + seconds
        while awaited not in self.log and self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return awaited in self.log

    def close(self) -> None:
        """Ends the process and whatever it started. Any thread may call it."""
        self._requests.put(None)
        end_process(self._process)
        self._log.close()

    def _write(self, stream: IO[bytes]) -> None:
        with contextlib.suppress(OSError), stream:
            while frame := self._requests.get():
                protocol.write(stream, frame)
                del frame  # it may hold a whole model

    def _read(self, stream: IO[bytes]) -> None:
        with stream:
            try:
                self._replies.put(protocol.read(stream, after_noise=True))
                while True:
                    self._replies.put(protocol.read(stream))
            except (EOFError, OSError, ProtocolError) as error:
                self._replies.put(error)


class _Log:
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
