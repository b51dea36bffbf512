"""`liteprobe check`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from ...lowlevel.errors import UsageError
from ..backends import USUAL, named_backends
from ..commands.check import check_subjects
from ..options import Options
from ..parity.precompiled import load_with_reference
from ..reports.checking import show_report
from ..result import file_of
from . import benchmark_flags, flags
from .outputs import Outputs
from .running import conduct


@click.command("check", cls=benchmark_flags.Command)
@click.argument("models", nargs=-1, metavar="MODEL...")
@flags.options(
    flags.BACKENDS,
    flags.INPUTS,
    flags.GOLDEN,
    flags.EXPECTED,
    flags.PIECES,
    flags.STRICT,
    flags.SANITIZE,
    flags.REFERENCE,
    flags.JOBS,
    flags.DEVICE,
)
@flags.outputs(flags.BASELINE, flags.REPORTS)
@click.option("-v", "--verbose", is_flag=True, help="Show every output's figures, and the drivers' stderr.")
@benchmark_flags.options
def command(
    models: tuple[str, ...], options: Options, outputs: Outputs, verbose: bool, **aliases: Any
) -> int:
    """Check that backends compute what MODEL should. A folder or a bundle stands for the models in it.

    Without -b, every available backend runs.
    """
    if not (sources := [*models, *filter(None, [aliases["graph"]])]):
        raise UsageError(
            "name a model or a folder: liteprobe check MODEL... (`liteprobe samples` fetches some)"
        )
    backends = named_backends([*options.backends, *benchmark_flags.backends(aliases)])
    options = replace(options, backends=backends, inputs=[*options.inputs, *benchmark_flags.inputs(aliases)])
    subjects = load_with_reference(sources, options.reference, options)
    outputs.spare(file_of(subject.model.name) for subject in subjects)
    return conduct(
        lambda runner: check_subjects(runner, subjects, outputs.baseline.lists if outputs.baseline else None),
        lambda console, report: show_report(
            console, report, verbose, not console.is_terminal, flags.for_data(options)
        ),
        options,
        outputs,
        len(subjects) * len(options.backends_or(USUAL)) + bool(options.expected),
    )
