"""`liteprobe record`."""

from __future__ import annotations

import click
from rich.console import Console

from ...bindings.files import STDOUT
from ..commands.record import record
from ..inputs.subjects import load_subject
from ..options import Options
from ..places import check_apart, check_output, is_stdout
from ..reports.kinds import FileKind
from ..result import Report
from ..text import printable
from . import flags
from .outputs import Outputs
from .running import conduct


@click.command("record")
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="The golden to write, a .npz file.")
@flags.options(flags.INPUTS, flags.PIECES, flags.DEVICE)
@flags.outputs(flags.JSON)
def command(model: str, output: str, options: Options, outputs: Outputs) -> int:
    """Save MODEL's inputs, expected outputs and tolerances.

    `liteprobe check MODEL --golden FILE` then needs no reference, which spares a slow board.
    """
    output = STDOUT if output == "-" else output
    check_output(output, FileKind.GOLDEN)
    check_apart([output, *outputs.paths], options.files)
    subject = load_subject(model, options)

    def show(console: Console, report: Report) -> None:
        for note in report.notes:
            click.echo(printable(note), err=any(map(is_stdout, [output, *outputs.paths])))

    code = conduct(lambda runner: record(runner, subject, output), show, options, outputs)
    return 0 if code == 3 else code  # with no result, nothing could pass
