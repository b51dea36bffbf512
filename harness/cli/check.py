"""`liteprobe check`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from ...lowlevel.errors import UsageError
from ..commands.check import CheckOptions, check_subjects
from ..inputs.datasets import files_in
from ..inputs.subjects import InputOptions
from ..options import USUAL_BACKENDS, RunOptions, named_backends
from ..parity.precompiled import load_with_reference
from ..reports.checking import show_report
from ..result import file_of
from . import benchmark_flags, common
from .outputs import Gate, Outputs
from .running import conduct, files_read


@click.command("check", cls=benchmark_flags.Command)
@click.argument("models", nargs=-1, metavar="MODEL...")
@common.backend_option
@common.input_options
@click.option("--golden", metavar="FILE", help="Inputs and expected outputs from `liteprobe record`.")
@click.option(
    "--expected",
    multiple=True,
    metavar="[NAME=]PATH",
    help="The source framework's outputs for the files of --input, to check the conversion.",
)
@common.pieces_option
@click.option("--strict", is_flag=True, help="Exit with 1 on any result but a pass that proves every op.")
@common.reference_option
@common.run_options
@common.baseline_options
@common.output_options
@click.option("-v", "--verbose", is_flag=True, help="Show every output's figures, and the drivers' stderr.")
@benchmark_flags.options
def command(
    models: tuple[str, ...],
    backends: tuple[str, ...],
    options: InputOptions,
    golden: str | None,
    expected: tuple[str, ...],
    pieces: str,
    strict: bool,
    reference: str | None,
    run: RunOptions,
    gate: Gate,
    outputs: Outputs,
    verbose: bool,
    graph: str | None,
    **aliases: Any,
) -> int:
    """Check that backends compute what MODEL should. A folder or a bundle stands for the models in it.

    Without -b, every available backend runs.
    """
    sources = [*models, *filter(None, [graph])]
    if not sources:
        raise UsageError(
            "name a model or a folder: liteprobe check MODEL... (`liteprobe samples` fetches some)"
        )
    backends = named_backends([*backends, *benchmark_flags.backends(aliases)])
    options = replace(options, inputs=[*options.inputs, *benchmark_flags.inputs(aliases)])
    subjects = load_with_reference(sources, reference, options)
    total = len(subjects) * len(backends or run.beside(USUAL_BACKENDS))
    settings = CheckOptions(
        golden, pieces=pieces, strict=strict, expected=[common.named_file(text) for text in expected]
    )
    reads = [name for _, path in settings.expected for name in files_in(path, [])]
    reads += [file_of(subject.model.name) for subject in subjects]
    return conduct(
        lambda runner: check_subjects(runner, subjects, backends, options, settings, gate.expects),
        lambda console, report: show_report(console, report, verbose, streamed=not console.is_terminal),
        run,
        outputs,
        [golden, reference, *reads, *files_read(run, backends, options)],
        gate,
        total + bool(expected),
    )
