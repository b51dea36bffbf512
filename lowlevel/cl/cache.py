"""Built programs and their tuned work groups: in memory, in a folder, and as bytes to carry along."""

from __future__ import annotations

import hashlib
import json
import threading
from dataclasses import dataclass, field
from pathlib import Path

from ...bindings.files import write_atomically
from .calls import ClError
from .container import Format
from .context import ClContext
from .device import ClDevice
from .parts import ClParts

FORMAT = Format("liteprobe OpenCL cache", b"LPCLPROG", 1)
_MOST_OPEN = 64  # a long-lived environment may see any number of models and shapes


@dataclass
class CacheEntry:
    """All that is kept about one source text."""

    key: str
    binary: bytes = b""
    tuning: dict[str, dict[str, int]] = field(default_factory=dict)  # work-group sizes by usage and kernel
    program: ClParts | None = None


def pack(device: str, entries: list[CacheEntry]) -> bytes:
    header = {"device": device, "programs": [{"key": e.key, "tuning": e.tuning} for e in entries]}
    return FORMAT.pack(header, [entry.binary for entry in entries])


def unpack(data: bytes) -> tuple[str, list[CacheEntry]]:
    """The device that the entries are for, and the entries."""
    header, blobs = FORMAT.unpack(data)
    pairs = zip(header["programs"], blobs, strict=True)
    return header["device"], [CacheEntry(stored["key"], binary, stored["tuning"]) for stored, binary in pairs]


def build_options(device: ClDevice) -> str:
    if device.exact_division:  # which puts quantization ties on the side that TFLite does
        return "-w -cl-fp32-correctly-rounded-divide-sqrt"
    return "-w"


class ProgramCache:
    """A problem with a cache never fails a build: it is added to `notes`, and the program is rebuilt.

    The folder has a file for each program, replaced atomically, so processes need no lock.
    """

    def __init__(self, context: ClContext) -> None:
        self._context = context
        self._options = build_options(context.device)
        self._entries: dict[str, CacheEntry] = {}  # least recently used first
        self._lock = threading.RLock()
        self.compiled = 0  # programs built from source

    def key(self, source: str) -> str:
        parts = [self._context.device.identity, self._options, source]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def get(self, source: str, folder: Path | None, notes: list[str]) -> tuple[ClParts, CacheEntry]:
        key = self.key(source)
        with self._lock:
            if key not in self._entries and folder is not None:
                self._read(folder / f"{key}.lpcl", notes)
            entry = self._entries[key] = self._entries.pop(key, CacheEntry(key))
            if entry.program is None and entry.binary:
                try:
                    entry.program = ClParts(self._context, entry.binary, self._options)
                except ClError as error:
                    notes.append(f"a cached OpenCL program was rebuilt, since the driver refused it: {error}")
                    entry.binary, entry.tuning = b"", {}
            if entry.program is None:
                entry.program = ClParts(self._context, source, self._options)
                self.compiled += 1
            opened = [other.key for other in self._entries.values() if other.program is not None]
            if len(opened) > _MOST_OPEN:
                del self._entries[opened[0]]
            return entry.program, entry

    def add(self, entry: CacheEntry) -> None:
        with self._lock:
            self._entries.setdefault(entry.key, entry)

    def save(self, entry: CacheEntry, folder: Path | None, notes: list[str]) -> None:
        """Call it after the kernels have run: some drivers only finish compiling then."""
        if folder is None:
            return
        path, data = folder / f"{entry.key}.lpcl", self._pack([entry])
        try:
            if not (path.is_file() and path.read_bytes() == data):
                write_atomically(path, data)
        except OSError as error:
            notes.append(f"the OpenCL cache in {folder} can't be written: {error.strerror}")

    def binary(self, entry: CacheEntry) -> bytes:
        with self._lock:
            if not entry.binary and entry.program is not None:
                entry.binary = entry.program.binary()
            return entry.binary

    def unload(self) -> None:
        """Closes the loaded programs and keeps their binaries. Kernels that exist go on working."""
        with self._lock:
            for entry in self._entries.values():
                if entry.program is not None:
                    self.binary(entry)
                    entry.program.close()
                    entry.program = None

    def export(self) -> bytes:
        with self._lock:
            return self._pack(list(self._entries.values()))

    def load(self, data: bytes, name: str, notes: list[str]) -> None:
        try:
            device, entries = unpack(data)
            if device != self._context.device.identity:
                raise ValueError(f"was made for {device}")
        except (ValueError, KeyError, TypeError) as error:
            notes.append(f"{name} was discarded and is being rebuilt, since it {error}")
            return
        for entry in entries:
            self.add(entry)

    def _pack(self, entries: list[CacheEntry]) -> bytes:
        for entry in entries:
            self.binary(entry)
        return pack(self._context.device.identity, entries)

    def _read(self, path: Path, notes: list[str]) -> None:
        try:
            if path.is_file():
                self.load(path.read_bytes(), f"the OpenCL cache {path}", notes)
        except OSError as error:
            notes.append(f"the OpenCL cache {path} can't be read: {error.strerror}")
