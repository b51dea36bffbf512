"""Ops that share a GPU launch through local memory, against TFLite's kernels.

LITEPROBE_CL_ROUNDS=N tries N times as many cases.
"""

import os
from dataclasses import replace

import numpy as np
import pytest

from liteprobe.harness.cases import Draft, finished
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.cl import ClEnvironment, builder
from tests.lowlevel.cl.support import assert_matches_tflite

ROUNDS = int(os.environ.get("LITEPROBE_CL_ROUNDS", "1"))
BACKENDS = {"cl": 2e-5, "cl:precision=mixed": 5e-3, "cl:storage=texture": 2e-5}  # with their tolerances


@pytest.fixture
def as_device(monkeypatch):
    """Gives the driver at hand another GPU's limits."""
    choose = builder.choose_target

    def become(units=64, threads=64, local_memory=16384):
        def choose_gpu(*arguments):
            target, notes = choose(*arguments)
            limits = {"compute_units": units, "max_work_group": threads, "local_memory": local_memory}
            return replace(target, serial=False, **limits), notes

        monkeypatch.setattr(builder, "choose_target", choose_gpu)

    become()
    return become


def dense(d, x, units):
    weights = d.weights(units, x.shape[-1], terms=x.shape[-1])
    return d.op("FULLY_CONNECTED", x, weights, d.numbers(units), keep_num_dims=True, version=5)


def layer_norm(d, x):
    """With its statistics reshaped, as converters from PyTorch write it."""
    mean = d.op("MEAN", x, [2], keep_dims=True)
    variance = d.op("MEAN", d.op("SQUARED_DIFFERENCE", x, mean), [2])
    scale = d.op("RSQRT", d.op("ADD", variance, [1e-5]))
    shift = d.op("MUL", scale, d.op("RESHAPE", mean, list(scale.shape)))
    scale, shift = (d.op("RESHAPE", y, list(mean.shape)) for y in (scale, shift))
    return d.op("MUL", d.op("SUB", d.op("MUL", x, scale), shift), d.numbers(x.shape[2]))


def rms_norm(d, x):
    power = d.op("MEAN", d.op("MUL", x, x), [2], keep_dims=True)
    return d.op("MUL", x, d.op("RSQRT", d.op("ADD", power, [1e-5])))


def group_norm(d, x):
    grouped = d.op("RESHAPE", x, [x.shape[0], 3, -1, x.shape[2]])
    centred = d.op("SUB", grouped, d.op("MEAN", grouped, [2, 3], keep_dims=True))
    variance = d.op("MEAN", d.op("SQUARE", centred), [2, 3], keep_dims=True)
    return d.op("DIV", centred, d.op("SQRT", d.op("ADD", variance, [1e-5])))


def attention(d, query, key, value, mask=None):
    """Of (batch, token, head, channel)."""
    scores = d.op(
        "BATCH_MATMUL", d.op("TRANSPOSE", query, [0, 2, 1, 3]), d.op("TRANSPOSE", key, [0, 2, 3, 1])
    )
    scores = d.op("MUL", scores, [query.shape[3] ** -0.5])
    shares = d.op("SOFTMAX", scores if mask is None else d.op("ADD", scores, mask))
    return d.op("BATCH_MATMUL", shares, d.op("TRANSPOSE", value, [0, 2, 1, 3]))


def squeeze_and_excite(d, x):
    squeezed = d.op("RELU", d.conv(d.op("MEAN", x, [1, 2], keep_dims=True), 5))
    return d.op("MUL", x, d.op("LOGISTIC", d.conv(squeezed, x.shape[3])))


def inverted_residual(d, x):
    wide = d.op("RELU6", d.conv(x, 3 * x.shape[3]))
    filters = d.weights(1, 3, 3, wide.shape[3], terms=9)
    return d.op(
        "ADD", x, d.conv(d.op("DEPTHWISE_CONV_2D", wide, filters, d.numbers(wide.shape[3])), x.shape[3])
    )


def launches(d, *outputs, backend="cl"):
    return assert_matches_tflite(finished(d, *outputs), d.sample(), backend, BACKENDS[backend]).launches


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(
    ("norm", "backend"),
    [
        (layer_norm, "cl"),
        (layer_norm, "cl:precision=mixed"),
        (rms_norm, "cl:storage=texture"),
        (group_norm, "cl"),
    ],
)
def test_a_norm_is_one_launch(norm, backend, seed, as_device):
    d = Draft([seed, *backend.encode()])
    x = d.input((d.between(1, 2), 3 * d.between(1, 5), 2 * d.between(65, 80) + 1))
    assert launches(d, norm(d, x), backend=backend) == 1


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(
    ("masked", "backend"), [(-np.inf, "cl"), (np.finfo(np.float32).min, "cl:precision=mixed"), (None, "cl")]
)
def test_attention_is_one_launch(masked, backend, seed, as_device):
    d = Draft([seed, *backend.encode(), masked is None])
    queries, keys, depth = d.pick(9, 13, 17), d.pick(18, 21, 23), d.pick(7, 9, 10)
    operands = [d.input((2, tokens, 3, depth)) for tokens in (queries, keys, keys)]
    mask = masked and np.where(np.tri(queries, keys, dtype=bool), 0, masked).astype(np.float32)
    assert launches(d, attention(d, *operands, mask), backend=backend) == 1


def test_heads_may_share_their_keys_and_values(as_device):
    d = Draft(1)
    operands = [d.input((2, 11, heads, 10)) for heads in (3, 1, 1)]
    assert launches(d, attention(d, *operands)) == 1


def test_products_of_two_tensors_take_any_transposition_and_broadcast(as_device):
    d, products = Draft(9), []
    for adj_x, adj_y, left, right in [
        (False, True, (2, 1, 9, 14), (1, 3, 11, 14)),
        (True, False, (1, 2, 301, 5), (1, 2, 301, 6)),
        (True, True, (3, 7, 13), (2, 1, 18, 7)),
    ]:
        products.append(d.op("BATCH_MATMUL", d.input(left), d.input(right), adj_x=adj_x, adj_y=adj_y))
    as_device(local_memory=4096)
    assert launches(d, *products) == 1


def test_a_norm_and_the_three_products_after_it_are_one_launch(as_device):
    d = Draft(2)
    x = rms_norm(d, d.input((1, 7, 22)))
    assert launches(d, dense(d, x, 30), dense(d, x, 9), dense(d, x, 9)) == 1


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("backend", ["cl", "cl:precision=mixed"])
def test_squeeze_and_excite_is_one_launch_with_the_convolution_after_it(backend, seed, as_device):
    d = Draft([seed, *backend.encode()])
    x = d.input((d.between(1, 2), d.pick(5, 7), d.pick(7, 9), d.pick(10, 13, 19)))
    assert launches(d, d.conv(squeeze_and_excite(d, x), 11), backend=backend) == 1


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("backend", ["cl:storage=texture", "cl:precision=mixed"])
def test_an_inverted_residual_block_adds_one_launch(backend, seed, as_device):
    d = Draft([seed, *backend.encode()])
    x = d.input((1, d.pick(17, 19), d.pick(19, 21), d.pick(5, 7, 10)))
    assert launches(d, inverted_residual(d, inverted_residual(d, x)), backend=backend) == 3


def test_chains_of_different_kinds_share_a_launch(as_device):
    d = Draft(3)
    shares = d.op("SOFTMAX", dense(d, d.input((1, 5, 9)), 21))
    assert launches(d, shares, rms_norm(d, d.input((1, 3, 133))), d.op("ABS", d.input((7, 3)))) == 1


def test_a_result_that_is_passed_on_is_stored_for_its_other_readers(as_device):
    d = Draft(4)
    first = d.conv(d.input((1, 3, 5, 6)), 7)
    second = d.conv(first, 9)
    joined = d.op("CONCATENATION", second, d.conv(second, 70), axis=3)
    assert launches(d, first, joined) == 1


@pytest.mark.parametrize("layers", [5, 6])
def test_a_maximum_finds_its_element_in_fp16_wherever_the_chain_ends(layers, as_device):
    """ARG_MAX compares the two, and may take one from local memory and the other from a later launch."""
    d = Draft(10)
    x = d.input((2, 3))
    for _ in range(layers):
        x = d.op("FULLY_CONNECTED", x, 1.01 * np.eye(3, dtype=np.float32), None)
    model = finished(d, d.op("ARG_MAX", x, np.int32(0)), d.op("ARG_MIN", x, np.int32(1)))
    numbers = np.float32([[0.7, 0.1, 0.9], [0.3, 0.6, 0.4]])
    assert assert_matches_tflite(model, [numbers], "cl:precision=mixed").launches > 1


@pytest.mark.parametrize(
    "turn", [("REVERSE_V2", [1]), ("TRANSPOSE", [0, 2, 1, 3]), ("RESHAPE", [1, 6, 3, 12])]
)
def test_a_stage_may_read_other_pixels_than_its_own(turn, as_device):
    d = Draft(5)
    x = d.conv(d.input((1, 6, 6, 5)), 6)
    assert launches(d, d.conv(d.op(turn[0], x, turn[1]), 7), d.op("NEG", x)) == 1


def test_what_outgrows_local_memory_takes_separate_launches(as_device):
    as_device(local_memory=1024)
    d = Draft(6)
    operands = [d.input((1, tokens, 1, 6)) for tokens in (3, 261, 261)]
    assert launches(d, attention(d, *operands)) == 3


def test_chains_shrink_to_what_the_driver_allows_a_kernel(as_device, layer):
    layer("small_groups")
    d = Draft(7)
    model = finished(d, attention(d, *(d.input((1, 13, 2, 9)) for _ in range(3))))
    runner = assert_matches_tflite(model, d.sample())
    assert "limited to 16" in runner.info.notes[0]
    assert runner.launches == 1


def test_a_warm_start_gives_the_same_bits_and_single_usage_chains_nothing(as_device, tmp_path):
    d = Draft(8)
    model, results = finished(d, rms_norm(d, d.input((1, 5, 141)))), []
    for _ in range(2):
        with ClEnvironment(cache_dir=tmp_path) as env, open_runner(model, "cl", cl=env) as runner:
            results.append((runner.launches, runner.infer(d.sample())[0].tobytes()))
    assert results[0] == results[1]
    assert (results[0][0], assert_matches_tflite(model, d.sample(), "cl:usage=single").launches) == (1, 2)
