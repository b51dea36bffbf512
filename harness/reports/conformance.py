"""`conform`'s report for the terminal."""

from __future__ import annotations

from collections import Counter

from rich.console import Console
from rich.text import Text

from .matrix import KINDS, failure_groups, is_case, support_matrix
from .result import Report
from .terminal import indented, make_table, plain, show_ending, status_text

_STYLES = {"right": "green", "wrong": "bold red", "refused": "yellow", "unproven": "yellow"}


def show_conformance(console: Console, report: Report) -> None:
    if matrix := support_matrix(report.results):
        backends = list(next(iter(matrix.values())))
        table = make_table("op", *backends)
        for op, row in matrix.items():
            table.add_row(op, *(_cell(row[backend]) for backend in backends))
        table.add_section()
        table.add_row(
            "all", *(_cell(sum((row[b] for row in matrix.values()), Counter[str]())) for b in backends)
        )
        console.print(table, "")
    if groups := failure_groups(report.results):
        console.print(plain("Failures by likely cause", "bold"))
        for backend, cause, members in groups:
            console.print(plain(f"{backend}: {cause} ({len(members)})", "red"))
            indented(console, plain(f"{members[0].model}: {members[0].reason}"))
        console.print(plain("To get a case as a file: liteprobe conform --filter ID --export DIR\n", "dim"))
    if others := [result for result in report.results if not is_case(result)]:
        table = make_table("check", "backend", "status", "reason")
        for result in others:
            table.add_row(
                plain(result.model), plain(result.column), status_text(result.status), plain(result.reason)
            )
        console.print(table, "")
    for backend, device in report.environment["devices"].items():
        console.print(plain(f"{backend}: {device}", "dim"))
    show_ending(console, report)


def _cell(counts: Counter[str]) -> Text:
    return Text(", ").join(plain(f"{counts[kind]} {kind}", _STYLES[kind]) for kind in KINDS if counts[kind])
