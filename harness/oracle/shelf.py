"""Expectations in the cache folder, so that checking the next driver or device needn't work them out."""

from __future__ import annotations

import contextlib
import io
import os
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...bindings.files import writable_cache_root, write_atomically
from ...lowlevel.errors import UsageError
from .fingerprint import fingerprint
from .store import Arrays

LIMIT_VARIABLE, _USUAL_MEGABYTES = "LITEPROBE_EXPECTATIONS_MB", 1024
# An entry is kept if making it took this many seconds of the processor, and longer than reading it would.
_WORTH_KEEPING, _BYTES_A_SECOND = 0.05, 200e6
_DAMAGE = (OSError, zipfile.BadZipFile, ValueError, EOFError, NotImplementedError, RuntimeError)


class Shelf:
    """A file for each entry, named by all that the entry depends on, liteprobe's own code included.

    Files are replaced atomically and carry checksums. So processes share the folder without a lock, and a
    file that is damaged, deleted or can't be written only costs time. Without a folder, nothing is kept.
    """

    def __init__(self, folder: Path | None = None, limit: int = 0) -> None:
        self._folder, self._limit = folder, limit

    @classmethod
    def usual(cls) -> Shelf:
        text = os.environ.get(LIMIT_VARIABLE, "").strip() or str(_USUAL_MEGABYTES)
        if not text.isdecimal():
            raise UsageError(f"{LIMIT_VARIABLE} must be a whole number of megabytes, not {text!r}")
        root = writable_cache_root() if int(text) else None
        return cls(root and root / "expectations", int(text) << 20)

    def get(
        self, key: object, make: Callable[[], Arrays], keeps: Callable[[], bool] = lambda: True
    ) -> Arrays:
        """`keeps` is asked after `make`, which may have come to depend on more than `key` holds."""
        if self._folder is None:
            return make()
        path = self._folder / f"{fingerprint(key)}.npz"
        with contextlib.suppress(*_DAMAGE):
            return _read(path)
        started = time.thread_time()
        arrays = make()
        seconds, size = time.thread_time() - started, sum(array.nbytes for array in arrays.values())
        if seconds >= max(_WORTH_KEEPING, size / _BYTES_A_SECOND) and size <= self._limit / 4 and keeps():
            with contextlib.suppress(OSError):
                stored = io.BytesIO()
                np.savez(stored, **arrays)  # type: ignore[arg-type]
                write_atomically(path, stored.getvalue())
                self._trim(self._folder)
        return arrays

    def _trim(self, folder: Path) -> None:
        """Those that were used longest ago go first."""
        files = []
        for entry in os.scandir(folder):
            with contextlib.suppress(OSError):  # another process is trimming too
                files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        room = self._limit
        for _, size, path in sorted(files, reverse=True):
            room -= size
            if room < 0:
                Path(path).unlink(missing_ok=True)


def _read(path: Path) -> Arrays:
    # Reading a whole member is what makes zipfile check its CRC.
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
    with contextlib.suppress(OSError):
        os.utime(path, ns=(now := time.time_ns(), now))
    return {name: np.load(io.BytesIO(data), allow_pickle=False) for name, data in members.items()}
