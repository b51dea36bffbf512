"""Tables and progress for people."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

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

from ...lowlevel.words import shortened
from ..verdict.status import FAILURES, Blame, Status
from . import wording
from .matrix import is_case
from .result import Change, Report, Result
from .text import number, printable

_QUIET_SECONDS = 10  # between progress lines in a log
_MOST_INDICES, _MOST_FILES = 6, 3  # without -v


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
def progress(total: int | None) -> Iterator[Callable[[Result | str], None]]:
    """A bar on a terminal, and an occasional line in a log. A result moves it on, and other news doesn't."""
    console = make_console(stderr=True)
    counted = (BarColumn(), MofNCompleteColumn()) if total else ()
    columns = SpinnerColumn(), *counted, TimeElapsedColumn()
    latest = TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, latest, console=console, transient=True, disable=not console.is_terminal)
    task, last_line = bar.add_task("", total=total), time.monotonic()

    def advance(news: Result | str) -> None:
        nonlocal last_line
        if isinstance(news, Result):
            bar.advance(task)
            name = news.label if is_case(news) else os.path.basename(news.label)
            news = f"{name} on {news.column}: {news.status}"
        bar.update(task, description=printable(news))
        if not console.is_terminal and time.monotonic() - last_line > _QUIET_SECONDS:
            last_line = time.monotonic()
            count = f"[{bar.tasks[0].completed:.0f}/{total}] " if total else ""
            console.print(count + printable(news))

    with bar if console.is_terminal else contextlib.nullcontext():
        yield advance


def show_report(console: Console, report: Report, verbose: bool = False) -> None:
    for label, group in groupby(report.results, lambda result: result.label):
        results = list(group)
        console.print(plain(label, "bold"), soft_wrap=True)
        console.print(_results_table(results, verbose))
        _show_remarks(console, results)
        for result in results:
            show_fallback(console, result, verbose)
        _show_agreement(console, results, verbose)
        for result in results:
            if result.outputs and (verbose or result.status in FAILURES):
                console.print()
                indented(console, plain(f"On {result.column}:"))
                console.print(Padding(_outputs_table(result), (0, 0, 0, 2), expand=False))
            if result.log and verbose:
                indented(console, plain(f"log of {result.column}:\n{result.log}", "dim"))
            if result.stderr and (verbose or result.status in (Status.CRASH, Status.ERROR)):
                tail = result.stderr.splitlines()[0 if verbose else -8 :]
                indented(console, plain("\n".join([f"stderr of {result.column}:", *tail]), "dim"))
        console.print()
    if wrong := next(
        (
            result
            for result in report.results
            if result.status in (Status.FAIL, Status.CRASH)
            and not result.culprit
            and result.blame != Blame.MODEL
        ),
        None,
    ):
        console.print(
            plain(
                f"To find the op at fault: liteprobe bisect MODEL -b {_backend_flags(wrong)} --out DIR", "dim"
            )
        )
    elif refused := next((result for result in report.results if result.log), None):
        console.print(
            plain(f"To find the refused ops: liteprobe bisect MODEL -b {_backend_flags(refused)}", "dim")
        )
    show_ending(console, report)


def show_ending(console: Console, report: Report) -> None:
    for note in report.notes:
        console.print(plain(note, "yellow"), soft_wrap=True)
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
            plain(wording.ops_count(result), "yellow" if partial else ""),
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
        for remark in filter(None, (result.reason, *wording.remarks(result))):
            remarks.setdefault(remark, []).append(result.column)
    reasons, judged = {result.reason for result in results}, sum(bool(result.method) for result in results)
    for remark, backends in remarks.items():
        if remark not in reasons and len(backends) >= max(judged, 2):
            indented(console, plain(remark, "dim"))
        else:
            indented(console, plain(f"{', '.join(backends)}: {remark}", "" if remark in reasons else "dim"))


def show_fallback(console: Console, result: Result, verbose: bool = False) -> None:
    if not result.cpu_ops:
        return
    console.print()
    indented(console, plain(f"{result.column}: {wording.fallback(result)}", "yellow"))
    _show_op_groups(console, result.cpu_ops, verbose)


def show_refused_ops(console: Console, result: Result) -> None:
    for stops, heading in wording.REFUSED_HEADINGS.items():
        if entries := [entry for entry in result.refused_ops or () if entry["stops_build"] == stops]:
            console.print()
            indented(console, plain(f"{heading}:", "yellow"))
            _show_op_groups(console, entries)


def _show_op_groups(console: Console, entries: Sequence[dict[str, Any]], verbose: bool = False) -> None:
    table = make_table("ops", "at", "why")
    table.columns[0].max_width, table.columns[1].max_width = 36, 24
    for group in wording.op_groups(entries, None if verbose else _MOST_INDICES):
        table.add_row(plain(group.ops), plain(group.places), plain(group.why))
    console.print(Padding(table, (0, 0, 0, 2), expand=False))


def _show_agreement(console: Console, results: Sequence[Result], verbose: bool) -> None:
    """For the user's own data."""
    if not any(result.samples or result.backend == "expected" for result in results):
        return
    figures = ("top-1 agreement", "PSNR")
    table = make_table("backend", "output", *figures, right=figures)
    for result in results:
        for output in result.outputs:
            if output.psnr is not None:
                table.add_row(plain(result.column), plain(shortened(output.name)), *wording.agreement(output))
    console.print()
    count = max(result.samples or 0 for result in results)
    indented(console, plain(f"Against the reference{f', over {count:,} files' if count else ''}:"))
    console.print(Padding(table, (0, 0, 0, 2), expand=False))
    for result in results:
        if result.worst_files:
            indented(console, plain(f"The worst files on {result.column}:"))
            for entry in result.worst_files[: None if verbose else _MOST_FILES]:
                console.print(plain(f"    {entry['file']}: {wording.file_figures(entry)}"), soft_wrap=True)


def _outputs_table(result: Result) -> Table:
    figures = ("max abs", "max rel", "rel L2", "cosine", "bad")
    table = make_table("output", "status", *figures, "worst at", right=figures)
    for output in result.outputs:
        table.add_row(
            plain(shortened(output.name)),
            status_text(output.status),
            *map(number, (output.max_abs_error, output.max_rel_error, output.relative_l2)),
            "-" if output.cosine is None else f"{output.cosine:.6f}",
            "-" if output.bad_fraction is None else f"{output.bad_fraction:.1%}",
            "-" if output.worst_index is None else str(list(output.worst_index)),
        )
    return table


def _backend_flags(result: Result) -> str:
    return shlex.join([result.backend, *(("--on", result.on) if result.on else ())])
