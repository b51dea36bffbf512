"""Large weights and tensors are worked on in parts, with the results that the whole gives."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from liteprobe.harness.reference import matrix, tiles
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.harness.reference.formats import FORMATS
from liteprobe.harness.reference.noise import Noise
from liteprobe.lowlevel.model import GraphBuilder, Quantization, Value
from liteprobe.lowlevel.model.constants import real_numbers
from liteprobe.lowlevel.model.graph import Blocks

ROWS, WIDTH = 45, 576


def weights(kind):
    rng, shape = np.random.default_rng(0), (ROWS, WIDTH)
    steps, scales = (
        rng.integers(-127, 128, shape).astype("i1"),
        rng.integers(50, 200, (ROWS, WIDTH // 32)) / 2**16,
    )
    by_row = Quantization(tuple(np.float32(scales[:, 0]).tolist()), (0,) * ROWS)
    nibbles = steps.view("u1").ravel()[: steps.size // 2]
    brain = np.frombuffer(scales.astype(ml_dtypes.bfloat16).tobytes(), "u1")
    return {
        "float32": Value("w", shape, data=np.float32(steps / 999)),
        "int8": Value("w", shape, "int8", steps, by_row),
        "one scale": Value("w", shape, "int8", steps, Quantization((2.0**-9,), (0,))),
        "zero points": Value("w", shape, "int8", steps, replace(by_row, zero_point=tuple(range(ROWS)))),
        "int4": Value("w", shape, "int4", nibbles, by_row),
        "blocks": Value(
            "w", shape, "int4", nibbles, blocks=Blocks(Value("s", scales.shape, "bfloat16", brain), size=32)
        ),
    }[kind]


KINDS = ("float32", "int8", "one scale", "zero points", "int4", "blocks")


@pytest.fixture
def in_strips(monkeypatch):
    def switch():
        monkeypatch.setattr(matrix, "_FEWEST_WEIGHTS", 1)
        monkeypatch.setattr(matrix, "_STRIP_BYTES", 1)

    return switch


@pytest.mark.parametrize("kind", KINDS)
def test_products_and_rows_are_those_of_the_unpacked_weights(in_strips, kind):
    in_strips()
    found, whole = matrix.Matrix.of(weights(kind)), real_numbers(weights(kind)).astype(float)
    x = np.random.default_rng(1).normal(size=(3, WIDTH))
    assert np.allclose(found.times(x), x @ whole.T, 0, 1e-6)
    assert np.allclose(found.squared.row_sums, np.square(whole).sum(1), 1e-6)
    assert np.array_equal(found.rows(np.array([44, 0, 7, 7])), whole[[44, 0, 7, 7]])


@pytest.mark.parametrize("precision", ["fp32", "fp32 in floats", "fp16"])
@pytest.mark.parametrize("kind", ["float32", "int8", "blocks"])
def test_bounds_are_those_of_the_unpacked_weights(in_strips, kind, precision):
    b = GraphBuilder()
    table = b.add(weights(kind))
    rows = b.op("EMBEDDING_LOOKUP", b.input((2,), "int32"), table, dtype="float32")
    graph = b.graph(b.op("FULLY_CONNECTED", b.op("TANH", rows), table, -1, dtype="float32"))
    [whole] = Evaluator(graph).bounds([np.int32([3, 40])], precision)
    in_strips()
    [parted] = Evaluator(graph).bounds([np.int32([3, 40])], precision)
    assert np.allclose(parted.truth, whole.truth, 0, 1e-6)
    assert np.allclose(parted.high - parted.low, whole.high - whole.low, 0.02, 0)


def test_weights_that_fp16_may_not_hold_take_the_usual_way(in_strips):
    in_strips()
    for number in (1e5, np.nan):
        value = weights("float32")
        value.data[-1, -1] = number
        assert matrix.Matrix.of(value) is None


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tiles_change_no_bound(monkeypatch, precision):
    b, grid = GraphBuilder(), Quantization((0.02,), (3,))
    x = b.input((7, 31))
    graph = b.graph(
        b.op(
            "ADD",
            b.op("QUANTIZE", x, dtype="int8", quantization=grid),
            b.input((7, 31), "int8", quantization=grid),
            fused_activation_function="RELU",
        ),
        b.op("LOG", x),
    )
    rng = np.random.default_rng(0)
    inputs = [np.float32(rng.normal(size=(7, 31))), rng.integers(-128, 128, (7, 31)).astype("i1")]
    whole = Evaluator(graph).bounds(inputs, precision)
    monkeypatch.setattr(tiles, "TILE", 20)
    for one, other in zip(whole, Evaluator(graph).bounds(inputs, precision), strict=True):
        assert np.array_equal([one.truth, one.low, one.high], [other.truth, other.low, other.high], True)


def test_rounding_to_half_is_numpy_s():
    rng = np.random.default_rng(0)
    x = np.float32(rng.uniform(-2, 2, 50_000) * 2.0 ** rng.integers(-30, 15, 50_000))
    x[:4] = 1 + 2.0**-11, 1 + 3 * 2.0**-11, np.inf, 65519
    assert np.array_equal(Noise(FORMATS["fp16"]).held(x), x.astype(np.float16))
