"""Where a command's reports go, and the baseline that its results are held against."""

from __future__ import annotations

from dataclasses import dataclass

from rich.console import Console

from ...lowlevel.errors import UsageError
from ..baseline.baseline import Baseline
from ..reports import output, terminal
from ..reports.kinds import FileKind
from ..result import Report
from .places import check_apart, check_output, check_writable, is_stdout


@dataclass(frozen=True)
class Outputs:
    """Where a report goes. `-` is standard output, which moves the table to standard error."""

    json: str | None = None
    junit: str | None = None
    html: str | None = None
    markdown: str | None = None

    def __post_init__(self) -> None:
        check_apart(self.paths, ())
        for kind, path in vars(self).items():
            if path is not None and not is_stdout(path):
                check_output(path, FileKind[kind.upper()])

    @property
    def paths(self) -> list[str]:
        return [path for path in vars(self).values() if path is not None]

    @property
    def console(self) -> Console:
        return terminal.make_console(stderr=any(map(is_stdout, self.paths)))

    def write(self, report: Report) -> list[Exception]:
        """Writes each report that can be written, and returns what stopped the others."""
        errors: list[Exception] = []
        for kind, path in vars(self).items():
            try:
                if path is not None:
                    output.write("-" if is_stdout(path) else path, kind, report)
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
                self.baseline.update(report.findings, report.strict)
        except (OSError, UsageError) as error:
            errors.append(UsageError(f"can't update {self.baseline.path}: {error}"))
        self.baseline.apply(report)
        return errors
