"""Tells of long work: its stage, how far that has come, and the time left in it."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

_log = logging.getLogger(__name__)
_Item = TypeVar("_Item")
_QUIET_SECONDS = 5.0  # before the first word of a stage, and between two


class Stage:
    """`total` things of one `kind` to get through. A short stage says nothing."""

    def __init__(self, name: str, kind: str, total: int = 0) -> None:
        self._name, self._kind, self._total, self._done = name, kind, total, 0
        self._started = self._told = time.monotonic()

    def advance(self, total: int = 0) -> None:
        """`total` is for work whose amount wasn't known at the start."""
        self._done += 1
        now, done, total = time.monotonic(), self._done, total or self._total
        if now - self._told >= _QUIET_SECONDS and done < total:
            self._told, left = now, (now - self._started) * (total - done) / done
            words = f"{left / 60:.0f} min" if left >= 120 else f"{max(left, 1):.0f} s"
            _log.info("%s: %d of %d %s, about %s left", self._name, done, total, self._kind, words)

    def through(self, items: Iterable[_Item]) -> Iterator[_Item]:
        for item in items:
            yield item
            self.advance()
