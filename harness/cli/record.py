"""`liteprobe record`."""

from __future__ import annotations

import click
from rich.console import Console

from ..inputs.subjects import InputOptions, load_subject
from ..jobs.runner import Batch, Job, JobRunner
from ..options import RunOptions
from ..oracle.expectations import Expectations
from ..oracle.golden import save_golden
from ..parity.coverage import Pieces, pieces_to_record
from ..reports.kinds import FileKind
from ..result import Report, Result
from ..text import printable
from . import common
from .outputs import Outputs
from .places import check_apart, check_output, is_stdout
from .running import conduct, files_read


@click.command("record")
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE", help="The golden to write, a .npz file.")
@common.input_options
@common.pieces_option
@common.device_options
@common.json_option
def command(
    model: str, output: str, options: InputOptions, pieces: str, run: RunOptions, json: str | None
) -> int:
    """Save MODEL's inputs, expected outputs and tolerances.

    `liteprobe check MODEL --golden FILE` then needs no reference, which spares a slow board.
    """
    outputs, output = Outputs(json), "/dev/stdout" if output == "-" else output
    check_output(output, FileKind.GOLDEN)
    reads = files_read(run, (), options)
    check_apart([output, *outputs.paths], reads)
    subject = load_subject(model, options)
    golden: dict[str, object] = {}
    lines: list[str] = []

    def record(expectations: Expectations) -> list[Result]:
        oracle = expectations.oracle()
        cut = [i for i in pieces_to_record(oracle, Pieces(pieces)) if oracle.interior.piece(i) is not None]
        save_golden(oracle, subject.model, output, cut)
        golden.update(path=output, model=model, samples=len(oracle), method=oracle.method, pieces=len(cut))
        lines.extend([*subject.notes, *oracle.notes])
        lines.append(f"wrote {output}: {len(oracle)} samples, {len(cut)} pieces, {oracle.method} tolerances")
        return []  # no backend ran

    def work(runner: JobRunner) -> Report:
        expectations = Expectations(subject, options, runner.host_agent())
        runner.run([Batch("record", [Job(model, (), lambda: record(expectations))], expectations.close)])
        report = runner.report([], ())
        report.environment["golden"] = golden
        return report

    def show(console: Console, report: Report) -> None:
        for line in lines:
            click.echo(printable(line), err=any(map(is_stdout, [output, *outputs.paths])))

    code = conduct(work, show, run, outputs, reads)
    return 0 if code == 3 else code  # with no result, nothing could pass
