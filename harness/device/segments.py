"""A model as the request to open it holds it: as places in files that the device has, and the bytes between.

The models that are cut from another share its memory, so their large weights are places in that one's file.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ...lowlevel.model.format.writer import SHARED_FROM
from ..agent.protocol import Joined, Message

Source: TypeAlias = bytes | memoryview | mmap.mmap  # what holds the memory of a part

_WORTH_A_FILE = 1 << 18  # bytes, of a source


def segments(parts: Sequence[memoryview], file_of: Callable[[Source], str | None]) -> list[Joined | Message]:
    """`file_of` gives the path on the device of a file that holds a source, if there is one."""
    found: list[Joined | Message] = []
    paths: dict[int, str | None] = {}
    for part in parts:
        source = _source_of(part) if len(part) >= SHARED_FROM else None
        if source is not None and id(source) not in paths:
            paths[id(source)] = file_of(source) if len(source) >= _WORTH_A_FILE else None
        if source is not None and (path := paths[id(source)]):
            found.append({"file": path, "start": _address(part) - _address(source), "size": len(part)})
        elif found and isinstance(found[-1], Joined):
            found[-1].parts.append(part)
        else:
            found.append(Joined([part]))
    return found


def _source_of(part: memoryview) -> Source | None:
    """None for weights that were made here, each of which would take a file of its own."""
    owner: object = part
    while isinstance(owner, memoryview | np.ndarray):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if isinstance(owner, bytearray):  # the tables of a derived model, with room to spare before them
        return part
    return owner if isinstance(owner, bytes | mmap.mmap) else None


def _address(data: Source) -> int:
    return int(np.frombuffer(data, np.uint8).ctypes.data)
