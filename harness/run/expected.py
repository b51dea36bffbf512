"""`--expected`: the source framework's outputs, held against what the converted model computes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model, Value
from ...lowlevel.model.graph import Array
from ..oracle.given import Dataset, Pairs, Ports, rows_of
from ..oracle.oracle import NoReference, Oracle
from ..reference.numbers import to_stored
from ..reports.result import Result
from ..verdict.agreement import Agreement
from ..verdict.judge import Judge
from ..verdict.output import OutputResult, measure
from ..verdict.status import WRONG_NUMBERS, Status
from .expectations import Expectations
from .subjects import Subject

EXPECTED = "expected"  # the row's backend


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


def expected_results(expectations: Expectations, expected: Dataset) -> list[Result]:
    return [_result(expectations, expected)]


def _result(expectations: Expectations, expected: Dataset) -> Result:
    subject = expectations.subject
    result = Result(subject.model.name, EXPECTED, Status.INCONCLUSIVE, signature=subject.signature)
    result.advisory = _is_quantized(subject.model)
    try:
        oracle = expectations.oracle()
    except NoReference as error:
        result.reason = str(error)
        return result
    agreement, judge = Agreement(oracle, "fp32"), Judge(oracle, "fp32")
    measured = [OutputResult(value.name, value.shape, value.dtype) for value in subject.model.outputs]
    given: dict[int, Array] = {}
    for sample in range(len(oracle)):
        given = expected.read(sample) if sample < len(expected) else given
        known = given if sample < len(expected) else {}
        agreement.add_real(sample, known)
        if result.advisory:
            _keep_worst(measured, oracle, sample, known)
        else:
            judge.add(sample, _completed(oracle, sample, known))
    if result.advisory:
        result.reason = "the model is quantized, so its distance from the source is shown and not judged"
    else:
        verdict = judge.verdict()
        measured, result.method = verdict.outputs, oracle.method
        result.status, result.reason = _conclusion([measured[position] for position in sorted(given)])
    agreement.annotate(measured)
    result.outputs = [measured[position] for position in sorted(given)]
    result.samples, result.worst_files = len(oracle.files) or None, agreement.worst_files()
    return result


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
