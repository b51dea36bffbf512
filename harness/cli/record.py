"""`liteprobe record`."""

from __future__ import annotations

import click

from ..reports.result import Report
from ..reports.text import printable
from ..run.check import Reference, RunOptions
from ..run.subjects import InputOptions, load_target
from ..verdict import save_golden
from . import common


@click.command("record")
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="The golden to write, a .npz file.")
@common.input_options
@common.timeout_option
@common.json_option
@common.library_options
def command(model: str, output: str, options: InputOptions, timeout: float, json: str | None) -> int:
    """Save MODEL's inputs, expected outputs and tolerances.

    `liteprobe check MODEL --golden FILE` then needs no reference, which spares a slow board.
    """
    outputs = common.Outputs(json)
    common.check_writable(output)
    target = load_target(model, options)
    with Reference(target, options, RunOptions(timeout).timeout) as reference:
        oracle = reference.oracle()
        save_golden(oracle, target.model, output)
        golden = {"path": output, "model": model, "samples": len(oracle), "method": oracle.method}
        notes = [*target.notes, *oracle.notes]
    outputs.write(Report([], environment={"golden": golden}))  # no backend ran, so there is no result
    for line in (*notes, f"wrote {output}: {golden['samples']} samples, {golden['method']} tolerances"):
        click.echo(printable(line), err=json == "-")
    return 0
