"""Results, reports and what they mean for the exit code."""

from __future__ import annotations

import math
import os
import platform
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from importlib import metadata
from typing import Any

from ..verdict import OutputResult

REPORT_FORMAT = 1
FAILURES = ("fail", "flaky", "crash", "timeout", "error")
STATUSES = ("pass", *FAILURES, "unsupported", "unavailable", "inconclusive")

_ALWAYS = ("model", "backend", "status", "reason", "device", "delegated_ops", "total_ops", "outputs")
_PACKAGES = ("liteprobe", "numpy", "litert-lm-api", "mediapipe", "ai-edge-litert", "tflite-runtime")
_DRIVER_VARIABLES = (
    "LITEPROBE_",
    "VK_",
    "OCL_",
    "POCL_",
    "RUSTICL_",
    "MESA_",
    "GALLIUM_",
    "LIBGL_",
    "__EGL_",
)


@dataclass
class Result:
    """One model, or one conformance case, on one backend."""

    model: str
    backend: str
    status: str
    reason: str = ""
    device: str | None = None
    delegated_ops: int = 0
    total_ops: int = 0
    outputs: list[OutputResult] = field(default_factory=list)
    precision: str | None = None
    signature: str | None = None
    method: str | None = None  # where the tolerances came from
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

    @property
    def label(self) -> str:
        return self.model if self.signature is None else f"{self.model}::{self.signature}"

    def to_json(self) -> dict[str, Any]:
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "extra"}
        shown = {key: value for key, value in values.items() if key in _ALWAYS or value not in (None, [], "")}
        document: dict[str, Any] = strict({**shown, **self.extra})
        return document


@dataclass(frozen=True)
class Change:
    """A result that differs from a baseline, or from an earlier report."""

    model: str
    backend: str
    description: str
    regression: bool


@dataclass(repr=False)
class Report:
    """`required` holds the backends that were asked for by name, each of which must pass something."""

    results: list[Result]
    required: tuple[str, ...] = ()
    environment: dict[str, Any] = field(default_factory=dict)
    changes: list[Change] | None = None  # set once a baseline is applied

    def __post_init__(self) -> None:
        devices = {result.backend: result.device for result in self.results if result.device}
        self.environment = {**environment(), "devices": devices, **self.environment}

    @property
    def exit_code(self) -> int:
        """0: all is well and something passed. 1: something is wrong. 3: too little was proved."""
        if self.changes is None:
            wrong = any(result.status in FAILURES for result in self.results)
        else:
            wrong = any(change.regression for change in self.changes)
        return 1 if wrong else 3 if self.unproven else 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def unproven(self) -> str:
        """Why these results prove too little, if they do. A failure that a baseline knows counts as proof."""
        enough = ("pass", *FAILURES) if self.changes is not None else ("pass",)
        proven = {result.backend for result in self.results if result.status in enough}
        if idle := [backend for backend in self.required if backend not in proven]:
            return f"{', '.join(idle)} passed nothing"
        return "" if proven else "nothing passed"

    def summary(self) -> str:
        counts = Counter(result.status for result in self.results)
        text = (
            ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status]) or "no results"
        )
        return f"{text}: {self.unproven}" if self.exit_code == 3 else text

    def to_json(self) -> dict[str, Any]:
        document = {
            "format": REPORT_FORMAT,
            "environment": strict(self.environment),
            "results": [result.to_json() for result in self.results],
        }
        if self.changes is not None:
            document["changes"] = [vars(change) for change in self.changes]
        return document

    def __repr__(self) -> str:
        """Readable, since `assert report.ok, report` shows this."""
        lines = (
            f"  {result.label} on {result.backend}: {result.status}: {result.reason}"
            for result in self.results
            if result.status != "pass"
        )
        return "\n".join([self.summary(), *lines])


def environment() -> dict[str, Any]:
    """The machine as far as it can be told without loading a driver."""
    packages = {}
    for name in _PACKAGES:
        try:
            packages[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return {
        "platform": platform.platform(),
        "python": platform.python_version(),
        "packages": packages,
        "variables": {key: value for key, value in os.environ.items() if key.startswith(_DRIVER_VARIABLES)},
    }


def strict(value: Any) -> Any:
    """Plain JSON data, with null in place of NaN and infinity."""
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
