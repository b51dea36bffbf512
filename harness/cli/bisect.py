"""`liteprobe bisect`."""

from __future__ import annotations

import os
from typing import Any

import click
from rich.table import Table

from ...lowlevel.errors import UsageError
from ..bisect import bisect
from ..reports import terminal
from ..reports.result import FAILURES, Report
from ..reports.text import number
from ..run.bisect.reproducer import repeat_command
from ..run.check import RunOptions
from ..run.subjects import InputOptions, load_target
from . import common


@click.command("bisect")
@click.argument("model")
@common.backend_option
@click.option("-o", "--out", metavar="DIR", help="Shrink the fault and write a reproducer into this folder.")
@click.option("--layers", is_flag=True, help="Also run each op alone, and list its error and allowance.")
@common.input_options
@common.timeout_option
@common.output_options
@common.library_options
def command(
    model: str,
    backends: tuple[str, ...],
    out: str | None,
    layers: bool,
    options: InputOptions,
    timeout: float,
    outputs: common.Outputs,
) -> int:
    """Name the op that makes MODEL fail, crash or hang on a backend, and write a small reproducer."""
    if len(backends) != 1:
        raise UsageError("bisect takes one backend: liteprobe bisect MODEL -b SPEC --out DIR")
    log, console = terminal.make_console(stderr=True), outputs.console
    result = bisect(
        load_target(model, options),
        backends[0],
        out,
        options=options,
        layers=layers,
        timeout=RunOptions(timeout).timeout,
        progress=lambda news: log.print(terminal.plain(news, "dim")),
    )
    report = Report([result], backends)
    outputs.write(report)
    if result.layers:
        console.print(_layers_table(result.layers))
    title = terminal.plain(f"{result.label} on {result.backend}: ", "bold")
    console.print(title + terminal.status_text(result.status), soft_wrap=True)
    terminal.indented(console, terminal.plain(result.reason or "every output is within tolerance"))
    for note in result.notes if result.status in FAILURES else [*result.notes, "there is nothing to bisect"]:
        terminal.indented(console, terminal.plain(note, "dim"))
    if result.reproducer:
        again = repeat_command(result.backend, timeout, os.path.dirname(result.reproducer))
        console.print(terminal.plain(f"Wrote a reproducer. To repeat it: {again}"), soft_wrap=True)
    return report.exit_code


def _layers_table(layers: list[dict[str, Any]]) -> Table:
    figures = ("error", "allowance", "ratio")
    table = terminal.make_table("index", "op", *figures, "status", right=("index", *figures))
    for layer in layers:
        table.add_row(
            str(layer["index"]),
            terminal.plain(layer["op"]),
            *(number(layer[key]) for key in figures),
            terminal.status_text(layer["status"]),
        )
    return table
