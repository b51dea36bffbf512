"""Each finished job's results, on disk as they arrive, so that `--resume` can go on after any ending.

A journal is one line of JSON a job. Its name is a fingerprint of the command and of liteprobe's code, so no
other version ever reads it.
"""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import IO, Any

from ...bindings.files import cache_root
from ...lowlevel.errors import UsageError
from ..result import Result
from ..status import Blame, Diagnosis, Method, Status
from ..verdict.output import OutputResult

_KEPT_SECONDS = 30 * 24 * 3600


class Journal:
    """Without `resume`, it starts empty. If it can't be written, `trouble` says why."""

    def __init__(self, name: str, resume: bool) -> None:
        self._path = cache_root() / "journals" / f"{name}.jsonl"
        self._file: IO[bytes] | None = None
        self.finished: dict[str, list[Result]] = {}
        self.trouble = ""
        if resume:
            self._load()
        with self._writing():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not resume:
                self._path.unlink(missing_ok=True)
            self._prune()
            self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115 (closed by close)

    def add(self, key: str, results: Sequence[Result]) -> None:
        line = json.dumps([key, [asdict(result) for result in results]], default=lambda item: item.tolist())
        with self._writing():
            if self._file is not None:
                self._file.write(f"\n{line}".encode())  # the line before may have been cut off

    def results_on(self, backend: str) -> list[Result]:
        return [found for results in self.finished.values() for found in results if found.backend == backend]

    def forget(self, backend: str) -> None:
        """On disk too, or a second resumption would find them beside the new results."""
        self.finished = {
            key: results
            for key, results in self.finished.items()
            if all(result.backend != backend for result in results)
        }
        with self._writing():
            if self._file is not None:
                self._file.truncate(0)
        for key, results in self.finished.items():
            self.add(key, results)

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
            with contextlib.suppress(ValueError, TypeError, KeyError):  # cut off: that job runs again
                key, entries = json.loads(line)
                self.finished[key] = [_result(entry) for entry in entries]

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


def _result(entry: dict[str, Any]) -> Result:
    result = Result(**entry)
    result.status, result.method = Status(result.status), result.method and Method(result.method)
    result.blame = result.blame and Blame(result.blame)
    result.outputs = [OutputResult(**output) for output in entry["outputs"]]
    for output in result.outputs:
        output.status = Status(output.status)
        output.diagnosis = output.diagnosis and Diagnosis(output.diagnosis)
        output.shape = tuple(output.shape)
        output.worst_index = None if output.worst_index is None else tuple(output.worst_index)
    return result
