"""Each way of storing weights, against TFLite's reading of it, and through a rewrite."""

from dataclasses import replace

import numpy as np
import pytest

from liteprobe.lowlevel import ModelError, open_runner
from liteprobe.lowlevel.model import GraphBuilder, Model, Quantization, Value
from liteprobe.lowlevel.model.constants import constant, real_numbers
from liteprobe.lowlevel.model.edit import exposing
from liteprobe.lowlevel.model.graph import NARROW_BITS, Blocks

RNG = np.random.default_rng(0)


def weights(dtype, shape=(4, 64), **fields):
    return Value(
        "weights",
        shape,
        dtype,
        RNG.integers(0, 256, shape[0] * shape[1] * NARROW_BITS[dtype] // 8, np.uint8),
        **fields,
    )


def in_blocks(dtype):
    scales = Value("scales", (4, 2), "float16", RNG.uniform(0.1, 1, (4, 2)).astype("f2"))
    return weights(dtype, blocks=Blocks(scales, size=32))


def looked_up(value):
    b = GraphBuilder()
    return b.model(b.op("EMBEDDING_LOOKUP", b.input((4,), "int32"), b.add(value), dtype="float32"))


def converted(name, value):
    b = GraphBuilder()
    b.input((4,), "int32")
    return b.model(b.op(name, b.add(value), dtype="float32"))


BY_ROW = Quantization((0.5, 0.25, 2.0, 1.5), (0,) * 4)
FORMATS = {
    "int4": lambda: converted("DEQUANTIZE", weights("int4", quantization=Quantization((0.5,), (1,)))),
    "uint4": lambda: converted("DEQUANTIZE", weights("uint4", quantization=Quantization((0.5,), (8,)))),
    "int4 by row": lambda: looked_up(weights("int4", quantization=BY_ROW)),
    "int2 by row": lambda: looked_up(weights("int2", quantization=BY_ROW)),
    "int4 in blocks": lambda: looked_up(in_blocks("int4")),
    "int2 in blocks": lambda: looked_up(in_blocks("int2")),
    "bfloat16": lambda: converted("CAST", weights("bfloat16")),
}


@pytest.mark.parametrize("name", FORMATS)
def test_weights_are_read_as_tflite_reads_them_also_after_a_cut(name):
    model = FORMATS[name]()
    ours = constant(model.graph, model.graph.ops[0].inputs[-1])
    for version in (model, model.part(exposing(model.graph, model.graph.outputs))):
        with open_runner(version, "cpu") as runner:
            np.testing.assert_array_equal(runner.infer([np.arange(4, dtype="i4")])[0], ours)


@pytest.mark.parametrize(
    ("dtype", "numbers"),
    [("float8_e4m3fn", [2**-9, 1, -2, 448, np.nan]), ("float8_e5m2", [2**-16, 0.5, -2, np.nan, np.nan])],
)
def test_8_bit_floats(dtype, numbers):
    """The installed TFLite reads none, so the numbers are those of the formats' definition."""
    value = Value("weights", (5,), dtype, np.uint8([0x01, 0x38, 0xC0, 0x7E, 0x7F]))
    np.testing.assert_array_equal(real_numbers(value), numbers)


def test_scales_that_do_not_fit_their_blocks_are_refused():
    value = in_blocks("int4")
    with pytest.raises(ModelError, match="scales of tensor 'weights' don't fit"):
        constant(looked_up(replace(value, blocks=replace(value.blocks, size=16))).graph, 1)


def test_tied_weights_are_written_once():
    b, table = GraphBuilder(), np.ones((100, 100), "f4")
    first, second = (b.add(Value(name, table.shape, data=table)) for name in "ab")
    model = b.model(b.op("ADD", b.op("MUL", b.input((100,)), first), second))
    assert len(Model.from_graph(model.graph).data) < 1.1 * table.nbytes
