"""`liteprobe fix`."""

from __future__ import annotations

import click

from ..commands.fix import FixRequest, fix_models
from ..options import Options
from ..places import check_apart
from ..reports.fixing import show_fix
from ..result import file_of
from . import flags
from .outputs import Outputs
from .running import conduct

_JOBS = {key: flags.JOBS[key] for key in ("jobs", "require_full_delegation")}


@click.command("fix")
@click.argument("model")
@click.option("-o", "--out", required=True, metavar="FILE", help="Where the fixed model or bundle goes.")
@flags.options(flags.BACKENDS, flags.INPUTS, flags.GOLDEN, flags.PIECES, flags.STRICT, _JOBS, flags.DEVICE)
@flags.outputs(flags.REPORTS)
@click.option("-v", "--verbose", is_flag=True, help="Show every output's figures, and the drivers' stderr.")
def command(model: str, out: str, options: Options, outputs: Outputs, verbose: bool) -> int:
    """Rewrite MODEL so that the backends run it whole and right, and prove the result equal.

    The results and the exit code are those of checking the new file.
    """
    request = FixRequest.of(model, out, options)
    check_apart([out, *outputs.paths], [file_of(model)])
    return conduct(
        lambda runner: fix_models(runner, request),
        lambda console, report: show_fix(console, report, out, verbose),
        options,
        outputs,
        None,
    )
