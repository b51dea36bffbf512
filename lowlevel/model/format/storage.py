"""Where a model's bytes live: in memory if they are few, or else in a mapped file, which takes none."""

from __future__ import annotations

import contextlib
import io
import mmap
import tempfile
from collections.abc import Mapping, Sequence
from typing import IO

from .appended import append_files
from .verify import FileBytes

# A mapped file that is overwritten changes under its reader, so only where a copy would cost something.
_MAPPED_FROM = 16 << 20
_SPILLED_FROM = 256 << 20  # of a model that was made here; each takes a file descriptor
_ALIGNMENT = 16  # which SIMD kernels rely on


def part_of(file: IO[bytes], start: int, size: int) -> FileBytes:
    """It outlives the open file."""
    if size < _MAPPED_FROM or start % _ALIGNMENT:
        file.seek(start)
        return file.read(size)
    before = start % mmap.ALLOCATIONGRANULARITY
    mapped = mmap.mmap(file.fileno(), before + size, access=mmap.ACCESS_READ, offset=start - before)
    return memoryview(mapped)[before:] if before else mapped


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
