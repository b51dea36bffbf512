"""The course of every command that runs jobs: its checks before, its signals meanwhile, and its ending."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import click
from rich.console import Console

from ...lowlevel.runners.spec import split
from ..inputs.datasets import files_in
from ..inputs.subjects import InputOptions
from ..jobs.fleet import Fleet
from ..jobs.runner import JobRunner
from ..options import RunOptions
from ..problems import error_line, explain
from ..reports import terminal
from ..result import Report
from ..text import printable
from .interrupted import SIGNALS, Interrupted
from .outputs import Gate, Outputs
from .places import check_apart

_GRACE_SECONDS = 5  # a second Ctrl-C within them doesn't stop the reports from being written


def files_read(run: RunOptions, backends: Sequence[str], options: InputOptions | None = None) -> list[Any]:
    """What may name a file, in the flags that commands share."""
    values = [value for spec in backends for value in split(spec)[1].values()]
    inputs = [] if options is None else [name for _, item in options.inputs for name in files_in(item, [])]
    libraries = [path for device in (run.device, *run.remotes) for path in device.libraries.values()]
    return [*libraries, *values, *inputs]


def conduct(
    work: Callable[[JobRunner], Report],
    show: Callable[[Console, Report], object],
    run: RunOptions,
    outputs: Outputs,
    reads: Iterable[Any],
    gate: Gate | None = None,
    total: int | None = 0,
) -> int:
    """Returns the exit code. Progress is shown with a `total` of results to come, or None for unknown."""
    gate = gate or Gate()
    baseline = gate.baseline.path if gate.baseline else None
    check_apart([*outputs.paths, baseline] if gate.update else outputs.paths, reads)
    check_apart(outputs.paths, [baseline])
    with _cut_by_signals(Fleet(run)) as fleet:
        with ExitStack() as stack:
            if total != 0:
                bar = terminal.progress(total and total * max(len(run.remotes), 1), outputs.console)
                fleet.progress = fleet.tell = stack.enter_context(bar)
            report = fleet.run(work, click.get_current_context().params.get("backends", ()))
        errors = [*gate.apply(report), *outputs.write(report)]
        show(outputs.console, report)
        for line in _last_words(fleet, report, errors):
            click.echo(printable(f"liteprobe: {line}"), err=True)
    return 2 if errors else report.exit_code


def _last_words(fleet: Fleet, report: Report, errors: Sequence[Exception]) -> Iterator[str]:
    problems = {(result.problem, result.reason): None for result in report.results if result.problem}
    for problem, words in (*problems, *map(explain, errors)):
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

    heard = [number for number in SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, cut) for number in heard}
    try:
        with fleet:
            yield fleet
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
