"""What TFLite sends to its error reporter."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Iterable

from ...bindings import system
from ...bindings import tflite as c
from ...bindings.libc import LibC

# TFLite follows each cause with these, which add nothing.
_ECHOES = ("Restored original execution plan", "failed to prepare.", "failed to invoke.", "See instructions")


def summarize(messages: Iterable[str]) -> str:
    """TFLite's error messages as one line, without repeats."""
    lines = list(dict.fromkeys(" ".join(line.split()) for text in messages for line in text.splitlines()))
    causes = [line for line in lines if not any(echo in line for echo in _ECHOES)]
    return " ".join(filter(None, causes or lines))


class Log:
    def __init__(self) -> None:
        messages: deque[str] = deque(maxlen=50)
        libc = LibC.get()

        def report(user_data: int, template: bytes, arguments: int) -> None:
            text = ctypes.create_string_buffer(16384)
            system.print_into(libc, text, template, arguments)
            messages.append(text.value.decode(errors="replace"))

        self._messages, self.reporter = messages, c.ErrorReporter(report)

    def take(self) -> str:
        """The messages since the last call, as one line."""
        return summarize([self.take_whole()])

    def take_whole(self) -> str:
        messages = list(self._messages)
        self._messages.clear()
        return "\n".join(messages)
