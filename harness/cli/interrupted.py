"""The signals that end a command in good order."""

from __future__ import annotations

import signal

SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.exit_code = 128 + number
