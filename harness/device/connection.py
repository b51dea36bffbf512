"""The frames to and from one agent process. No read or write outlasts its deadline."""

from __future__ import annotations

import contextlib
import queue
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from typing import IO, Any

from ..agent import protocol
from ..agent.protocol import Message, ProtocolError
from .process import EXIT_SECONDS, end_process, start

_POLL_SECONDS = 0.1


def start_limit(timeout: float) -> float:
    """For a link's or an agent's first word. A short limit for a run still leaves Python time to start."""
    return min(max(timeout, 10.0), 120.0)


class Ended(Exception):
    """The process ended, or closed its output. `code` is its exit code, if it has one."""

    def __init__(self, code: int | None) -> None:
        self.code = code


class Connection:
    """A thread does each blocking read and write, since pipes have no portable time limit."""

    def __init__(self, command: Sequence[str]) -> None:
        self._requests: queue.SimpleQueue[protocol.Frame | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Message | Exception] = queue.SimpleQueue()
        self._process, self._log = start(command)
        threading.Thread(target=self._write, args=(self._process.stdin,), daemon=True).start()
        threading.Thread(target=self._read, args=(self._process.stdout,), daemon=True).start()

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
                self._process.wait(EXIT_SECONDS)
            raise Ended(self._process.returncode)

    @property
    def log(self) -> str:
        """The start and end of what the process has printed since `clear_log`."""
        return self._log.tail()

    @property
    def whole_log(self) -> str:
        return self._log.whole()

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
