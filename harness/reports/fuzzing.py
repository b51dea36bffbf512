"""`fuzz`'s report for the terminal."""

from __future__ import annotations

from rich.console import Console

from ..result import Report
from ..status import FAILURES
from .terminal import indented, plain, show_ending, status_text


def show_fuzzing(console: Console, report: Report) -> None:
    faults = [result for result in report.findings if result.status in FAILURES]
    for result in faults:
        hits = f", in {result.fuzz.hits} graph(s)" if result.fuzz.hits else ""
        title = plain(f"{result.model} on {result.column}: ", "bold")
        console.print(title + status_text(result.status) + plain(hits), soft_wrap=True)
        indented(console, plain(result.reason))
        cause = [] if result.known_fault or not result.cause else [f"likely cause: {result.cause}"]
        for note in (*cause, *result.notes):
            indented(console, plain(note, "dim"))
        if result.reproducer:
            console.print(plain(f"  reproducer: {result.reproducer}", "dim"), soft_wrap=True)
    if faults:
        console.print()
    if faults and not any(result.reproducer for result in faults):
        console.print(plain("For reproducers, run it again with --out DIR.", "dim"))
    for result in report.findings:
        if result.status not in FAILURES:
            device = f" ({result.device})" if result.device else ""
            console.print(plain(f"{result.column}{device}: {result.reason}"), soft_wrap=True)
    show_ending(console, report)
