"""Quantized constants keep their size in device memory, and their numbers."""

import numpy as np
import pytest

from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.cl import ClBuilder
from liteprobe.lowlevel.model import GraphBuilder, Quantization, Value
from liteprobe.lowlevel.model.constants import real_numbers
from liteprobe.lowlevel.model.graph import Blocks
from tests.lowlevel.cl.support import assert_matches_tflite

ROWS, WIDTH = 64, 128


def scales(*shape, dtype="float32"):
    return np.random.default_rng(shape).uniform(0.01, 0.02, shape).astype(dtype)


def weights(dtype, shape=(ROWS, WIDTH), **fields):
    raw = np.random.default_rng(shape).integers(0, 256, Value("", shape, dtype).nbytes, np.uint8)
    data = raw if dtype in ("int2", "int4", "uint4") else raw.view(dtype).reshape(shape)
    return Value("weights", shape, dtype, data, **fields)


def by_channel(count, axis=0):
    return {"quantization": Quantization(tuple(scales(count).tolist()), (0,) * count, axis)}


def in_blocks(size, dtype="float16", zeros=False):
    shape = ROWS, -(-WIDTH // size)
    points = Value("zeros", shape, "int32", np.arange(np.prod(shape), dtype="i4").reshape(shape) % 5)
    table = Value("scales", shape, dtype, scales(*shape, dtype=dtype))
    return {"blocks": Blocks(table, points if zeros else None, size)}


def looking_up(b, table):
    return b.op("EMBEDDING_LOOKUP", b.input((5,), "int32"), table, dtype="float32")


def multiplying(b, matrix):
    return b.op("FULLY_CONNECTED", b.input((3, WIDTH)), matrix, -1)


def filtering(b, filters):
    return b.op("DEPTHWISE_CONV_2D", b.input((1, 3, 3, 301)), filters, np.zeros(301))


@pytest.mark.parametrize(
    ("use", "value"),
    [
        (looking_up, weights("int8", **by_channel(ROWS))),
        (looking_up, weights("int4", **in_blocks(32))),
        (multiplying, weights("int8", **by_channel(ROWS))),
        (multiplying, weights("int4", **by_channel(ROWS))),
        (multiplying, weights("int4", **in_blocks(32))),
        (filtering, weights("int8", (1, 5, 5, 301), **by_channel(301, axis=3))),
    ],
    ids=lambda item: getattr(item, "__name__", None) or f"{item.dtype}{' in blocks' * bool(item.blocks)}",
)
def test_weights_stay_packed(env, as_gpu, use, value):
    """TFLite rounds the floats that meet integer weights, so it is given the weights as floats."""
    packed, plain = GraphBuilder(), GraphBuilder()
    model = packed.model(use(packed, packed.add(value)))
    (launch,) = ClBuilder(env, model).plan.launches
    assert len(launch.constants) <= 1.4 * value.nbytes  # with its scales and bias
    source = packed.values[packed.inputs[0]]
    x = np.random.default_rng(0).uniform(0, ROWS, source.shape).astype(source.dtype)
    with open_runner(plain.model(use(plain, plain.constant(real_numbers(value)))), "cpu") as cpu:
        (expected,) = cpu.infer([x])
    with open_runner(model, "cl", cl=env) as runner:
        np.testing.assert_allclose(runner.infer([x])[0], expected, atol=2e-6 * np.abs(expected).max())


def test_tables_of_every_form_give_their_numbers_exactly():
    b, picks = GraphBuilder(), np.int32([5, 0, 2, 2])
    indices = b.input((4,), "int32")
    tables = [
        weights("uint8", (6, 7), quantization=Quantization((0.375,), (121,))),
        weights("uint4", (6, 10), quantization=Quantization((0.5,), (3,))),
        weights("int2", **by_channel(ROWS)),
        weights("int8", (6, 3, 5), **by_channel(3, axis=1)),
        weights("int8", (6, 9), **by_channel(9, axis=1)),
        weights("int4", **in_blocks(48, "float32", zeros=True)),
        weights("int8", **in_blocks(6)),
    ]
    outputs = [b.op("GATHER", b.op("DEQUANTIZE", b.add(table)), indices, axis=0) for table in tables]
    with open_runner(b.model(*outputs), "cl") as runner:
        for got, table in zip(runner.infer([picks]), tables, strict=True):
            np.testing.assert_array_equal(got, real_numbers(table)[picks])


def test_int16_rows_are_exact_at_half_precision():
    b = GraphBuilder()
    table = b.constant(np.arange(12).reshape(3, 4) * 2701, "int16", Quantization((1e-3,), (0,)))
    rows = b.op("GATHER", table, b.input((2,), "int32"), axis=0)
    model = b.model(b.op("GATHER", b.op("TRANSPOSE", rows, [1, 0]), b.input((9,), "int32"), axis=0))
    assert_matches_tflite(model, [np.int32([2, 1]), np.arange(9, dtype="i4") % 4], "cl:precision=mixed")
