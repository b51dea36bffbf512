"""Where a model's bytes live: in memory if they are few, or else in a mapped file, which takes none."""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import IO

from .appended import append_files
from .verify import FileBytes

# A mapped file that is overwritten changes under its reader, so only where a copy would cost something.
_MAPPED_FROM = 16 << 20
_SPILLED_FROM = 256 << 20  # of a model that was made here; each takes a file descriptor
_ALIGNMENT = 16  # which SIMD kernels rely on


class MappedFile(mmap.mmap):
    """One that is mapped from its first byte, so that another process can read the same bytes from it."""

    _opened: tuple[str, tuple[int, ...]] | None = None

    def note(self, file: IO[bytes]) -> None:
        if isinstance(file.name, str):
            self._opened = os.path.realpath(file.name), _state(os.fstat(file.fileno()))

    @property
    def path(self) -> str | None:
        """None once the file has been removed, replaced or changed."""
        with contextlib.suppress(OSError):
            if self._opened and _state(os.stat(self._opened[0])) == self._opened[1]:
                return self._opened[0]
        return None


def _state(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def part_of(file: IO[bytes], start: int, size: int) -> FileBytes:
    """It outlives the open file."""
    if size < _MAPPED_FROM or start % _ALIGNMENT:
        file.seek(start)
        return file.read(size)
    mapped = MappedFile(file.fileno(), start + size, access=mmap.ACCESS_READ)
    mapped.note(file)
    return memoryview(mapped)[start:] if start else mapped


def stored(parts: Sequence[memoryview], files: Mapping[str, bytes]) -> FileBytes:
    """A model's parts as one, with these files appended."""
    if sum(map(len, parts)) >= _SPILLED_FROM:
        # A board with a full or read-only disk still has its memory.
        with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
            file.writelines(parts)
            append_files(file, files)
            file.flush()
            return part_of(file, 0, file.tell())
    stream = io.BytesIO()
    stream.writelines(parts)
    append_files(stream, files)
    return stream.getvalue()
