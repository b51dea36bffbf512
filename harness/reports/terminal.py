"""Tables and progress for people."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence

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

from ..baseline.upgrades import upgrades
from ..result import Change, LeftOp, Report, Result
from ..status import FAILURES, Status
from ..text import printable
from . import wording
from .matrix import is_case
from .overview import cell

_QUIET_SECONDS = 10  # between progress lines in a log
_MOST_INDICES = 6  # without -v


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
        table.add_column(plain(header), justify="right" if header in right else "left", overflow="fold")
    return table


def indented(console: Console, text: Text, depth: int = 2) -> None:
    for line in text.wrap(console, max(console.width - depth, 20)):
        line.rstrip()
        console.print(Text(" " * depth) + line)


class _LogHandler(logging.Handler):
    def __init__(self, show: Callable[[str], object]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        self._show(record.getMessage())


@contextlib.contextmanager
def showing_log(show: Callable[[str], object] | None = None) -> Iterator[None]:
    """Shows what the harness logs of its progress: by default, a line each on standard error."""
    console, logger = make_console(stderr=True), logging.getLogger("liteprobe.harness")
    handler = _LogHandler(show or (lambda news: console.print(plain(news, "dim"), soft_wrap=True)))
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def progress(total: int | None, output: Console) -> Iterator[Callable[[Result | str], None]]:
    """A bar on a terminal. Redirected `output` gets each result as it arrives; of a sweep, each failure."""
    console = make_console(stderr=True)
    counted = (BarColumn(), MofNCompleteColumn()) if total else ()
    columns = SpinnerColumn(), *counted, TimeElapsedColumn()
    latest = TextColumn("{task.description}", markup=False)
    bar = Progress(
        *columns,
        latest,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task, last_line = bar.add_task("", total=total), time.monotonic()
    absences: set[tuple[str, str]] = set()

    def log(result: Result) -> None:
        is_old = (result.column, result.reason) in absences
        if result.status == Status.UNAVAILABLE:
            absences.add((result.column, result.reason))
        reason = "" if is_old else " ".join(result.reason.split())
        line = ": ".join(filter(None, (f"{result.label} on {result.column}", cell(result), reason)))
        with contextlib.suppress(OSError):  # a reader that has left must not cost the run its reports
            print(printable(line), file=output.file, flush=True)

    def advance(news: Result | str) -> None:
        nonlocal last_line
        if isinstance(news, Result):
            bar.advance(task)
            if not output.is_terminal and (news.status in FAILURES or not is_case(news)):
                log(news)
                last_line = time.monotonic()
            name = news.label if is_case(news) else os.path.basename(news.label)
            news = f"{name} on {news.column}: {news.status}"
        bar.update(task, description=printable(news))
        if not console.is_terminal and time.monotonic() - last_line > _QUIET_SECONDS:
            last_line = time.monotonic()
            count = f"[{bar.tasks[0].completed:.0f}/{total}] " if total else ""
            console.print(count + printable(news))

    with bar if console.is_terminal else contextlib.nullcontext(), showing_log(advance):
        yield advance


def show_missing_gpus(console: Console, report: Report) -> None:
    """It goes before all else, since the passes that follow are only the CPU's."""
    for phone, results in report.without_gpu.items() if report.complete else ():
        console.print(plain(f"No GPU backend ran on {phone}, so this says nothing of its GPU.", "bold red"))
        for backend, reason in {result.backend: result.reason for result in results}.items():
            indented(console, plain(f"{backend}: {reason}"))
        console.print()


def show_ending(console: Console, report: Report) -> None:
    for note in report.notes:
        console.print(plain(note, "yellow"), soft_wrap=True)
    if report.changes is not None:
        show_changes(console, report.changes, "the baseline")
    console.print(plain(report.summary(), "bold green" if report.ok else "bold red"))


def show_upgrades(console: Console, report: Report) -> None:
    for upgrade in upgrades(report.results):
        _list_changes(console, upgrade.changes)
        console.print(plain(upgrade.summary), soft_wrap=True)


def show_changes(console: Console, changes: Sequence[Change], against: str) -> None:
    _list_changes(console, changes)
    worse = sum(change.regression for change in changes)
    console.print(f"Against {against}: {worse} worse, {len(changes) - worse} otherwise changed.")


def _list_changes(console: Console, changes: Sequence[Change]) -> None:
    for change in sorted(changes, key=lambda change: change.regression):
        text = f"{change.model} on {change.column}: {change.description}"
        console.print(plain(text, "red" if change.regression else "yellow"), soft_wrap=True)


def show_fallback(console: Console, result: Result, verbose: bool = False) -> None:
    if not result.fallback.cpu_ops:
        return
    console.print()
    indented(console, plain(f"{result.column}: {wording.fallback(result)}", "yellow"))
    _show_op_groups(console, result.fallback.cpu_ops, verbose)


def show_refused_ops(console: Console, result: Result) -> None:
    for stops, heading in wording.REFUSED_HEADINGS.items():
        if entries := [entry for entry in result.refused_ops or () if entry.stops_build == stops]:
            console.print()
            indented(console, plain(f"{heading}:", "yellow"))
            _show_op_groups(console, entries)


def _show_op_groups(console: Console, entries: Sequence[LeftOp], verbose: bool = False) -> None:
    table = make_table("ops", "at", "why")
    table.columns[0].max_width, table.columns[1].max_width = 36, 24
    for group in wording.op_groups(entries, None if verbose else _MOST_INDICES):
        table.add_row(plain(group.ops), plain(group.places), plain(group.why))
    console.print(Padding(table, (0, 0, 0, 2), expand=False))
