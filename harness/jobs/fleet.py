"""Runs one command on each of its devices in turn, and joins the reports."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from ..device.device import Device, DeviceError
from ..kernels.sanitizer import require_sanitizer
from ..options import Options
from ..result import Report, column_of
from .runner import JobRunner, Progress


class Fleet:
    """Use it in a `with` block, like a `JobRunner`. The loss of one device spares the others."""

    def __init__(self, options: Options, progress: Progress = lambda result: None) -> None:
        if options.sanitize:
            require_sanitizer([*options.backends, *options.also], bool(options.remotes))
        self.options, self.progress = options, progress
        self.runners: list[JobRunner] = []
        self._interruption: BaseException | None = None
        self._preparing = False

    def run(self, work: Callable[[JobRunner], Report]) -> Report:
        if not self.options.remotes:
            return self._run_on(self.options.device, work)
        return _joined({remote.link.target: self._run_on(remote, work) for remote in self.options.remotes})

    def cut(self, cause: BaseException) -> None:
        """Ends the run early. A signal handler may call it."""
        self._interruption = self._interruption or cause
        for runner in self.runners[-1:]:
            runner.cut(cause)
        if self._preparing:  # nothing is there to lose, and a link may take minutes to give up
            raise cause

    @property
    def errors(self) -> list[Exception]:
        return [error for runner in self.runners for error in runner.errors.values()]

    def __enter__(self) -> Fleet:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        causes = [runner.cause for runner in self.runners if runner.cause is not None]
        with ExitStack() as stack:
            for runner in self.runners:
                stack.callback(runner.options.device.end_command)
                stack.callback(runner.close, keep_journal=kind is not None or bool(causes))
        if kind is None and causes:
            raise self._interruption or (
                causes[0] if len(causes) == 1 else DeviceError("; ".join(map(str, causes)))
            )

    def _run_on(self, device: Device, work: Callable[[JobRunner], Report]) -> Report:
        self.runners.append(runner := JobRunner(replace(self.options, device=device), self.progress))
        if cause := self._interruption or self._prepare(device):
            runner.cut(cause)
        report = runner.report([]) if cause else work(runner)
        runner.close_agents()
        if not isinstance(runner.cause, DeviceError | None):
            self._interruption = runner.cause
        return report

    def _prepare(self, device: Device) -> BaseException | None:
        """Returns what keeps the work from starting, unless that is bad usage."""
        self._preparing = True
        try:
            device.prepare([*self.options.backends, *self.options.also], self.options.timeout)
        except BaseException as error:
            if isinstance(error, DeviceError) or not isinstance(error, Exception):
                return error
            raise
        finally:
            self._preparing = False
        return None


def _joined(reports: dict[str, Report]) -> Report:
    """Each model's results stay together. With several devices, each one's environment is under `on`."""
    results = [result for report in reports.values() for result in report.results]
    places = {label: place for place, label in enumerate(dict.fromkeys(result.label for result in results))}
    results.sort(key=lambda result: places[result.label])
    required = [column_of(spec, target) for target, report in reports.items() for spec in report.required]
    environments = {target: report.environment for target, report in reports.items()}
    environment = next(iter(environments.values())) if len(reports) == 1 else {"on": environments}
    complete = all(report.complete for report in reports.values())
    strict = any(report.strict for report in reports.values())
    notes = [note for report in reports.values() for note in report.notes]
    phones = tuple(phone for report in reports.values() for phone in report.phones)
    merged = Report(results, tuple(required), environment, None, complete, strict, notes, phones=phones)
    first = next(iter(reports.values()))  # `fix` has one device
    merged.rewrites, merged.proved_in_float64 = first.rewrites, first.proved_in_float64
    return merged
