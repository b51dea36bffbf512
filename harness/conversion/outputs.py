"""`--expected`: the source framework's outputs, held against what the converted model computes."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model, Value
from ...lowlevel.model.graph import Array
from ..inputs.datasets import Dataset, Pairs, Ports, rows_of
from ..inputs.subjects import Subject
from ..oracle.expectations import Expectations
from ..oracle.oracle import NoReference, Oracle
from ..oracle.shipped import ShippedOracle
from ..reference.numbers import to_stored
from ..result import EXPECTED, Culprit, Result
from ..status import WRONG_NUMBERS, Blame, Status
from ..verdict.agreement import Agreement
from ..verdict.judge import Judge
from ..verdict.output import OutputResult, measure
from .shared_scale import Loss, ScaleWatch


def load_expected(subject: Subject, pairs: Pairs) -> Dataset:
    """Reads and checks every file. Those of a folder go with the input files by name or number."""
    model, ports = subject.model, Ports(subject.model, "output")
    if missing := [value.name for i, value in enumerate(model.inputs) if i not in subject.given]:
        raise UsageError(
            f"--expected needs the inputs that gave those outputs: add --input for {missing[0]!r}"
        )
    for key, _ in pairs:
        if key is not None and ports.position(key) is None:
            ports.index(key)
    rows = rows_of(pairs, [], subject.dataset.names if subject.dataset else ())
    expected = Dataset(ports, [_in_real_numbers(value) for value in model.outputs], *rows, {})
    count = len(subject.dataset) if subject.dataset else 1
    if len(expected) != count:
        raise UsageError(f"there are {count:,} input sample(s), and expected outputs for {len(expected):,}")
    expected.verify([])
    return expected


def _in_real_numbers(value: Value) -> Value:
    if value.quantization is None:
        return value
    return replace(value, dtype="float64", quantization=None)


def _is_quantized(model: Model) -> bool:
    """Then its weights aren't the source's, and no tolerance follows from rounding."""
    return any(
        value.quantization is not None or (value.data is not None and value.dtype == "float16")
        for graph in model.graphs
        for value in graph.values
    )


def expected_result(expectations: Expectations, expected: Dataset) -> Result:
    subject, model = expectations.subject, expectations.subject.model
    quantized = _is_quantized(model)
    result = Result(
        model.name, EXPECTED, Status.INCONCLUSIVE, signature=subject.signature, advisory=quantized
    )
    try:
        oracle = ShippedOracle(expectations.oracle(), expectations.cpu)
    except NoReference as error:
        return replace(result, reason=str(error))
    agreement, judge, damage = Agreement(oracle, "fp32"), Judge(oracle, "fp32"), _Damage(oracle, quantized)
    measured = [OutputResult(value.name, value.shape, value.dtype) for value in model.outputs]
    given: dict[int, Array] = {}
    for sample in range(len(oracle)):
        given = expected.read(sample) if sample < len(expected) else given
        known = given if sample < len(expected) else {}
        agreement.add_real(sample, known)
        damage.add(sample, known)
        if quantized:
            _keep_worst(measured, oracle, sample, known)
        else:
            judge.add(sample, _completed(oracle, sample, known))
    if quantized:
        reason = "the model is quantized, so its distance from the source is shown and not judged"
        result = replace(result, reason=reason)
    else:
        measured = judge.verdict().outputs
        status, reason = _conclusion([measured[position] for position in sorted(given)])
        result = replace(result, status=status, reason=reason, method=oracle.method)
    for position, (reason, op) in reversed(damage.failures().items()):
        measured[position] = replace(measured[position], status=Status.FAIL, reason=reason)
        reason = f"output {measured[position].name!r}: {reason}"
        culprit = None if op is None else Culprit.of(model.graph, [op])
        result = replace(result, status=Status.FAIL, reason=reason, culprit=culprit, advisory=False)
    agreement.annotate(measured)
    return replace(
        result,
        blame=Blame.MODEL if result.status == Status.FAIL else None,
        outputs=[measured[position] for position in sorted(given)],
        samples=len(oracle.files) or None,
        worst_files=agreement.worst_files(),
        notes=[note for note in oracle.notes if note not in expectations.oracle().notes] + damage.notes(),
    )


class _Damage:
    """What is wrong with a conversion whatever its tolerance, and what can't be judged."""

    def __init__(self, oracle: ShippedOracle, quantized: bool) -> None:
        self._oracle, model = oracle, oracle.model
        self._watches = {i: ScaleWatch(model.graph, i) for i in range(len(model.outputs)) if quantized}
        self._elements, self._not_finite, self._unjudged = Counter[int](), Counter[int](), Counter[int]()

    def add(self, sample: int, known: dict[int, Array]) -> None:
        for position, source in known.items():
            band = self._oracle.bands(sample, "fp32")[position]
            self._elements[position] += source.size
            if band.doubt or source.shape != band.expected.shape:
                self._unjudged[position] += source.size
                continue
            gaps = ~np.isfinite(band.expected)  # the source's numbers are all finite
            if gaps.any() and self._oracle.on_cpu(sample):
                self._not_finite[position] += int(gaps.sum())
            else:
                self._unjudged[position] += int(np.sum(gaps | np.isinf(band.below) | np.isinf(band.above)))
            if position in self._watches:
                self._watches[position].add(source, band.expected)

    def failures(self) -> dict[int, tuple[str, int | None]]:
        """By output: the reason, and the op to blame."""
        found: dict[int, tuple[str, int | None]] = {}
        for position, total in sorted(self._elements.items()):
            if count := self._not_finite[position]:
                words = f"TFLite gives NaN or infinity in {count:,} of {total:,} elements, unlike the source"
                found[position] = words, None
            elif position in self._watches and (loss := self._watches[position].loss()):
                found[position] = _lost(self._oracle.model, loss), loss.op
        return found

    def notes(self) -> list[str]:
        return [
            f"output {self._oracle.model.outputs[position].name!r}: {count:,} of "
            f"{self._elements[position]:,} elements were not judged, since nothing bounds them"
            for position, count in sorted(self._unjudged.items())
            if count
        ]


def _lost(model: Model, loss: Loss) -> str:
    return (
        f"a shared scale loses {loss.where}: the source has {loss.low:.3g} to {loss.high:.3g} there, and op "
        f"{loss.op} ({model.graph.ops[loss.op].name}) gives them the step of far larger numbers, "
        f"{loss.step:.3g}. Make them an output of their own, or bring all channels to one range first"
    )


def _completed(oracle: Oracle, sample: int, known: dict[int, Array]) -> list[Array]:
    """The reference's own numbers stand in for the outputs and samples that the user has none for."""
    pairs = enumerate(zip(oracle.model.outputs, oracle.bands(sample, "fp32"), strict=False))
    return [known[i] if i in known else to_stored(value, band.expected) for i, (value, band) in pairs]


def _conclusion(outputs: list[OutputResult]) -> tuple[Status, str]:
    for output in outputs:
        if output.status in WRONG_NUMBERS:
            words = (
                "the model doesn't compute what the source did: check the conversion and the preprocessing"
            )
            return Status.FAIL, f"{words}; output {output.name!r}: {output.reason}"
    if any(output.status == Status.PASS for output in outputs):
        return Status.PASS, ""
    return Status.INCONCLUSIVE, f"output {outputs[0].name!r}: {outputs[0].reason}"


def _keep_worst(measured: list[OutputResult], oracle: Oracle, sample: int, known: dict[int, Array]) -> None:
    bands = oracle.bands(sample, "fp32")
    for position, array in known.items():
        band, actual = bands[position], np.asarray(array, np.float64)
        if actual.shape != band.expected.shape:
            continue
        figures = measure(oracle.model.outputs[position], band, actual, band.ratios(actual), 0)
        if (figures.relative_l2 or 0) >= (measured[position].relative_l2 or 0):
            # What speaks of allowances would read as a judgement.
            measured[position] = replace(
                figures,
                status=Status.INCONCLUSIVE,
                sample=sample,
                ratio=None,
                bad_fraction=None,
                histogram=None,
            )
