"""Every kernel against TFLite's own. LITEPROBE_CL_ROUNDS=N tries N times as many cases."""

import os
from dataclasses import replace

import numpy as np
import pytest

from liteprobe.harness.cases import GENERATORS, Draft, finished
from liteprobe.harness.cases.draft import POSITIVE
from liteprobe.harness.cases.networks import grow
from liteprobe.harness.cases.number_types import BOOL, FLOAT, INT32, INT64
from liteprobe.harness.parity.packing import side_by_side
from liteprobe.lowlevel.cl import ClEnvironment, parts
from liteprobe.lowlevel.cl.compiler.rules import RULES
from liteprobe.lowlevel.cl.program import ClProgram
from liteprobe.lowlevel.model import GraphBuilder, Model, Quantization, ops
from tests.lowlevel.cl.support import assert_matches_tflite

ROUNDS = int(os.environ.get("LITEPROBE_CL_ROUNDS", "1"))
COMPUTING = [name for name in RULES if ops.Trait.CONVERTS not in ops.DEFINITIONS[name].traits]
COOPERATIVE = [
    "CONV_2D",
    "FULLY_CONNECTED",
    "SOFTMAX",
    "MEAN",
    "SUM",
    "REDUCE_MAX",
    "ARG_MAX",
    "NON_MAX_SUPPRESSION_V5",
]
IN_NETWORKS = [
    *(
        "CONV_2D",
        "CONV_2D",
        "CONV_2D",
        "DEPTHWISE_CONV_2D",
        "AVERAGE_POOL_2D",
        "MAX_POOL_2D",
        "RESIZE_BILINEAR",
    ),
    *("RESIZE_NEAREST_NEIGHBOR", "ADD", "ADD", "MUL", "MAXIMUM", "PRELU", "RELU", "TANH", "LOGISTIC", "MEAN"),
    *(
        "REDUCE_MAX",
        "SOFTMAX",
        "FULLY_CONNECTED",
        "CONCATENATION",
        "CONCATENATION",
        "SPLIT",
        "PAD",
        "RESHAPE",
    ),
    *("TRANSPOSE", "STRIDED_SLICE"),
]


def check_op(name, seed):
    """Several uses go into one model, since a driver takes longer over a program than over a kernel."""
    generator, graphs, arrays = GENERATORS[name], [], []
    for number_type in (kind for kind in (FLOAT, INT32, INT64, BOOL) if kind in generator.types):
        d, ranks = Draft([seed, *name.encode()], number_type), generator.ranks
        others = d.rng.choice(ranks, 3 if number_type is generator.types[0] else 1)
        model = finished(d, *(x for rank in (ranks[-1], *others) for x in generator.fresh(d, rank)))
        graphs.append(model.graph)
        arrays += d.sample()
    assert_matches_tflite(Model.from_graph(side_by_side(graphs)), arrays)


def suits_cl(d):
    """With numbers of a size at which one tolerance fits all outputs."""
    return all(len(value.shape) <= 4 for value in d.builder.values) and max(map(abs, d.ranges[0])) < 10


def random_network(seed, length):
    d = Draft(seed)
    return finished(d, *grow(d, IN_NETWORKS, length, admits=lambda first, results: suits_cl(d))), d.sample()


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
    backend = "cl:storage=texture" if seed % 3 == 2 else "cl"
    assert_matches_tflite(*random_network(seed, 20), backend, 1e-4)


@pytest.mark.parametrize("seed", range(1000, 1000 + 2 * ROUNDS))
def test_fused_networks_match_tflite_in_work_groups(seed, as_gpu):
    assert_matches_tflite(*random_network(seed, 14), tolerance=1e-4)


def test_a_patch_larger_than_local_memory_is_staged_in_chunks(as_gpu):
    d = Draft(0)
    output = d.op("CONV_2D", d.input((1, 3, 4, 301)), d.numbers((7, 3, 3, 301)), d.numbers(7))
    assert_matches_tflite(finished(d, output), d.sample())


def test_work_groups_shrink_to_what_the_driver_allows_a_kernel(as_gpu, layer):
    layer("small_groups")
    d = Draft(7)
    convolved = d.op("CONV_2D", d.input((1, 9, 9, 5)), d.numbers((7, 3, 3, 5)), d.numbers(7))
    runner = assert_matches_tflite(finished(d, d.op("TRANSPOSE", convolved, [0, 2, 1, 3])), d.sample())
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
        parts,
        "ClProgram",
        lambda context, code, options: ClProgram(
            context, stand_in + code.replace("half real", "_Float16 real"), options
        ),
    )
    if in_work_groups:
        request.getfixturevalue("as_gpu")
    d = Draft(6)
    spread = d.op("DEPTHWISE_CONV_2D", d.input((1, 5, 5, 6)), d.numbers((1, 3, 3, 6)), d.numbers(6))
    model = finished(d, d.op("CONV_2D", spread, d.numbers((19, 1, 1, 6)), d.numbers(19)))
    with ClEnvironment("Portable Computing Language") as env:
        env.device = env.context.device = replace(env.device, extensions=("cl_khr_fp16",))
        runner = assert_matches_tflite(model, d.sample(), "cl:precision=fp16", 3e-3, cl=env)
        assert (runner.info.precision, runner.launches) == ("fp16", 1)
        with pytest.raises(AssertionError, match="Not equal"):  # nothing is stored, so this is the arithmetic
            assert_matches_tflite(model, d.sample(), "cl:precision=fp16", 1e-5, cl=env)


def test_padding_lanes_never_reach_a_result():
    d = Draft(1)
    # The fourth lane is 0/0 in the quotient, and log 0 in the logarithm.
    x, y = d.input((1, 4, 4, 3), POSITIVE), d.input((1, 4, 4, 3), POSITIVE)
    outputs = [
        d.op("CONV_2D", d.op("DIV", x, y), d.numbers((2, 1, 1, 3)), d.numbers(2)),
        d.op("SUM", d.op("DIV", y, x), [3]),
        d.op("SOFTMAX", d.op("NEG", d.op("LOG", x))),
        d.op("PAD", d.op("LOG", y), [[0, 0], [0, 0], [0, 0], [0, 2]]),
        d.op("BATCH_MATMUL", d.op("RSQRT", x), d.input((1, 4, 3, 2))),
    ]
    assert_matches_tflite(finished(d, *outputs), d.sample())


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
    d = Draft(3)
    weights = d.op("DEQUANTIZE", d.constant(d.numbers((5, 3)), "float16"))
    computed = d.op("TRANSPOSE", d.op("EXP", weights), [1, 0])
    output = d.op("FULLY_CONNECTED", d.input((2, 5)), computed, None)
    assert assert_matches_tflite(finished(d, output), d.sample()).launches == 1


def test_outputs_that_no_op_computes_are_written():
    d = Draft(4)
    x = d.input((2, 3))
    same = d.op("RESHAPE", x, [2, 3])
    assert_matches_tflite(finished(d, x, same, d.op("NEG", d.numbers(5))), d.sample())
