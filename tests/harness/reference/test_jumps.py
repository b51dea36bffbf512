"""Where rounding can tip a result either way, both ways pass, and nothing else does."""

import numpy as np
import pytest

from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.model import GraphBuilder, Model, Quantization, Value
from tests.harness.helpers import make_oracle
from tests.harness.verdict.helpers import judged, verdict_of

WEIGHTS = np.random.default_rng(0).normal(0, 0.2, (3, 64, 64))


def layer(b, x, number):
    return b.op("FULLY_CONNECTED", x, WEIGHTS[number][:, : b.values[x].shape[-1]], -1)


def routed(b, scores):
    weights = b.op("TOPK_V2", scores, np.int32(2))
    experts = b.op("GATHER", WEIGHTS[2], weights + 1)
    return b.op("SUM", b.op("MUL", experts, b.op("EXPAND_DIMS", weights, np.int32(2))), [1])


def as_float(b, x):
    return b.op("CAST", x, dtype="float32")


JUMPS = {
    "floor": lambda b, x: b.op("FLOOR", x),
    "sign": lambda b, x: b.op("SIGN", x),
    "remainder": lambda b, x: b.op("FLOOR_MOD", x, [3.0]),
    "cast": lambda b, x: as_float(b, b.op("CAST", x, dtype="int32")),
    "mask": lambda b, x: as_float(b, b.op("GREATER", x, [0.25])),
    "select": lambda b, x: b.op("SELECT_V2", b.op("LESS", x, [0.0]), b.op("EXP", x), x),
    "codebook": lambda b, x: b.op("GATHER", WEIGHTS[2], b.op("ARG_MAX", x, np.int32(1))),
    "one hot": lambda b, x: b.op("ONE_HOT", b.op("ARG_MIN", x, np.int32(1)), np.int32(64), 1.0, 0.0),
    "table": lambda b, x: b.op(
        "GATHER", np.linspace(-1, 1, 40) ** 3, b.op("CAST", b.op("MUL", b.op("ABS", x), [4.0]), dtype="int32")
    ),
    "experts": routed,
}


@pytest.mark.parametrize("then_a_layer", [False, True])
@pytest.mark.parametrize("name", JUMPS)
def test_scores_rounded_to_fp16_tip_some_jumps_and_pass(name, then_a_layer):
    def tail(b, x):
        y = JUMPS[name](b, x)
        return b.model(layer(b, y, 1) if then_a_layer else y)

    whole, rest = GraphBuilder(), GraphBuilder()
    model = tail(whole, layer(whole, whole.input((400, 64)), 0))
    with make_oracle(model, samples=2) as oracle, open_runner(tail(rest, rest.input((400, 64)))) as runner:

        def in_fp16(inputs):
            terms = inputs[0].astype("f2")[:, None] * WEIGHTS[0].astype("f2")
            return runner.infer([np.cumsum(terms, axis=-1)[..., -1].astype("f4")])

        assert judged(oracle, in_fp16, "fp32").status == "fail"
        verdict = judged(oracle, in_fp16, "fp16")
        assert verdict.status == "pass", verdict.reason
        assert judged(oracle, lambda inputs: [in_fp16(inputs)[0] * np.float32(0.7)], "fp16").status == "fail"
        band = oracle.bands(0, "fp16")[0]
        assert np.isfinite(band.below + band.above).all()
    assert verdict_of(model).status == "pass"


def test_only_the_element_on_the_edge_may_go_either_way():
    b = GraphBuilder()
    model = b.model(b.op("FLOOR", b.op("MUL", b.input((3,)), [0.1])))
    [bounds] = Evaluator(model).bounds([np.float32([15, 20, 25])], "fp32")
    assert (bounds.low.tolist(), bounds.high.tolist()) == ([1, 1, 2], [1, 2, 2])


@pytest.mark.parametrize("options", [{}, {"atol": 0.5}])
def test_an_int64_that_is_off_by_one_fails_however_large(options):
    b = GraphBuilder()
    model = b.model(b.op("ADD", b.input((50,), "int64"), b.constant([2**55], "int64")))
    assert verdict_of(model, **options).status == "pass"
    assert verdict_of(model, spoil=lambda y: [y[0] + 1], **options).status == "fail"


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("blank", [-1e4, float(np.finfo("f4").min)])
def test_an_attention_mask_adds_no_noise_to_the_scores_that_it_keeps(blank, precision):
    b = GraphBuilder()
    scores, mask = layer(b, b.input((8, 64)), 0), b.input((1, 64), "int32")
    masked = b.op("ADD", scores, b.op("MUL", b.op("SUB", [1.0], as_float(b, mask)), [blank]))
    with make_oracle(b.model(layer(b, b.op("SOFTMAX", masked), 1))) as oracle:
        assert set(oracle.inputs(0)[1].ravel()) == {0, 1}
        band = oracle.bands(0, precision)[0]
    assert band.above.max() < (1e-4 if precision == "fp32" else 0.1) * np.abs(band.expected).max()
    beyond_the_format = precision == "fp16" and blank < -65504
    assert (band.overflowed is not None and band.overflowed.any()) == beyond_the_format


def test_a_branch_on_a_near_tie_may_go_either_way():
    main, up, down = GraphBuilder(), GraphBuilder(), GraphBuilder()
    x = main.input((1,))
    branches = {"then_subgraph_index": 1, "else_subgraph_index": 2}
    y = main.op(
        "IF", main.op("GREATER", main.op("MUL", x, [0.1]), [1.0]), x, outputs=[Value("y", (1,))], **branches
    )
    callees = [b.graph(b.op("ADD", b.input((1,)), [step])) for b, step in ((up, 1.0), (down, -1.0))]
    evaluator = Evaluator(Model.from_graphs([main.graph(y), *callees]))
    ends = [(b.low[0], b.high[0]) for x in (5, 10, 15) for b in evaluator.bounds([np.float32([x])], "fp32")]
    np.testing.assert_allclose(ends, [(4, 4), (9, 11), (16, 16)], rtol=1e-5)


def test_a_shape_that_hangs_on_a_near_tie_is_in_doubt():
    b = GraphBuilder()
    above = b.op("GREATER", b.op("MUL", b.input((2,)), [0.1]), [1.0])
    evaluator = Evaluator(b.model(b.op("WHERE", above, outputs=[Value("places", (1, 1), "int64")])))
    clear, close = (evaluator.bounds([np.float32([x, 20])], "fp32")[0] for x in (15, 10))
    assert (clear.doubt, clear.truth.tolist()) == (None, [[0], [1]])
    assert "op 2 (WHERE)" in str(close.doubt)


@pytest.mark.parametrize("scales", [(0.0625, 0.0625), (0.063, 0.0627), (1e-4, 1e-4)])
@pytest.mark.parametrize("name", ["GREATER", "EQUAL"])
def test_integer_kernels_compare_with_8_bits_after_the_point(name, scales):
    b, (first, second) = GraphBuilder(), (Quantization((scale,), (3,)) for scale in scales)
    ramp = b.constant(np.arange(-128, 128), "int8", second)
    model = b.model(b.op(name, b.input((200, 1), "int8", quantization=first), ramp))
    with make_oracle(model) as oracle:
        band = oracle.bands(0, "fp32")[0]
    assert np.any(band.below + band.above) == (scales != (0.0625, 0.0625))
    assert verdict_of(model).status != "fail"


def test_a_shift_by_more_than_the_width_may_give_anything():
    b = GraphBuilder()
    model = b.model(b.op("STABLEHLO_SHIFT_LEFT", b.input((64,), "int32"), np.arange(-16, 48)))
    assert verdict_of(model).status == "pass"
    assert verdict_of(model, spoil=lambda y: [y[0] + 1]).status == "fail"


def test_the_bits_of_a_rounded_number_are_near_those_of_the_exact_one():
    b = GraphBuilder()
    model = b.model(b.op("BITCAST", b.input((8,)), outputs=[Value("bits", (8,), "int32")]))

    def rounded(y):
        return [y[0].view(np.float32).astype(np.float16).astype(np.float32).view(np.int32)]

    assert verdict_of(model, spoil=rounded, precision="fp16").status == "pass"
    assert verdict_of(model, spoil=lambda y: [y[0] >> 16], precision="fp16").status == "fail"


def test_the_bits_of_a_zero_may_have_either_sign():
    b = GraphBuilder()
    x = b.op("RELU", b.input((8,)))
    model = b.model(b.op("BITCAST", x, outputs=[Value("bits", (8,), "int32")]))
    options = {"given": {0: np.arange(-4, 4, dtype=np.float32)}, "samples": 1}
    sign = np.iinfo(np.int32).min
    assert verdict_of(model, spoil=lambda y: [np.where(y[0], y[0], sign)], **options).status != "fail"
    assert verdict_of(model, spoil=lambda y: [y[0] | sign], **options).status == "fail"
