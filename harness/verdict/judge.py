"""Turns a backend's runs into a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from ...lowlevel.poison import poison_for
from ...lowlevel.words import shortened
from ..oracle.band import Band, rms
from ..oracle.choices import find_choices
from ..oracle.oracle import Oracle
from ..reference.formats import to_nearest
from ..reference.numbers import step_of, to_real
from ..reference.overflow import Limit
from ..status import PRECISIONS, WRONG_NUMBERS, Diagnosis, Doubt, Method, Status
from .diagnose import WrongOutput, diagnose
from .evidence import Evidence, Unjudged
from .output import OutputResult, measure, passing_tolerances, round_up
from .overflows import CoveredDamage, Ruin

_RANGE_PROBLEM = "an overflow that is the model's range problem, not the backend's fault"


@dataclass(frozen=True)
class Verdict:
    """`status` is pass, fail, flaky or inconclusive. The other lists have one entry for each output."""

    status: Status
    reason: str
    outputs: list[OutputResult]
    evidence: list[Evidence] = field(default_factory=list, compare=False, repr=False)
    doubts: list[Doubt | None] = field(default_factory=list)
    ruins: tuple[Ruin, ...] = ()
    notes: tuple[str, ...] = ()
    figures: tuple[str, ...] = ()  # each output's reason, less its diagnosis
    toward_zero: bool = False  # whether it rests on the tolerances of a device that rounds that way
    in_floats: bool = False  # whether on those of dynamic-range kernels that don't round their activations

    def has(self, diagnosis: Diagnosis) -> bool:
        return any(output.status == Status.FAIL and output.diagnosis == diagnosis for output in self.outputs)

    def without(self, diagnosis: Diagnosis) -> Verdict:
        """The same verdict, with a diagnosis withdrawn that has proved untrue."""
        if not self.has(diagnosis):
            return self
        outputs = [
            replace(output, diagnosis=None, reason=figures) if output.diagnosis == diagnosis else output
            for output, figures in zip(self.outputs, self.figures, strict=True)
        ]
        reason = _summary([output for output in outputs if output.status == self.status])
        return replace(self, reason=reason, outputs=outputs)


@dataclass
class _Record:
    """What the runs so far have shown about one output."""

    value: Value
    evidence: Evidence
    worst: OutputResult | None = None
    figures: str = ""  # of the worst, in words
    rank: tuple[bool, float] = (False, -1.0)
    passed: set[int] = field(default_factory=set)
    failed: set[int] = field(default_factory=set)
    not_fresh: bool = False  # stale or unwritten: no accident of timing, even if the input once passed
    atol: float = 0.0
    rtol: float = 0.0
    overflow: str = ""
    ruin: Ruin | None = None
    covered: CoveredDamage = field(default_factory=CoveredDamage)
    unjudged: Unjudged = field(default_factory=Unjudged)
    last: tuple[int, Band, Array] | None = None  # the output as stored

    def blank(self, status: Status = Status.PASS, reason: str = "") -> OutputResult:
        return OutputResult(self.value.name, self.value.shape, self.value.dtype, status, reason)


class Judge:
    """Takes one backend's outputs, run by run. `precision` is the one that the backend really uses.

    Without `figures`, the errors of a right output are not measured, which is much quicker.
    """

    def __init__(self, oracle: Oracle, precision: str = "fp32", figures: bool = True) -> None:
        if to_nearest(precision) not in PRECISIONS:
            raise UsageError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
        self._oracle, self._precision, self._figures = oracle, precision, figures
        self._records = [_Record(value, Evidence(value)) for value in oracle.model.outputs]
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
        records = self._records
        outputs, doubts = [], []
        for record in records:
            output, doubt = self._conclude(record)
            outputs.append(replace(output, unjudged=record.unjudged.count))
            doubts.append(doubt)
        notes = tuple(
            f"output {shortened(record.value.name)!r}: {record.unjudged}"
            for record in records
            if record.unjudged.count
        )
        evidence = [record.evidence for record in records]
        ruins = tuple(ruin for record in records if (ruin := record.ruin or record.covered.ruin))
        figures = tuple(record.figures for record in records)
        return Verdict(*self._overall(outputs), outputs, evidence, doubts, ruins, notes, figures)

    def _overall(self, outputs: list[OutputResult]) -> tuple[Status, str]:
        if self._miscount:
            return Status.FAIL, self._miscount
        for status in WRONG_NUMBERS:
            if wrong := [output for output in outputs if output.status == status]:
                return status, _summary(wrong)
        ranged = [out for out, record in zip(outputs, self._records, strict=True) if record.overflow]
        if lost := [output for output in ranged if output.status == Status.INCONCLUSIVE]:
            return Status.INCONCLUSIVE, _summary(lost)
        unproven = [output for output in outputs if output.status == Status.INCONCLUSIVE]
        if len(unproven) == len(outputs):
            return Status.INCONCLUSIVE, _summary(unproven) or "the model has no output"
        remarks = _summary(ranged), f"not judged: {_summary(unproven)}" if unproven else ""
        return Status.PASS, "; ".join(filter(None, remarks))

    def _add_one(self, position: int, record: _Record, sample: int, band: Band, stored: Array) -> None:
        value = record.value
        if band.doubt:
            record.evidence.unknowable = band.doubt
            record.unjudged.add(sample, value, Band.around(band.expected, np.inf), None)
            record.worst = record.worst or record.blank()
            return
        actual = to_real(value, stored) if stored.dtype == value.dtype else None
        if actual is None or actual.shape != band.expected.shape:
            reason = (
                f"the type is {stored.dtype}, not {value.dtype}"
                if actual is None
                else f"the shape is {list(actual.shape)}, not {list(band.expected.shape)}"
            )
            record.worst = replace(
                record.blank(Status.FAIL, reason), sample=sample, diagnosis=Diagnosis.WRONG_FORM
            )
            record.rank, record.atol, record.rtol = (True, np.inf), np.inf, np.inf
            record.failed.add(sample)
            return
        record.unjudged.add(sample, value, band, actual)
        ratios = band.ratios(actual)
        overflowed = band.overflowed is not None and self._saw_overflow(
            position, sample, band, actual, ratios
        )
        if band.overflowed is not None and overflowed:
            ratios = np.where(band.overflowed, 0.0, ratios)
        elif not self._oracle.is_extra(sample):
            record.covered.add(position, sample, band, actual)
        unwritten = _poisoned(stored, ratios)
        if unwritten is not None:
            ratios = np.where(unwritten, np.inf, ratios)
        severity = band.severity(actual, ratios, self._figures)
        (record.passed if severity <= 1 else record.failed).add(sample)
        stale = _not_fresh(record, sample, actual, unwritten) if severity > 1 else None
        record.not_fresh |= bool(stale)
        if not self._figures and severity <= 1:
            record.worst = record.worst or record.blank()
        elif (rank := (bool(stale), severity)) > record.rank:
            record.rank = rank
            record.worst = replace(measure(value, band, actual, ratios, severity), sample=sample)
            if severity > 1:
                record.worst.diagnosis, words = stale or self._diagnose(
                    position, sample, band, stored, actual, ratios
                )
                record.worst.reason = _describe(record.worst, words, band, actual)
                record.figures = _describe(record.worst, "", band, actual)
        if self._figures:
            atol, rtol = passing_tolerances(band, actual)
            record.atol, record.rtol = max(record.atol, atol), max(record.rtol, rtol)
        if not overflowed:
            record.evidence.add(sample, band)
        elif band.overflow_limit != Limit.FLOAT:  # a sum that wraps around leaves the others as they are
            record.evidence.add(sample, band.without_overflowed())
        record.last = sample, band, stored

    def _saw_overflow(self, position: int, sample: int, band: Band, actual: Array, ratios: Array) -> bool:
        """Whether elements behind a predicted overflow came out wrong, or without their finite number."""
        record = self._records[position]
        assert band.overflowed is not None
        ruined = band.overflowed & ((ratios > 1) | (np.isfinite(band.expected) & ~np.isfinite(actual)))
        if not np.any(ruined):
            return False
        record.overflow = record.overflow or band.overflow
        ruin = Ruin.of(position, sample, band, actual, ruined)
        if (record.ruin is None or ruin.damage > record.ruin.damage) and not self._oracle.is_extra(sample):
            record.ruin = ruin
        return True

    def _diagnose(
        self, position: int, sample: int, band: Band, stored: Array, actual: Array, ratios: Array
    ) -> tuple[Diagnosis | None, str]:
        graph = self._oracle.model.graph

        def fits_fp16() -> bool:
            if any(map(step_of, graph.values)):  # rounding to steps is at least as coarse, and looks the same
                return False
            is_fp32 = to_nearest(self._precision) == "fp32" and stored.dtype == np.float32
            if not is_fp32 or self._oracle.method == Method.USER:
                return False
            # Where fp16 would leave nothing of the result, its allowance fits any fault.
            error, size = rms(actual - band.expected), rms(band.expected)
            return 3e-5 * size < error < 0.5 * size and (
                self._oracle.bands(sample, "fp16")[position].accepts(actual)
            )

        return diagnose(WrongOutput(band, actual, ratios, not np.any(stored), fits_fp16))

    def _conclude(self, record: _Record) -> tuple[OutputResult, Doubt | None]:
        if record.worst is None:
            return record.blank(Status.INCONCLUSIVE, "it was never run"), Doubt.UNKNOWABLE
        result = replace(record.worst, passing_atol=round_up(record.atol), passing_rtol=round_up(record.rtol))
        if record.failed & record.passed and not record.not_fresh:
            reason = f"the same input passed and failed: {result.reason}"
            return replace(result, status=Status.FLAKY, reason=reason), None
        if record.failed:
            return replace(result, status=Status.FAIL), None
        oracle = self._oracle
        if found := record.evidence.doubt(oracle.method, self._precision, bool(oracle.model.inputs)):
            doubt, reason = (
                (Doubt.OVERFLOW, f"{_RANGE_PROBLEM}: {record.overflow}") if record.overflow else found
            )
            return replace(result, status=Status.INCONCLUSIVE, reason=reason), doubt
        if record.overflow:
            return replace(result, reason=f"on some inputs, {_RANGE_PROBLEM}: {record.overflow}"), None
        return result, None


def _poisoned(stored: Array, ratios: Array) -> Array | None:
    """The elements that still hold the poison, if the output was left unwritten in whole or in part."""
    if stored.dtype.kind not in "fiub" or not stored.size:
        return None
    bits = f"u{stored.dtype.itemsize}"
    same = np.asarray(stored.view(bits) == np.asarray(poison_for(stored.dtype)).view(bits))
    if not same.any():
        return None
    if stored.dtype.kind == "f":
        return same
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
    if record.passed and np.array_equal(to_real(record.value, before), actual):
        return Diagnosis.STALE, "stale: it has not changed since the previous run"
    return None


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
    return f"output {shortened(outputs[0].name)!r}: {outputs[0].reason}{others}"
