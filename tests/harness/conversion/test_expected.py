"""A conversion is held to its source in every element and every channel."""

from pathlib import Path

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.cases.number_types import INT8
from liteprobe.harness.cases.quantize import quantized_model
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.model import GraphBuilder, Value

DATA = Path(__file__).parents[2] / "cases" / "data"
RANDOM = np.random.default_rng(0)
SCORES = RANDOM.uniform(-1, 1, (1, 4, 8)).astype(np.float32)


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)


def row(model, inputs, expected):
    report = check(model, "cpu", inputs=inputs, expected=expected, pieces="never")
    return report.results[-1], report.exit_code


def with_a_masked_row():
    """The last row is wholly masked, as a padded position is under a sliding window."""
    mask = np.zeros((1, 4, 8), np.float32)
    mask[0, 3] = -np.inf
    b = GraphBuilder()
    weights = b.op("SOFTMAX", b.op("ADD", b.input(mask.shape), mask), beta=1.0)
    return b.model(b.op("MINIMUM", np.ones(mask.shape), weights))


def test_what_ships_is_compared_where_the_reference_has_nan():
    model, source = with_a_masked_row(), softmax(SCORES)
    with open_runner(model, "cpu") as runner:
        (shipped,) = runner.infer([SCORES])
    assert np.isfinite(shipped).all()
    result, code = row(model, SCORES, source)
    assert (result.status, code, result.outputs[0].worst_index[1]) == ("fail", 1, 3)
    result, code = row(model, SCORES, shipped)
    assert (result.status, code, "cpu's stands in" in result.notes[0]) == ("pass", 0, True)


def test_nan_that_ships_in_place_of_a_number_fails():
    b = GraphBuilder()
    x = b.input((1, 4, 8))
    inputs = np.where(np.arange(8) == 0, 0, SCORES).astype(np.float32)
    model = b.model(b.op("DIV", b.op("TANH", x), x))
    result, code = row(model, inputs, np.where(inputs == 0, 1, np.tanh(SCORES) / SCORES))
    assert (result.status, code, result.blame) == ("fail", 1, "model")
    assert "NaN or infinity in 4 of 32 elements" in result.reason


def test_a_precompiled_model_is_held_to_what_its_source_ships(plugin):
    shape = (1, 4, 8)
    b = GraphBuilder()
    total = b.op("ADD", b.input(shape, name="a"), b.input(shape, name="b"))
    poison = b.op("MUL", b.op("MUL", total, np.zeros(shape)), np.where(np.arange(8) == 0, np.inf, 1))
    source = b.model(b.op("ADD", total, b.op("MINIMUM", poison, np.ones(shape))))
    b = GraphBuilder()
    inputs = b.input(shape, name="a"), b.input(shape, name="b")
    compiled = b.model(b.op("vendor-op", *inputs, custom=b"", outputs=[Value("out", shape)]))
    (result,) = check(compiled, plugin("precompiled"), reference=source).results
    assert (result.status, result.outputs[0].bad_fraction) == ("fail", 1 / 8)


def test_scores_on_the_scale_of_boxes_are_lost():
    result, code = row(DATA / "mixed_head_int8.tflite", DATA / "head_in.npy", DATA / "head_320_out.npy")
    assert (result.status, code, result.advisory, result.culprit.index) == ("fail", 1, False, 5)
    assert "channels 4 to 7" in result.reason
    assert "op 5 (CONCATENATION)" in result.reason


@pytest.mark.parametrize(("size", "bias", "status"), [(320, 0, "fail"), (1, 0, None), (1, -9, None)])
def test_a_transposed_head(size, bias, status):
    """With boxes in [−1, 1] the scores keep their bits, also in a scene that has nothing to detect."""
    b = GraphBuilder()
    x = b.input((1, 4, 8))
    scores = b.op("LOGISTIC", b.op("ADD", x, np.float32([bias])))
    joined = b.op("CONCATENATION", b.op("MUL", x, np.float32([size])), scores, axis=2)
    model = quantized_model(b.model(b.op("TRANSPOSE", joined, [0, 2, 1])), INT8)
    source = np.concatenate([SCORES * size, 1 / (1 + np.exp(-SCORES - bias))], 2).transpose(0, 2, 1)
    result, code = row(model, SCORES, source)
    assert (result.status, code) == (("fail", 1) if status else ("inconclusive", 0))
    assert ("channels 8 to 15 of axis 1" in result.reason) == bool(status)


@pytest.mark.parametrize(("gain", "status"), [(1000, "fail"), (3, "inconclusive")])
def test_one_layer_that_gives_large_and_small_channels(gain, status):
    weights = RANDOM.uniform(-1, 1, (3, 8)).astype(np.float32) * np.float32([[gain], [gain], [1]])
    b = GraphBuilder()
    model = quantized_model(b.model(b.op("FULLY_CONNECTED", b.input((32, 8)), weights, -1)), INT8)
    inputs = RANDOM.uniform(-1, 1, (32, 8)).astype(np.float32)
    result, _ = row(model, inputs, inputs @ weights.T)
    assert (result.status, "loses channel 2" in result.reason) == (status, status == "fail")
