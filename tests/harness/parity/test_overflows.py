"""Damage from a number that is too large must show, wherever it lies, and is the model's."""

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.device.agent import Agent
from liteprobe.lowlevel.model import GraphBuilder, Quantization
from tests import models
from tests.harness.parity.helpers import fault_in, one
from tests.harness.verdict.helpers import verdict_of

HALF = "gl:precision=fp16"


def test_wrong_labels_behind_an_overflow_blame_the_model(case):
    for name in ("loud_classifier_labels", "loud_classifier_logits"):
        half, single = check(case(name), [HALF, "gl"]).results
        assert (half.status, half.blame, half.culprit.index) == ("fail", "model", 3)
        assert "op 3 (MUL) reaches" in half.reason
        assert single.status == "pass"


def loud(tail, gain=400.0):
    rng, b = np.random.default_rng(0), GraphBuilder()
    x = b.op("MUL", b.op("MUL", b.input((32, 16)), [400.0]), [gain])
    return b.model(tail(b, b.op("FULLY_CONNECTED", x, rng.normal(0, 0.3, (6, 16)), np.zeros(6))))


TAILS = {
    "least": lambda b, x: b.op("ARG_MIN", x, np.int32(1), dtype="int32", output_type=2),
    "best two": lambda b, x: b.op("TOPK_V2", x, np.int32(2)) + 1,
    "comparison": lambda b, x: b.op("GREATER", x, [0.0]),
    "sigmoid": lambda b, x: b.op("LOGISTIC", x),
    "tanh": lambda b, x: b.op("TANH", x),
    "clamp": lambda b, x: b.op("RELU6", x),
    "softmax": lambda b, x: b.op("SOFTMAX", x, beta=1.0),
    "confident classes": lambda b, x: b.op("GREATER", b.op("SOFTMAX", x, beta=1.0), [0.5]),
    "sign": lambda b, x: b.op("SIGN", x),
}


@pytest.mark.parametrize("tail", TAILS)
def test_an_overflow_behind_any_jump_blames_the_model(tail):
    result = one(loud(TAILS[tail]), "webgpu:precision=fp16")
    assert (result.status, result.blame, result.culprit.op) == ("fail", "model", "MUL"), result.reason


def test_an_overflow_that_does_no_damage_passes():
    b = GraphBuilder()
    model = b.model(b.op("RELU6", b.op("MUL", b.op("MUL", b.input(models.SHAPE), [400.0]), [400.0])))
    assert one(model, HALF).status == "pass"


def test_a_divisor_beyond_fp16_is_no_excuse_for_zeros():
    b = GraphBuilder()
    x = b.input(models.SHAPE)
    divisor = b.op("MUL", b.op("ADD", b.op("ABS", x), [200.0]), [400.0])
    result = one(b.model(b.op("ADD", b.op("DIV", b.op("MUL", x, [4e4]), divisor), x)), HALF)
    assert (result.status, result.blame) == ("fail", "model")


def test_a_wrong_label_in_a_row_without_overflow_is_the_backends():
    b = GraphBuilder()
    scores = b.op("MUL", b.op("MUL", b.input((2, 6)), [[400.0], [1.0]]), [400.0])
    model = b.model(b.op("ARG_MAX", scores, np.int32(1), dtype="int32", output_type=2))
    verdict = verdict_of(model, spoil=lambda y: [(y[0] + np.int32([0, 1])) % 6], precision="fp16")
    assert (verdict.status, verdict.ruins) == ("fail", ())


def test_labels_of_scores_beyond_fp32_are_judged():
    b = GraphBuilder()
    scores = b.op("MUL", b.op("MUL", b.input((16, 6)), [1e20]), [1e20])
    result = one(b.model(b.op("ARG_MAX", scores, np.int32(1), dtype="int32", output_type=2)), "cpu")
    assert (result.status, result.blame) == ("fail", "model")


def test_a_32_bit_sum_that_wraps_around_blames_the_model(case, cli, tmp_path):
    narrow, golden = case("int16_conv_int32_bias"), tmp_path / "golden"
    cli("record", narrow, "--range", "0.5,1", "-o", golden, expect=0)
    for result in one(narrow, "cpu", ranges=(0.5, 1)), one(narrow, "cpu", golden=golden):
        assert (result.status, result.blame, result.culprit.op) == ("fail", "model", "CONV_2D")
        assert ("overflows" in result.reason, "int64 bias" in result.reason) == (True, True)
    assert one(narrow, "cpu").status == "pass"
    assert one(case("int16_dense_int64_bias"), "cpu", ranges=(0.5, 1)).status == "pass"


def with_saturated_bias(scale, tail_weight=None):
    """Channel 0 is always off after its ReLU, unless its sum wraps around to `scale` × 2²⁷."""
    rng, b = np.random.default_rng(0), GraphBuilder()
    grid, scales = Quantization((1 / 16,), (-128,)), (scale, *[1 / 2000] * 15)
    steps = rng.integers(-100, 128, (16, 1, 1, 8))
    steps[0] = -20
    weights = b.constant(steps, "int8", Quantization(scales, (0,) * 16))
    bias = b.constant([-(2**31), *[0] * 15], "int32", Quantization(tuple(s / 16 for s in scales), (0,) * 16))
    x = b.input((1, 4, 4, 8), "int8", quantization=grid)
    options = {"version": 3, "quantization": Quantization((1 / 40,), (-128,))}
    x = b.op("CONV_2D", x, weights, bias, fused_activation_function="RELU", **options)
    if tail_weight is not None:
        steps = rng.integers(-127, 128, (4, 1, 1, 16))
        steps[..., 0] = tail_weight
        weights = b.constant(steps, "int8", Quantization((1 / 200,), (0,)))
        bias = b.constant(np.zeros(4), "int32", Quantization((1 / 8000,), (0,)))
        x = b.op("CONV_2D", x, weights, bias, version=3, quantization=Quantization((1 / 20,), (0,)))
    return b.model(x)


@pytest.mark.parametrize(
    ("scale", "tail_weight"), [(2e-9, None), (3e-8, 5), (7e-9, 127)], ids=["shown", "buried", "amplified"]
)
def test_a_saturated_bias_fails_where_it_does_damage(scale, tail_weight):
    wrapping, in_floats = check(with_saturated_bias(scale, tail_weight), ["cpu", "cl"]).results
    assert (wrapping.status, wrapping.blame, wrapping.culprit.index) == ("fail", "model", 0)
    assert in_floats.status == "pass"


@pytest.mark.parametrize(("scale", "tail_weight"), [(2e-9, 5), (3e-8, 0)], ids=["slight", "dropped"])
def test_a_saturated_bias_that_moves_no_output_is_a_note_and_hides_no_fault(backend_with, scale, tail_weight):
    model = with_saturated_bias(scale, tail_weight)
    result = one(model, "xnnpack")
    assert (result.status, result.unproved_ops) == ("pass", []), result.reason
    assert any("wraps around in op 0" in note for note in result.notes)
    backend_with(fault=fault_in(model, 1))
    result = one(model, "xnnpack")
    assert (result.status, result.blame, result.culprit.index) == ("fail", "backend", 1)


def test_an_overflow_that_a_swamped_output_could_hide_is_no_pass(backend_with):
    def stored_in_half(self, *arguments):
        with np.errstate(over="ignore"):
            return [[y.astype("f2").astype("f4") for y in run] for run in Agent.run_batch(self, *arguments)]

    backend_with(Agent, run_batch=stored_in_half)
    b = GraphBuilder()
    x = b.input(models.SHAPE)
    clipped = b.op("MINIMUM", b.op("ABS", b.op("MUL", b.op("MUL", x, [400.0]), [400.0])), [6e4])
    noise = b.op("SUB", b.op("ADD", b.op("MUL", x, [100.0]), [6e4]), [6e4])
    result = one(b.model(b.op("ADD", b.op("MUL", clipped, [1e-4]), noise)), HALF)
    assert (result.status, "op 1 (MUL) overflowed" in result.reason) == ("inconclusive", True)
