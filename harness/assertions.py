"""`assert_parity`, for use in any test framework."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from .reports.baseline import Baseline
from .reports.result import Report
from .run.check import check
from .run.sources import ModelSource
from .verdict.status import Status


def assert_parity(
    model: ModelSource | Sequence[ModelSource],
    backend: str | Sequence[str],
    *,
    baseline: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Report:
    """Raises `AssertionError` unless every result passes, or is no worse than `baseline` expects.

    `options` are those of `check`. A refusal fails too, since it proves nothing.
    """
    __tracebackhide__ = True
    known = None if baseline is None else Baseline.load(os.fspath(baseline))
    report = check(model, backend, **options)
    if problems := find_problems(report, known):
        raise AssertionError("\n".join(problems))
    return report


def find_problems(report: Report, baseline: Baseline | None) -> list[str]:
    problems = []
    if baseline is not None:
        report.changes = baseline.compare(report.findings)
        problems = [f"{c.model} on {c.column}: {c.description}" for c in report.changes if c.regression]
    return problems or [
        f"{result.label} on {result.column}: {result.status}: {result.reason}"
        for result in report.results
        if result.problem
        or result.status == Status.UNAVAILABLE
        or (baseline is None and result.status != Status.PASS)
    ]
