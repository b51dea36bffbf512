"""`liteprobe samples`."""

from __future__ import annotations

import click

from ..reports.terminal import showing_log
from ..samples import fetch_samples


@click.command("samples")
@click.argument("names", nargs=-1, metavar="[NAME]...")
def command(names: tuple[str, ...]) -> int:
    """Fetch MediaPipe's 14 sample models, once, and print the paths of all or of those named."""
    with showing_log():
        for path in fetch_samples(names):
            click.echo(path)
    return 0
