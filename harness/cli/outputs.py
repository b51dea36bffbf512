"""Where a command's reports go, and the baseline that its results are held against."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ...lowlevel.errors import UsageError
from ..baseline.baseline import Baseline
from ..places import check_apart, check_output, check_writable, is_stdout
from ..reports import output, terminal
from ..reports.kinds import FileKind
from ..result import Report


class Outputs:
    """`reports` are paths by format. `-` is standard output, which moves the table to standard error."""

    def __init__(
        self, baseline: str | None = None, update_baseline: bool = False, **reports: str | None
    ) -> None:
        if update_baseline and baseline is None:
            raise UsageError("--update-baseline needs --baseline FILE")
        if update_baseline and baseline is not None:
            check_writable(baseline)
        self.baseline = None if baseline is None else Baseline.load(baseline, update_baseline)
        self._update = update_baseline
        self._reports = {kind: path for kind, path in reports.items() if path is not None}
        self.paths = list(self._reports.values())
        check_apart(self.paths, ())
        for kind, path in self._reports.items():
            if not is_stdout(path):
                check_output(path, FileKind[kind.upper()])
        check_apart(self.paths, [baseline])
        self.console = terminal.make_console(stderr=any(map(is_stdout, self.paths)))

    def spare(self, read: Iterable[Any]) -> None:
        """Refuses to write over any of the files that a command reads."""
        check_apart([*self.paths, self.baseline.path] if self.baseline and self._update else self.paths, read)

    def write(self, report: Report) -> list[Exception]:
        """Applies the baseline, and writes all that can be written. Returns what stopped the rest."""
        errors: list[Exception] = []
        if self.baseline is not None:
            try:
                if self._update:
                    self.baseline.update(report.findings, report.strict)
            except (OSError, UsageError) as error:
                errors.append(UsageError(f"can't update {self.baseline.path}: {error}"))
            self.baseline.apply(report)
        for kind, path in self._reports.items():
            try:
                output.write("-" if is_stdout(path) else path, kind, report)
            except Exception as error:
                errors.append(error)
        return errors
