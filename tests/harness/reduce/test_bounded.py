"""`check` finds the culprit of a failure by running parts of the model."""

import pytest

from liteprobe.harness import check
from liteprobe.harness.baseline.failure import Failure
from liteprobe.harness.cases.number_types import INT8
from liteprobe.harness.cases.quantize import quantized_model
from liteprobe.harness.inputs.subjects import Subject
from liteprobe.harness.parity.borders import with_float_borders
from liteprobe.harness.reduce import bounded
from liteprobe.lowlevel.model import Model
from tests.harness.catalogue.helpers import made
from tests.harness.helpers import bisect


def leaky(d, x):
    return d.op("LEAKY_RELU", x, alpha=2.0)


def with_innocent_suspect(d, x):
    """The LEAKY_RELU fits a known fault, but it gets no negative number."""
    return d.op("NEG", d.op("SOFTMAX", leaky(d, d.op("ABS", x))))


def faults_named(result):
    return [note.partition(":")[0] for note in result.notes if "known fault" in note]


def test_only_the_op_that_goes_wrong_is_named():
    [result] = check(made(with_innocent_suspect, (7,)), "webgpu").results
    assert (result.culprit.index, result.culprit.explains_all) == (2, True)
    assert result.reason.startswith("op 2 (SOFTMAX) is at fault. In the whole model, output")
    assert faults_named(result) == ["op 2 (SOFTMAX) fits the known fault softmax-rank-1"]
    assert not Failure.of(result).culprits  # a baseline mustn't depend on the machine's speed


def test_without_the_time_to_search_it_still_fails_and_guesses_nothing(monkeypatch):
    monkeypatch.setattr(bounded, "_LEAST_SECONDS", 1e-9)
    monkeypatch.setattr(bounded, "_TIMES_THE_RUN", 0)
    [result] = check(made(with_innocent_suspect, (7,)), "webgpu").results
    assert (result.status, result.culprit, faults_named(result)) == ("fail", None, [])
    assert "bisect has no time limit" in result.notes[-1]


def test_a_fault_is_found_inside_a_subgraph():
    def build(d, x):
        def inside(inner, y):
            return [inner.op("TANH", leaky(inner, inner.op("NEG", leaky(inner, inner.op("ABS", y)))))]

        return d.composite("liteprobe.leaky", [d.op("NEG", x)], d.like(x.shape), inside)

    [result] = check(made(build), "webgpu").results
    assert (result.culprit.op, result.known_fault) == ("STABLEHLO_COMPOSITE", "leaky-relu-alpha")
    assert faults_named(result) == ["op 3 (LEAKY_RELU) of subgraph 1 fits the known fault leaky-relu-alpha"]


@pytest.mark.parametrize(("last", "culprit"), [(lambda d, x: d.op("TANH", x), None), (leaky, "LEAKY_RELU")])
def test_an_8_bit_border_is_told_from_the_ops_behind_it(last, culprit):
    model = quantized_model(made(lambda d, x: last(d, d.op("ADD", x, [0.1]))), INT8)
    [result] = check(model, "litert-gpu").results
    assert (result.status, result.known_fault) == ("fail", "quantized-border")
    assert (result.culprit and result.culprit.op) == culprit
    assert "op 0" not in result.reason


def test_an_inner_8_bit_op_is_reproduced_between_floats(tmp_path):
    inner = quantized_model(made(lambda d, x: leaky(d, d.op("ADD", x, [0.1]))), INT8)
    result = bisect(Subject(Model.from_graph(with_float_borders(inner.graph))), "litert-gpu", tmp_path)
    assert (result.culprit.op, result.known_fault) == ("LEAKY_RELU", "leaky-relu-alpha")
    assert [op.name for op in Model.load(result.reproducer).graph.ops] == [
        "QUANTIZE",
        "LEAKY_RELU",
        "DEQUANTIZE",
    ]
    assert not check(result.reproducer, "litert-gpu", golden=tmp_path / "golden.npz").ok
