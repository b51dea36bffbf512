"""Baselines: a text file of known results, so that only changes fail CI.

    format 1
    fail         gl      models/a.tflite             # NaN from a padding lane
    pass         webgpu  models/b.tflite  ops=159    # the rest runs on the CPU

A result without a line is expected to pass with all of its ops delegated.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...bindings.files import write_atomically
from ...lowlevel.errors import UsageError
from ...lowlevel.runners.registry import parse_spec
from ...lowlevel.runners.spec import among, split
from .changes import Outcome, describe_change
from .result import STATUSES, Change, Result
from .text import printable

FORMAT = 1
_HEADER = (
    "# liteprobe baseline. Each line is: STATUS BACKEND MODEL [ops=N]  # reason",
    "# Whatever has no line must pass, fully delegated.",
    f"format {FORMAT}",
)
_LARGEST = 64 << 20
_LONGEST_REASON = 160
# The fields, up to a # that is outside quotes and starts a word.
_FIELDS = re.compile(r"""(?:"[^"]*"|'[^']*'|(?<=\S)#|[^#])*""")


@dataclass
class _Entry:
    line: int  # from 0
    outcome: Outcome


class Baseline:
    def __init__(self, path: str, lines: Sequence[str]) -> None:
        self.path, self._folder = path, os.path.dirname(os.path.abspath(path))
        self._parse(lines)

    @classmethod
    def load(cls, path: str, may_be_new: bool = False) -> Baseline:
        if not os.path.lexists(path):
            if may_be_new:
                return cls(path, _HEADER)
            raise UsageError(f"the baseline {path} doesn't exist: add --update-baseline to create it")
        if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST:
            raise UsageError(f"{path} is not a baseline: a text file of at most 64 MiB")
        data = Path(path).read_bytes()
        try:  # Windows PowerShell redirects as UTF-16
            text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise UsageError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None
        return cls(path, re.split(r"\r\n|\r|\n", text.rstrip()) if text.strip() else _HEADER)

    def expected(self, result: Result) -> Outcome | None:
        entry = self._find(result)
        return entry.outcome if entry else None

    def compare(self, results: Iterable[Result]) -> list[Change]:
        listed = {backend for backend, _ in self._entries}
        changes = []
        for result in results:
            if result.status == "unavailable" and _canonical(result.backend) not in listed:
                continue  # nothing says that this machine ever had it
            expected = self.expected(result) or Outcome("pass", result.total_ops)
            if found := describe_change(
                expected, Outcome(result.status, result.delegated_ops), result.reason
            ):
                changes.append(Change(result.label, result.backend, *found))
        return changes

    def update(self, results: Iterable[Result]) -> None:
        """Rewrites the lines of changed results. Comments, reasons and all other lines stay."""
        lines: list[str | None] = list(self._lines)
        for result in results:
            if result.status == "unavailable":  # recording it would let a machine without the driver go green
                continue
            entry, outcome = self._find(result), Outcome(result.status, result.delegated_ops)
            if entry and describe_change(entry.outcome, outcome, "") is None:
                continue
            needed = result.status != "pass" or result.delegated_ops < result.total_ops
            line = self._line(result) if needed else None
            if entry:
                lines[entry.line] = line
            else:
                lines.append(line)
        kept = [line for line in lines if line is not None]
        write_atomically(self.path, "".join(f"{line}\n" for line in kept).encode(errors="replace"))
        self._parse(kept)

    def _find(self, result: Result) -> _Entry | None:
        backend = _canonical(result.backend)
        return self._entries.get((backend, self._name(result))) or self._entries.get(
            (backend, os.path.normpath(result.label))
        )

    def _name(self, result: Result) -> str:
        """A model's path is taken from the baseline's folder, so the working folder doesn't matter."""
        if not os.path.isfile(result.model):
            return os.path.normpath(result.label)
        path = os.path.abspath(result.model)
        if os.path.commonpath([path, self._folder]) != os.sep:
            path = os.path.relpath(path, self._folder)
        return path + result.label[len(result.model) :]

    def _line(self, result: Result) -> str:
        fields = f"{result.status:<12} {shlex.quote(result.backend)}  {shlex.quote(self._name(result))}"
        if result.status == "pass":
            return f"{fields}  ops={result.delegated_ops}  # of {result.total_ops}; the rest run on the CPU"
        reason = " ".join(printable(": ".join(filter(None, (result.cause, result.reason)))).split())
        return f"{fields}  # {reason[:_LONGEST_REASON]}".rstrip(" #")

    def _parse(self, lines: Sequence[str]) -> None:
        self._lines, self._entries = list(lines), dict[tuple[str, str], _Entry]()
        for number, line in enumerate(lines):
            try:
                self._parse_line(number, line)
            except ValueError as error:
                raise UsageError(f"{self.path}, line {number + 1}: {error}") from None

    def _parse_line(self, number: int, line: str) -> None:
        found = _FIELDS.match(line.replace("\xa0", " ").lstrip("\ufeff"))
        words = shlex.split(found.group() if found else "")
        if not words:
            return
        status = words[0].lower()
        if status == "format":
            if words[1:] != [str(FORMAT)]:
                raise ValueError(f"this release reads format {FORMAT}, not {' '.join(words[1:])!r}")
            return
        if status not in STATUSES:
            raise ValueError(f"unknown status {words[0][:40]!r}{among(status, STATUSES)}")
        if len(words) < 3:
            raise ValueError("write STATUS BACKEND MODEL")
        ops = re.fullmatch(r"(?:ops ?= ?(\d+))?", " ".join(words[3:]))
        if ops is None:
            raise ValueError(
                f"unexpected {words[3]!r}: put # before a reason, and quotes round a path with spaces"
            )
        parse_spec(words[1])
        key = _canonical(words[1]), os.path.normpath(words[2])
        entry = _Entry(number, Outcome(status, int(ops[1]) if ops[1] else None))
        if (first := self._entries.setdefault(key, entry)) is not entry:
            raise ValueError(f"{words[2]} on {words[1]} is already on line {first.line + 1}")


def _canonical(spec: str) -> str:
    name, pairs = split(spec)
    return f"{name}:{sorted(pairs.items())}"
