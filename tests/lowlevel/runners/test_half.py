"""fp16 for `litert-gpu` on a driver without cl_khr_fp16."""

import numpy as np
import pyopencl as cl
import pytest

from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.model import GraphBuilder
from liteprobe.lowlevel.tflite.emulation import half_prelude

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
