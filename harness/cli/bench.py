"""`liteprobe bench`."""

from __future__ import annotations

import click

from ..commands.bench import BenchOptions, bench_subjects
from ..inputs.subjects import InputOptions
from ..options import USUAL_BACKENDS, RunOptions
from ..parity.precompiled import load_with_reference
from ..reports.bench import show_bench
from . import common
from .outputs import Outputs
from .running import conduct, files_read


@click.command("bench")
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@common.backend_option
@click.option("--runs", default=BenchOptions.runs, show_default=True, help="Timed runs of each backend.")
@click.option(
    "--seconds",
    default=BenchOptions.seconds,
    show_default=True,
    help="Stop at this much time of runs, if that is sooner.",
)
@click.option("--cold/--no-cold", default=True, help="Measure a start with empty caches.  [default: cold]")
@click.option("--profile", is_flag=True, help="Also time each kernel of cl.")
@common.input_options
@common.reference_option
@common.device_options
@common.output_options
def command(
    models: tuple[str, ...],
    backends: tuple[str, ...],
    runs: int,
    seconds: float,
    cold: bool,
    profile: bool,
    options: InputOptions,
    reference: str | None,
    run: RunOptions,
    outputs: Outputs,
) -> int:
    """Time MODEL on backends, side by side, and check that what was timed is right.

    Without -b, every available backend runs.
    """
    settings = BenchOptions(runs, seconds, cold, profile)
    subjects = load_with_reference(models, reference, options)
    return conduct(
        lambda runner: bench_subjects(runner, subjects, backends, options, settings),
        show_bench,
        run,
        outputs,
        [reference, *files_read(run, backends, options)],
        total=len(subjects) * len(backends or USUAL_BACKENDS),
    )
