"""Keeps expectations once they are computed, without memory growing with their number."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import IO, TypeAlias

import numpy as np

from ...lowlevel.errors import ClosedError
from ...lowlevel.model.graph import Array

Arrays: TypeAlias = Mapping[str, Array]

_IN_MEMORY = 2 << 20  # bytes: tiny models never touch the disk


class Store:
    """Each entry is made once, by the first thread that asks for it."""

    def __init__(self, in_memory: int = _IN_MEMORY) -> None:
        self._lock = threading.Lock()
        self._makers: dict[Hashable, threading.Lock] = {}
        self._held: dict[Hashable, Arrays] = {}
        self._spilled: dict[Hashable, tuple[int, list[str]]] = {}
        self._room = in_memory
        self._file: IO[bytes] | None = None
        self._closed = False

    def get(self, key: Hashable, make: Callable[[], Arrays]) -> Arrays:
        with self._maker(key):
            with self._lock:
                found = self._find(key)
            if found is None:
                found = make()
                with self._lock:
                    self._keep(key, found)
            return found

    def holds(self, key: Hashable) -> bool:
        return key in self._held or key in self._spilled

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._held.clear()
            if self._file is not None:
                self._file.close()

    def _maker(self, key: Hashable) -> threading.Lock:
        with self._lock:
            return self._makers.setdefault(key, threading.Lock())

    def _find(self, key: Hashable) -> Arrays | None:
        if self._closed:
            raise ClosedError("the oracle is closed")
        if self._file is None or key not in self._spilled:
            return self._held.get(key)
        offset, names = self._spilled[key]
        self._file.seek(offset)
        return {name: np.load(self._file) for name in names}

    def _keep(self, key: Hashable, arrays: Arrays) -> None:
        if self._closed:
            return
        size = sum(array.nbytes for array in arrays.values())
        if size > self._room:
            try:
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                offset = self._file.seek(0, os.SEEK_END)
                for array in arrays.values():
                    np.save(self._file, array)
                self._spilled[key] = offset, list(arrays)
                return
            except OSError:  # a board with a full or read-only disk still has its memory
                pass
        self._room -= size
        self._held[key] = arrays
