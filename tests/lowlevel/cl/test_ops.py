"""Every kernel against TFLite's own. LITEPROBE_CL_ROUNDS=N tries N times as many cases."""

import os
from dataclasses import replace

import numpy as np
import pytest

from liteprobe.lowlevel.cl import ClEnvironment, builder, cache
from liteprobe.lowlevel.cl.program import ClProgram
from liteprobe.lowlevel.model import GraphBuilder, Quantization, ops
from tests.lowlevel.cl.generate import Generator, random_network
from tests.lowlevel.cl.support import assert_matches_tflite

ROUNDS = int(os.environ.get("LITEPROBE_CL_ROUNDS", "1"))
COMPUTING = [name for name in ops.OP_SET if name not in ops.CONVERSIONS]
COOPERATIVE = ["CONV_2D", "FULLY_CONNECTED", "SOFTMAX", *ops.REDUCTIONS]


@pytest.fixture
def as_gpu(monkeypatch):
    """Gives any device the work groups of a small GPU, so that a CPU driver runs those kernels too."""
    choose = builder.choose_target

    def choose_gpu(context, options):
        target, notes = choose(context, options)
        return replace(target, serial=False, compute_units=8, max_work_group=64, local_memory=8192), notes

    monkeypatch.setattr(builder, "choose_target", choose_gpu)


def check_op(name, seed):
    g = Generator(seed, *name.encode())
    outputs = [index for _ in range(3 if name in ops.UNARY else 5) for index in g.case(name)]
    assert_matches_tflite(g.b.model(*outputs), g.arrays)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("name", COMPUTING)
def test_op_matches_tflite(name, seed):
    check_op(name, seed)


@pytest.mark.parametrize("seed", range(1000, 1000 + ROUNDS))
@pytest.mark.parametrize("name", COOPERATIVE)
def test_op_matches_tflite_in_work_groups(name, seed, as_gpu):
    check_op(name, seed)


@pytest.mark.parametrize("seed", range(6 * ROUNDS))
def test_fused_networks_match_tflite(seed):
    g, outputs = random_network(seed, 20)
    backend = "cl:storage=texture" if seed % 3 == 2 else "cl"
    assert_matches_tflite(g.b.model(*outputs), g.arrays, backend, 1e-4)


@pytest.mark.parametrize("seed", range(1000, 1000 + 2 * ROUNDS))
def test_fused_networks_match_tflite_in_work_groups(seed, as_gpu):
    g, outputs = random_network(seed, 14)
    assert_matches_tflite(g.b.model(*outputs), g.arrays, tolerance=1e-4)


def test_a_patch_larger_than_local_memory_is_staged_in_chunks(as_gpu):
    g = Generator(0)
    output = g.b.op("CONV_2D", g.input((1, 3, 4, 301)), g.numbers((7, 3, 3, 301)), g.numbers(7))
    assert_matches_tflite(g.b.model(output), g.arrays)


def test_work_groups_shrink_to_what_the_driver_allows_a_kernel(as_gpu, layer):
    layer("small_groups")
    g = Generator(7)
    convolved = g.b.op("CONV_2D", g.input((1, 9, 9, 5)), g.numbers((7, 3, 3, 5)), g.numbers(7))
    runner = assert_matches_tflite(g.b.model(g.b.op("TRANSPOSE", convolved, [0, 2, 1, 3])), g.arrays)
    assert "limited to 16" in runner.info.notes[0]


@pytest.mark.parametrize("in_work_groups", [False, True])
def test_fp16_arithmetic(in_work_groups, request, monkeypatch):
    """No driver at hand has cl_khr_fp16, so under PoCL, Clang's own half type stands in for it."""
    stand_in = "".join(
        f"typedef _Float16 h{n} __attribute__((ext_vector_type({n})));\n#define half{n} h{n}\n"
        + "".join(
            f"#undef convert_{kind}{n}\n#define convert_{kind}{n}(v) __builtin_convertvector(v, {kind}{n})\n"
            for kind in ("half", "float")
        )
        for n in (4, 8, 16)
    )
    monkeypatch.setattr(
        cache,
        "ClProgram",
        lambda context, code, options: ClProgram(
            context, stand_in + code.replace("half real", "_Float16 real"), options
        ),
    )
    if in_work_groups:
        request.getfixturevalue("as_gpu")
    g = Generator(6)
    spread = g.b.op("DEPTHWISE_CONV_2D", g.input((1, 5, 5, 6)), g.numbers((1, 3, 3, 6)), g.numbers(6))
    model = g.b.model(g.b.op("CONV_2D", spread, g.numbers((19, 1, 1, 6)), g.numbers(19)))
    with ClEnvironment("Portable Computing Language") as env:
        env.context.device = replace(env.device, extensions=("cl_khr_fp16",))
        runner = assert_matches_tflite(model, g.arrays, "cl:precision=fp16", 3e-3, cl=env)
        assert (runner.info.precision, runner.launches) == ("fp16", 1)
        with pytest.raises(AssertionError, match="Not equal"):  # nothing is stored, so this is the arithmetic
            assert_matches_tflite(model, g.arrays, "cl:precision=fp16", 1e-5, cl=env)


def test_padding_lanes_never_reach_a_result():
    g = Generator(1)
    # The fourth lane is 0/0 in the quotient, and log 0 in the logarithm.
    x, y = g.input((1, 4, 4, 3), positive=True), g.input((1, 4, 4, 3), positive=True)
    outputs = [
        g.b.op("CONV_2D", g.b.op("DIV", x, y), g.numbers((2, 1, 1, 3)), g.numbers(2)),
        g.b.op("SUM", g.b.op("DIV", y, x), [3]),
        g.b.op("SOFTMAX", g.b.op("NEG", g.b.op("LOG", x))),
        g.b.op("PAD", g.b.op("LOG", y), [[0, 0], [0, 0], [0, 0], [0, 2]]),
        g.b.op("BATCH_MATMUL", g.b.op("RSQRT", x), g.input((1, 4, 3, 2))),
    ]
    assert_matches_tflite(g.b.model(*outputs), g.arrays)


@pytest.mark.parametrize(("dtype", "zero"), [("int8", -3), ("uint8", 125)])
@pytest.mark.parametrize("io", ["host", "texture"])
def test_quantized_graphs_are_within_a_step(dtype, zero, io):
    rng, b = np.random.default_rng(2), GraphBuilder()
    limits = np.iinfo(dtype)

    def grid(scale):
        return Quantization((scale,), (zero,))

    def stored(shape):
        return rng.integers(limits.min + 1, limits.max, shape).astype(dtype)

    scales = (0.011, 0.007, 0.02) if dtype == "int8" else (0.011,)
    zeros = (0,) * 3 if dtype == "int8" else (zero,)
    x = b.input((1, 5, 6, 5), dtype, quantization=grid(0.02))
    weights = b.constant(stored((3, 3, 3, 5)), dtype, Quantization(scales, zeros))
    bias = b.constant(
        [90, -700, 5], "int32", Quantization(tuple(0.02 * s for s in scales), (0,) * len(scales))
    )
    convolved = b.op("CONV_2D", x, weights, bias, quantization=grid(0.05))
    padded = b.op("PAD", x, [[0, 0], [1, 0], [0, 1], [1, 1]])
    snapped = b.op("QUANTIZE", b.input((7, 3)), dtype=dtype, quantization=grid(0.01))
    arrays = [stored((1, 5, 6, 5)), rng.uniform(-2, 2, (7, 3)).astype(np.float32)]
    assert_matches_tflite(b.model(convolved, padded, b.op("DEQUANTIZE", snapped)), arrays, f"cl:io={io}")


def test_fp16_weights_and_constant_subgraphs_are_folded():
    g = Generator(3)
    weights = g.b.op("DEQUANTIZE", g.b.constant(g.numbers((5, 3)), "float16"))
    computed = g.b.op("TRANSPOSE", g.b.op("EXP", weights), [1, 0])
    output = g.b.op("FULLY_CONNECTED", g.input((2, 5)), computed, -1)
    assert assert_matches_tflite(g.b.model(output), g.arrays).launches == 1


def test_outputs_that_no_op_computes_are_written():
    g = Generator(4)
    x = g.input((2, 3))
    same = g.b.op("RESHAPE", x, [2, 3])
    assert_matches_tflite(g.b.model(x, same, g.b.op("NEG", g.numbers(5))), g.arrays)
