"""Where a command's reports go, and the checks on those places before the work starts."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rich.console import Console

from ...lowlevel.errors import UsageError
from ..reports import output, terminal
from ..reports.baseline import Baseline
from ..reports.result import Report

_LONGEST_NAME = 255  # bytes, on every common file system


def check_writable(path: str) -> None:
    """Finds out by trying: permissions say nothing of a read-only or full disk."""
    if os.path.isdir(path) or not os.path.basename(path):
        raise UsageError(f"can't write {path!r}: it names a folder")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise UsageError(f"can't write {path}: no permission")
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if file.read(8)[4:] == b"TFL3":  # as after `--json *.tflite`
                raise UsageError(f"won't write over {path}: it is a model")
    elif os.path.exists(path):  # a pipe or a device
        return
    nearest = os.path.realpath(path)
    while not os.path.isdir(nearest):
        nearest, name = os.path.split(nearest)
        if len(os.fsencode(name)) > _LONGEST_NAME:
            raise UsageError(f"can't write {path}: the name is too long")
        if os.path.lexists(nearest) and not os.path.isdir(nearest):
            raise UsageError(f"can't write {path}: {nearest} is not a folder")
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from None


def check_apart(written: Iterable[str | None], read: Iterable[Any]) -> None:
    """Refuses two outputs that are one file, and an output that is one of the files in `read`."""
    outputs = [path for path in written if path is not None]
    inputs = [os.fspath(path) for path in read if isinstance(path, str | os.PathLike)]
    for number, path in enumerate(outputs):
        if any(_same_file(path, other) for other in outputs[:number]):
            raise UsageError(f"two outputs are sent to the same place, {path}")
        if os.path.isfile(path) and any(_same_file(path, other) for other in inputs):
            raise UsageError(f"won't write over {path}: this command reads it")


def _same_file(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


@dataclass(frozen=True)
class Outputs:
    """Where a report goes. `-` is standard output, which moves the table to standard error."""

    json: str | None = None
    junit: str | None = None
    html: str | None = None
    markdown: str | None = None

    def __post_init__(self) -> None:
        check_apart(self.paths, ())
        for path in self.paths:
            if path != "-":
                check_writable(path)

    @property
    def paths(self) -> list[str]:
        return [path for path in vars(self).values() if path is not None]

    @property
    def console(self) -> Console:
        return terminal.make_console(stderr="-" in self.paths)

    def write(self, report: Report) -> list[Exception]:
        """Writes each report that can be written, and returns what stopped the others."""
        errors: list[Exception] = []
        for kind, path in vars(self).items():
            try:
                if path is not None:
                    output.write(path, output.render(kind, report))
            except Exception as error:
                errors.append(error)
        return errors


@dataclass(frozen=True)
class Gate:
    """The baseline, if one is given."""

    baseline: Baseline | None = None
    update: bool = False

    @classmethod
    def open(cls, baseline: str | None, update_baseline: bool) -> Gate:
        if baseline is None:
            if update_baseline:
                raise UsageError("--update-baseline needs --baseline FILE")
            return cls()
        if update_baseline:
            check_writable(baseline)
        return cls(Baseline.load(baseline, update_baseline), update_baseline)

    def expects(self, backend: str, on: str | None) -> bool:
        return self.baseline is not None and self.baseline.lists(backend, on)

    def apply(self, report: Report) -> list[Exception]:
        """Returns what stopped the update, if anything did."""
        errors: list[Exception] = []
        if self.baseline is None:
            return errors
        try:
            if self.update:
                self.baseline.update(report.findings)
        except (OSError, UsageError) as error:
            errors.append(UsageError(f"can't update {self.baseline.path}: {error}"))
        report.changes = self.baseline.compare(report.findings)
        return errors
