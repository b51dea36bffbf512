"""The checks, before the work starts, that writing to a place will succeed and lose nothing."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from ..bindings.files import STDOUT, descriptor_of, try_writing
from ..lowlevel.errors import UsageError, writing
from .reports import kinds

_LONGEST_NAME = 255  # bytes, on every common file system


def check_output(path: str, kind: kinds.FileKind) -> None:
    """An output replaces only an empty file, or an earlier one of its kind."""
    check_writable(path)
    if descriptor_of(path) is not None or not os.path.isfile(path) or not os.path.getsize(path):
        return
    found = kinds.kind_of(path)
    if found is not kind and not (kind is kinds.FileKind.MARKDOWN and kinds.takes_a_summary(path)):
        what = f"not {kind.value} of liteprobe's" if found is None else found.value
        raise UsageError(f"won't write over {path}: it is {what}")


def check_writable(path: str) -> None:
    """Finds out by trying: permissions say nothing of a read-only or full disk."""
    if os.path.isdir(path) or not os.path.basename(path):
        raise UsageError(f"can't write {path!r}: it names a folder")
    if (descriptor := descriptor_of(path)) is not None:
        with writing(path):
            os.write(descriptor, b"")
        return
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise UsageError(f"can't write {path}: no permission")
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        return
    nearest = os.path.realpath(path)
    while not os.path.isdir(nearest):
        nearest, name = os.path.split(nearest)
        if not name:
            raise UsageError(f"can't write {path}: there is no drive {nearest}")
        if len(os.fsencode(name)) > _LONGEST_NAME:
            raise UsageError(f"can't write {path}: the name is too long")
        if os.path.lexists(nearest) and not os.path.isdir(nearest):
            raise UsageError(f"can't write {path}: {nearest} is not a folder")
    with writing(path):
        try_writing(nearest)


def check_apart(written: Iterable[str | None], read: Iterable[Any]) -> None:
    """Refuses two outputs that are one file, and an output that is one of the files in `read`."""
    outputs = [STDOUT if path == "-" else path for path in written if path is not None]
    inputs = [os.fspath(path) for path in read if isinstance(path, str | os.PathLike)]
    for number, path in enumerate(outputs):
        if any(_same_file(path, other) for other in outputs[:number]):
            raise UsageError(f"two outputs are sent to the same place, {path}")
        if os.path.isfile(path) and any(_same_file(path, other) for other in inputs):
            raise UsageError(f"won't write over {path}: this command reads it")


def is_stdout(path: str) -> bool:
    """By any of its names, or as the file that it is redirected to."""
    return path == "-" or descriptor_of(path) == 1 or (os.path.isfile(path) and _same_file(path, STDOUT))


def _same_file(first: str, second: str) -> bool:
    try:
        return os.path.samestat(*(os.stat(descriptor_of(path) or path) for path in (first, second)))
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)
