"""`liteprobe check`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from ...lowlevel.errors import UsageError
from ..reports import terminal
from ..run.check import OPTIONAL_BACKENDS, USUAL_BACKENDS, RunOptions, check_targets, named_backends
from ..run.subjects import InputOptions, load_targets
from . import benchmark_flags, common


@click.command("check", cls=benchmark_flags.Command)
@click.argument("models", nargs=-1, metavar="MODEL...")
@common.backend_option
@common.input_options
@click.option("--golden", metavar="FILE", help="Inputs and expected outputs from `liteprobe record`.")
@common.run_options
@common.baseline_options
@common.output_options
@click.option("-v", "--verbose", is_flag=True, help="Show every output's figures, and the drivers' stderr.")
@common.library_options
@benchmark_flags.options
def command(
    models: tuple[str, ...],
    backends: tuple[str, ...],
    options: InputOptions,
    golden: str | None,
    run: RunOptions,
    gate: common.Gate,
    outputs: common.Outputs,
    verbose: bool,
    graph: str | None,
    **aliases: Any,
) -> int:
    """Check that backends compute what MODEL should. A folder stands for the models in it.

    Without -b, every available backend runs.
    """
    sources = [*models, *filter(None, [graph])]
    if not sources:
        raise UsageError(
            "name a model or a folder: liteprobe check MODEL... (`liteprobe samples` fetches some)"
        )
    backends = named_backends([*backends, *benchmark_flags.backends(aliases)])
    options = replace(options, inputs=[*options.inputs, *benchmark_flags.inputs(aliases)])
    targets = load_targets(sources, options)
    total = len(targets) * len(backends or USUAL_BACKENDS) + len(OPTIONAL_BACKENDS) * (not backends)
    with terminal.progress(total) as advance:
        report = check_targets(targets, backends, options, run, golden, advance)
    gate.apply(report)
    outputs.write(report)
    terminal.show_report(outputs.console, report, verbose)
    return report.exit_code
