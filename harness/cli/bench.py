"""`liteprobe bench`."""

from __future__ import annotations

from typing import Any

import click

from ..backends import USUAL
from ..commands.bench import bench_subjects
from ..options import Options
from ..parity.precompiled import load_with_reference
from ..reports.bench import show_bench
from ..timing import BenchOptions
from . import flags
from .outputs import Outputs
from .running import conduct


@click.command("bench")
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@flags.options(flags.BACKENDS, flags.INPUTS, flags.REFERENCE, flags.DEVICE)
@click.option("--runs", default=BenchOptions.runs, show_default=True, help="Timed runs of each backend.")
@click.option(
    "--seconds",
    default=BenchOptions.seconds,
    show_default=True,
    help="Stop at this much time of runs, if that is sooner.",
)
@click.option("--cold/--no-cold", default=True, help="Measure a start with empty caches.  [default: cold]")
@click.option("--profile", is_flag=True, help="Also time each kernel of cl.")
@flags.outputs(flags.REPORTS)
def command(models: tuple[str, ...], options: Options, outputs: Outputs, **timing: Any) -> int:
    """Time MODEL on backends, side by side, and check that what was timed is right.

    Without -b, every available backend runs.
    """
    settings, subjects = BenchOptions(**timing), load_with_reference(models, options.reference, options)
    total = len(subjects) * len(options.backends_or(USUAL))
    return conduct(
        lambda runner: bench_subjects(runner, subjects, settings), show_bench, options, outputs, total
    )
