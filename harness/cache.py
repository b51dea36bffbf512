"""Keeps what is slow to work out: for one run in a `Store`, and between runs in the `DiskCache`."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import io
import math
import os
import stat
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from ..bindings.files import writable_cache_root, write_atomically
from ..lowlevel.errors import ClosedError, UsageError
from ..lowlevel.model import Model
from ..lowlevel.model.graph import Array, Shape

Arrays: TypeAlias = Mapping[str, Array]

_IN_MEMORY = 2 << 20  # bytes: tiny models never touch the disk
LIMIT_VARIABLE, _USUAL_MEGABYTES = "LITEPROBE_EXPECTATIONS_MB", 1024
# An entry is kept if making it took this many seconds of the processor, and far longer than writing it.
_WORTH_KEEPING, _BYTES_A_SECOND = 0.05, 25e6
_GLANCE = 1009  # elements from one that is looked at to the next
_DAMAGE = (OSError, zipfile.BadZipFile, ValueError, EOFError, NotImplementedError, RuntimeError)


class Store:
    """Each entry is made once, by the first thread that asks for it.

    What doesn't fit `in_memory` bytes goes to a temporary file. Without `spills`, it is made again each time.
    """

    def __init__(self, in_memory: int = _IN_MEMORY, spills: bool = True) -> None:
        self._spills = spills
        self._lock = threading.Lock()
        self._makers: dict[Hashable, threading.Lock] = {}
        self._held: dict[Hashable, Arrays] = {}
        self._spilled: dict[Hashable, dict[str, _Spilled]] = {}
        # Spilled arrays that someone still holds, which needn't be read again.
        self._in_use: WeakValueDictionary[tuple[Hashable, str], Array] = WeakValueDictionary()
        self._room = in_memory
        self._file: IO[bytes] | None = None
        self._closed = False

    def get(self, key: Hashable, make: Callable[[], Arrays]) -> Arrays:
        with self._lock:
            maker = self._makers.setdefault(key, threading.Lock())
        with maker:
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

    def _find(self, key: Hashable) -> Arrays | None:
        if self._closed:
            raise ClosedError("the oracle is closed")
        if self._file is None or key not in self._spilled:
            return self._held.get(key)
        forms = self._spilled[key]
        found = {name: array for name in forms if (array := self._in_use.get((key, name))) is not None}
        for name, form in forms.items():
            if name not in found:
                found[name] = self._in_use[key, name] = form.read(self._file)
        return {name: found[name] for name in forms}

    def _keep(self, key: Hashable, arrays: Arrays) -> None:
        if self._closed:
            return
        size = sum(array.nbytes for array in arrays.values())
        if size > self._room and not self._spills:
            return
        if size > self._room:
            try:
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                self._spilled[key] = {name: _Spilled.of(x, self._file) for name, x in arrays.items()}
                self._in_use.update(((key, name), x) for name, x in arrays.items() if x.ndim)
                return
            except OSError:  # a board with a full or read-only disk still has its memory
                pass
        self._room -= size
        self._held[key] = arrays


@dataclasses.dataclass(frozen=True)
class _Spilled:
    """An array in a file. Of one that is nearly all zeros, as a cache's allowances are, only the rest."""

    start: int
    shape: Shape
    dtype: np.dtype[Any]
    count: int | None = None  # of the rest, whose places come first

    @classmethod
    def of(cls, array: Array, file: IO[bytes]) -> _Spilled:
        flat, start = np.ascontiguousarray(array).reshape(-1), file.seek(0, os.SEEK_END)
        if flat.dtype == np.float32 and np.count_nonzero(flat[::_GLANCE]) * _GLANCE * 8 < flat.size:
            places = np.flatnonzero(flat.view(np.int32) != 0)
            places.tofile(file)
            flat[places].tofile(file)
            return cls(start, array.shape, array.dtype, len(places))
        flat.tofile(file)
        return cls(start, array.shape, array.dtype)

    def read(self, file: IO[bytes]) -> Array:
        file.seek(self.start)
        if self.count is None:
            return np.fromfile(file, self.dtype, math.prod(self.shape)).reshape(self.shape)
        flat, places = np.zeros(math.prod(self.shape), self.dtype), np.fromfile(file, np.intp, self.count)
        flat[places] = np.fromfile(file, self.dtype, self.count)
        return flat.reshape(self.shape)


class DiskCache:
    """A file for each entry, named by all that the entry depends on, liteprobe's own code included.

    Files are replaced atomically and carry checksums. So processes share the folder without a lock, and a
    file that is damaged, deleted or can't be written only costs time. Without a folder, nothing is kept.
    """

    def __init__(self, folder: Path | None = None, limit: int = 0) -> None:
        self._folder, self._limit = folder, limit

    @classmethod
    def usual(cls) -> DiskCache:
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
                write_atomically(path, stored.getbuffer())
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


def fingerprint(*parts: object) -> str:
    """Of these values and of liteprobe's own code. A file's name counts with its size and time."""
    digest = hashlib.sha256(_code())
    for chunk in _chunks(parts):
        digest.update(b"%d:" % len(chunk))
        digest.update(chunk)
    return digest.hexdigest()[:40]


def _chunks(item: object) -> Iterator[bytes | memoryview]:
    if isinstance(item, Model):
        yield item.identity.encode()
    elif isinstance(item, np.ndarray):
        yield f"{item.dtype}{item.shape}".encode()
        yield np.ascontiguousarray(item).reshape(-1).view(np.uint8).data
    elif dataclasses.is_dataclass(item):
        yield from _chunks({field.name: getattr(item, field.name) for field in dataclasses.fields(item)})
    elif isinstance(item, Mapping):
        yield from _chunks(list(item.items()))
    elif isinstance(item, list | tuple):
        yield b"[%d" % len(item)
        for inner in item:
            yield from _chunks(inner)
    elif isinstance(item, str | os.PathLike):
        yield ascii((os.fspath(item), _file_state(item))).encode()
    else:
        yield ascii(item).encode()


def _file_state(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


@cache
def _code() -> bytes:
    digest = hashlib.sha256(np.__version__.encode())
    for layer in ("bindings", "lowlevel", "harness"):
        for folder, inner, names in os.walk(Path(__file__).parents[1] / layer):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith((".py", ".cl", ".c", ".h"))):
                digest.update(Path(folder, name).read_bytes())
    return digest.digest()
