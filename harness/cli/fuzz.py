"""`liteprobe fuzz`."""

from __future__ import annotations

import os

import click

from ...lowlevel.errors import UsageError
from ..commands.fuzz import fuzz
from ..fuzzing.campaign import FuzzOptions
from ..options import Options
from ..places import check_writable
from ..reports.fuzzing import show_fuzzing
from . import flags
from .outputs import Outputs
from .running import conduct

_USUAL_SECONDS = 60
_USUAL_TIMEOUT = 60.0  # the graphs are small, and tracing a hang takes this long several times over


@click.command("fuzz", context_settings={"default_map": {"timeout": _USUAL_TIMEOUT}})
@click.option("--seconds", type=float, metavar="S", help="Start no graph after this long.  [default: 60]")
@click.option("--cases", type=int, metavar="N", help="Stop after this many graphs on each backend.")
@click.option("--seed", default=0, show_default=True, help="The same seed gives the same graphs.")
@click.option("-o", "--out", metavar="DIR", help="Write a reproducer for each fault below this folder.")
@flags.options(flags.BACKENDS, flags.SANITIZE, flags.JOBS, flags.DEVICE)
@flags.outputs(flags.BASELINE, flags.REPORTS)
def command(
    seconds: float | None, cases: int | None, seed: int, out: str | None, options: Options, outputs: Outputs
) -> int:
    """Look for faults with random graphs. Each is confirmed, shrunk and grouped with others like it.

    Without -b, it runs on xnnpack, gl, cl and webgpu.
    """
    if options.require_full_delegation:
        raise UsageError("fuzz tries ops that a backend may refuse, so it can't --require-full-delegation")
    settings = FuzzOptions(_USUAL_SECONDS if seconds is None and cases is None else seconds, cases, seed, out)
    if out is not None and len(options.remotes) > 1:
        raise UsageError("--out holds the reproducers of one device: give one --on")
    if out is not None:
        check_writable(os.path.join(out, "README.md"))
    return conduct(lambda runner: fuzz(runner, settings), show_fuzzing, options, outputs, total=None)
