"""Renders a report in a named format, and writes it."""

from __future__ import annotations

import importlib
import json
import os

import click

from ...bindings.files import descriptor_of, write_atomically
from ...lowlevel.errors import writing
from ..result import Report
from .kinds import FileKind, is_job_summary, kind_of


def render(kind: str, report: Report) -> str:
    """`kind` is json, or the module and function of another format, which is imported only if it is used."""
    if kind == "json":
        return json.dumps(report.to_json(), indent=1, allow_nan=False) + "\n"
    return str(getattr(importlib.import_module(f".{kind}", __package__), kind)(report))


def write(path: str, kind: str, report: Report) -> None:
    """A summary is added to a file that holds anything but an earlier summary."""
    data = render(kind, report).encode()
    with writing(path):
        if path == "-":
            click.echo(data, nl=False)  # as bytes, which no code page or line ending changes
        elif kind == "markdown" and _is_shared(path):
            with open(path, "ab") as file:
                file.write(b"\n\n" + data if file.tell() else data)
        else:
            write_atomically(path, data)


def _is_shared(path: str) -> bool:
    if descriptor_of(path) is not None or not os.path.isfile(path):
        return False
    return is_job_summary(path) or kind_of(path) is not FileKind.MARKDOWN
