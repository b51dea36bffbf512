"""Tables and progress for people."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Table
from rich.text import Text

from ..verdict.status import FAILURES, Status
from .result import Change, Report, Result
from .text import number, printable

_QUIET_SECONDS = 10  # between progress lines in a log


def make_console(stderr: bool = False) -> Console:
    """Markup is off, since names come from models and drivers."""
    wide = not (sys.stderr if stderr else sys.stdout).isatty() and "COLUMNS" not in os.environ
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=140 if wide else None)


def plain(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def status_text(status: str) -> Text:
    return plain(status, "green" if status == Status.PASS else "bold red" if status in FAILURES else "yellow")


def make_table(*headers: str, right: Sequence[str] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        table.add_column(header, justify="right" if header in right else "left", overflow="fold")
    return table


def indented(console: Console, text: Text, depth: int = 2) -> None:
    for line in text.wrap(console, max(console.width - depth, 20)):
        line.rstrip()
        console.print(Text(" " * depth) + line)


@contextlib.contextmanager
def progress(total: int) -> Iterator[Callable[[Result], None]]:
    """A bar on a terminal, and an occasional line in a log."""
    console = make_console(stderr=True)
    columns = SpinnerColumn(), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    latest = TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, latest, console=console, transient=True, disable=not console.is_terminal)
    task, last_line = bar.add_task("", total=total), time.monotonic()

    def advance(result: Result) -> None:
        nonlocal last_line
        news = printable(f"{os.path.basename(result.label)} on {result.column}: {result.status}")
        bar.update(task, advance=1, description=news)
        if not console.is_terminal and time.monotonic() - last_line > _QUIET_SECONDS:
            last_line = time.monotonic()
            console.print(f"[{bar.tasks[0].completed:.0f}/{total}] {news}")

    with bar if console.is_terminal else contextlib.nullcontext():
        yield advance


def show_report(console: Console, report: Report, verbose: bool = False) -> None:
    for label, group in groupby(report.results, lambda result: result.label):
        results = list(group)
        console.print(plain(label, "bold"), soft_wrap=True)
        console.print(_results_table(results, verbose))
        _show_remarks(console, results)
        for result in results:
            if result.outputs and (verbose or result.status in FAILURES):
                console.print()
                indented(console, plain(f"On {result.column}:"))
                console.print(Padding(_outputs_table(result), (0, 0, 0, 2), expand=False))
            if result.stderr and (verbose or result.status in (Status.CRASH, Status.ERROR)):
                tail = result.stderr.splitlines()[0 if verbose else -8 :]
                indented(console, plain("\n".join([f"stderr of {result.column}:", *tail]), "dim"))
        console.print()
    if wrong := next(
        (result for result in report.results if result.status in (Status.FAIL, Status.CRASH)), None
    ):
        on = f" --on {shlex.quote(wrong.on)}" if wrong.on else ""
        console.print(
            plain(f"To find the op at fault: liteprobe bisect MODEL -b {wrong.backend}{on} --out DIR", "dim")
        )
    show_ending(console, report)


def show_ending(console: Console, report: Report) -> None:
    if report.changes is not None:
        show_changes(console, report.changes, "the baseline")
    console.print(plain(report.summary(), "bold green" if report.ok else "bold red"))


def show_changes(console: Console, changes: Sequence[Change], against: str) -> None:
    for change in sorted(changes, key=lambda change: change.regression):
        text = f"{change.model} on {change.column}: {change.description}"
        console.print(plain(text, "red" if change.regression else "yellow"), soft_wrap=True)
    worse = sum(change.regression for change in changes)
    console.print(f"Against {against}: {worse} worse, {len(changes) - worse} otherwise changed.")


def _results_table(results: Sequence[Result], verbose: bool) -> Table:
    figures = ("ops", "max abs", "rel L2")
    table = make_table("backend", "status", *figures, "precision", "device", right=figures)
    table.columns[0].max_width = 32  # a spec can hold long paths
    for result in results:
        outputs = result.outputs
        worst_abs = max((o.max_abs_error for o in outputs if o.max_abs_error is not None), default=None)
        worst_l2 = max((o.relative_l2 for o in outputs if o.relative_l2 is not None), default=None)
        device = plain(result.device or "-")
        if not verbose:  # one line a backend, however long its device's name
            device.no_wrap, device.overflow = True, "ellipsis"
        partial = 0 < result.delegated_ops < result.total_ops
        table.add_row(
            plain(result.column),
            status_text(result.status),
            plain(f"{result.delegated_ops}/{result.total_ops}", "yellow" if partial else ""),
            number(worst_abs),
            number(worst_l2),
            result.precision or "-",
            device,
        )
    return table


def _show_remarks(console: Console, results: Sequence[Result]) -> None:
    """Each reason and note once, with the backends that it is about."""
    remarks: dict[str, list[str]] = {}
    for result in results:
        for remark in filter(None, (result.reason, *result.notes)):
            remarks.setdefault(remark, []).append(result.column)
    reasons, judged = {result.reason for result in results}, sum(bool(result.method) for result in results)
    for remark, backends in remarks.items():
        if remark not in reasons and len(backends) >= max(judged, 2):
            indented(console, plain(remark, "dim"))
        else:
            indented(console, plain(f"{', '.join(backends)}: {remark}", "" if remark in reasons else "dim"))


def _outputs_table(result: Result) -> Table:
    figures = ("max abs", "max rel", "rel L2", "cosine", "bad")
    table = make_table("output", "status", *figures, "worst at", right=figures)
    for output in result.outputs:
        table.add_row(
            plain(output.name),
            status_text(output.status),
            *map(number, (output.max_abs_error, output.max_rel_error, output.relative_l2)),
            "-" if output.cosine is None else f"{output.cosine:.6f}",
            "-" if output.bad_fraction is None else f"{output.bad_fraction:.1%}",
            "-" if output.worst_index is None else str(list(output.worst_index)),
        )
    return table
