"""The `liteprobe` command."""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import sys
from typing import NoReturn

import click

from ..problems import Interrupted, error_line, problem_of
from ..text import printable
from .tuning import starting

__all__ = ["main"]

# Each is the `command` of the module of that name. Listed here so that --help imports none of them.
_COMMANDS = {
    "devices": "Show the drivers and libraries found, and why a backend is missing.",
    "check": "Check that backends compute what a model should.",
    "fix": "Rewrite a model so that backends run it whole and right.",
    "bisect": "Name the op at fault and write a small reproducer.",
    "replay": "Run a reproducer's kernel on a driver, and judge it.",
    "record": "Save inputs and expected outputs, for `check --golden` elsewhere.",
    "conform": "Test a device without a model: an op sweep and driver checks.",
    "fuzz": "Look for faults with random graphs.",
    "diff": "Compare two JSON reports.",
    "bench": "Time backends, with the parity verdict beside each figure.",
    "samples": "Fetch the sample models and print their paths.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        with starting(with_agent=cmd_name == "check"):
            command: click.Command = importlib.import_module(f".{cmd_name}", __name__).command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit codes: 0 all is well, 1 something is wrong, 2 bad usage or file, 3 too little passed.",
)
@click.version_option(package_name="liteprobe")
def _liteprobe() -> None:
    """Tells whether TFLite models compute the right thing on this machine's GPU stack."""


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, _interrupt)
    for stream in (sys.stdout, sys.stderr):  # a name that the terminal can't encode is no reason to stop
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        code = _liteprobe.main(prog_name="liteprobe", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        code = 2
    except (click.Abort, KeyboardInterrupt):
        _leave(Interrupted(signal.SIGINT))
    except Interrupted as interruption:
        _leave(interruption)
    except Exception as error:
        if os.environ.get("LITEPROBE_DEBUG"):
            raise
        click.echo(printable(f"liteprobe: {error_line(*problem_of(error))}"), err=True)
        code = 2  # never 1, which would blame a backend
    sys.exit(code)


def _interrupt(number: int, frame: object) -> NoReturn:
    raise Interrupted(number)


def _leave(interruption: Interrupted) -> NoReturn:
    with contextlib.suppress(OSError):  # the terminal may be gone
        click.echo("liteprobe: interrupted", err=True)
        sys.stdout.flush()
    os._exit(interruption.exit_code)  # the agents are gone; don't wait for a thread that computes a reference
