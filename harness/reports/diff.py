"""Compares two JSON reports: two drivers, or two devices."""

from __future__ import annotations

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

from ...lowlevel.errors import UsageError
from ..verdict.status import Status
from .changes import Outcome, describe_change
from .result import REPORT_FORMAT, Change, Report, Result

_Key = tuple[str, str, str | None]


def read_report(path: str) -> Report:
    """A stored report's environment and results, without the figures of each output."""
    if not os.path.isfile(path):
        raise UsageError(f"{path}: no such report file")
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON ({error}); write reports with --json") from None
    if not isinstance(document, dict) or not isinstance(document.get("results"), list):
        raise UsageError(f"{path} is not a liteprobe report: it has no list of results")
    if document.get("format") != REPORT_FORMAT:
        raise UsageError(
            f"{path} has format {document.get('format')}; this release reads format {REPORT_FORMAT}"
        )
    report = Report([_result(path, number, entry) for number, entry in enumerate(document["results"])])
    stored = document.get("environment")
    report.environment = stored if isinstance(stored, dict) else {}
    report.complete = document.get("complete") is not False
    return report


def _result(path: str, number: int, entry: Any) -> Result:
    kinds: dict[str, type] = {"model": str, "backend": str, "status": str}
    optional = {
        "reason": str,
        "device": str,
        "signature": str,
        "on": str,
        "delegated_ops": int,
        "total_ops": int,
    }
    if isinstance(entry, dict):
        kinds.update({key: kind for key, kind in optional.items() if entry.get(key) is not None})
        if all(isinstance(entry.get(key), kind) for key, kind in kinds.items()) and entry["status"] in list(
            Status
        ):
            fields: dict[str, Any] = {key: entry[key] for key in kinds}
            fields["status"] = Status(entry["status"])
            return Result(**fields)
    raise UsageError(f"{path}: result {number} is damaged: it needs a model, a backend and a known status")


def diff(before: Report, after: Report) -> tuple[list[Change], int]:
    """The changes, and how many results the reports have in common.

    Models are matched by file name where that is unique, since two machines keep them in different folders.
    Reports of one backend each are compared with each other, whatever the backends are, and so
    are reports of one device each.
    """
    reports = before, after
    single = all(len({result.backend for result in report.results}) == 1 for report in reports)
    one_device = _one_device_each(*reports)
    clashes = {
        name
        for report in reports
        for name, count in Counter(map(os.path.basename, {result.label for result in report.results})).items()
        if count > 1
    }

    def key(result: Result) -> _Key:
        name = os.path.basename(result.label)
        is_case = not result.model.lower().endswith(".tflite")
        model = result.label if is_case or name in clashes else name
        return model, "" if single else result.backend, None if one_device else result.on

    old, new = ({key(result): result for result in report.results} for report in reports)
    changes = []
    for identity, result in new.items():
        if identity not in old:
            changes.append(Change.of(result, f"only in the second: {result.status}", False))
        elif found := describe_change(Outcome.of(old[identity]), Outcome.of(result), result.reason):
            changes.append(Change.of(result, *found))
    changes += [
        Change.of(result, f"only in the first: {result.status}", False)
        for identity, result in old.items()
        if identity not in new
    ]
    return changes, len(old.keys() & new.keys())


def _one_device_each(*reports: Report) -> bool:
    return all(len({result.on for result in report.results}) <= 1 for report in reports)


def unshared_backends(before: Report, after: Report) -> tuple[list[str], list[str]]:
    """The backends that only the first report has, and those that only the second has."""
    one_device = _one_device_each(before, after)
    old, new = (
        {result.backend if one_device else result.column: None for result in report.results}
        for report in (before, after)
    )
    return [backend for backend in old if backend not in new], [
        backend for backend in new if backend not in old
    ]


def environment_changes(before: Any, after: Any, prefix: str = "") -> list[tuple[str, Any, Any]]:
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return [] if before == after else [(prefix.lstrip("."), before, after)]
    return [
        change
        for key in {**before, **after}
        for change in environment_changes(before.get(key), after.get(key), f"{prefix}.{key}")
    ]
