"""`liteprobe devices`."""

from __future__ import annotations

import os

import click
from rich.console import Console

from ...bindings.files import write_atomically
from ...lowlevel.errors import UsageError
from ...lowlevel.identity import described, identity_of
from ..commands.devices import survey
from ..options import Options
from ..places import check_apart, check_writable
from ..reports.devices import show_devices
from ..result import Report
from . import flags
from .outputs import Outputs
from .running import conduct


@click.command("devices")
@flags.options(flags.BACKENDS, flags.DEVICE)
@flags.outputs(flags.JSON)
@click.option("--save-profile", metavar="FILE", help="Save what the GPU says of itself, for as=FILE.")
@click.option("-v", "--verbose", is_flag=True, help="List every extension.")
def command(options: Options, outputs: Outputs, save_profile: str | None, verbose: bool) -> int:
    """Show the libraries, drivers and extensions found, and try each backend on a tiny model."""

    def show(console: Console, report: Report) -> None:
        show_devices(console, report, verbose=verbose)
        if save_profile is not None:
            _save_profile(report, save_profile)

    if save_profile is not None:
        check_apart([save_profile, *outputs.paths], ())
        _check_replaceable(save_profile)
    return conduct(survey, show, options, outputs)


def _check_replaceable(path: str) -> None:
    check_writable(path)
    if os.path.isfile(path) and os.path.getsize(path):
        try:
            identity_of(os.path.abspath(path))
        except UsageError:
            raise UsageError(f"{path} exists and is no profile, so it is kept: name another file") from None


def _save_profile(report: Report, path: str) -> None:
    found, *others = report.environment.get("on", {None: report.environment}).values()
    if others or not found.get("opencl"):
        why = "a profile is of one device, so give --on once" if others else "no OpenCL device was found"
        raise UsageError(f"{path} wasn't written: {why}")
    renderer = next((device["renderer"] for device in found["gl"] if not device["software"]), "")
    write_atomically(path, f"{described(found['opencl'][0], renderer).profile()}\n".encode())
