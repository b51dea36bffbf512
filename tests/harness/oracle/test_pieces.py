"""A piece's band is found by quicker ways than a simulation in float64, which must agree with them."""

import numpy as np
import pytest

from liteprobe.harness.cases.selection import all_cases
from liteprobe.harness.inputs.generate import Recipe, generate
from liteprobe.harness.oracle.band import derived_band
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.lowlevel.model import GraphBuilder, Quantization, Value
from tests.harness.helpers import make_oracle

PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL")


@pytest.fixture
def compared(monkeypatch):
    """Holds a piece's band against a simulation of it. Tells whether the piece did without one."""
    simulate, calls = Evaluator.bounds, []
    monkeypatch.setattr(Evaluator, "bounds", lambda *args: calls.append(args) or simulate(*args))

    def compare(piece, precision="fp32"):
        calls.clear()
        [band] = piece.bands(0, precision)
        [bounds] = simulate(Evaluator(piece.model), piece.inputs(0), precision)
        simulated = derived_band(piece.model.outputs[0], bounds)
        np.testing.assert_array_equal(band.expected, simulated.expected)
        np.testing.assert_allclose([band.below, band.above], [simulated.below, simulated.above], rtol=1e-6)
        assert (band.norm_limit, band.overflow) == (simulated.norm_limit, simulated.overflow)
        return not calls

    return compare


def dense(before="NEG", bias=0, activation="NONE"):
    """A float op, and then an int8 FULLY_CONNECTED, which is op 2."""
    b, rng = GraphBuilder(), np.random.default_rng(0)

    def steps(scale):
        return Quantization((scale,), (0,))

    x = b.op("QUANTIZE", b.op(before, b.input((6, 4))), dtype="int8", quantization=steps(1 / 64))
    weights = rng.integers(-127, 128, (5, 4), np.int8)
    operands = (
        b.add(Value("weights", (5, 4), "int8", weights, steps(1 / 128))),
        b.add(Value("bias", (5,), "int32", np.full(5, bias, np.int32), steps(1 / 8192))),
    )
    options = {"fused_activation_function": activation, "quantization": steps(max(1 / 64, bias / 8192 / 100))}
    return b.model(b.op("FULLY_CONNECTED", x, *operands, dtype="int8", **options))


def test_the_sweeps_products_get_the_simulated_bands(compared):
    cases = [case for case in all_cases() if case.op in PRODUCTS and case.type_name in ("int8", "uint8")]
    spared = []
    for case in cases:
        model, ranges = case.make()
        with make_oracle(model, ranges=ranges) as oracle:
            products = [index for index, op in enumerate(model.graph.ops) if op.name in PRODUCTS]
            spared += [compared(oracle.interior.piece(index)) for index in products]
    assert sum(spared) > len(spared) / 2 > 10


@pytest.mark.parametrize(
    ("options", "precision", "is_spared"),
    [
        ({}, "fp32", True),
        ({"activation": "RELU"}, "fp32", True),
        ({}, "fp16", False),
        ({}, "fp32 toward zero", False),
        ({"activation": "TANH"}, "fp32", False),
        ({"bias": 2**31 - 10}, "fp32", False),  # the sum wraps around
        ({"before": "SQRT"}, "fp32", False),  # the whole model has NaN where the piece gets a zero
    ],
)
def test_a_product_is_simulated_wherever_more_than_a_step_is_in_doubt(
    compared, options, precision, is_spared
):
    with make_oracle(dense(**options), ranges={0: (-1.0, 1.0)}) as oracle:
        assert compared(oracle.interior.piece(2), precision) == is_spared


def both_bands(model, inputs, precision):
    """Of the first output: whether float32 did for it, its quick band, and that from float64."""
    evaluator, wanted = Evaluator(model), model.graph.outputs[:1]
    [quick], [exact] = (way(inputs, precision, wanted) for way in (evaluator.quick_bounds, evaluator.bounds))
    return quick.truth.dtype == np.float32, *(derived_band(model.outputs[0], b) for b in (quick, exact))


@pytest.mark.parametrize("precision", ["fp16", "mixed"])
def test_float32_gives_a_float_op_the_same_band_at_fp16(precision):
    first_cases = {case.op: case for case in reversed(all_cases()) if case.type_name == "float"}
    narrowed = 0
    for case in (case for op, case in first_cases.items() if op.isupper() and "RANDOM" not in op):
        model, ranges = case.make()
        inputs = generate(model, Recipe(case.seed, 0), ranges)
        is_narrow, quick, exact = both_bands(model, inputs, precision)
        narrowed += is_narrow
        assert quick.ratios(exact.expected).max(initial=0) < 0.01, case.id
        widths = [band.below + band.above for band in (quick, exact)]
        np.testing.assert_allclose(*widths, rtol=0.1, err_msg=case.id)  # a recurrence draws other noise
    assert narrowed > 80


@pytest.mark.parametrize(
    ("name", "x", "precision"),
    [
        ("EXP", [1.0, 2.0], "fp32"),
        ("EXP", [1.0, 100.0], "fp16"),
        ("LOG", [1.0, 0.0], "fp16"),
        ("TANH", [1.0, -1e38], "fp16"),
        ("SUM", [0.1] * 20_000, "mixed"),
    ],
)
def test_float64_stays_where_float32_could_show(name, x, precision):
    b = GraphBuilder()
    model = b.model(b.op(name, b.input((len(x),)), *[np.int32([0])] * (name == "SUM")))
    is_narrow, quick, exact = both_bands(model, [np.float32(x)], precision)
    assert not is_narrow
    np.testing.assert_array_equal(quick.above, exact.above)
