"""`liteprobe replay`."""

from __future__ import annotations

from dataclasses import replace

import click

from ..commands.replay import replay
from ..kernels.replay import ReplayDriver, read_folder
from ..options import Options
from ..reports.bisecting import show_replay
from . import flags
from .outputs import Outputs
from .running import conduct


@click.command("replay")
@click.argument("folder")
@click.option(
    "--device",
    metavar="NAME",
    help="Part of a driver's name, such as rusticl.  [default: the capture's, else the first GPU]",
)
@click.option("--no-optimize", is_flag=True, help="Turn the driver's optimizer off.")
@flags.options(flags.SANITIZE, flags.TARGETS)
@flags.outputs(flags.JSON)
def command(folder: str, device: str | None, no_optimize: bool, options: Options, outputs: Outputs) -> int:
    """Run the kernel in FOLDER, which `bisect --out` or `fuzz --out` wrote, and judge its result."""
    api, files = read_folder(folder)
    driver = replace(ReplayDriver.named(api, device), optimize=not no_optimize)
    return conduct(lambda runner: replay(runner, folder, api, files, driver), show_replay, options, outputs)
