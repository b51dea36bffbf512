"""`liteprobe devices`."""

from __future__ import annotations

from functools import partial

import click

from ..commands.devices import survey
from ..options import Options
from ..reports.devices import show_devices
from . import flags
from .outputs import Outputs
from .running import conduct


@click.command("devices")
@flags.options(flags.BACKENDS, flags.DEVICE)
@flags.outputs(flags.JSON)
@click.option("-v", "--verbose", is_flag=True, help="List every extension.")
def command(options: Options, outputs: Outputs, verbose: bool) -> int:
    """Show the libraries, drivers and extensions found, and try each backend on a tiny model."""
    return conduct(survey, partial(show_devices, verbose=verbose), options, outputs)
