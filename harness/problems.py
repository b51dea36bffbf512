"""Errors that are no backend's doing: bad usage that shows late, bugs in liteprobe, and signals."""

from __future__ import annotations

from ..lowlevel.errors import LiteprobeError
from .status import Problem


def problem_of(error: Exception) -> tuple[Problem, str]:
    if isinstance(error, LiteprobeError | OSError | MemoryError):
        return Problem.USAGE, str(error) or "out of memory"
    return Problem.INTERNAL, f"internal error: {error!r}; LITEPROBE_DEBUG=1 shows where"


def error_line(problem: Problem, words: str) -> str:
    return f"error: {words}" if problem == Problem.USAGE else words


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.exit_code = 128 + number
