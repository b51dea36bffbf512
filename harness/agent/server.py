"""The Python agent's loop: requests on standard input, replies on standard output."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
import traceback
from collections.abc import Iterator
from typing import IO, NoReturn

from ...bindings import system
from ...lowlevel.errors import LiteprobeError, UnavailableError, UnsupportedError, UsageError
from . import protocol
from .protocol import Message
from .requests import Requests

_STOPS = {UnsupportedError: "unsupported", UnavailableError: "unavailable", UsageError: "usage"}


def serve() -> NoReturn:
    system.become_agent()
    incoming, outgoing = _take_standard_streams()
    waiting: queue.SimpleQueue[Message] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, waiting), daemon=True).start()
    requests = Requests()
    try:
        while True:
            for frame in _answer(requests, waiting.get()):
                protocol.write(outgoing, frame)
    except OSError:  # the pipe is broken
        _leave()


def _leave(why: object = "") -> NoReturn:
    with contextlib.suppress(OSError):
        os.write(2, f"\n{protocol.LINK_CLOSED} {why}\n".encode())
    system.end_agent()


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Drivers print to standard output, so that now leads to the log, and the frames go past it."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return incoming, outgoing


def _listen(incoming: IO[bytes], waiting: queue.SimpleQueue[Message]) -> None:
    """The input ends when the host does, even by SIGKILL and while a driver hangs here."""
    try:
        while True:
            waiting.put(protocol.read(incoming))
    except Exception as error:
        _leave(error)


def _answer(requests: Requests, message: Message) -> Iterator[protocol.Frame]:
    """A reply that holds `stop` is the last to its request."""
    try:
        for reply in requests.answer(message):
            yield protocol.encode(reply)
    except LiteprobeError as error:
        stop = next((name for kind, name in _STOPS.items() if isinstance(error, kind)), "error")
        yield protocol.encode({"stop": stop, "reason": str(error)})
    except Exception as error:
        system.die_if_native_fault(error)
        traceback.print_exc()
        yield protocol.encode({"stop": "error", "reason": f"{type(error).__name__}: {error}"})
