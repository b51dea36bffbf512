"""`liteprobe conform`."""

from __future__ import annotations

import click

from ...lowlevel.errors import UsageError
from ..backends import SWEPT
from ..cases.selection import Selection, parse_shard
from ..commands.conform import conform, export, select
from ..conformance.driver_suite import planned
from ..options import Options
from ..reports.conformance import show_conformance
from . import flags
from .outputs import Outputs
from .running import conduct


@click.command("conform")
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
@click.option(
    "--export", "folder", metavar="DIR", help="Write the op cases as .tflite files and run nothing."
)
@flags.options(flags.BACKENDS, flags.TOLERANCES, flags.SANITIZE, flags.JOBS, flags.DEVICE)
@flags.outputs(flags.BASELINE, flags.REPORTS)
def command(
    suites: tuple[str, ...],
    filters: tuple[str, ...],
    quick: bool,
    shard: str,
    listing: bool,
    folder: str | None,
    options: Options,
    outputs: Outputs,
) -> int:
    """Find out what works on this device, what is refused and what is silently wrong.

    Without -b, the op sweep runs on xnnpack, gl, cl and webgpu.
    """
    if options.sanitize and "driver" in suites:
        raise UsageError("--sanitize replaces the driver, so it can't be used with --suite driver")
    suites = ("ops",) if folder or options.sanitize else suites or ("ops", "driver")
    cases, checks = select(suites, Selection(filters, quick, parse_shard(shard)))
    if listing or folder:
        for line in export(cases, folder) if folder and not listing else [*(c.id for c in cases), *checks]:
            click.echo(line)
        return 0
    plan = list(planned(options.backends, checks))
    total = len(cases) * len(options.backends_or(SWEPT)) + len(plan)
    return conduct(
        lambda runner: conform(runner, cases, plan, quick), show_conformance, options, outputs, total
    )
