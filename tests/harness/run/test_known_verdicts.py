"""Small models on which a verdict is easy to get wrong, on the real backends.

Those where a pass proves too little are in test_sharp_verdicts.py, and those of an overflow in test_blame.py.
"""

import pytest

from liteprobe.harness import check
from liteprobe.lowlevel.model import GraphBuilder, Quantization

HEALTHY = {
    "rows_kept": ["cpu"],
    "streaming": ["cpu", "xnnpack"],
    "round255": ["xnnpack", "gl", "webgpu"],
    "threshold_mask": ["webgpu:precision=fp16"],
    "top_k_gather_head": ["webgpu:precision=fp16"],
    "int8_after_gather": ["webgpu"],
    "dynamic_range_after_mirror_pad": ["webgpu"],
    "blockwise_int4": ["cpu", "xnnpack"],
    "int8_nearest_14_to_512": ["cpu"],
    "bias_without_scale": ["cpu"],
    "hybrid_weights_typed_uint8": ["cpu"],
    "custom_options_outside": ["cpu"],
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_backend_passes(case, name):
    for result in check(case(name), HEALTHY[name]).results:
        assert (result.status, result.method) == ("pass", "derived"), (result.backend, result.reason)


@pytest.mark.parametrize("pieces", ["auto", "never"])
def test_garbage_that_only_reaches_the_state_fails(case, plugin, pieces):
    assert check(case("streaming"), plugin("wrong"), pieces=pieces).results[0].status == "fail"


def test_a_random_op_is_named(case):
    [result] = check(case("random"), "xnnpack").results
    assert result.status == "inconclusive"
    assert "op 0 (RANDOM_STANDARD_NORMAL), which is random" in result.reason


def test_a_reshape_between_scales_may_copy_or_rescale(case):
    for result in check(case("reshape_between_scales"), ["cpu", "webgpu"]).results:
        assert result.status == "pass", (result.backend, result.reason)
        assert any("the model is ambiguous: op 0 (RESHAPE)" in note for note in result.notes)


def test_plain_integers_moved_into_a_scaled_tensor_may_be_copied_or_rescaled():
    b = GraphBuilder()
    model = b.model(
        b.op("TRANSPOSE", b.input((8, 8), "uint8"), [1, 0], quantization=Quantization((0.25,), (127,)))
    )
    [result] = check(model, "cpu").results
    assert result.status != "fail"
    assert any("the model is ambiguous" in note for note in result.notes)
