"""Results, reports and what they mean for the exit code."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from enum import Enum
from typing import Any

from .agent.machine import environment
from .status import FAILURES, Blame, Method, Problem, Status
from .verdict.output import OutputResult

REPORT_FORMAT = 1

_IN_A_FILE = re.compile(r"(?:^|/)([^/]*\.(?:tflite|lite|tfl|task|litertlm)(?:::.*)?)$", re.IGNORECASE)
_ALWAYS = ("model", "backend", "status", "reason", "device", "delegated_ops", "total_ops", "outputs")


def column_of(backend: str, on: str | None) -> str:
    """What heads a backend's results, where it may have run on several devices."""
    return backend if on is None else f"{backend} @ {on}"


@dataclass
class Result:
    """One model, or one conformance case, on one backend."""

    model: str
    backend: str
    status: Status
    reason: str = ""
    device: str | None = None
    delegated_ops: int = 0
    total_ops: int = 0
    outputs: list[OutputResult] = field(default_factory=list)
    precision: str | None = None
    signature: str | None = None
    method: Method | None = None
    notes: list[str] = field(default_factory=list)
    stderr: str | None = None
    seconds: float | None = None
    # from bisect
    culprit: dict[str, Any] | None = None
    reproducer: str | None = None
    layers: list[Any] | None = None
    # from conform
    ops: list[str] | None = None
    cause: str | None = None
    # from bench
    median_ms: float | None = None
    extra: dict[str, Any] = field(default_factory=dict)  # further JSON keys of the result
    _: KW_ONLY  # the fields above keep their released order
    problem: Problem | None = None  # set on an `error` that says nothing about the backend
    blame: Blame | None = None  # on a failure
    # The widest allowance over its tensor's range: in the pieces if there are any, and in the outputs.
    resolution: float | None = None
    whole_resolution: float | None = None
    pieces: int | None = None
    unproved_ops: list[dict[str, Any]] | None = None
    on: str | None = None  # the target, if the backend ran on another machine
    # from check
    graph: list[str] | None = None  # the names of the main graph's ops
    cpu_ops: list[dict[str, Any]] | None = None
    partitions: int | None = None
    cpu_share: float | None = None  # of the arithmetic
    log: str | None = None  # of a refusal, where `reason` sums it up
    rewrite: str | None = None  # a change to the model that is known to help
    known_fault: str | None = None
    samples: int | None = None  # of a dataset
    worst_files: list[dict[str, Any]] | None = None
    advisory: bool = False  # it is shown, and touches no exit code or baseline
    # from bisect
    refused_ops: list[dict[str, Any]] | None = None
    # from conform
    number_type: str | None = None

    @property
    def column(self) -> str:
        return column_of(self.backend, self.on)

    @property
    def label(self) -> str:
        return self.model if self.signature is None else f"{self.model}::{self.signature}"

    def to_json(self) -> dict[str, Any]:
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "extra"}
        shown = {key: value for key, value in values.items() if key in _ALWAYS or value not in (None, [], "")}
        if not self.advisory:
            del shown["advisory"]
        if self.unproved_ops is not None:  # here an empty list is news
            shown["unproved_ops"] = self.unproved_ops
        document: dict[str, Any] = strict({**shown, **self.extra})
        return document


@dataclass(frozen=True)
class Change:
    """A result that differs from a baseline, or from an earlier report."""

    model: str
    backend: str
    description: str
    regression: bool
    on: str | None = None

    @classmethod
    def of(cls, result: Result, description: str, regression: bool) -> Change:
        return cls(result.label, result.backend, description, regression, result.on)

    @property
    def column(self) -> str:
        return column_of(self.backend, self.on)


@dataclass(repr=False)
class Report:
    """`required` holds the backends that were asked for by name, each of which must pass something."""

    results: list[Result]
    required: tuple[str, ...] = ()
    environment: dict[str, Any] = field(default_factory=dict)
    changes: list[Change] | None = None  # set once a baseline is applied
    complete: bool = True  # false if the run was cut short
    strict: bool = False  # whether anything but a pass that proves every op is wrong
    notes: list[str] = field(default_factory=list)  # about the whole run

    def __post_init__(self) -> None:
        devices = {result.column: result.device for result in self.results if result.device}
        self.environment = {**environment(), "devices": devices, **self.environment}

    @property
    def findings(self) -> list[Result]:
        """The results that say something about a backend."""
        return [result for result in self.results if result.problem is None and not result.advisory]

    @property
    def too_weak(self) -> list[Result]:
        """Under `strict`, all but whole proofs, absent backends that nobody named, and known results."""
        changed = {(change.model, change.column): change.regression for change in self.changes or ()}

        def is_excused(result: Result) -> bool:
            if result.status == Status.UNAVAILABLE:
                return result.column not in self.required
            if result.status != Status.PASS:
                return self.changes is not None and (result.label, result.column) not in changed
            known = self.changes is not None and not changed.get((result.label, result.column))
            return known or not result.unproved_ops

        return [result for result in self.findings if self.strict and not is_excused(result)]

    @property
    def exit_code(self) -> int:
        """0: all is well and something passed. 1: something is wrong. 2: a model couldn't be checked.
        3: too little was proved."""
        if self.changes is None:
            wrong = any(result.status in FAILURES for result in self.findings)
        else:
            wrong = any(change.regression for change in self.changes)
        if wrong or self.too_weak:
            return 1
        if any(result.problem for result in self.results):
            return 2
        return 3 if self.unproven else 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def unproven(self) -> str:
        """Why these results prove too little, if they do. A failure that a baseline knows counts as proof."""
        if not self.complete:
            return "the run was cut short"
        enough = (Status.PASS,) if self.changes is None else (Status.PASS, *FAILURES)
        proofs = [result for result in self.findings if result.status in enough]
        proven = {name for result in proofs for name in (result.column, result.on)}
        devices = dict.fromkeys(result.on for result in self.results if result.on and not self.required)
        if idle := [name for name in (*self.required, *devices) if name not in proven]:
            return f"{', '.join(idle)} passed nothing"
        return "" if proven else "nothing passed"

    def summary(self) -> str:
        counts = Counter(result.status for result in self.results)
        text = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status]) or "no results"
        if self.complete and any(result.status not in FAILURES for result in self.too_weak):
            return f"{text}: --strict accepts only a pass that proves every op"
        return f"{text}: {self.unproven}" if self.exit_code == 3 or not self.complete else text

    def to_json(self) -> dict[str, Any]:
        document = {
            "format": REPORT_FORMAT,
            "complete": self.complete,
            "environment": strict(self.environment),
            "results": [result.to_json() for result in self.results],
        }
        if self.notes:
            document["notes"] = self.notes
        if self.changes is not None:
            document["changes"] = [
                {key: value for key, value in vars(change).items() if value is not None}
                for change in self.changes
            ]
        return document

    def __repr__(self) -> str:
        """Readable, since `assert report.ok, report` shows this."""
        lines = (
            f"  {result.label} on {result.column}: {result.status}: {result.reason}"
            for result in self.results
            if result.status != Status.PASS
        )
        return "\n".join([self.summary(), *lines])


def file_of(model: str) -> str:
    """The file behind a model's name, which for `bundle.task::name` is the bundle."""
    return model if os.path.lexists(model) else model.partition("::")[0]


def file_name(label: str) -> str:
    """Without the folder. The id of a case stays whole."""
    found = _IN_A_FILE.search(label)
    return found[1] if found else label


def strict(value: Any) -> Any:
    """Plain JSON data, with null in place of NaN and infinity."""
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "to_json"):
        return strict(value.to_json())
    if hasattr(value, "tolist"):
        return strict(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [strict(item) for item in value]
    return value
