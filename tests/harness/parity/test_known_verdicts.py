"""Small models on which a verdict is easy to get wrong, on the real backends.

Those where a pass proves too little are in test_sharp_verdicts.py, and overflows in test_overflows.py.
"""

from dataclasses import replace

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.result import UnprovedOp
from liteprobe.lowlevel import Model
from liteprobe.lowlevel.model import GraphBuilder, Quantization
from liteprobe.lowlevel.runners.registry import open_runner
from tests.harness.helpers import make_oracle
from tests.harness.parity.helpers import one
from tests.harness.verdict.helpers import judged, verdict_of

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
    "int4_embedding": ["cpu", "webgpu"],
    "tiny_scale_mul_3e-35": ["cpu"],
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


def test_a_lookup_may_be_off_by_an_ulp_and_not_by_much_more(case):
    model = Model.load(case("int4_embedding"))
    assert verdict_of(model, spoil=lambda y: [y[0] + np.float32(2e-7)]).status == "pass"
    assert verdict_of(model, spoil=lambda y: [y[0] + np.float32(1e-5)]).status == "fail"


def test_so_may_rows_of_a_table_that_an_op_dequantizes():
    b = GraphBuilder()
    table = b.constant(np.arange(-32, 32).reshape(8, 8), "int8", Quantization((0.37,), (3,)))
    model = b.model(b.op("GATHER", b.op("DEQUANTIZE", table, version=2), b.input((4,), "int32")))
    assert verdict_of(model, spoil=lambda y: [y[0] + np.float32(2e-6)]).status == "pass"


def test_a_degenerate_scale_is_a_note_only_while_it_reaches_no_output(case):
    path = case("tiny_scale_mul_3e-35")
    result = one(path, "cpu")
    assert any("degenerate scale 3e-35" in note for note in result.notes)
    assert result.unproved_ops == [UnprovedOp(0, "MUL", "wrong-when-cut")]
    graph = Model.load(path).graph
    assert one(Model.from_graph(replace(graph, outputs=(2, 3))), "cpu").status == "fail"


@pytest.mark.parametrize(("factor", "term"), [(1.0, 1e-3), (1.0001, 1e-4), (0.999, 0.01), (-1.0, 1.7e-7)])
def test_a_long_chain_of_roundings_may_drift(factor, term):
    b = GraphBuilder()
    x, operands = b.input((1, 64)), {"MUL": b.constant([factor]), "ADD": b.constant([term])}
    for name in ["MUL", "ADD"] * 1000:
        x = b.op(name, x, operands[name])
    model = b.model(x)
    with make_oracle(model, samples=2) as oracle, open_runner(model, "cpu") as runner:
        assert judged(oracle, runner.infer).status == "pass"
        assert judged(oracle, lambda inputs: [runner.infer(inputs)[0] * np.float32(1.003)]).status == "fail"


def test_a_rank_that_xnnpack_cannot_prepare_is_named(case):
    result = one(case("dense_rank_7"), "xnnpack")
    assert result.status == "unsupported"
    assert result.reason.startswith("rank 7 isn't supported for op 0 (FULLY_CONNECTED)")
    assert ("failed to prepare" in result.log, result.rewrite) == (True, "at-rank-4")
