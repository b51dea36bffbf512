"""The models that a device holds during one command, so that each crosses the link once."""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import secrets
import shlex
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from weakref import WeakKeyDictionary

from .device import DeviceError
from .segments import Source
from .store import DeviceStore

# Bytes. A device keeps the latest file that is larger, and of the others the latest that fit in it together.
_ROOM = 256 << 20
_FOLDER = "models-"
_CLEARING_SECONDS = 10


class SentModels:
    """All of a device's agents share it. Nothing stays on the device after `clear`."""

    def __init__(self, store: DeviceStore) -> None:
        self._store, self._turn = store, threading.Lock()
        self._group = _FOLDER + secrets.token_hex(4)
        self._files: dict[str, tuple[str, int]] = {}  # by hash, the path and the size; the oldest first
        self._readers = Counter[str]()
        self._hashes: WeakKeyDictionary[mmap.mmap, str] = WeakKeyDictionary()
        self._has_folder, self._refused = False, set[str]()

    @contextlib.contextmanager
    def lending(self) -> Iterator[Callable[[Source], str | None]]:
        """Gives what puts a source on the device. Its file stays there at least until the block ends."""
        taken: list[str] = []

        def file_of(source: Source) -> str | None:
            with self._turn:
                taken.append(digest := self._hash(source))
                self._readers[digest] += 1
                return self._file(digest, source)

        try:
            yield file_of
        finally:
            with self._turn:
                self._readers -= Counter(taken)

    def clear(self) -> None:
        """The link may be gone, and then a later command removes what is left."""
        if self._has_folder:
            self._files, self._refused, self._has_folder = {}, set(), False
            with contextlib.suppress(DeviceError):
                folder = shlex.quote(f"{self._store.folder}/{self._group}")
                self._store.link.run(f"rm -rf {folder}", "removing the models", (), _CLEARING_SECONDS)

    def _hash(self, source: Source) -> str:
        if not isinstance(source, mmap.mmap):
            return hashlib.sha256(source).hexdigest()
        if source not in self._hashes:
            self._hashes[source] = hashlib.sha256(source).hexdigest()
        return self._hashes[source]

    def _file(self, digest: str, source: Source) -> str | None:
        """None if the device has no room for it. If the link is gone, the request finds that out."""
        if digest in self._files:
            self._files[digest] = self._files.pop(digest)
        elif digest not in self._refused:
            try:
                self._make_room(len(source))
                path = self._store.push(f"{digest[:12]}.model", memoryview(source), self._group)
                self._files[digest] = path, len(source)
            except DeviceError:
                self._refused.add(digest)
        return self._files[digest][0] if digest in self._files else None

    def _make_room(self, size: int) -> None:
        if not self._has_folder:
            self._has_folder, folder = True, shlex.quote(self._store.folder)
            abandoned = f"find {folder} -maxdepth 1 -name '{_FOLDER}*' -mtime +0 -exec rm -rf {{}} +"
            self._store.link.run(abandoned, "removing old models")
        alike = {key: held for key, (_, held) in self._files.items() if (held > _ROOM) == (size > _ROOM)}
        total, paths = size + sum(alike.values()), []
        for digest in alike:
            if total > _ROOM and not self._readers[digest]:
                total -= alike[digest]
                paths.append(self._files.pop(digest)[0])
        if paths:
            self._store.shell(f"rm -f {shlex.join(paths)}", "removing old models")
