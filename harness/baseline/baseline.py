"""Baselines: the known results, so that only changes fail CI.

There is one rule: a result without a line must pass, with all of its ops delegated.
"""

from __future__ import annotations

import os
import posixpath
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ...bindings.system import common_folder, portable_path
from ...lowlevel.errors import UsageError
from ...lowlevel.identity import PROVES
from ...lowlevel.runners.spec import split
from ..result import Change, Report, Result, file_of
from ..status import FAILURES, WRONG_NUMBERS, Status
from ..text import printable
from . import baseline_file
from .baseline_file import Line
from .case_ids import folded, is_foldable, unfolded
from .changes import Outcome, describe_change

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

    @property
    def is_stated(self) -> bool:
        """Whether the file has more than comments, as any Markdown heading is one."""
        return any(map(baseline_file.words_of, self._lines))

    def lists(self, backend: str, on: str | None = None) -> bool:
        """Whether any line is about the backend with this spec, on this machine or that target."""
        return _canonical(backend, on) in self._backends

    def expected(self, result: Result) -> Outcome | None:
        """What the result's line says, if it has one."""
        number = self._find(result)
        if number is None:
            return None
        outcome = self._entries[number].outcome
        if outcome.failure is not None and outcome.delegated_ops is None:
            return replace(outcome, delegated_ops=result.total_ops)
        return outcome

    def apply(self, report: Report) -> None:
        """Sets the report's changes, and notes the lines that could hide one."""
        report.changes = self.compare(report.findings, report.strict)
        if vague := sum(map(self._is_vague, report.findings)):
            report.notes.append(
                f"{vague:,} failure(s) have an old line in {self.path}, which doesn't say what is wrong and "
                "so matches any failure; --update-baseline records it"
            )

    def compare(self, results: Iterable[Result], strict: bool = False) -> list[Change]:
        changes = []
        for result in results:
            if result.status == Status.UNAVAILABLE and not self.lists(result.backend, result.on):
                continue  # nothing says that this machine ever had it
            if found := self._change(result, strict):
                changes.append(Change.of(result, *found))
        return changes

    def update(self, results: Iterable[Result], strict: bool = False) -> None:
        """Rewrites the lines of changed results. All else stays, also what other runs wrote meanwhile."""
        with _locked(self.path):
            self._parse(baseline_file.read_lines(self.path))
            lines = self._updated(results, strict)
            self._parse(lines)
            baseline_file.write_lines(self.path, lines)

    def _change(self, result: Result, strict: bool) -> tuple[str, bool] | None:
        expected = self.expected(result) or Outcome(Status.PASS, result.total_ops)
        return describe_change(expected, Outcome.of(result, strict), result.reason)

    def _is_vague(self, result: Result) -> bool:
        known = self.expected(result) if result.status in WRONG_NUMBERS else None
        return known is not None and known.status in WRONG_NUMBERS and known.failure is None

    def _updated(self, results: Iterable[Result], strict: bool) -> list[str]:
        lines: dict[object, str] = dict(enumerate(self._lines))
        cases: dict[tuple[str, str | None], dict[str, tuple[Outcome, str] | None]] = {}
        for result in results:
            # Recording this would let a machine without the driver go green.
            if result.status == Status.UNAVAILABLE:
                continue
            if result.presented_as and (heading := _presentation(result)) not in lines.values():
                lines[heading] = heading
            number, name, outcome = self._find(result), self._name(result), _to_record(result, strict)
            if self._change(result, strict):
                comment = _case_comment(result) if _folds(result) else _comment(result)
            elif number is not None and self._is_vague(result):  # it only gains what is wrong
                comment = baseline_file.comment_of(self._lines[number])
                outcome = outcome and replace(outcome, status=self._entries[number].outcome.status)
            else:
                continue
            place = (_canonical(result.backend, result.on), name) if number is None else number
            if _folds(result):
                said = None if outcome is None else (outcome, comment)
                cases.setdefault((result.backend, result.on), {})[name] = said
            elif outcome is None:
                lines.pop(place, None)
            else:
                literal = is_foldable(name) and "{" in name
                lines[place] = Line(result.backend, name, outcome, result.on, literal).line(comment)
        for (backend, on), changed in cases.items():
            self._refold(lines, backend, on, changed)
        kept = list(lines.values())
        return kept if kept == self._lines else baseline_file.with_newest_format(kept)

    def _refold(
        self,
        lines: dict[object, str],
        backend: str,
        on: str | None,
        changed: dict[str, tuple[Outcome, str] | None],
    ) -> None:
        """Writes anew those of a backend's lines of cases that have a changed case, or no comment."""
        key = _canonical(backend, on)
        known = {
            name: number
            for (other, name), number in self._numbers.items()
            if other == key and is_foldable(name) and not os.path.isfile(os.path.join(self._folder, name))
        }
        comments = {number: baseline_file.comment_of(self._lines[number]) for number in known.values()}
        touched = {number for name, number in known.items() if name in changed or not comments[number]}
        said = {name: (self._entries[n].outcome, comments[n]) for name, n in known.items() if n in touched}
        for number in touched:
            del lines[number]
        groups: dict[str, tuple[Line, str, list[str]]] = {}  # by all of a line but its cases
        for name, found in {**said, **changed}.items():
            if found is not None and found != (Outcome(Status.PASS), ""):  # format 2 listed passes
                entry = Line(backend, "", found[0], on)
                groups.setdefault(entry.line(found[1]), (entry, found[1], []))[2].append(name)
        for _, (entry, comment, names) in sorted(groups.items()):
            for name in folded(names):
                lines[key, name] = replace(entry, model=name).line(comment)

    def _find(self, result: Result) -> int | None:
        """The number of the result's line."""
        backend, name = _canonical(result.backend, result.on), self._name(result)
        if (backend, name) in self._numbers:
            return self._numbers[backend, name]
        # A line may have the path as it was typed. And editors and file systems change how an accent is
        # encoded. Either may then be the name of another file.
        typed = posixpath.normpath(portable_path(result.label))
        for number in (
            self._numbers.get((backend, typed)),
            *(self._numbers_composed.get((backend, _composed(each))) for each in (name, typed)),
        ):
            if number is not None and not self._is_another_file(self._entries[number].model, result):
                return number
        return None

    def _is_another_file(self, name: str, result: Result) -> bool:
        listed, found = file_of(os.path.join(self._folder, name)), file_of(result.model)
        return os.path.isfile(listed) and os.path.isfile(found) and not os.path.samefile(listed, found)

    def _name(self, result: Result) -> str:
        """A model's path is taken from the baseline's folder, so the working folder doesn't matter."""
        if not os.path.isfile(file := file_of(result.model)):
            return posixpath.normpath(portable_path(result.label))
        path = os.path.abspath(file)
        if common_folder([path, self._folder]):
            path = os.path.relpath(path, self._folder)
        return portable_path(path) + result.label[len(file) :]

    def _parse(self, lines: Sequence[str]) -> None:
        self._lines = list(lines)
        self._entries: dict[int, Line] = {}  # by line number, from 0
        self._numbers: dict[tuple[str, str], int] = {}  # by backend and model
        for number, line in enumerate(lines):
            try:
                if entry := baseline_file.parse_line(line):
                    self._add(number, entry)
            except ValueError as error:
                raise UsageError(f"{self.path}, line {number + 1}: {error}") from None
        self._backends = {backend for backend, _ in self._numbers}
        self._numbers_composed = {
            (backend, _composed(model)): number for (backend, model), number in self._numbers.items()
        }

    def _add(self, number: int, entry: Line) -> None:
        backend = _canonical(entry.backend, entry.on)
        for name in [entry.model] if entry.literal else unfolded(entry.model):
            first = self._numbers.setdefault((backend, name), number)
            if first != number:
                raise ValueError(f"{name} on {entry.backend} is already on line {first + 1}")
        self._entries[number] = entry


def _folds(result: Result) -> bool:
    return is_foldable(result.label) and not os.path.isfile(file_of(result.model))


def _to_record(result: Result, strict: bool) -> Outcome | None:
    """Without what goes unsaid. None for a result that needs no line."""
    outcome = Outcome.of(result, strict)
    if outcome.status not in (Status.PASS, *WRONG_NUMBERS) or result.delegated_ops >= result.total_ops:
        outcome = replace(outcome, delegated_ops=None)
    is_plain_pass = outcome.status == Status.PASS and not baseline_file.outcome_words(outcome)
    return None if is_plain_pass else outcome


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


def _case_comment(result: Result) -> str:
    """One that many cases share."""
    cause = (result.known_fault or result.cause or "") if result.status in FAILURES else ""
    return " ".join(printable(cause).split())


def _comment(result: Result) -> str:
    if result.status == Status.PASS:
        is_partial = result.delegated_ops < result.total_ops
        return f"of {result.total_ops}; the rest run on the CPU" if is_partial else ""
    reason = " ".join(printable(": ".join(filter(None, (result.cause, result.reason)))).split())
    return reason[:_LONGEST_REASON].rstrip(" #")


def _canonical(spec: str, on: str | None) -> str:
    name, pairs = split(spec)
    return f"{name}:{sorted(pairs.items())} on {on!r}"


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _presentation(result: Result) -> str:
    words = f"{result.backend} is presented as {result.presented_as}: {PROVES}"
    return f"# {' '.join(words.split())}"
