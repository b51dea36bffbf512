"""fp16 for `litert-gpu` on a driver without cl_khr_fp16."""

from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.cl.device import choose_device
from liteprobe.lowlevel.identity import CHIPS
from liteprobe.lowlevel.model import GraphBuilder
from liteprobe.lowlevel.tflite.emulation import half_prelude
from liteprobe.lowlevel.tflite.presentation import Presentation

SHAPE, STEP = (1, 2, 2, 4), 2.0**-10
A, B, C = np.random.default_rng(0).uniform(0.1, 4, (3, 256)).astype("float16")


def of_one_op(name, spec, *fills):
    builder = GraphBuilder()
    model = builder.model(builder.op(name, *(builder.input(SHAPE) for _ in fills)))
    with open_runner(model, f"litert-gpu:{spec}") as runner:
        return runner.info, runner.infer([np.full(SHAPE, fill, "float32") for fill in fills])[0].flat[0]


@pytest.mark.parametrize("optimize", [False, True])
def test_the_accelerator_rounds_within_an_expression(optimize):
    """(a - b) * (a - b) would be 1 + STEP if the difference stayed in a float."""
    info, result = of_one_op("SQUARED_DIFFERENCE", f"precision=fp16,optimize={optimize}", 1, -0.4 * STEP)
    assert (info.precision, result) == ("fp16", 1)
    assert sum("cl_khr_fp16 is emulated" in note for note in info.notes) == 1


def test_half_overflows_and_fp32_is_not_emulated():
    assert of_one_op("MUL", "precision=fp16", 300, 300)[1] == np.inf
    info, result = of_one_op("MUL", "precision=fp32", 300, 300)
    assert (result, any("emulated" in note for note in info.notes)) == (90000, False)


def wide(function, *arrays):
    return function(*(array.astype("float64") for array in arrays)).astype("float16")


EXPRESSIONS = {
    "(a + b) - a": (A + B) - A,
    "(a * b) * c / b": (A * B) * C / B,
    "a * 0.3h": A * np.float16(0.3),
    "(half4)(a.x + b.x - a.x, a.y + b.y - a.y, a.z + b.z - a.z, a.w + b.w - a.w)": A + B - A,
    "sqrt(a)": wide(np.sqrt, A),
    "sign(a - b)": np.sign(A - B),
    "fma(a, b, c)": wide(lambda a, b, c: a * b + c, A, B, C),
    "clamp(a, 1.0h, 2.0h)": A.clip(1, 2),
    "select(a, b, isless(a, c))": np.where(A < C, B, A),
    "convert_half4(convert_int4_sat_rte(a))": np.rint(A),
    "as_half4(as_uint2(a) ^ 0x80008000u)": -A,
    "vload4(i, (__global half *)out + 256)": B,
}


def test_the_whole_prelude_builds_and_agrees_with_numpy_to_the_bit():
    lines = "".join(f"out[{64 * (3 + row)} + i] = {text};\n" for row, text in enumerate(EXPRESSIONS))
    source = f"""{half_prelude()}
        __kernel void compute(__global half4 *out) {{
          int i = get_global_id(0);
          half4 a = out[i], b = out[64 + i], c = out[128 + i];
          {lines} }}"""
    (platform,) = (each for each in cl.get_platforms() if "Portable" in each.name)
    context = cl.Context(platform.get_devices())
    queue, rows = cl.CommandQueue(context), np.array([A, B, C, *[A * 0] * len(EXPRESSIONS)])
    memory = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=rows)
    cl.Program(context, source).build("-w").compute(queue, (64,), None, memory)
    cl.enqueue_copy(queue, rows, memory)
    for (text, expected), row in zip(EXPRESSIONS.items(), rows[3:], strict=True):
        np.testing.assert_array_equal(row, expected, text)


@pytest.mark.parametrize(("precision", "total"), [("fp16", 2048), ("mixed", 2048 + 252)])
def test_mixed_precision_sums_in_float(precision, total):
    """In half, 2048 + 0.25 is 2048, however often it is added."""
    builder, data = GraphBuilder(), np.full((1, 32, 32, 4), 0.25 / 4, "float32")
    data[0, 0, 0], data[0, 31, 17:] = (2048, 0, 0, 0), 0
    result = builder.op(
        "CONV_2D", builder.input(data.shape), np.ones((4, 32, 32, 4)), np.zeros(4), padding="VALID"
    )
    with open_runner(builder.model(result), f"litert-gpu:precision={precision}") as runner:
        assert runner.infer([data])[0].flat[0] == total


@pytest.mark.parametrize(("capped", "expected"), [(False, np.nan), (True, 0.25)])
def test_infinities_are_capped_on_request(capped, expected):
    _, result = of_one_op("SOFTMAX", f"precision=fp16,cap_infinities={capped}", np.inf)
    np.testing.assert_equal(result, expected)


def test_a_device_with_the_extension_gets_no_emulation():
    device = replace(choose_device("portable"), extensions=("cl_khr_fp16",))
    shown = Presentation.of(device, None, False, True, CHIPS["mali-g52"])
    assert (shown.prelude, any("emulated" in note for note in shown.notes)) == ("", False)
