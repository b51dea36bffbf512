"""Tells liteprobe's own files from each other and from a user's, by their content."""

from __future__ import annotations

import contextlib
import json
import os
import re
import zipfile
import zlib
from enum import Enum
from pathlib import Path

from ...lowlevel.errors import UsageError
from ...lowlevel.model.format import bundles
from ..baseline.baseline import Baseline

SUMMARY_END = "<!-- end of liteprobe's summary -->\n"

_HEAD = 4096
_SUMMARY_TITLE = re.compile(rb"## \S+ liteprobe: ")


class FileKind(Enum):
    JSON = "a JSON report"
    JUNIT = "a JUnit report"
    HTML = "an HTML report"
    MARKDOWN = "a Markdown summary"
    GOLDEN = "a golden"
    BASELINE = "a baseline"
    MODEL = "a model"
    BUNDLE = "a bundle"


def kind_of(path: str) -> FileKind | None:
    """Of a regular file. A summary counts only if the file holds nothing else."""
    head = _head(path)
    if head[4:8] == b"TFL3":
        return FileKind.MODEL
    if re.match(rb'<\?xml [^>]*>\s*<testsuites name="liteprobe"', head):
        return FileKind.JUNIT
    if re.match(rb"\s*<!doctype html>.*<title>liteprobe: ", head, re.DOTALL):
        return FileKind.HTML
    if _SUMMARY_TITLE.match(head):
        text, end = Path(path).read_bytes(), SUMMARY_END.encode()
        is_alone = text.endswith(end) and len(_SUMMARY_TITLE.findall(text)) == 1
        return FileKind.MARKDOWN if is_alone else None
    if b"PK\x03\x04" in head[:8]:
        return FileKind.GOLDEN if _is_golden(path) else FileKind.BUNDLE if _holds_models(path) else None
    if head.lstrip().startswith(b"{"):
        return FileKind.JSON if _is_report(path) else None
    with contextlib.suppress(UsageError):
        return FileKind.BASELINE if head.strip() and Baseline.load(path).is_stated else None
    return None


def is_job_summary(path: str) -> bool:
    """The file that GitHub Actions shows, to which every command of a step may add."""
    return os.path.realpath(path) == os.path.realpath(os.environ.get("GITHUB_STEP_SUMMARY") or os.sep)


def takes_a_summary(path: str) -> bool:
    """Whether a summary may be added to this file: a job's summary, or another Markdown text."""
    if is_job_summary(path) or _SUMMARY_TITLE.match(head := _head(path)):
        return True
    is_text = b"\0" not in head and not head.startswith(b"#!")
    return is_text and Path(path).suffix.lower() in ("", ".md", ".markdown") and kind_of(path) is None


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_HEAD)


def _is_golden(path: str) -> bool:
    try:
        with zipfile.ZipFile(path) as archive, archive.open("header.npy") as header:
            return b'"kind": "liteprobe golden"' in header.read(_HEAD)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError):
        return False


def _holds_models(path: str) -> bool:
    with contextlib.suppress(UsageError):
        return Path(path).suffix.lower() == ".task" and bool(bundles.models_in(path))
    return False


def _is_report(path: str) -> bool:
    try:
        return {"format", "environment", "results"} <= set(json.loads(Path(path).read_bytes()))
    except (ValueError, RecursionError):
        return False
