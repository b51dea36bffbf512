"""`liteprobe bisect`."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from ...lowlevel.errors import UsageError
from ..inputs.subjects import InputOptions, load_subject
from ..jobs.runner import Batch, Job, JobRunner
from ..options import RunOptions
from ..oracle.expectations import Expectations
from ..reduce import reproducer
from ..reduce.culprits import bisect_subject
from ..reports import terminal
from ..result import Report, Result
from ..status import FAILURES, Status
from ..text import number
from . import common
from .outputs import Outputs
from .places import check_apart, check_writable
from .running import conduct, files_read


@click.command("bisect")
@click.argument("model")
@common.backend_option
@click.option("-o", "--out", metavar="DIR", help="Shrink the fault and write a reproducer into this folder.")
@click.option("--layers", is_flag=True, help="Also run each op alone, and list its error and allowance.")
@common.input_options
@common.device_options
@common.output_options
def command(
    model: str,
    backends: tuple[str, ...],
    out: str | None,
    layers: bool,
    options: InputOptions,
    run: RunOptions,
    outputs: Outputs,
) -> int:
    """Name the op that makes MODEL fail, crash, hang or be refused, and write a small reproducer."""
    if len(backends) != 1:
        raise UsageError("bisect takes one backend: liteprobe bisect MODEL -b SPEC --out DIR")
    if out is not None and len(run.remotes) > 1:
        raise UsageError("--out holds the reproducer of one device: give one --on")
    subject, log = load_subject(model, options), terminal.make_console(stderr=True)
    reads = files_read(run, backends, options)
    if out is not None:
        reproducer.check_folder(out, subject.model)
        check_writable(os.path.join(out, "README.md"))
        check_apart([*map(str, reproducer.our_files(Path(out))), *outputs.paths], reads)

    def tell(news: str) -> None:
        log.print(terminal.plain(news, "dim"))

    def work(runner: JobRunner) -> Report:
        agent, expectations = runner.new_agent(), Expectations(subject, options, runner.host_agent())
        search = partial(bisect_subject, agent, backends[0], expectations, options, out, layers, tell)
        job = Job(subject.model.name, backends, search, subject.signature)
        return runner.report(runner.run([Batch("bisect", [job], expectations.close)]), backends)

    def show(console: Console, report: Report) -> None:
        for result in report.findings:
            _show(console, result, run.timeout)

    return conduct(work, show, run, outputs, reads)


def _show(console: Console, result: Result, timeout: float) -> None:
    if result.layers:
        console.print(_layers_table(result.layers))
    title = terminal.plain(f"{result.label} on {result.column}: ", "bold")
    console.print(title + terminal.status_text(result.status), soft_wrap=True)
    terminal.indented(console, terminal.plain(result.reason or "every output is within tolerance"))
    searched = result.status in (*FAILURES, Status.UNSUPPORTED)
    for note in result.notes if searched else [*result.notes, "there is nothing to bisect"]:
        terminal.indented(console, terminal.plain(note, "dim"))
    terminal.show_fallback(console, result)
    terminal.show_refused_ops(console, result)
    if result.reproducer:
        again = reproducer.repeat_command(
            result.backend, timeout, os.path.dirname(result.reproducer), result.on
        )
        console.print(terminal.plain(f"Wrote a reproducer. To repeat it: {again}"), soft_wrap=True)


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
