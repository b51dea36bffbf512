"""Results, reports and what they mean for the exit code."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from msgspec import Struct, to_builtins

from ..lowlevel.model import Graph
from .agent.machine import environment
from .backends import Backend
from .hazards import SanitizerFinding
from .status import FAILURES, Blame, Indication, Method, Problem, Status, Unproved
from .verdict.output import OutputResult

REPORT_FORMAT = 1
EXPECTED = "expected"  # stands for a backend in the result of --expected
_IN_A_FILE = re.compile(r"(?:^|[/\\])([^/\\]*\.(?:tflite|lite|tfl|task|litertlm)(?:::.*)?)$", re.IGNORECASE)
_NOT_RUN = (Status.UNAVAILABLE, Status.UNSUPPORTED)
_ALWAYS = ("model", "backend", "status", "reason", "device", "delegated_ops", "total_ops", "outputs")


def column_of(backend: str, on: str | None) -> str:
    """What heads a backend's results, where it may have run on several devices."""
    return backend if on is None else f"{backend} @ {on}"


class Culprit(Struct, frozen=True, omit_defaults=True):
    """The op at fault, by its place in the main graph. A refused one has its tensors and options."""

    index: int
    op: str
    shows_with: list[int]  # the ops without which the fault doesn't show
    others: list[int]  # further ops at fault
    explains_all: bool | None  # whether the rest of the model is sound; None where nobody looked
    inputs: list[dict[str, Any]] | None = None
    outputs: list[dict[str, Any]] | None = None
    options: dict[str, Any] | None = None
    by_search: bool = False  # and not by pieces, so it depends on the time that there was

    @classmethod
    def of(
        cls,
        graph: Graph,
        ops: Sequence[int],
        shows_with: Sequence[int] = (),
        explains_all: bool | None = None,
    ) -> Culprit:
        return cls(ops[0], graph.ops[ops[0]].name, list(shows_with), list(ops[1:]), explains_all)

    @property
    def ops(self) -> list[int]:
        return [self.index, *self.others]


class LeftOp(Struct, frozen=True, omit_defaults=True):
    """An op that a backend didn't take. Only `bisect` sets the fields from `stops_build` on."""

    index: int
    op: str
    why: str
    refused: bool  # itself, and not just stranded by another
    rewrite: str | None = None
    subgraph: int = 0
    stops_build: bool | None = None
    shows_with: list[int] | None = None  # where it is refused only beside other ops
    inputs: list[dict[str, Any]] | None = None
    outputs: list[dict[str, Any]] | None = None
    options: dict[str, Any] | None = None


class Fallback(Struct, frozen=True, omit_defaults=True):
    """What a delegate left to the CPU."""

    cpu_ops: list[LeftOp] = []
    partitions: int | None = None
    cpu_share: float | None = None  # of the arithmetic
    cpu_ops_forced: bool = False  # no rewrite would take any of them off the CPU


class UnprovedOp(Struct, frozen=True):
    index: int
    op: str
    cause: Unproved


class SecondOpinion(Struct, frozen=True):
    """The culprit's kernels on another driver, or with the optimizer off."""

    driver: str
    status: Status


class Layer(Struct, frozen=True):
    """One op alone, on its true inputs. The figures are those of its worst output."""

    index: int
    op: str
    status: Status
    reason: str = ""
    error: float | None = None
    allowance: float | None = None
    ratio: float | None = None


class Decoding(Struct, frozen=True):
    """A prompt, which is step 0, and then `steps` tokens through the backend's own cache."""

    prefill: str | None  # the signature that took the prompt, unless the backend refused it
    prompt_tokens: int
    steps: int
    top_token_agreement: float  # the share of the steps in which it picked the reference's top token
    first_other_token: int | None
    first_wrong_step: int | None  # whose logits or cache are beyond their tolerance


class Latency(Struct, frozen=True):
    """In milliseconds."""

    median: float
    p90: float
    p99: float
    runs: int


class Timing(Struct, frozen=True, omit_defaults=True):
    median_ms: float | None  # None unless what was timed is right
    cold_start_ms: float | None = None
    warm_start_ms: float | None = None
    peak_memory_mb: float | None = None
    host_ms: Latency | None = None
    resident_ms: Latency | None = None
    profile: list[dict[str, Any]] | None = None


class Before(Struct, frozen=True):
    """How the source of a fixed model fared."""

    status: Status
    delegated_ops: int
    total_ops: int
    median_ms: float | None = None


class ChangedOp(Struct, frozen=True):
    """An op that `fix` has written, by its place in the new graph."""

    index: int
    rule: str


class AppliedRewrite(Struct, frozen=True, omit_defaults=True):
    """One rule of `fix`, used for one reason. `ops` are numbered as in the source."""

    rule: str
    ops: list[int]
    why: str
    summary: str
    condition: str | None = None
    stress: dict[str, int] | None = None  # by kind of awkward input, the elements that then differed
    subgraph: int = 0
    model: str | None = None  # in a bundle


class FuzzFigures(Struct, frozen=True, omit_defaults=True):
    # Of a fault
    graph_number: int | None = None  # in which it was first met
    hits: int = 0
    damage: str | None = None  # the worst in any graph, as a baseline spells it
    triggers: list[str] | None = None
    # Of a backend's summary
    seed: int | None = None
    graphs: int | None = None
    statuses: dict[str, int] | None = None
    op_pairs: int | None = None


@dataclass(frozen=True)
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
    _: KW_ONLY
    signature: str | None = None
    on: str | None = None  # the target, if the backend ran on another machine
    runtime: str | None = None  # its name and release, or its hash
    presented_as: str | None = None  # the GPU that the delegate was told it has
    precision: str | None = None
    notes: list[str] = field(default_factory=list)
    stderr: str | None = None
    seconds: float | None = None
    advisory: bool = False  # it is shown, and touches no exit code or baseline
    problem: Problem | None = None  # set on an `error` that says nothing about the backend
    graph: list[str] | None = None  # the names of the main graph's ops
    # What it has proved. A resolution is the widest tolerance over its tensor's range.
    method: Method | None = None
    resolution: float | None = None  # in the pieces, if there are any
    whole_resolution: float | None = None
    pieces: int | None = None
    unproved_ops: list[UnprovedOp] | None = None
    samples: int | None = None  # of a dataset
    worst_files: list[dict[str, Any]] | None = None
    decoding: Decoding | None = None  # of a language model's decode signature
    # Why it failed
    blame: Blame | None = None
    culprit: Culprit | None = None
    known_fault: str | None = None
    cause: str | None = None  # that it likely shares with other cases
    evidence: Indication | None = None
    second_opinions: list[SecondOpinion] | None = None  # empty where none could be had
    sanitizer: list[SanitizerFinding] | None = None  # empty where it ran and found nothing
    # What was refused
    fallback: Fallback = field(default_factory=Fallback)
    refused_ops: list[LeftOp] | None = None
    log: str | None = None  # where `reason` sums it up
    rewrite: str | None = None  # the rule of `fix` that is known to help
    # From fix
    before: Before | None = None
    changed_ops: list[ChangedOp] | None = None
    # From bisect, conform, bench and fuzz
    reproducer: str | None = None
    layers: list[Layer] | None = None
    builds: dict[str, int] | None = None
    ops: list[str] | None = None
    number_type: str | None = None
    timing: Timing | None = None
    fuzz: FuzzFigures = field(default_factory=FuzzFigures)

    @property
    def column(self) -> str:
        return column_of(self.backend, self.on)

    @property
    def label(self) -> str:
        return self.model if self.signature is None else f"{self.model}::{self.signature}"

    def noting(self, *notes: str) -> Result:
        return replace(self, notes=[*self.notes, *notes])

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = {}
        for key, value in _finite(builtins_of(self)).items():
            if key in ("fallback", "timing", "fuzz"):  # their keys stand beside the others
                document |= value or {}
            elif (
                (key in ("unproved_ops", "sanitizer", "second_opinions") and value == [])
                or key in _ALWAYS
                or (getattr(self, key) not in (None, [], "") and value is not False)
            ):  # here that is news
                document[key] = value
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
    rewrites: list[AppliedRewrite] | None = None  # set once `fix` has written its file
    proved_in_float64: bool = False  # else only TFLite's kernels have shown that file equal to its source
    phones: tuple[str, ...] = ()  # the targets that were checked without -b, on each of which a GPU must run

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
        if self.without_gpu:
            return f"no GPU backend ran on {', '.join(self.without_gpu)}"
        enough = (Status.PASS,) if self.changes is None else (Status.PASS, *FAILURES)
        proofs = [result for result in self.findings if result.status in enough]
        proven = {name for result in proofs for name in (result.column, result.on)}
        devices = dict.fromkeys(result.on for result in self.results if result.on and not self.required)
        if idle := [name for name in (*self.required, *devices) if name not in proven]:
            return f"{', '.join(idle)} passed nothing"
        return "" if proven else "nothing passed"

    @property
    def without_gpu(self) -> dict[str, list[Result]]:
        """The phones on which no GPU backend ran, each with the results that say why."""
        on_gpu = [result for result in self.findings if Backend(result.backend).traits.on_gpu]
        tried = {on: [r for r in on_gpu if r.on == on and r.backend != EXPECTED] for on in self.phones}
        return {on: found for on, found in tried.items() if all(r.status in _NOT_RUN for r in found)}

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
            "environment": _finite(builtins_of(self.environment)),
            "results": [result.to_json() for result in self.results],
        }
        if self.notes:
            document["notes"] = self.notes
        if self.rewrites is not None:
            document["rewrites"] = builtins_of(self.rewrites)
            document["proved_in_float64"] = self.proved_in_float64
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


def left_on_cpu(result: Result) -> str:
    return f"{result.total_ops - result.delegated_ops} of {result.total_ops} ops ran on the CPU"


def file_of(model: str) -> str:
    """The file behind a model's name, which for `bundle.task::name` is the bundle."""
    return model if os.path.lexists(model) else model.partition("::")[0]


def file_name(label: str) -> str:
    """Without the folder. The id of a case stays whole."""
    found = _IN_A_FILE.search(label)
    return found[1] if found else label


def builtins_of(value: Any) -> Any:
    """As `json` takes it. numpy's numbers and a `Backend` become Python's own."""
    return to_builtins(value, str_keys=True, enc_hook=lambda x: str(x) if isinstance(x, str) else x.tolist())


def _finite(value: Any) -> Any:
    """With null in place of NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
