"""Turns a backend's runs into a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Graph, Value, ops
from ...lowlevel.model.graph import Array
from ...lowlevel.poison import poison_for
from ..oracle.oracle import Oracle
from ..reference.numbers import step_of, to_real
from .band import PRECISIONS, Band, rms
from .choices import find_choices
from .diagnose import Failure, diagnose
from .output import OutputResult, measure, passing_tolerances, round_up
from .status import WRONG_NUMBERS, Diagnosis, Method, Status

_RANGE_PROBLEM = "an overflow that is the model's range problem, not the backend's fault"


@dataclass(frozen=True)
class Verdict:
    """`status` is pass, fail, flaky or inconclusive."""

    status: Status
    reason: str
    outputs: list[OutputResult]


@dataclass
class _Record:
    """What the runs so far have shown about one output."""

    value: Value
    worst: OutputResult | None = None
    rank: tuple[bool, float] = (False, -1.0)
    passed: set[int] = field(default_factory=set)
    failed: set[int] = field(default_factory=set)
    not_fresh: bool = False  # stale or unwritten: no accident of timing, even if the input once passed
    atol: float = 0.0
    rtol: float = 0.0
    rejects_zeros: bool = False
    rejects_stale: bool = False
    defined: bool = False
    peak: float = 0.0
    overflow: str = ""
    last: tuple[int, Band, Array | None] | None = None


class Judge:
    """Takes one backend's outputs, run by run. `precision` is the one that the backend really uses."""

    def __init__(self, oracle: Oracle, precision: str = "fp32") -> None:
        if precision not in PRECISIONS:
            raise UsageError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
        self._oracle, self._precision = oracle, precision
        self._records = [_Record(value) for value in oracle.model.outputs]
        self._choices = find_choices(oracle.model.graph)
        self._miscount = ""

    def add(self, sample: int, outputs: Sequence[Array]) -> None:
        if len(outputs) != len(self._records):
            self._miscount = f"{len(outputs)} outputs came back, and the model has {len(self._records)}"
            return
        bands = self._oracle.bands(sample, self._precision)
        arrays = [np.asarray(array) for array in outputs]
        for choice in self._choices:
            choice.settle(bands, arrays)
        for position, record in enumerate(self._records):
            self._add_one(position, record, sample, bands[position], arrays[position])

    def verdict(self) -> Verdict:
        outputs = [self._conclude(record) for record in self._records]
        if self._miscount:
            return Verdict(Status.FAIL, self._miscount, outputs)
        for status in WRONG_NUMBERS:
            if wrong := [output for output in outputs if output.status == status]:
                return Verdict(status, _summary(wrong), outputs)
        ranged = [out for out, record in zip(outputs, self._records, strict=True) if record.overflow]
        if lost := [output for output in ranged if output.status == Status.INCONCLUSIVE]:
            return Verdict(Status.INCONCLUSIVE, _summary(lost), outputs)
        unproven = [output for output in outputs if output.status == Status.INCONCLUSIVE]
        if len(unproven) == len(outputs):
            return Verdict(Status.INCONCLUSIVE, _summary(unproven) or "the model has no output", outputs)
        remarks = _summary(ranged), f"not judged: {_summary(unproven)}" if unproven else ""
        return Verdict(Status.PASS, "; ".join(filter(None, remarks)), outputs)

    def _add_one(self, position: int, record: _Record, sample: int, band: Band, stored: Array) -> None:
        value = record.value
        actual = to_real(value, stored) if stored.dtype == value.dtype else None
        if actual is None or actual.shape != band.expected.shape:
            reason = (
                f"the type is {stored.dtype}, not {value.dtype}"
                if actual is None
                else f"the shape is {list(actual.shape)}, not {list(band.expected.shape)}"
            )
            record.worst = OutputResult(
                value.name,
                value.shape,
                value.dtype,
                Status.FAIL,
                reason,
                sample=sample,
                diagnosis=Diagnosis.WRONG_FORM,
            )
            record.rank, record.atol, record.rtol = (True, np.inf), np.inf, np.inf
            record.failed.add(sample)
            return
        ratios = band.ratios(actual)
        overflowed = False
        if band.overflowed is not None:
            overflowed = bool(np.any(band.overflowed & ((ratios > 1) | ~np.isfinite(actual))))
        if band.overflowed is not None and overflowed:
            record.overflow = record.overflow or band.overflow
            ratios = np.where(band.overflowed, 0.0, ratios)
        unwritten = _poisoned(stored, ratios)
        if unwritten is not None:
            ratios = np.where(unwritten, np.inf, ratios)
        severity = band.severity(actual, ratios)
        (record.passed if severity <= 1 else record.failed).add(sample)
        stale = _not_fresh(record, sample, actual, unwritten) if severity > 1 else None
        record.not_fresh |= bool(stale)
        if (rank := (bool(stale), severity)) > record.rank:
            record.rank, record.worst = (
                rank,
                replace(measure(value, band, actual, ratios, severity), sample=sample),
            )
            if severity > 1:
                record.worst.diagnosis, words = stale or self._diagnose(
                    position, sample, band, stored, actual, ratios
                )
                record.worst.reason = _describe(record.worst, words, band, actual)
        atol, rtol = passing_tolerances(band, actual)
        record.atol, record.rtol = max(record.atol, atol), max(record.rtol, rtol)
        if not overflowed:
            _weigh_evidence(record, sample, band)
        record.last = sample, band, actual

    def _diagnose(
        self, position: int, sample: int, band: Band, stored: Array, actual: Array, ratios: Array
    ) -> tuple[Diagnosis | None, str]:
        def fits_fp16() -> bool:
            if self._precision != "fp32" or stored.dtype != np.float32 or self._oracle.method == Method.USER:
                return False
            error = rms(actual - band.expected)
            return error > 3e-5 * rms(band.expected) and (
                self._oracle.bands(sample, "fp16")[position].accepts(actual)
            )

        graph = self._oracle.model.graph
        padded_op = _padded_op(graph, graph.outputs[position])
        return diagnose(Failure(band, actual, ratios, not np.any(stored), padded_op, fits_fp16))

    def _conclude(self, record: _Record) -> OutputResult:
        value = record.value
        if record.worst is None:
            return OutputResult(value.name, value.shape, value.dtype, Status.INCONCLUSIVE, "it was never run")
        result = replace(record.worst, passing_atol=round_up(record.atol), passing_rtol=round_up(record.rtol))
        if record.failed & record.passed and not record.not_fresh:
            reason = f"the same input passed and failed: {result.reason}"
            return replace(result, status=Status.FLAKY, reason=reason)
        if record.failed:
            return replace(result, status=Status.FAIL)
        if doubt := self._doubt(record):
            reason = f"{_RANGE_PROBLEM}: {record.overflow}" if record.overflow else doubt
            return replace(result, status=Status.INCONCLUSIVE, reason=reason)
        if record.overflow:
            return replace(result, reason=f"on some inputs, {_RANGE_PROBLEM}: {record.overflow}")
        return result

    def _doubt(self, record: _Record) -> str:
        """Why the runs, all within tolerance, prove nothing about this output."""
        if not record.defined:
            return "the reference has no finite number in it for any input tried; give --input or --range"
        if not record.rejects_zeros and self._oracle.method == Method.USER and record.peak:
            return "zeros would pass too under the given --rtol and --atol"
        if not record.rejects_zeros and record.peak > max(1e-2, 4 * step_of(record.value)):
            return f"swamped by its own rounding noise at {self._precision}: zeros would pass too"
        if not record.rejects_zeros:
            return (
                f"no input exercised it (its values stay within {record.peak:.2g}), so zeros would pass too; "
                "give a real one with --input"
            )
        if not record.rejects_stale and self._oracle.model.inputs:
            return (
                f"no input changed it by more than its tolerance at {self._precision}, so a stale result "
                "would pass too"
            )
        return ""


def _poisoned(stored: Array, ratios: Array) -> Array | None:
    """The elements that still hold the poison, if the output was left unwritten in whole or in part."""
    if stored.dtype.kind not in "fiub" or not stored.size:
        return None
    bits = f"u{stored.dtype.itemsize}"
    same = np.asarray(stored.view(bits) == np.asarray(poison_for(stored.dtype)).view(bits))
    if stored.dtype.kind == "f":
        return same if same.any() else None
    # An integer can have the poison's value by chance, or rightly.
    bad = ratios > 1
    convincing = same.all() or (stored.dtype.kind != "b" and bad.sum() >= 4 and same[bad].all())
    return same & bad if convincing and bad.any() else None


def _not_fresh(
    record: _Record, sample: int, actual: Array, unwritten: Array | None
) -> tuple[Diagnosis, str] | None:
    if unwritten is not None:
        share = "" if unwritten.mean() > 0.9 else f" in {unwritten.sum():,} of {unwritten.size:,} elements"
        return Diagnosis.UNWRITTEN, f"never written{share}: it still holds what was put there before the run"
    if record.last is None or record.last[0] == sample or not np.any(actual) or np.isnan(actual).any():
        return None
    _, band, before = record.last
    if band.accepts(actual) and not band.accepts(np.zeros_like(actual)):
        return Diagnosis.STALE, "stale: it is the result of the previous run's input"
    if before is not None and record.passed and np.array_equal(before, actual):
        return Diagnosis.STALE, "stale: it has not changed since the previous run"
    return None


def _weigh_evidence(record: _Record, sample: int, band: Band) -> None:
    """Notes whether this run could have exposed a backend that returns zeros, or the run before."""
    finite = np.isfinite(band.expected)
    record.defined |= bool(finite.any())
    record.peak = max(record.peak, float(np.abs(band.expected[finite]).max(initial=0)))
    if not record.rejects_zeros:
        blank = to_real(record.value, np.zeros(band.expected.shape, record.value.dtype))
        zeros = np.zeros_like(band.expected)
        record.rejects_zeros = not band.accepts(zeros) and not band.accepts(blank)
    if not record.rejects_stale and record.last is not None and record.last[0] != sample:
        record.rejects_stale = not band.accepts(record.last[1].expected)


def _padded_op(graph: Graph, output: int) -> str:
    needed, found = {output}, ""
    for op in reversed(graph.ops):
        if needed.intersection(op.outputs):
            needed.update(op.inputs)
            shape = graph.values[op.outputs[0]].shape
            if (
                ops.has(op, ops.Trait.UNDEFINED_AT_ZERO)
                and shape
                and shape[-1] % 4
                and output not in op.outputs
            ):
                found = f"the {op.name} {graph.values[op.outputs[0]].name!r}, which has {shape[-1]} channels"
    return found


def _describe(result: OutputResult, words: str, band: Band, actual: Array) -> str:
    at = result.worst_index or ()
    if words and not np.isfinite(actual[at]):
        return words
    if result.bad_fraction:
        figures = (
            f"{100 * result.bad_fraction:.3g}% of elements are wrong, the worst at {list(at)}: "
            f"{actual[at]:.7g} for {band.expected[at]:.7g} ± {result.worst_allowance:.2g}"
        )
    else:
        figures = f"the error's norm is {result.ratio:.2g} times what rounding explains"
    return f"{words}; {figures}" if words else figures


def _summary(outputs: Sequence[OutputResult]) -> str:
    if not outputs:
        return ""
    more = len(outputs) - 1
    others = f" (and {more} more output{'s' * (more > 1)})" if more else ""
    return f"output {outputs[0].name!r}: {outputs[0].reason}{others}"
