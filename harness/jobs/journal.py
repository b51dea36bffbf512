"""Each finished job's results, on disk as they arrive, so that `--resume` can go on after any ending.

A journal is one line of JSON a job. Its name is a fingerprint of the command and of liteprobe's code, so no
other version ever reads it.
"""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator, Sequence
from typing import IO, Any, TypeAlias

import msgspec

from ...bindings.files import cache_root
from ...lowlevel.errors import UsageError
from ..result import builtins_of

_Devices: TypeAlias = Sequence[tuple[str, str | None]]  # each backend of a job, and what it ran on
_KEPT_SECONDS = 30 * 24 * 3600


class Journal:
    """Without `resume`, it starts empty. If it can't be written, `trouble` says why."""

    def __init__(self, name: str, resume: bool) -> None:
        self._path = cache_root() / "journals" / f"{name}.jsonl"
        self._file: IO[bytes] | None = None
        self._finished: dict[str, tuple[_Devices, list[Any]]] = {}
        self.trouble = ""
        if resume:
            self._load()
        with self._writing():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not resume:
                self._path.unlink(missing_ok=True)
            self._prune()
            self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115 (closed by close)

    def add(self, key: str, devices: _Devices, payloads: Sequence[object]) -> None:
        line = json.dumps(builtins_of([key, devices, payloads]))  # unlike msgspec, it keeps NaN and infinity
        with self._writing():
            if self._file is not None:
                self._file.write(f"\n{line}".encode())  # the line before may have been cut off

    def recall(self, key: str, kind: Any) -> list[Any] | None:
        with contextlib.suppress(KeyError, ValueError):  # that job runs again
            return [msgspec.convert(payload, kind) for payload in self._finished.pop(key)[1]]
        return None

    def devices_of(self, backend: str) -> set[str]:
        pairs = (pair for devices, _ in self._finished.values() for pair in devices)
        return {device for name, device in pairs if name == backend and device}

    def forget(self, backend: str) -> None:
        """On disk too, or a second resumption would find them beside the new results."""
        self._finished = {key: job for key, job in self._finished.items() if backend not in dict(job[0])}
        with self._writing():
            if self._file is not None:
                self._file.truncate(0)
        for key, job in self._finished.items():
            self.add(key, *job)

    def close(self, keep: bool) -> None:
        if self._file is not None:
            self._file.close()
        if not keep:
            with contextlib.suppress(OSError):
                self._path.unlink()

    def _load(self) -> None:
        try:
            lines = self._path.read_bytes().splitlines()
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise UsageError(f"can't resume from {self._path}: {error.strerror}") from None
        for line in lines:
            with contextlib.suppress(ValueError, TypeError):  # cut off: that job runs again
                key, devices, payloads = json.loads(line)
                self._finished[key] = devices, payloads

    def _prune(self) -> None:
        for path in self._path.parent.glob("*.jsonl"):
            with contextlib.suppress(OSError):
                if path != self._path and time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                    path.unlink()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.trouble = f"can't write to {self._path.parent}: {error.strerror}"
