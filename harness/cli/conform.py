"""`liteprobe conform`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from ...bindings.files import write_atomically
from ...lowlevel.errors import UsageError
from ..cases.case import Case
from ..cases.selection import Selection, all_cases, parse_shard
from ..conformance.driver_suite import check_ids, planned, run_checks
from ..conformance.sweep import SWEPT_BACKENDS, sweep
from ..inputs.subjects import InputOptions
from ..jobs.runner import JobRunner
from ..options import RunOptions
from ..reports.conformance import show_conformance
from ..result import Report
from . import common
from .outputs import Gate, Outputs
from .running import conduct, files_read


@click.command("conform")
@common.backend_option
@click.option(
    "--suite", "suites", multiple=True, type=click.Choice(["ops", "driver"]), help="[default: both]"
)
@click.option(
    "--filter",
    "filters",
    multiple=True,
    metavar="TEXT",
    help="Only ids that contain it; * is anything, $ the end. Or type=int8, for one type.",
)
@click.option("--quick", is_flag=True, help="A few cases per op, and fewer repeats.")
@click.option("--shard", default="1/1", metavar="I/N", help="The I-th of N parts, from 1.")
@click.option("--list", "listing", is_flag=True, help="Print the ids and run nothing.")
@click.option("--export", metavar="DIR", help="Write the op cases as .tflite files and run nothing.")
@click.option("--rtol", type=float, help="A relative tolerance in place of the derived one.")
@click.option("--atol", type=float, help="An absolute tolerance in place of the derived one.")
@common.run_options
@common.baseline_options
@common.output_options
def command(
    backends: tuple[str, ...],
    suites: tuple[str, ...],
    filters: tuple[str, ...],
    quick: bool,
    shard: str,
    listing: bool,
    export: str | None,
    rtol: float | None,
    atol: float | None,
    run: RunOptions,
    gate: Gate,
    outputs: Outputs,
) -> int:
    """Find out what works on this device, what is refused and what is silently wrong.

    Without -b, the op sweep runs on xnnpack, gl, cl and webgpu.
    """
    selection = Selection(filters, quick, parse_shard(shard))
    suites = ("ops",) if export else suites or ("ops", "driver")
    known = [case.id for case in all_cases() if case.quick or not quick] if "ops" in suites else []
    known += check_ids() if "driver" in suites else []
    if not any(map(selection.matches, known)):
        raise UsageError(f"no id matches {' or '.join(filters)}; `liteprobe conform --list` prints them all")
    checks = list(filter(selection, check_ids())) if "driver" in suites else []
    cases = selection.cases() if "ops" in suites else []
    if listing:
        click.echo("\n".join([*(case.id for case in cases), *checks]))
        return 0
    if export:
        _export(cases, export)
        return 0

    tolerances = InputOptions(rtol=rtol, atol=atol)
    plan = list(planned(backends or None, checks.__contains__))

    def work(runner: JobRunner) -> Report:
        specs = backends or runner.options.beside(SWEPT_BACKENDS)
        runner.keep_journal(specs, "conform", [case.id for case in cases], plan, quick, tolerances)
        results = sweep(runner, cases, specs, tolerances)
        if runner.cause is None:
            results += run_checks(runner, runner.new_agent(), plan, quick)
        return runner.report(results, backends)

    total = len(cases) * len(backends or run.beside(SWEPT_BACKENDS)) + len(plan)
    return conduct(work, show_conformance, run, outputs, files_read(run, backends), gate, total)


def _export(cases: Sequence[Case], folder: str) -> None:
    """Prints, for each file, the command that runs it on the case's own inputs."""
    for case in cases:
        model, ranges = case.make()
        path = os.path.join(folder, f"{case.op}-{case.variant.replace('/', '-')}.tflite")
        if os.path.isfile(path) and Path(path).read_bytes() not in (b"", model.data):
            raise UsageError(f"won't write over {path}: it isn't this case; give --export an empty folder")
        write_atomically(path, model.data)
        flags = [f"--range={model.inputs[i].name}={low:g},{high:g}" for i, (low, high) in ranges.items()]
        click.echo(shlex.join(["liteprobe", "check", path, f"--seed={case.seed}", *flags]))
