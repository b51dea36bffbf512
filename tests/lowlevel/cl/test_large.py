"""The kernels for large products, Winograd's transforms and attention, on small awkward shapes."""

import numpy as np
import pytest

from liteprobe.harness.cases import Draft, finished
from liteprobe.lowlevel.cl.compiler import blocking, large, schedule
from tests.lowlevel.cl.support import assert_matches_tflite
from tests.lowlevel.cl.test_chains import BACKENDS, ROUNDS, as_device, attention, dense  # noqa: F401


@pytest.fixture
def kernels(as_device, monkeypatch):  # noqa: F811
    """All counts as large, and is divided in any way that fits, by the seed. Gives the kernels' sections."""
    as_device(threads=128, local_memory=49152)
    for name in dir(large):
        if name.startswith("FEWEST_"):
            monkeypatch.setattr(large, name, 1)
    sections, rng = [], np.random.default_rng(0)

    def any_of(choices):
        return lambda *task: rng.choice(list(choices(*task)))

    def noting(node, device, schedules=dict(schedule._LARGE)):  # noqa: B006
        sections.append(node.section)
        return schedules[node.section](node, device)

    monkeypatch.setattr(blocking, "product_blocks", any_of(blocking.product_choices))
    monkeypatch.setattr(blocking, "attention_blocks", any_of(blocking.attention_choices))
    monkeypatch.setattr(schedule, "_LARGE", dict.fromkeys(schedule._LARGE, noting))

    def run(d, *outputs, backend="cl"):
        nonlocal rng
        rng = d.rng
        assert_matches_tflite(finished(d, *outputs), d.sample(), backend, BACKENDS[backend])
        return sections

    return run


def conv(d, x, channels, size, **options):
    filters = d.weights(channels, size, size, x.shape[3], terms=size * size * x.shape[3])
    return d.op("CONV_2D", x, filters, d.numbers(channels), **options)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("backend", ["cl", "cl:precision=mixed"])
def test_a_convolution_with_ops_before_and_behind_it(backend, seed, kernels):
    d = Draft([seed, *backend.encode()])
    x = d.op("ABS", d.input((d.between(1, 2), d.between(9, 14), d.between(9, 14), d.between(3, 21))))
    y = conv(d, x, d.between(5, 70), d.pick(1, 2, 3), stride_h=2, stride_w=1, dilation_w_factor=d.pick(1, 2))
    assert kernels(d, d.op("TANH", y), backend=backend) == ["CONV_2D"]


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("adj_y", [False, True])
def test_a_product_of_two_tensors(adj_y, seed, kernels):
    d = Draft([seed, adj_y])
    rows, depth, columns = d.between(17, 70), d.between(9, 50), d.between(9, 70)
    right = d.input((1, 3, columns, depth) if adj_y else (2, 1, depth, columns))
    assert kernels(d, d.op("BATCH_MATMUL", d.input((2, 3, rows, depth)), right, adj_y=adj_y)) == [
        "BATCH_MATMUL"
    ]


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(("backend", "padding"), [("cl", "SAME"), ("cl:storage=texture", "VALID")])
def test_winograd(backend, padding, seed, kernels):
    d = Draft([seed, *backend.encode()])
    x = d.input((d.between(1, 2), d.between(13, 18), d.between(13, 18), d.between(9, 21)))
    y = conv(d, x, d.between(9, 40), 3, padding=padding, fused_activation_function="RELU6")
    assert kernels(d, y, backend=backend) == ["WINOGRAD_IN", "CONV_2D", "WINOGRAD_OUT"]


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(("masked", "key_heads"), [(-np.inf, 3), (None, 1)])
def test_attention_with_its_first_keys_masked(masked, key_heads, seed, kernels):
    d = Draft([seed, key_heads])
    queries, keys, depth = d.between(17, 40), d.between(110, 150), d.between(7, 40)
    query, key = d.input((2, queries, 3, depth)), d.input((2, keys, key_heads, depth))
    mask = masked and np.where(np.tri(queries, keys, 66, dtype=bool), masked, 0).astype(np.float32)
    value = d.input((2, keys, key_heads, d.between(5, 70)))
    assert kernels(d, attention(d, query, key, value, mask)) == ["ATTENTION"]


def test_scores_that_are_an_output_are_written(kernels):
    d = Draft(1)
    scores = d.op("BATCH_MATMUL", d.input((2, 18, 9)), d.input((2, 9, 21)))
    mixed = d.op("BATCH_MATMUL", d.op("SOFTMAX", scores), d.input((2, 21, 10)))
    assert kernels(d, mixed, scores) == ["BATCH_MATMUL", "BATCH_MATMUL"]


def test_attention_as_converters_write_it(kernels):
    """Its products have rank 3, and its scores pass through RESHAPEs, a cap and a SELECT."""
    d = Draft(2)
    scores = d.op("RESHAPE", d.op("BATCH_MATMUL", d.input((6, 18, 9)), d.input((6, 9, 21))), [2, 3, 18, 21])
    allowed = d.op("GREATER", d.input((2, 1, 18, 21)), [-0.5])
    scores = d.op("SELECT_V2", allowed, d.op("TANH", scores), [-1e9])
    shares = d.op("RESHAPE", d.op("SOFTMAX", scores, beta=2.0), [6, 18, 21])
    assert kernels(d, dense(d, d.op("BATCH_MATMUL", shares, d.input((6, 21, 10))), 7)) == [
        "ATTENTION",
        "CONV_2D",
    ]


def test_three_products_of_the_same_rows_are_one(kernels):
    d = Draft(3)
    x = d.input((1, 19, 10))
    first, second, third = (dense(d, x, units) for units in (8, 12, 8))
    assert kernels(d, d.op("MUL", first, third), d.op("NEG", second)) == ["CONV_2D"]
