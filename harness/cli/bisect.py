"""`liteprobe bisect`."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

import click

from ...lowlevel.errors import UsageError
from ..commands.bisect import bisect
from ..inputs.subjects import load_subject
from ..options import Options
from ..places import check_apart, check_writable
from ..reduce import reproducer
from ..reports.bisecting import show_bisection
from . import flags
from .outputs import Outputs
from .running import conduct


@click.command("bisect")
@click.argument("model")
@click.option("-o", "--out", metavar="DIR", help="Shrink the fault and write a reproducer into this folder.")
@click.option("--layers", is_flag=True, help="Also run each op alone, and list its error and tolerance.")
@flags.options(flags.BACKENDS, flags.INPUTS, flags.DEVICE)
@flags.outputs(flags.REPORTS)
def command(model: str, out: str | None, layers: bool, options: Options, outputs: Outputs) -> int:
    """Name the op that makes MODEL fail, crash, hang or be refused, and write a small reproducer."""
    if len(options.backends) != 1:
        raise UsageError("bisect takes one backend: liteprobe bisect MODEL -b SPEC --out DIR")
    if out is not None and len(options.remotes) > 1:
        raise UsageError("--out holds the reproducer of one device: give one --on")
    subject = load_subject(model, options)
    if out is not None:
        reproducer.check_folder(out, subject.model)
        check_writable(os.path.join(out, "README.md"))
        check_apart([*map(str, reproducer.our_files(Path(out))), *outputs.paths], options.files)
    show = partial(show_bisection, timeout=options.timeout)
    return conduct(lambda runner: bisect(runner, subject, out, layers), show, options, outputs)
