"""`liteprobe bench`."""

from __future__ import annotations

import click

from ..reports import terminal
from ..reports.bench import show_bench
from ..run.bench import BenchOptions, bench_targets
from ..run.check import USUAL_BACKENDS
from ..run.subjects import InputOptions, load_targets
from . import common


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
@common.timeout_option
@common.output_options
@common.library_options
def command(
    models: tuple[str, ...],
    backends: tuple[str, ...],
    runs: int,
    seconds: float,
    cold: bool,
    profile: bool,
    options: InputOptions,
    timeout: float,
    outputs: common.Outputs,
) -> int:
    """Time MODEL on backends, side by side, and check that what was timed is right.

    Without -b, every available backend runs.
    """
    settings = BenchOptions(runs, seconds, cold, profile, timeout)
    targets = load_targets(models, options)
    with terminal.progress(len(targets) * len(backends or USUAL_BACKENDS)) as advance:
        report = bench_targets(targets, backends, options, settings, advance)
    outputs.write(report)
    show_bench(outputs.console, report)
    return report.exit_code
