"""A pass says what it didn't judge, and proves no op that it couldn't have failed."""

import json

import numpy as np
import pytest

from liteprobe.harness import Report
from liteprobe.harness.reports.output import render
from liteprobe.harness.reports.wording import proof
from liteprobe.harness.result import UnprovedOp
from liteprobe.lowlevel.model import GraphBuilder, Quantization
from tests import models
from tests.harness.parity.helpers import fault_in, one
from tests.harness.verdict.helpers import verdict_of

ROWS = np.float32([[1, 2, 3, 4], [-1, 2, 3, 4], [4, 3, 2, 1]])


@pytest.mark.parametrize(
    ("tail", "share"),
    [
        (lambda b, x: x, 1 / 12),
        (lambda b, x: b.op("ARG_MAX", x, np.int32(1), dtype="int32", output_type=2), 1 / 3),
        (lambda b, x: b.op("CAST", x, dtype="int32"), 1 / 12),
        (lambda b, x: b.op("GREATER", x, [1.6]), 1 / 12),
    ],
    ids=["floats", "labels", "integers", "booleans"],
)
def test_elements_behind_a_nan_are_counted_also_where_the_backend_agrees(tail, share):
    b = GraphBuilder()
    x = b.op("MUL", b.op("ADD", b.op("ABS", b.input(ROWS.shape)), [1.0]), ROWS)
    result = one(b.model(tail(b, b.op("SQRT", x))), "cpu", samples=2)
    total = 2 * int(np.prod(result.outputs[0].shape))
    assert json.loads(json.dumps(result.to_json()))["outputs"][0]["unjudged"] == round(share * total)
    assert any(f"2 of {total} elements were not judged" in note for note in result.notes)
    assert result.resolution < 1


def masked(tail=lambda b, x: x):
    b = GraphBuilder()
    return b.model(tail(b, b.op("ADD", b.input((8, 4)), [0, 0, 0, -np.inf])))


@pytest.mark.parametrize("backend", ["cpu", "xnnpack", "gl", "cl", "webgpu", "gl:precision=fp16"])
def test_a_masks_infinity_is_judged(backend):
    result = one(masked(), backend)
    assert (result.status, result.outputs[0].unjudged) == ("pass", 0), result.reason


@pytest.mark.parametrize(
    ("given", "status"), [(-65504, "pass"), (0, "fail"), (np.inf, "fail"), (np.nan, "fail")]
)
def test_only_a_huge_number_of_its_sign_stands_for_infinity(given, status):
    assert (
        verdict_of(masked(), spoil=lambda y: [np.where(y[0] < -9, np.float32(given), y[0])]).status == status
    )


def test_a_masked_class_cannot_win():
    model = masked(lambda b, x: b.op("ARG_MAX", x, np.int32(1), dtype="int32", output_type=2))
    assert verdict_of(model).status == "pass"
    assert verdict_of(model, spoil=lambda y: [np.int32([3, *y[0][1:]])]).status == "fail"


def test_the_logarithm_of_zero_is_counted_and_not_judged():
    b = GraphBuilder()
    model = b.model(b.op("LOG", b.op("MUL", b.op("EXP", b.input((8, 4))), [1.0, 1.0, 1.0, 0.0])))
    verdict = verdict_of(model, spoil=lambda y: [np.nan_to_num(y[0], neginf=-88)], samples=2)
    assert (verdict.status, verdict.outputs[0].unjudged) == ("pass", 16)


def test_a_crash_on_pieces_that_needs_an_earlier_model_is_flaky(case, plugin):
    result = one(case("gated"), plugin("abort-on-second-model"))
    assert (result.status, result.blame, result.unproved_ops) == ("flaky", "backend", [])
    assert "SIGABRT" in result.reason
    assert "not in a fresh agent" in result.reason


def test_so_is_one_while_the_ops_on_the_cpu_are_explained(plugin):
    result = one(models.add(then="NEG"), plugin("abort-on-second-build"))
    assert (result.status, result.blame, result.pieces) == ("flaky", "backend", 0)


def test_a_crash_that_only_the_cut_provokes_leaves_its_op_unproved(plugin):
    b = GraphBuilder()
    x = b.input(models.SHAPE)
    model = b.model(b.op("ADD", b.op("MUL", x, x), x))
    result = one(model, plugin("abort-on-cut-mul"), pieces="always")
    assert (result.status, result.pieces, result.unproved_ops) == (
        "pass",
        1,
        [UnprovedOp(0, "MUL", "piece-crashed")],
    )


def barely_moving(then=None):
    """The sum takes two values, one step apart, and may be off by a step."""
    b, fine, coarse = GraphBuilder(), Quantization((1 / 256,), (0,)), Quantization((1.0,), (0,))
    x = b.input(models.SHAPE, "int8", quantization=fine)
    total = b.op("ADD", x, b.constant([41], "int8", Quantization((0.5,), (0,))), quantization=coarse)
    return b.model(total, *([b.op(then, x, x)] if then else []))


def test_an_op_whose_tolerance_is_as_wide_as_its_range_is_unproved():
    result = one(barely_moving("ADD"), "xnnpack")
    assert (result.status, result.unproved_ops) == ("pass", [UnprovedOp(0, "ADD", "wide-tolerance")])
    assert proof(result).endswith("; the tolerance is too wide to prove op 0 (ADD)")
    assert "too wide to prove it" in render("html", Report([result]))
    assert result.resolution < 0.01 < 1 <= result.whole_resolution
    assert any("as wide as the range for op 0" in note for note in result.notes)
    assert one(barely_moving("ADD"), "xnnpack", pieces="never").unproved_ops == result.unproved_ops


def test_a_model_with_no_op_proved_does_not_pass():
    b, huge = GraphBuilder(), [1e8, 0.0, 0.0, 0.0]
    model = b.model(b.op("SUB", b.op("ADD", b.input(models.SHAPE), huge), huge))
    assert one(model, "xnnpack", pieces="never").status == "inconclusive"
    assert one(model, "xnnpack", reference=model).status == "inconclusive"
    assert one(barely_moving(), "xnnpack").status == "inconclusive"


def test_exact_labels_do_not_vouch_for_their_scores(backend_with):
    rng, b = np.random.default_rng(0), GraphBuilder()
    scores = b.op("FULLY_CONNECTED", b.input((8, 8)), rng.normal(size=(4, 8)), np.zeros(4))
    model = b.model(b.op("ARG_MAX", scores, np.int32(1), dtype="int32", output_type=2))
    backend_with(fault=fault_in(model, 0, "small scale"))
    result = one(model, "xnnpack")
    assert (result.status, result.culprit.index) == ("fail", 0)
