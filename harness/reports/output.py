"""Renders a report in a named format, and writes it."""

from __future__ import annotations

import json
import os
import sys

from ...bindings.files import descriptor_of, write_atomically
from ...lowlevel.errors import UsageError
from ..result import Report
from .kinds import FileKind, is_job_summary, kind_of


def render(kind: str, report: Report) -> str:
    """`kind` is json, junit, html or markdown."""
    if kind == "junit":
        from .junit import junit

        return junit(report)
    if kind == "html":
        from .html import html

        return html(report)
    if kind == "markdown":
        from .markdown import markdown

        return markdown(report)
    return as_json(report.to_json())


def as_json(document: object) -> str:
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def write(path: str, kind: str, report: Report) -> None:
    """A summary is added to a file that holds anything but an earlier summary."""
    data = render(kind, report).encode()
    try:
        if path == "-":
            sys.stdout.write(data.decode())
        elif kind == "markdown" and _is_shared(path):
            with open(path, "ab") as file:
                file.write(b"\n\n" + data if file.tell() else data)
        else:
            write_atomically(path, data)
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from None


def _is_shared(path: str) -> bool:
    if descriptor_of(path) is not None or not os.path.isfile(path):
        return False
    return is_job_summary(path) or kind_of(path) is not FileKind.MARKDOWN
