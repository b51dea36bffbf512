"""`bisect`'s report for the terminal."""

from __future__ import annotations

import os
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from ...bindings.system import join_command
from ..kernels.recording import SCRIPT
from ..kernels.reproducer import FOLDER
from ..reduce.reproducer import repeat_command
from ..result import Layer, Report
from ..status import FAILURES, Status
from ..text import number
from .terminal import indented, make_table, plain, show_fallback, show_refused_ops, status_text


def show_bisection(console: Console, report: Report, timeout: float) -> None:
    for result in report.findings:
        if result.layers:
            console.print(_layers_table(result.layers))
        title = plain(f"{result.label} on {result.column}: ", "bold")
        console.print(title + status_text(result.status), soft_wrap=True)
        indented(console, plain(result.reason or "every output is within tolerance"))
        searched = result.status in (*FAILURES, Status.UNSUPPORTED)
        for note in result.notes if searched else [*result.notes, "there is nothing to bisect"]:
            indented(console, plain(note, "dim"))
        show_fallback(console, result)
        show_refused_ops(console, result)
        if result.reproducer:
            folder = os.path.dirname(result.reproducer)
            again = repeat_command(result.backend, timeout, folder, result.on)
            console.print(plain(f"Wrote a reproducer. To repeat it: {again}"), soft_wrap=True)
            if os.path.exists(os.path.join(kernel := os.path.join(folder, FOLDER), SCRIPT)):
                again = join_command(
                    ["liteprobe", "replay", kernel, *(["--on", result.on] if result.on else [])]
                )
                console.print(plain(f"To repeat its kernel alone: {again}"), soft_wrap=True)


def show_replay(console: Console, report: Report) -> None:
    for result in report.findings:
        where = " @ ".join(filter(None, (result.device or result.backend, result.on)))
        title = plain(f"{result.label} on {where}: ", "bold")
        console.print(title + status_text(result.status), soft_wrap=True)
        indented(console, plain(result.reason))


def _layers_table(layers: Sequence[Layer]) -> Table:
    headers = ("error", "tolerance", "ratio")
    table = make_table("index", "op", *headers, "status", right=("index", *headers))
    for layer in layers:
        figures = map(number, (layer.error, layer.allowance, layer.ratio))
        table.add_row(str(layer.index), plain(layer.op), *figures, status_text(layer.status))
    return table
