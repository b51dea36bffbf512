"""`liteprobe fuzz`."""

from __future__ import annotations

import os

import click

from ...lowlevel.errors import UsageError
from ..conformance.sweep import SWEPT_BACKENDS
from ..fuzzing.campaign import FuzzOptions, fuzz
from ..options import RunOptions
from ..reports.fuzzing import show_fuzzing
from . import common
from .outputs import Gate, Outputs
from .places import check_writable
from .running import conduct, files_read

_USUAL_SECONDS = 60
_USUAL_TIMEOUT = 60.0  # the graphs are small, and tracing a hang takes this long several times over


@click.command("fuzz", context_settings={"default_map": {"timeout": _USUAL_TIMEOUT}})
@common.backend_option
@click.option("--seconds", type=float, metavar="S", help="Start no graph after this long.  [default: 60]")
@click.option("--cases", type=int, metavar="N", help="Stop after this many graphs on each backend.")
@click.option("--seed", default=0, show_default=True, help="The same seed gives the same graphs.")
@click.option("-o", "--out", metavar="DIR", help="Write a reproducer for each fault below this folder.")
@common.run_options
@common.baseline_options
@common.output_options
def command(
    backends: tuple[str, ...],
    seconds: float | None,
    cases: int | None,
    seed: int,
    out: str | None,
    run: RunOptions,
    gate: Gate,
    outputs: Outputs,
) -> int:
    """Look for faults with random graphs. Each is confirmed, shrunk and grouped with others like it.

    Without -b, it runs on xnnpack, gl, cl and webgpu.
    """
    if run.require_full_delegation:
        raise UsageError("fuzz tries ops that a backend may refuse, so it can't --require-full-delegation")
    if seconds is None and cases is None:
        seconds = _USUAL_SECONDS
    options = FuzzOptions(seconds, cases, seed, out)
    if out is not None and len(run.remotes) > 1:
        raise UsageError("--out holds the reproducers of one device: give one --on")
    if out is not None:
        check_writable(os.path.join(out, "README.md"))
    return conduct(
        lambda runner: runner.report(
            fuzz(runner, backends or runner.options.beside(SWEPT_BACKENDS), options), backends
        ),
        show_fuzzing,
        run,
        outputs,
        files_read(run, backends),
        gate,
        total=None,
    )
