"""`liteprobe diff`."""

from __future__ import annotations

import click

from ..baseline.diff import diff, environment_changes, read_report, unshared_backends
from ..reports import terminal
from . import flags
from .outputs import Outputs


@click.command("diff")
@click.argument("first", metavar="A.json")
@click.argument("second", metavar="B.json")
@flags.outputs(flags.JSON)
def command(first: str, second: str, outputs: Outputs) -> int:
    """Show what changed from report A to report B.

    Exits with 1 if anything got worse, as a new failure or a lost backend is, and with 3 if B was cut short
    or they have no result in common.
    """
    outputs.spare([first, second])
    before, after = read_report(first), read_report(second)
    after.changes, shared = diff(before, after)
    errors = outputs.write(after)
    console = outputs.console
    if rows := environment_changes(before.environment, after.environment):
        table = terminal.make_table("environment", "A", "B")
        for row in rows:
            table.add_row(*(terminal.plain("-" if cell is None else cell) for cell in row))
        console.print(table, "")
    terminal.show_changes(console, after.changes, f"A, over {shared} shared results")
    for name, report in zip("AB", (before, after), strict=True):
        if not report.complete:
            console.print(f"{name} is from a run that was cut short.")
    for name, backends in zip("AB", unshared_backends(before, after), strict=True):
        if backends:
            console.print(terminal.plain(f"Only {name} has: {'; '.join(backends)}"), soft_wrap=True)
    if errors:
        raise errors[0]
    return 1 if any(change.regression for change in after.changes) else 0 if shared and after.complete else 3
