"""`conform`'s report for the terminal."""

from __future__ import annotations

from collections import Counter

from rich.console import Console
from rich.text import Text

from ..result import Report
from ..text import printable
from .matrix import KINDS, MARKS, Support, failure_groups, is_case, support_matrix
from .terminal import indented, make_table, plain, show_ending, show_upgrades, status_text

_STYLES = {"right": "green", "wrong": "bold red", "refused": "yellow", "unproven": "yellow"}


def show_conformance(console: Console, report: Report) -> None:
    if matrix := support_matrix(report.results):
        for backend, support in matrix.items():
            _show_support(console, backend, support)
        console.print(plain(", ".join(f"{MARKS[kind]} {kind}" for kind in KINDS), "dim"))
        for backend, support in matrix.items():
            counts = (plain(f"{support.total[k]:,} {k}", _STYLES[k]) for k in KINDS if support.total[k])
            console.print(plain(f"{backend}: ") + Text(", ").join(counts))
        console.print()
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
    show_upgrades(console, report)
    show_ending(console, report)


def _show_support(console: Console, backend: str, support: Support) -> None:
    """Ops that were refused in every case would fill most of the table, so they are listed below it."""
    types, refused = support.types, []
    table = make_table(printable(backend), *types)
    table.padding = (0, 0)
    for op, row in support.rows.items():
        if all(set(counts) == {"refused"} for counts in row.values()):
            refused.append(op)
        else:
            table.add_row(op, *(_cell(row.get(name, Counter())) for name in types))
    console.print(table)
    if refused:
        console.print(plain(f"Refused in every case: {', '.join(refused)}", "yellow"))
    console.print()


def _cell(counts: Counter[str]) -> Text:
    return Text(" ").join(plain(f"{counts[k]}{MARKS[k]}", _STYLES[k]) for k in KINDS if counts[k])
