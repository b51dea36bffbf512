"""A digest of everything that a stored result depends on, so that a stale one is never found."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import numpy as np

from ... import bindings, harness, lowlevel
from ...lowlevel.model import Model


def fingerprint(*parts: object) -> str:
    """Of these values and of liteprobe's own code. A file's name counts with its size and time."""
    digest = hashlib.sha256(_code())
    for chunk in _chunks(parts):
        digest.update(b"%d:" % len(chunk))
        digest.update(chunk)
    return digest.hexdigest()[:40]


def _chunks(item: object) -> Iterator[bytes]:
    if isinstance(item, Model):
        yield item.sha256.encode()
    elif isinstance(item, np.ndarray):
        yield f"{item.dtype}{item.shape}".encode()
        yield item.tobytes()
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
    for package in (bindings, lowlevel, harness):
        for path in sorted(Path(package.__path__[0]).rglob("*")):
            if path.suffix in (".py", ".cl", ".c", ".h"):
                digest.update(path.read_bytes())
    return digest.digest()
