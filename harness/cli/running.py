"""The course of every command that runs jobs: its checks before, its signals meanwhile, and its ending."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

import click
from rich.console import Console

from ...bindings.system import ENDING_SIGNALS
from ..jobs.fleet import Fleet
from ..jobs.runner import JobRunner
from ..options import Options
from ..problems import Interrupted, error_line, problem_of
from ..reports import terminal
from ..result import Report
from ..text import printable
from .outputs import Outputs

_GRACE_SECONDS = 5  # a second Ctrl-C within them doesn't stop the reports from being written


def conduct(
    work: Callable[[JobRunner], Report],
    show: Callable[[Console, Report], object],
    options: Options,
    outputs: Outputs,
    total: int | None = 0,
) -> int:
    """Returns the exit code. A `total` of results to come, or None for unknown, brings a progress bar."""
    outputs.spare(options.files)
    with _cut_by_signals(Fleet(options)) as fleet:
        if total == 0:
            with terminal.showing_log():
                report = fleet.run(work)
        else:
            with terminal.progress(
                total and total * max(len(options.remotes), 1), outputs.console
            ) as advance:
                fleet.progress = advance
                report = fleet.run(work)
        errors = outputs.write(report)
        terminal.show_missing_gpus(outputs.console, report)
        show(outputs.console, report)
        for line in _last_words(fleet, report, errors):
            click.echo(printable(f"liteprobe: {line}"), err=True)
    return 2 if errors else report.exit_code


def _last_words(fleet: Fleet, report: Report, errors: Sequence[Exception]) -> Iterator[str]:
    problems = {(result.problem, result.reason): None for result in report.results if result.problem}
    for problem, words in (*problems, *map(problem_of, errors)):
        yield error_line(problem, words)
    troubles = [runner.journal.trouble for runner in fleet.runners if runner.journal is not None]
    if not troubles:
        return
    if fleet.options.resume and not any(runner.recalled for runner in fleet.runners):
        yield "there was nothing to resume, so the run began from the start"
    if not report.complete and any(troubles):
        yield f"this run can't be resumed: {max(troubles)}"
    elif not report.complete:
        yield "to go on from here, repeat the command with --resume"


@contextmanager
def _cut_by_signals(fleet: Fleet) -> Iterator[Fleet]:
    first: list[float] = []

    def cut(number: int, frame: FrameType | None) -> None:
        first.append(time.monotonic())
        if first[-1] - first[0] > _GRACE_SECONDS:
            raise Interrupted(number)
        fleet.cut(Interrupted(number))

    heard = [number for number in ENDING_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, cut) for number in heard}
    try:
        with fleet:
            yield fleet
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
