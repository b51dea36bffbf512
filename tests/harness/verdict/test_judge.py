import json

import numpy as np
import pytest

from liteprobe.harness import Result
from liteprobe.harness.verdict.judge import Judge
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.errors import UsageError
from liteprobe.lowlevel.model import GraphBuilder, Model
from liteprobe.lowlevel.poison import poison_for
from tests import models
from tests.harness.helpers import make_oracle
from tests.harness.verdict.helpers import conv, judged, network, verdict_of


@pytest.fixture(scope="module")
def judge_spoiled():
    """The verdict on a network's output [2, 12, 12, 6] once `spoil` has changed it."""
    model = network((2, 12, 12, 3))
    with make_oracle(model) as oracle, open_runner(model, "cpu") as runner:
        yield lambda spoil: judged(oracle, lambda inputs: [spoil(runner.infer(inputs)[0])])


def changed(index, value=None):
    def spoil(y):
        y[index] = y[index] * 0.5 + 1 if value is None else value
        return y

    return spoil


def as_phwc4(y):
    slices = np.pad(y, [(0, 0)] * 3 + [(0, 2)]).reshape(2, 144, 2, 4).transpose(0, 2, 1, 3)
    return slices.reshape(-1)[: y.size].reshape(y.shape)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (np.zeros_like, "all zeros"),
        (changed(..., poison_for("float32")), "never written:"),
        (changed(1, poison_for("float32")), "never written in 864 of 1,728"),
        (changed((0, 3, 3, 1), np.nan), "NaN in 1 of"),
        (changed((0, 3, 3, 1), np.inf), "infinity in 1 of"),
        (as_phwc4, "4-channel layout"),
        (lambda y: y.transpose(0, 3, 1, 2).reshape(y.shape), "NCHW"),
        (changed((..., slice(4, None))), "only the tail channels"),
        (changed((..., 2)), "only channel 2 of 6"),
        (changed((slice(None), slice(None), -1)), "only the border"),
        (changed((slice(None), 5)), "only row 5 of 12"),
        (changed(1), "only batch 0 is right"),
        (lambda y: y * np.float32(1.001), "constant scale: 1.001"),
        (lambda y: y + np.float32(0.25), "constant offset of +0.25"),
        (lambda y: 2 * y - 1, "scale of 2 and offset of -1"),
        (lambda y: y + np.arange(6, dtype="f4"), "missing bias"),
        (changed(..., 7), "every element is 7"),
        (lambda y: y.astype("f2").astype("f4"), ": fp16 precision, where fp32 was asked"),
        (lambda y: y[:1], "the shape is [1, 12, 12, 6], not [2, 12, 12, 6]"),
        (lambda y: y.astype("f8"), "the type is float64, not float32"),
    ],
)
def test_diagnosis(judge_spoiled, spoil, words):
    verdict = judge_spoiled(spoil)
    assert verdict.status == "fail"
    assert words in verdict.reason
    json.dumps(Result("m", "cpu", verdict.status, outputs=verdict.outputs).to_json(), allow_nan=False)


def test_an_error_as_large_as_the_result_is_not_put_down_to_fp16():
    b = GraphBuilder()
    x = b.input((64,))
    model = b.model(b.op("SUB", b.op("ADD", x, [30000.0]), [30000.0]))  # fp16 would leave nothing of x
    noise = np.random.default_rng(0).uniform(-1, 1, 64).astype("f4")
    verdict = verdict_of(model, spoil=lambda outputs: [outputs[0] + noise])
    assert verdict.status == "fail"
    assert "fp16" not in verdict.reason


def test_no_pattern_gets_no_diagnosis(judge_spoiled):
    rng = np.random.default_rng(0)
    verdict = judge_spoiled(lambda y: rng.normal(0, 0.001, y.shape).astype("f4"))
    assert verdict.outputs[0].reason.startswith("100% of elements are wrong")


def test_one_slightly_wrong_element_is_found_and_mapped(judge_spoiled):
    def nudge(y):
        y[1, 9, 4, 2] += 0.001
        return y

    [output] = judge_spoiled(nudge).outputs
    assert (output.status, output.worst_index, output.bad_fraction) == ("fail", (1, 9, 4, 2), 1 / 1728)
    assert output.max_abs_error == pytest.approx(0.001, rel=0.01)
    edges, counts = output.histogram["edges"], output.histogram["counts"]
    assert (sum(counts), sum(counts[edges.index(1.0) :])) == (1728, 1)
    assert np.argwhere(np.array(output.heatmap["cells"]) > 1).tolist() == [[9, 4]]


@pytest.mark.parametrize("lag", [True, False])
def test_a_stale_or_stuck_output_fails_and_is_not_flaky(judge_spoiled, lag):
    history = []
    verdict = judge_spoiled(lambda y: history.append(y) or history[max(len(history) - 2, 0) * lag])
    assert verdict.status == "fail"
    assert "stale" in verdict.reason


def test_the_same_input_passing_and_failing_is_flaky(judge_spoiled):
    gains = iter([1, 1, 1, 2])
    assert judge_spoiled(lambda y: y * next(gains)).status == "flaky"


def test_a_missing_output_fails():
    assert verdict_of(network(), spoil=lambda outputs: []).status == "fail"


def test_no_run_is_no_pass():
    with make_oracle(network()) as oracle:
        assert Judge(oracle, "fp32").verdict().status == "inconclusive"
        with pytest.raises(UsageError, match="fp32, mixed, fp16"):
            Judge(oracle, "int8")


@pytest.mark.parametrize("kind", ["atol", "rtol"])
def test_the_tolerance_that_would_have_passed_does(kind):
    def spoil(outputs):
        return [outputs[0] * np.float32(1.01)]

    enough = getattr(verdict_of(network(), spoil=spoil).outputs[0], f"passing_{kind}")
    assert verdict_of(network(), spoil=spoil, **{kind: enough}).status == "pass"
    assert verdict_of(network(), spoil=spoil, **{kind: enough * 0.8}).status == "fail"


def test_a_tolerance_that_zeros_would_meet_proves_nothing():
    verdict = verdict_of(network(), atol=1000)
    assert verdict.status == "inconclusive"
    assert "--atol" in verdict.reason


def dead(b, x):
    return b.op("LOGISTIC", b.op("SUB", b.op("TANH", x), [40.0]))


def test_an_output_that_nothing_moves_is_inconclusive():
    verdict = verdict_of(network(head=lambda b, x: [dead(b, x)]))
    assert verdict.status == "inconclusive"
    assert "zeros would pass" in verdict.reason


def test_an_output_that_is_always_the_same_is_inconclusive():
    verdict = verdict_of(network(head=lambda b, x: [b.op("ADD", dead(b, x), [3.0])]))
    assert verdict.status == "inconclusive"
    assert "stale result would pass" in verdict.reason


def test_a_dead_output_is_named_beside_a_live_one_and_can_still_fail():
    model = network(head=lambda b, x: [b.op("RELU", x), dead(b, x)])
    verdict = verdict_of(model)
    assert [verdict.status, *(output.status for output in verdict.outputs)] == [
        "pass",
        "pass",
        "inconclusive",
    ]
    assert "not judged" in verdict.reason
    assert verdict_of(model, spoil=lambda y: [y[0], y[1] + 1]).status == "fail"


def test_a_swamped_output_is_marked_and_does_not_fail_the_model():
    model = network(head=lambda b, x: [b.op("RELU", x), b.op("SUB", b.op("ADD", x, [2e4]), [2e4])])

    def in_fp16(outputs):
        return [outputs[0], (outputs[1].astype("f2") + np.float16(2e4) - np.float16(2e4)).astype("f4")]

    verdict = verdict_of(model, spoil=in_fp16, precision="fp16")
    assert verdict.status == "pass"
    assert "rounding noise" in verdict.outputs[1].reason


def test_predicted_overflow_is_the_models_problem_and_names_the_op():
    model = network(head=lambda b, x: [b.op("MUL", b.op("MUL", b.op("MUL", x, [1e3]), [1e3]), [1e-4])])

    def overflowing(outputs):
        return [np.where(np.abs(outputs[0]) > 6.5504, np.float32(np.inf), outputs[0])]

    verdict = verdict_of(model, spoil=overflowing, precision="fp16")
    assert verdict.status == "inconclusive"
    assert "range problem" in verdict.reason
    assert "op 9 (MUL)" in verdict.reason
    assert verdict_of(model, precision="fp16").status == "pass"  # a backend with more range
    assert verdict_of(model, spoil=overflowing).status == "fail"
    assert verdict_of(model, spoil=lambda y: [y[0] + np.inf], precision="fp16").status == "fail"


def test_nan_is_counted_and_its_cause_is_not_guessed(case):
    verdict = verdict_of(Model.load(case("div_then_conv")), "gl")
    assert verdict.status == "fail"
    assert verdict.reason.endswith("NaN in 256 of 256 elements, where the reference has none")


def padded_pool(b, x):
    padded = b.op("PADV2", x, [[0, 0], [1, 1], [1, 1], [0, 0]], np.float32(-np.inf))
    return b.op(
        "MAX_POOL_2D", padded, filter_height=3, filter_width=3, stride_h=1, stride_w=1, padding="VALID"
    )


DROPPED = {
    "maximum": lambda b, x: b.op("MAXIMUM", x, [-np.inf]),
    "minimum": lambda b, x: b.op("MINIMUM", x, [3.4e38]),
    "pool": padded_pool,
}


@pytest.mark.parametrize("name", DROPPED)
def test_a_huge_constant_that_is_dropped_excuses_no_fault_at_fp16(name):
    model = network(head=lambda b, x: [b.op("TANH", DROPPED[name](b, x))])
    assert verdict_of(model, precision="fp16").status == "pass"
    verdict = verdict_of(model, spoil=lambda y: [y[0] * np.nan], precision="fp16")
    assert (verdict.status, verdict.ruins) == ("fail", ())


def test_an_overflow_behind_a_dropped_constant_is_named_for_itself():
    model = network(head=lambda b, x: [b.op("MUL", b.op("MUL", DROPPED["maximum"](b, x), [6e4]), [6e4])])
    verdict = verdict_of(model, spoil=lambda y: [y[0] * np.inf], precision="fp16")
    assert "(MUL) reaches" in verdict.reason


def test_a_huge_constant_that_is_picked_is_still_the_models_problem():
    model = network(head=lambda b, x: [b.op("MUL", b.op("MAXIMUM", x, [1e5]), [1e-3])])
    verdict = verdict_of(model, spoil=lambda y: [y[0] * np.inf], precision="fp16")
    assert "the constant" in verdict.reason


def test_selfie_segmentation_is_exercised(sample_model):
    model = Model.load(sample_model("selfie_segmentation"))
    with make_oracle(model, samples=2) as oracle, open_runner(model, "xnnpack") as runner:
        for precision in ("fp32", "fp16"):
            assert judged(oracle, runner.infer, precision).status == "pass"
            assert judged(oracle, lambda inputs: [0 * runner.infer(inputs)[0]], precision).status == "fail"


def test_another_range_is_found_where_the_usual_one_gives_nan():
    b = GraphBuilder()
    model = b.model(conv(b, b.op("LOG", b.input((1, 6, 6, 8))), 4, np.random.default_rng(0)))
    assert verdict_of(model).status == "pass"
    assert "no finite number" in verdict_of(model, ranges={0: (-2, -1)}).reason


def test_an_unwritten_integer_output_is_told_from_one_with_that_value():
    b = GraphBuilder()
    model = b.model(b.op("TRANSPOSE", b.input((40, 40), "uint8"), [1, 0]))
    assert verdict_of(model).status == "pass"
    assert "never written" in verdict_of(model, spoil=lambda y: [np.full_like(y[0], 0xA5)]).reason


def test_a_model_that_the_reference_cannot_follow_is_judged_against_cpu():
    model = models.with_strings()
    with make_oracle(model) as oracle, open_runner(model, "xnnpack") as runner:
        assert (oracle.method, oracle.reference) == ("fixed", "cpu")
        assert "string tensors" in oracle.notes[0]
        assert judged(oracle, runner.infer).status == "pass"

        def scaled(inputs):
            return [runner.infer(inputs)[0] * np.float32(1.01)]

        assert [judged(oracle, scaled, precision).status for precision in ("fp32", "fp16")] == [
            "fail",
            "pass",
        ]


@pytest.mark.parametrize(
    "jump",
    [
        lambda b, y: b.op("FLOOR", y),
        lambda b, y: b.op("ATAN2", y, -np.ones((32, 2))),
        lambda b, y: b.op("SELECT_V2", b.op("LESS", y, [0.0]), [-1.0], [2.0]),
    ],
)
def test_a_whole_channel_may_lie_on_a_jump_and_go_the_other_way(jump):
    b = GraphBuilder()
    x = b.input((32, 1))
    y = b.op("FULLY_CONNECTED", b.op("CONCATENATION", x, x, axis=1), [[1.0, -1.0], [2.0, 1.0]], np.zeros(2))
    model = b.model(jump(b, y))

    def just_below(channel):
        def run(inputs):
            sums = np.hstack([np.full_like(inputs[0], -1e-30), 3 * inputs[0]])
            sums[:, channel] = -1e-30
            alone = GraphBuilder()
            with open_runner(alone.model(jump(alone, alone.input(sums.shape))), "cpu") as runner:
                return runner.infer([sums])

        return run

    with make_oracle(model) as oracle:
        assert judged(oracle, just_below(0)).status == "pass"
        assert judged(oracle, just_below(1)).status == "fail"
