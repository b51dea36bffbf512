"""Functions that a library contains but does not export, read from its ELF `.symtab`."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable

import numpy as np

from .files import cache_root, write_atomically

_FORMAT = 1
_STT_FUNC = 2
_SYMBOL = {
    32: [("name", "u4"), ("value", "u4"), ("size", "u4"), ("info", "u1"), ("other", "u1"), ("section", "u2")],
    64: [("name", "u4"), ("info", "u1"), ("other", "u1"), ("section", "u2"), ("value", "u8"), ("size", "u8")],
}


def local_offsets(path: str, names: Iterable[str]) -> dict[str, int]:
    """The offsets from the load base of those `names` that the file defines, cached on disk."""
    wanted = sorted(names)
    stat = os.stat(path)
    # A stale offset would be a jump into the wrong code, so any change to the file changes the key.
    identity = (_FORMAT, os.path.realpath(path), stat.st_ino, stat.st_size, stat.st_ctime_ns, wanted)
    entry = cache_root() / "symbols" / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}.json"
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(entry.read_bytes())
        if stored["digest"] == _digest(stored["offsets"]):
            return dict(stored["offsets"])
    offsets = _scan(path, wanted)
    with contextlib.suppress(OSError):  # a read-only home costs time and nothing else
        write_atomically(entry, json.dumps({"offsets": offsets, "digest": _digest(offsets)}).encode())
    return offsets


def _digest(offsets: object) -> str:
    return hashlib.sha256(json.dumps(offsets, sort_keys=True).encode()).hexdigest()


def _scan(path: str, names: list[str]) -> dict[str, int]:
    from elftools.elf.elffile import ELFFile

    with open(path, "rb") as file:
        elf = ELFFile(file)
        table = elf.get_section_by_name(".symtab")
        if table is None:
            return {}
        strings = elf.get_section(table["sh_link"]).data()
        # pyelftools takes seconds to parse this many symbols one by one.
        symbols = np.frombuffer(table.data(), np.dtype(_SYMBOL[elf.elfclass]))
    functions = symbols[(symbols["info"] & 0xF == _STT_FUNC) & (symbols["section"] != 0)]
    found = {}
    for name in names:
        # The linker stores a name that is the tail of another only once, so try every occurrence.
        needle, start = name.encode() + b"\0", -1
        while (start := strings.find(needle, start + 1)) >= 0:
            if len(values := functions["value"][functions["name"] == start]):
                found[name] = int(values[0])
                break
    return found
