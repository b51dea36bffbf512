"""`assert_parity`, for use in any test framework."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import Any

from .baseline.baseline import Baseline
from .commands.check import check
from .inputs.models import ModelSource
from .reports.proof import proof
from .result import Report
from .status import Status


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
    """Also warns of what a baseline leaves open."""
    problems = []
    if baseline is not None:
        baseline.apply(report)
        problems = [f"{c.model} on {c.column}: {c.description}" for c in report.changes or () if c.regression]
    for note in report.notes:
        warnings.warn(note, stacklevel=3)
    too_weak = set(map(id, report.too_weak))
    return problems or [
        f"{result.label} on {result.column}: {result.status}: {result.reason or proof(result)}"
        for result in report.results
        if result.problem
        or result.status == Status.UNAVAILABLE
        or id(result) in too_weak
        or (baseline is None and result.status != Status.PASS and not result.advisory)
    ]
