"""Honest arithmetic passes, however unfavourable, and an error a little beyond it doesn't."""

import tracemalloc

import numpy as np
import pytest

from liteprobe.harness.cases import GENERATORS
from liteprobe.harness.cases.generated import drawn_cases
from liteprobe.harness.cases.number_types import DYNAMIC_RANGE, FLOAT, INT8, UINT8
from liteprobe.harness.cases.quantize import quantized_model
from liteprobe.harness.inputs.generate import Recipe, generate
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.lowlevel.model import GraphBuilder, Quantization
from tests.harness.helpers import make_oracle
from tests.harness.verdict.helpers import conv, judged, network, verdict_of

TYPES = {"fp32": np.float32, "fp16": np.float16}


def emulated(model, function, precision, **options):
    with make_oracle(model, **options) as oracle:
        return judged(oracle, lambda inputs: [np.asarray(function(*inputs), np.float32)], precision)


def unary(name, size=4096):
    b = GraphBuilder()
    return b.model(b.op(name, b.input((1, size))))


def gives_floats(name):
    generator = GENERATORS[name]
    return (
        FLOAT in generator.types
        and drawn_cases(generator, FLOAT, 1)[0].make()[0].outputs[0].dtype == "float32"
    )


@pytest.mark.parametrize("name", [name for name in GENERATORS if gives_floats(name)])
def test_each_op_passes_on_cpu_and_fails_when_slightly_scaled(name):
    model, ranges = drawn_cases(GENERATORS[name], FLOAT, 1)[0].make()
    assert verdict_of(model, ranges=ranges).status == "pass"
    scale = np.float32(1.003 if name in ("SIN", "COS", "ATAN2") else 1.0003)
    assert (
        verdict_of(model, spoil=lambda outputs: [outputs[0] * scale, *outputs[1:]], ranges=ranges).status
        == "fail"
    )


@pytest.mark.parametrize("precision", TYPES)
@pytest.mark.parametrize("span", [(-1, 1), (0, 1), (9.9, 10)])
def test_a_long_dot_product_one_term_at_a_time(precision, span):
    b, kind = GraphBuilder(), TYPES[precision]
    weights = np.random.default_rng(0).uniform(-1, 1, (64, 1000)).astype(np.float32)
    model = b.model(b.op("FULLY_CONNECTED", b.input((4, 1000)), weights, -1))

    def run(x):
        return np.cumsum(x.astype(kind)[:, None] * weights.astype(kind), axis=-1, dtype=kind)[..., -1]

    assert emulated(model, run, precision, ranges={0: span}).status == "pass"


def test_a_long_sum_of_equal_numbers_whose_errors_all_go_one_way():
    b = GraphBuilder()
    model = b.model(b.op("SUM", b.input((1, 200_000)), [1]))
    given = {0: np.full((1, 200_000), 0.1, np.float32)}
    assert emulated(model, lambda x: np.cumsum(x, axis=1)[:, -1], "fp32", given=given).status == "pass"


def test_an_fp16_accumulator_that_stops_growing_is_a_fault():
    b = GraphBuilder()
    model = b.model(b.op("MEAN", b.input((2, 16384)), [1]))

    def mean_in(kind):
        return lambda x: np.cumsum(x.astype(np.float16), axis=1, dtype=kind)[:, -1] / 16384

    given = {0: np.random.default_rng(0).random((2, 16384), np.float32)}
    assert emulated(model, mean_in(np.float32), "fp16", given=given).status == "pass"
    assert emulated(model, mean_in(np.float16), "fp16", given=given).status == "fail"


def test_cancellation_is_judged_by_the_size_of_the_operands():
    b = GraphBuilder()
    model = b.model(b.op("SUB", b.op("ADD", b.input((1, 999)), [1000.0]), [1000.0]))
    assert verdict_of(model).status == "pass"


# The textbook's points lose too much for fp16, which is why GPU libraries have others.
@pytest.mark.parametrize(
    ("precision", "points"), [("fp32", (1, 2)), *((p, (0.5**0.5, 2**0.5)) for p in ("fp32", "mixed", "fp16"))]
)
@pytest.mark.parametrize("span", [(-1, 1), (0, 6)])
def test_winograd_convolution(precision, points, span):
    b, kind, accumulator = GraphBuilder(), TYPES.get(precision, np.float16), TYPES.get(precision, np.float32)
    model = b.model(conv(b, b.input((1, 18, 18, 32)), 16, np.random.default_rng(0), padding="VALID"))
    weights, bias = (model.graph.values[index].data for index in model.graph.ops[0].inputs[1:])

    def powers(count):
        return np.vstack([np.vander([0, *points, *np.negative(points)], count, True), np.eye(count)[-1]])

    after, before = powers(4).T.astype(kind), np.linalg.inv(powers(6)).T.astype(kind)
    filters = np.einsum("ai,oijc,bj->oabc", powers(3), weights, powers(3)).astype(kind)

    def run(x):
        tiles = np.lib.stride_tricks.sliding_window_view(x[0].astype(kind), (6, 6), (0, 1))[::4, ::4]
        products = np.moveaxis(before @ tiles @ before.T, 2, -1)[:, :, None] * filters
        sums = np.cumsum(products, axis=-1, dtype=accumulator)[..., -1].astype(kind)
        return (after @ sums @ after.T).transpose(0, 3, 1, 4, 2).reshape(1, 16, 16, 16) + bias.astype(kind)

    assert emulated(model, run, precision, ranges={0: span}).status == "pass"


@pytest.mark.parametrize("precision", TYPES)
@pytest.mark.parametrize(
    ("name", "span", "formula"),
    [
        ("EXP", (-11, 11), lambda x: np.exp2(x * x.dtype.type(np.log2(np.e)))),
        ("SIN", (-3, 3), lambda x: np.sin(x) + x.dtype.type(2**-11)),
        ("COS", (-40, 40), lambda x: np.cos(np.mod(x, x.dtype.type(2 * np.pi)))),
        ("TANH", (-2, 2), lambda x: (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)),
        ("LOGISTIC", (-30, 30), lambda x: (1 + np.tanh(x / 2)) / 2),
        ("ELU", (-1, 1), lambda x: np.where(x < 0, np.exp(x) - 1, x)),
        ("LOG", (0.9, 1.1), lambda x: np.log(x) + x.dtype.type(2**-21)),
        ("HARD_SWISH", (-4, 4), lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    ],
)
def test_formulas_that_gpus_use(name, span, formula, precision):
    verdict = emulated(
        unary(name), lambda x: formula(x.astype(TYPES[precision])), precision, ranges={0: span}
    )
    assert verdict.status == "pass", verdict.reason


def test_subnormals_may_be_flushed_at_fp16():
    def run(x):
        squares = np.square(x.astype(np.float16))
        return np.where(squares < 2**-14, 0, squares)

    assert emulated(unary("SQUARE"), run, "fp16", ranges={0: (-0.1, 0.1)}).status == "pass"


def test_an_element_that_the_reference_leaves_undefined_may_be_anything():
    def run(fill):
        return emulated(unary("SQRT"), lambda x: np.where(x < 0, fill, np.sqrt(abs(x))), "fp32").status

    assert run(0) == run(np.nan) == "pass"


@pytest.mark.parametrize("number_type", [INT8, UINT8], ids=["int8", "uint8"])
@pytest.mark.parametrize("backend", ["cpu", "xnnpack", "cl", "webgpu"])
def test_a_quantized_network_passes_in_integers_and_in_float(number_type, backend):
    verdict = verdict_of(quantized_model(network(), number_type), backend)
    assert verdict.status == "pass", verdict.reason


def test_a_quantized_output_is_judged_in_steps():
    b = GraphBuilder()
    model = quantized_model(b.model(conv(b, b.input((1, 6, 6, 3)), 4, np.random.default_rng(0))), INT8)

    def off_by(steps):
        return verdict_of(
            model, "xnnpack", lambda y: [np.clip(y[0].astype(int) + steps, -128, 127).astype("int8")]
        )

    assert off_by(1).status == "pass"
    assert (off_by(3).status, off_by(3).outputs[0].max_step_error) == ("fail", 3)


def test_moving_quantized_numbers_must_be_exact():
    b = GraphBuilder()
    x = b.input((4, 6), "uint8", quantization=Quantization((0.1,), (7,)))
    assert verdict_of(b.model(b.op("TRANSPOSE", x, [1, 0])), spoil=lambda y: [y[0] | 1]).status == "fail"


@pytest.mark.parametrize("backend", ["cpu", "xnnpack", "cl"])
def test_dynamic_range_quantization(backend):
    model = quantized_model(network(), DYNAMIC_RANGE)
    verdict = verdict_of(model, backend)
    assert verdict.status == "pass", verdict.reason
    assert verdict_of(model, backend, lambda y: [np.roll(y[0], 1, axis=1)]).status == "fail"


def test_bounds_hold_the_truth_where_one_logit_dominates_or_a_result_underflows():
    b = GraphBuilder()
    x = b.input((200, 3))
    model = b.model(b.op("SOFTMAX", b.op("MUL", b.op("ADD", x, [50.0]), [300.0])), b.op("POW", x, [80.0]))
    for bounds in Evaluator(model).bounds(generate(model, Recipe(0, 0)), "fp16"):
        assert np.all((bounds.low <= bounds.truth) & (bounds.truth <= bounds.high))
    assert verdict_of(model).status == "pass"


def test_a_wide_sliding_average_needs_no_copy_of_its_windows():
    b, window = GraphBuilder(), {"filter_height": 15, "filter_width": 15}
    model = b.model(b.op("AVERAGE_POOL_2D", b.input((1, 64, 64, 4)), **window))
    tracemalloc.start()
    verdict, peak = verdict_of(model, ranges={0: (0, 1)}), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert verdict.status == "pass"
    assert peak < 64 * 64 * 4 * 225 * 8 / 2


def test_dequantizing_from_the_lowest_step_cancels_near_zero():
    b, scale = GraphBuilder(), np.float32(0.0123)
    x = b.input((1, 2000), "int8", quantization=Quantization((float(scale),), (0,)))

    def fused(stored):
        return (stored + 128.0) * float(scale) + float(np.nextafter(-128 * scale, np.float32(0)))

    assert emulated(b.model(b.op("DEQUANTIZE", x)), fused, "fp32").status == "pass"


def test_a_16_bit_table_is_far_off_where_its_entries_saturate():
    b = GraphBuilder()
    x = b.input((1, 30000), "int16", quantization=Quantization((1.1e-4,), (0,)))
    model = b.model(b.op("RSQRT", x, quantization=Quantization((1e-4,), (0,)), version=3))
    assert verdict_of(model, given={0: np.arange(1, 30001, dtype="i2")[None]}).status == "pass"


def test_a_16_bit_softmax_gives_every_masked_score_a_little():
    b = GraphBuilder()
    x = b.input((4, 2000), "int16", quantization=Quantization((1e-3,), (0,)))
    model = b.model(b.op("SOFTMAX", x, quantization=Quantization((2**-15,), (0,)), version=3))
    scores = np.where(np.arange(2000) < 3, np.random.default_rng(0).integers(0, 999, (4, 2000)), -30000)
    assert verdict_of(model, given={0: scores.astype("i2")}).status == "pass"
