"""`check`, `fix` and `assert_parity`, for programs and test frameworks."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ..lowlevel.errors import UsageError
from .backends import named_backends
from .baseline.baseline import Baseline
from .commands.check import check_subjects
from .commands.fix import FixRequest, fix_models
from .device.agent import DEFAULT_TIMEOUT
from .device.remote import Remote, remotes
from .inputs.datasets import Pairs
from .inputs.models import ModelSource
from .inputs.subjects import require_type
from .jobs.fleet import Fleet
from .options import Options
from .parity.precompiled import load_with_reference
from .reports.wording import proof
from .result import Report
from .status import Status


def check(
    model: ModelSource | Sequence[ModelSource],
    backends: str | Sequence[str] | None = None,
    *,
    inputs: Any = None,
    ranges: Sequence[float] | Mapping[str | int, Sequence[float]] | None = None,
    shapes: Sequence[int] | Mapping[str | int, Sequence[int]] | None = None,
    signature: str | None = None,
    samples: int = 3,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    golden: str | os.PathLike[str] | None = None,
    require_full_delegation: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    jobs: int | None = None,
    resume: bool = False,
    on: str | Sequence[str | Remote] | None = None,
    agent: str = "auto",
    expected: Any = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    pieces: str = "auto",
    strict: bool = False,
    reference: ModelSource | None = None,
    steps: int | None = None,
    sanitize: bool = False,
) -> Report:
    """Checks one or more models (paths, folders, bytes) on `backends`, or on all that are available.

    `inputs` is an array, a file or a folder, a list of them, or a mapping from input names, and `expected`
    is the same for outputs. `ranges` is (low, high) and `shapes` a shape, or each a mapping. Bad arguments
    and files raise `UsageError`; whatever a backend does becomes a result. So does a problem that shows late
    in one of several models.
    """
    options = _options(
        backends, inputs, expected, ranges, shapes, mean, std, on, agent,
        signature=signature, samples=samples, steps=steps, seed=seed, rtol=rtol, atol=atol, golden=golden,
        reference=reference, pieces=pieces, strict=strict, require_full_delegation=require_full_delegation,
        timeout=timeout, jobs=jobs, resume=resume, sanitize=sanitize,
    )  # fmt: skip
    subjects = load_with_reference(model, reference, options)
    with Fleet(options) as fleet:
        report = fleet.run(lambda runner: check_subjects(runner, subjects))
    if fleet.errors and len(subjects) == 1:
        raise fleet.errors[0]
    return report


def fix(
    model: ModelSource, backends: str | Sequence[str], out: str | os.PathLike[str], **keywords: Any
) -> Report:
    """Writes to `out` a model that is proved equal to `model`, and that `backends` run whole and right.

    The report is that of checking `out`, with `rewrites`. `keywords` are those of `check`, less `expected`,
    `reference`, `resume` and `sanitize`. Bad arguments, and a model that can't be proved, raise `UsageError`.
    """
    known = inspect.signature(check).parameters.keys() - {
        "model",
        "backends",
        "expected",
        "reference",
        "resume",
        "sanitize",
    }
    if unknown := keywords.keys() - known:
        raise UsageError(f"fix has no keyword {min(unknown)!r}")
    require_type("out", out, str | os.PathLike, "a path")
    options = _options(backends, **keywords)
    request = FixRequest.of(model, os.fspath(out), options)
    with Fleet(options) as fleet:
        report = fleet.run(lambda runner: fix_models(runner, request))
    if fleet.errors:
        raise fleet.errors[0]
    return report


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


def _options(
    backends: str | Sequence[str] | None,
    inputs: Any = None,
    expected: Any = None,
    ranges: Any = None,
    shapes: Any = None,
    mean: Any = None,
    std: Any = None,
    on: str | Sequence[str | Remote] | None = None,
    agent: str = "auto",
    **plain: Any,
) -> Options:
    return Options(
        inputs=_as_pairs(inputs, not isinstance(inputs, list | tuple)),
        expected=_as_pairs(expected, not isinstance(expected, list | tuple)),
        ranges=_as_pairs(ranges, True),
        shapes=_as_pairs(shapes, True),
        mean=_as_numbers(mean),
        std=_as_numbers(std),
        backends=named_backends(backends),
        remotes=remotes(on, agent, {}),
        **plain,
    )


def _as_pairs(items: Any, is_single: bool) -> Pairs:
    """A caller's mapping, list or single item as `Options` holds it."""
    if isinstance(items, Mapping):
        return list(items.items())
    return [] if items is None else [(None, item) for item in ([items] if is_single else items)]


def _as_numbers(given: Any) -> Any:
    """A caller's number, list or None as a tuple. `Options` refuses anything else."""
    if isinstance(given, np.ndarray | list | tuple | Real):
        return tuple(np.ravel(np.asarray(given, object)).tolist())
    return () if given is None else given
