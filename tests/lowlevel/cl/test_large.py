"""The kernels for large products, Winograd's transforms and attention, on small awkward shapes."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from liteprobe.harness.cases import Draft, finished
from liteprobe.lowlevel.cl import builder
from liteprobe.lowlevel.cl.compiler import large
from liteprobe.lowlevel.cl.compiler.build import compile_graph
from liteprobe.lowlevel.cl.compiler.large import attention as long_attention
from liteprobe.lowlevel.cl.compiler.large import products, subpixel, winograd
from tests.benchmarks import cl_figures
from tests.lowlevel.cl.support import assert_matches_tflite
from tests.lowlevel.cl.test_chains import BACKENDS, ROUNDS, attention, dense

H100 = replace(cl_figures.H100, side_by_side=True)
MIXED = "cl:precision=mixed"


@pytest.fixture
def kernels(monkeypatch):
    """All counts as large, and is divided in any way that fits, by the seed. Gives the kernels' sections."""
    sections, rng, choose, schedule = [], np.random.default_rng(0), builder.choose_target, large.schedule
    is_slow = False  # Oclgrind is, so it gets the smallest work groups

    def any_of(choices):
        def pick(*task):
            found = sorted(choices(*task), key=lambda b: b.threads * b.run * b.wide * b.steps)
            return rng.choice(found[: 3 if is_slow else None])

        return pick

    def noting(*arguments):
        plan = schedule(*arguments)
        sections.append(plan.section)
        return plan

    monkeypatch.setattr(large, "schedule", noting)
    monkeypatch.setattr(subpixel, "FEWEST_MULTIPLICATIONS", 1)
    for module in (products, winograd, long_attention):
        monkeypatch.setattr(module, "FEWEST_MULTIPLICATIONS", 1)
        monkeypatch.setattr(module, "quickest", any_of(module.choices))

    def run(d, *outputs, backend="cl", cl=None, launches=0):
        """`launches` is how many Winograd's method takes, or 0 to go without it."""
        nonlocal rng, is_slow
        rng, is_slow = d.rng, cl is not None

        def choose_gpu(*arguments):
            target, notes = choose(*arguments)
            limits = {
                "compute_units": 64,
                "max_work_group": 360 if launches == 1 else 128,
                "local_memory": 49152,
            }
            ptx = target.ptx or backend != MIXED or cl is not None
            return replace(target, serial=False, ptx=ptx, **limits), notes

        monkeypatch.setattr(builder, "choose_target", choose_gpu)
        monkeypatch.setattr(winograd, "_quickest_way", lambda *_: launches)
        assert_matches_tflite(finished(d, *outputs), d.sample(), backend, BACKENDS[backend], cl=cl)
        return sections

    return run


def conv(d, x, channels, size, **options):
    filters = d.weights(channels, size, size, x.shape[3], terms=size * size * x.shape[3])
    return d.op("CONV_2D", x, filters, d.numbers(channels), **options)


def strided_convolution(d, size=3):
    x = d.op("ABS", d.input((size // 2 + 1, d.between(9, 12), d.between(4, 6), d.between(3, 7 * size))))
    y = conv(
        d, x, d.between(5, 17 * size), d.pick(1, 2, 3), stride_h=2, stride_w=1, dilation_w_factor=d.pick(1, 2)
    )
    return d.op("TANH", y)


def three_by_three(d, size=3):
    x = d.input((size // 2 + 1, d.between(11, 14), d.between(11, 14), d.between(9, 7 * size + 3)))
    return conv(
        d, x, d.between(9, 13 * size), 3, padding=d.pick("SAME", "VALID"), fused_activation_function="RELU6"
    )


def first_keys_masked(d, size=3):
    queries, keys, depth = (
        d.between(17, 9 * size + 12),
        d.between(35 * size, 45 * size),
        d.between(5, 8 * size),
    )
    heads, key_heads = size // 2 + 1, d.between(1, size // 2 + 1)
    query, key = d.input((1, queries, heads, depth)), d.input((1, keys, key_heads, depth))
    mask = np.where(np.tri(queries, keys, keys - queries - 2, dtype=bool), -np.inf, 0).astype(np.float32)
    return attention(d, query, key, d.input((1, keys, key_heads, d.between(5, 13 * size))), mask)


KINDS = [
    (strided_convolution, "cl", 0, ["BLOCKED_PRODUCT"]),
    (three_by_three, "cl", 1, ["WINOGRAD"]),
    (three_by_three, "cl", 3, ["WINOGRAD_IN", "BLOCKED_PRODUCT", "WINOGRAD_OUT"]),
    (first_keys_masked, "cl", 0, ["ATTENTION"]),
]


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(
    ("write", "backend", "launches", "expected"),
    [*KINDS, (three_by_three, "cl:storage=texture", 1, ["WINOGRAD"])],
)
def test_on_the_driver(write, backend, launches, expected, seed, kernels):
    d = Draft([seed, *backend.encode()])
    assert kernels(d, write(d), backend=backend, launches=launches) == expected


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_a_convolution_of_halves(seed, kernels):
    d = Draft(seed)
    assert kernels(d, strided_convolution(d), backend=MIXED) in (["BLOCKED_PRODUCT"], ["TENSOR_PRODUCT"])


def test_under_the_sanitizer():
    """In a process of its own, since Oclgrind's LLVM crashes beside another driver's."""
    tests = Path(__file__).with_name("under_oclgrind.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tests.parents[3], timeout=600)
    assert f"{6 * ROUNDS} passed" in done.stdout, done.stdout + done.stderr
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_a_transposed_convolution_is_a_plain_one(padding, seed, kernels):
    d = Draft([seed, len(padding)])
    x, stride = d.input((2, 5, 6, 9)), (2, d.between(1, 3))
    size = (5, 3 * stride[1]) if padding == "SAME" else (d.between(2, 5), d.between(3, 4))  # the first is 3×3
    beyond = [max(k - s, 0) * (padding == "VALID") for k, s in zip(size, stride, strict=True)]
    shape = [2, 5 * stride[0] + beyond[0], 6 * stride[1] + beyond[1], d.pick(5, 8)]
    filters, strides = d.weights(shape[3], *size, 9, terms=81), {"stride_h": stride[0], "stride_w": stride[1]}
    y = d.op("TRANSPOSE_CONV", shape, filters, x, d.numbers(shape[3]), padding=padding, version=3, **strides)
    assert kernels(d, y, launches=1) == ["BLOCKED_PRODUCT"]


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("adj_y", [False, True])
def test_a_product_of_two_tensors(adj_y, seed, kernels):
    d = Draft([seed, adj_y])
    rows, depth, columns = d.between(17, 70), d.between(9, 50), d.between(9, 70)
    right = d.input((1, 3, columns, depth) if adj_y else (2, 1, depth, columns))
    assert kernels(d, d.op("BATCH_MATMUL", d.input((2, 3, rows, depth)), right, adj_y=adj_y)) == [
        "BLOCKED_PRODUCT"
    ]


def test_scores_that_are_an_output_are_written(kernels):
    d = Draft(1)
    scores = d.op("BATCH_MATMUL", d.input((2, 18, 9)), d.input((2, 9, 21)))
    mixed = d.op("BATCH_MATMUL", d.op("SOFTMAX", scores), d.input((2, 21, 10)))
    assert kernels(d, mixed, scores) == ["BLOCKED_PRODUCT"] * 2


def test_attention_as_converters_write_it(kernels):
    """Its products have rank 3, and its scores pass through RESHAPEs, a cap and a SELECT."""
    d = Draft(2)
    scores = d.op("RESHAPE", d.op("BATCH_MATMUL", d.input((6, 18, 9)), d.input((6, 9, 21))), [2, 3, 18, 21])
    allowed = d.op("GREATER", d.input((2, 1, 18, 21)), [-0.5])
    scores = d.op("SELECT_V2", allowed, d.op("TANH", scores), [-1e9])
    shares = d.op("RESHAPE", d.op("SOFTMAX", scores, beta=2.0), [6, 18, 21])
    assert kernels(d, dense(d, d.op("BATCH_MATMUL", shares, d.input((6, 21, 10))), 7)) == [
        "ATTENTION",
        "BLOCKED_PRODUCT",
    ]


def test_three_products_of_the_same_rows_are_one(kernels):
    d = Draft(3)
    x = d.input((1, 19, 10))
    first, second, third = (dense(d, x, units) for units in (8, 12, 8))
    assert kernels(d, d.op("MUL", first, third), d.op("NEG", second)) == ["BLOCKED_PRODUCT"]


def test_products_of_one_token_are_joined_and_stay_a_chain(kernels):
    d = Draft(4)
    x = d.input((1, 1, 10))
    y = d.op("MUL", d.op("LOGISTIC", dense(d, x, 8)), dense(d, x, 8))
    assert kernels(d, y) == []
    assert "x16" in compile_graph(finished(d, y).graph, H100).launches[0].label


def test_only_nvidia_gets_its_instructions_and_no_tensor_cores_at_fp32():
    d = Draft(5)
    many, one = (dense(d, d.input((1, rows, 1500)), 1280) for rows in (64, 1))
    graph = finished(d, many, dense(d, dense(d, one, 1280), 8)).graph

    def has(**traits):
        source = compile_graph(graph, replace(H100, **traits)).source
        return [word in source for word in ("__asm__", "prefetch", "mma.sync")]

    assert has(ptx=False, precision="mixed") == [False, False, False]
    assert has() == [True, True, False]
    assert has(precision="mixed") == [True, True, True]
