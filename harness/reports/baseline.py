"""Baselines: the known results, so that only changes fail CI.

A result without a line is expected to pass with all of its ops delegated. The exception is a case that
the sweep gained after the first release: without a line it is new, so passing ones have lines too.
"""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ...lowlevel.errors import UsageError
from ...lowlevel.runners.spec import split
from ..verdict.status import FAILURES, Status
from . import baseline_file
from .baseline_file import Entry
from .case_ids import folded, is_later_case, unfolded
from .changes import Outcome, describe_change
from .result import Change, Result, file_of
from .text import printable

_LONGEST_REASON = 160
_LOCK_SECONDS = 60  # an update takes well under one


class Baseline:
    def __init__(self, path: str, lines: Sequence[str]) -> None:
        self.path, self._folder = path, os.path.dirname(os.path.abspath(path))
        self._parse(lines)

    @classmethod
    def load(cls, path: str, may_be_new: bool = False) -> Baseline:
        if not (may_be_new or os.path.lexists(path)):
            raise UsageError(f"the baseline {path} doesn't exist: add --update-baseline to create it")
        return cls(path, baseline_file.read_lines(path))

    def lists(self, backend: str, on: str | None = None) -> bool:
        """Whether any line is about the backend with this spec, on this machine or that target."""
        return _canonical(backend, on) in self._backends

    def expected(self, result: Result) -> Outcome | None:
        if is_later_case(result.model):
            return self._cases.get((_canonical(result.backend, result.on), result.model), (0, None))[1]
        number = self._find(result)
        return None if number is None else self._entries[number].outcome

    def compare(self, results: Iterable[Result]) -> list[Change]:
        changes = []
        for result in results:
            if result.status == Status.UNAVAILABLE and not self.lists(result.backend, result.on):
                continue  # nothing says that this machine ever had it
            if self.expected(result) is None and is_later_case(result.model):
                words = ": ".join(filter(None, (f"new case, {result.status}", result.reason)))
                changes.append(replace(Change.of(result, words, False), new=result.status))
                continue
            expected = self.expected(result) or Outcome(Status.PASS, result.total_ops)
            if found := describe_change(expected, Outcome.of(result), result.reason):
                changes.append(Change.of(result, *found))
        return changes

    def update(self, results: Iterable[Result]) -> None:
        """Rewrites the lines of changed results. All else stays, also what other runs wrote meanwhile."""
        with _locked(self.path):
            self._parse(baseline_file.read_lines(self.path))
            lines = self._updated(results)
            self._parse(lines)
            baseline_file.write_lines(self.path, lines)

    def _updated(self, results: Iterable[Result]) -> list[str]:
        lines: dict[object, str] = dict(enumerate(self._lines))
        needs_new_format, cases = False, list[Result]()
        for result in results:
            # Recording this would let a machine without the driver go green.
            if result.status == Status.UNAVAILABLE:
                continue
            number, known = self._find(result), self.expected(result)
            if known is not None and describe_change(known, Outcome.of(result), "") is None:
                continue
            if is_later_case(result.model):
                cases.append(result)
                continue
            place = (_canonical(result.backend, result.on), self._name(result)) if number is None else number
            if result.status == Status.PASS and result.delegated_ops >= result.total_ops:
                lines.pop(place, None)
                continue
            ops = result.delegated_ops if result.status == Status.PASS else None
            entry = Entry(result.backend, self._name(result), Outcome(Status(result.status), ops), result.on)
            lines[place] = entry.line(_comment(result))
            needs_new_format |= entry.needs_escapes or entry.on is not None
        for column in dict.fromkeys((result.backend, result.on) for result in cases):
            self._refold(
                lines, *column, [result for result in cases if (result.backend, result.on) == column]
            )
        kept = list(lines.values())
        return baseline_file.with_newest_format(kept) if needs_new_format or cases else kept

    def _refold(self, lines: dict[object, str], backend: str, on: str | None, changed: list[Result]) -> None:
        """Writes anew those of a backend's lines of later cases that have a changed case, or no comment."""
        key = _canonical(backend, on)
        known = {case: found for (other, case), found in self._cases.items() if other == key}
        comments = {number: baseline_file.comment_of(self._lines[number]) for number, _ in known.values()}
        touched = {known[result.model][0] for result in changed if result.model in known}
        touched |= {number for number, comment in comments.items() if not comment}
        said = {
            case: (outcome.status, comments[number])
            for case, (number, outcome) in known.items()
            if number in touched
        }
        for result in changed:
            reason = (result.known_fault or result.cause or "") if result.status in FAILURES else ""
            said[result.model] = Status(result.status), " ".join(printable(reason).split())
        for number in touched:
            del lines[number]
        for status, comment in sorted(set(said.values())):
            for name in folded(case for case in said if said[case] == (status, comment)):
                lines[key, name] = Entry(backend, name, Outcome(status), on).line(comment)

    def _find(self, result: Result) -> int | None:
        """The number of the result's line."""
        backend, names = (
            _canonical(result.backend, result.on),
            (self._name(result), os.path.normpath(result.label)),
        )
        for name in names:
            if (backend, name) in self._numbers:
                return self._numbers[backend, name]
        # Editors and file systems change how an accent is encoded. Two files may also differ in just that.
        for name in names:
            number = self._numbers_composed.get((backend, _composed(name)))
            if number is not None and not self._is_another_file(self._entries[number].model, result):
                return number
        return None

    def _is_another_file(self, name: str, result: Result) -> bool:
        path = os.path.join(self._folder, name if result.signature is None else name.rpartition("::")[0])
        return (
            os.path.isfile(path) and os.path.isfile(result.model) and not os.path.samefile(path, result.model)
        )

    def _name(self, result: Result) -> str:
        """A model's path is taken from the baseline's folder, so the working folder doesn't matter."""
        if not os.path.isfile(file := file_of(result.model)):
            return os.path.normpath(result.label)
        path = os.path.abspath(file)
        if os.path.commonpath([path, self._folder]) != os.sep:
            path = os.path.relpath(path, self._folder)
        return path + result.label[len(file) :]

    def _parse(self, lines: Sequence[str]) -> None:
        self._lines = list(lines)
        self._entries: dict[int, Entry] = {}  # by line number, from 0
        self._numbers: dict[tuple[str, str], int] = {}  # by backend and model
        self._cases: dict[tuple[str, str], tuple[int, Outcome]] = {}  # the later ones, with their line
        for number, line in enumerate(lines):
            try:
                if entry := baseline_file.parse_line(line):
                    self._add(number, entry)
            except ValueError as error:
                raise UsageError(f"{self.path}, line {number + 1}: {error}") from None
        self._backends = {backend for backend, _ in (*self._numbers, *self._cases)}
        self._numbers_composed = {
            (backend, _composed(model)): number for (backend, model), number in self._numbers.items()
        }

    def _add(self, number: int, entry: Entry) -> None:
        if is_later_case(entry.model):
            backend = _canonical(entry.backend, entry.on)
            for case in unfolded(entry.model):
                first = self._cases.setdefault((backend, case), (number, entry.outcome))[0]
                if first != number:
                    raise ValueError(f"{case} on {entry.backend} is already on line {first + 1}")
            return
        first = self._numbers.setdefault((_canonical(entry.backend, entry.on), entry.model), number)
        if first != number:
            raise ValueError(f"{entry.model} on {entry.backend} is already on line {first + 1}")
        self._entries[number] = entry


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """The lock is a file beside the baseline that lasts only while it is held, or until its owner is gone."""
    import filelock

    folder, name = os.path.split(os.path.realpath(path))
    lock = filelock.SoftFileLock(os.path.join(folder, f".{name[:100]}.lock"), timeout=_LOCK_SECONDS)
    try:
        with lock:
            yield
    except filelock.Timeout:
        raise UsageError(
            f"another run has been updating {path} for {_LOCK_SECONDS} s; if none is, delete {lock.lock_file}"
        ) from None


def _comment(result: Result) -> str:
    if result.status == Status.PASS:
        return f"of {result.total_ops}; the rest run on the CPU"
    reason = " ".join(printable(": ".join(filter(None, (result.cause, result.reason)))).split())
    return reason[:_LONGEST_REASON].rstrip(" #")


def _canonical(spec: str, on: str | None) -> str:
    name, pairs = split(spec)
    return f"{name}:{sorted(pairs.items())} on {on!r}"


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
