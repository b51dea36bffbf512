"""`fix`'s report for the terminal: what was changed and why, and each backend before and after."""

from __future__ import annotations

from rich.console import Console

from ..result import Report, Result
from ..status import Status
from . import overview, wording
from .checking import show_report
from .terminal import indented, make_table, plain, show_ending, show_fallback, status_text

_SLOWER = 1.25  # beyond the noise of a few runs


def show_fix(console: Console, report: Report, out: str, verbose: bool) -> None:
    if report.rewrites is None or verbose:  # no file was written
        show_report(console, report, verbose)
    if report.rewrites is None:
        return
    for rewrite in report.rewrites:
        console.print(
            plain(rewrite.rule, "bold") + plain(f", {wording.rewritten_ops(rewrite)}: {rewrite.why}"),
            soft_wrap=True,
        )
        indented(console, plain(rewrite.summary, "dim"))
        if rewrite.condition:
            indented(console, plain(wording.condition(rewrite), "yellow"))
    for result in report.results:
        if result.status != Status.PASS:
            console.print(plain(f"Still {result.status} on {result.column}: {result.reason}"), soft_wrap=True)
        show_fallback(console, result, verbose)
    names = overview.short_names(report.results)
    table = make_table(*(["model"] if len(names) > 1 else []), "backend", "before", "after")
    for result in report.results:
        before, after = wording.before_and_after(result)
        cells = plain(result.column), plain(before), plain(after, str(status_text(result.status).style))
        table.add_row(*([plain(names[result.label])] if len(names) > 1 else []), *cells)
    console.print("", table)
    for result in filter(_is_slower, report.results):
        words = (
            f"On {result.column} the source is right too, and faster: small ops cost a GPU more than a CPU."
        )
        console.print(plain(words, "yellow"), soft_wrap=True)
    exactly = "in float64 and " if report.proved_in_float64 else ""
    proved = f"proved equal to its source {exactly}on TFLite's own kernels"
    console.print(
        plain(f"Wrote {out}: {proved if report.rewrites else 'a copy, with no change'}."), soft_wrap=True
    )
    show_ending(console, report)


def _is_slower(result: Result) -> bool:
    before = result.before.median_ms if result.before else None
    after = result.timing.median_ms if result.timing else None
    return bool(before and after and after > _SLOWER * before)
