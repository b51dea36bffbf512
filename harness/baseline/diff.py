"""Compares two JSON reports: two drivers, or two devices."""

from __future__ import annotations

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from ...lowlevel.errors import UsageError
from ..result import REPORT_FORMAT, Change, Report, Result, file_name
from ..status import FAILURES, Status
from .changes import Outcome, describe_change
from .failure import Failure

_Key = tuple[str, str, str | None]
_COMPARED = (
    *("model", "signature", "backend", "on", "device", "status", "reason", "advisory"),
    *("delegated_ops", "total_ops", "outputs", "culprit", "blame"),
)


def read_report(path: str) -> Report:
    """A stored report's environment and results, as far as `diff` compares them."""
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
    try:
        compared = {key: entry[key] for key in _COMPARED if entry.get(key) is not None}
        result = msgspec.convert({**compared, "fuzz": entry}, Result)
        Failure.of(result)  # it reads the damage
    except (AttributeError, ValueError) as error:
        raise UsageError(f"{path}: result {number} is damaged: {error}") from None
    return result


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
        for name, count in Counter(map(file_name, {result.label for result in report.results})).items()
        if count > 1
    }

    def key(result: Result) -> _Key:
        name = file_name(result.label)
        model = result.label if name in clashes else name
        return model, "" if single else result.backend, None if one_device else result.on

    old, new = ({key(result): result for result in report.findings} for report in reports)
    models, columns = {identity[0] for identity in new}, {identity[1:] for identity in new}
    changes = []
    for identity, result in new.items():
        if identity not in old:
            words = ": ".join(filter(None, (f"only in the second: {result.status}", result.reason)))
            changes.append(Change.of(result, words, result.status in FAILURES))
        elif found := describe_change(Outcome.of(old[identity]), Outcome.of(result), result.reason):
            changes.append(Change.of(result, *found))
    for identity, result in old.items():
        if identity not in new:
            # A model may be retired, and a fault of `fuzz` cured. A backend that has gone is a loss.
            dropped = identity[1:] not in columns or (identity[0] in models and result.status == Status.PASS)
            lost = dropped and result.status != Status.UNAVAILABLE
            changes.append(Change.of(result, f"only in the first: {result.status}", lost))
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
    return [name for name in old if name not in new], [name for name in new if name not in old]


def environment_changes(before: Any, after: Any, prefix: str = "") -> list[tuple[str, Any, Any]]:
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return [] if before == after else [(prefix.lstrip("."), before, after)]
    return [
        change
        for key in {**before, **after}
        for change in environment_changes(before.get(key), after.get(key), f"{prefix}.{key}")
    ]
