"""Renders a report in a named format, and writes it."""

from __future__ import annotations

import json
import sys

from ...bindings.files import write_atomically
from ...lowlevel.errors import UsageError
from .result import Report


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


def write(path: str, text: str) -> None:
    if path == "-":
        sys.stdout.write(text)
        return
    try:
        write_atomically(path, text.encode())
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from None
