"""Working on a part of a tensor at a time must not change what the reference says."""

import numpy as np
import pytest

from liteprobe.harness.reference import images, rounding, spread, storing, strips, tiles
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.lowlevel.model import GraphBuilder, Quantization

SHAPE = 2, 101, 9, 8


def network(quantized=False, gain=1.0):
    """Its last ops carry bounds, and it has each kind of op that works in strips."""
    b, rng = GraphBuilder(), np.random.default_rng(0)
    x = b.input(SHAPE)
    x = b.op("CONV_2D", x, rng.normal(0, 0.2, (8, 3, 3, 8)), np.ones(8), fused_activation_function="RELU")
    x = b.op("MUL", b.op("MUL", x, b.op("LOGISTIC", x)), gain * rng.random((SHAPE[1], 1, 8)))
    x = b.op("DEPTHWISE_CONV_2D", x, rng.normal(size=(1, 3, 2, 8)), np.ones(8), dilation_h_factor=2)
    x = b.op("AVERAGE_POOL_2D", x, filter_height=3, filter_width=2, stride_h=1, stride_w=1, padding="SAME")
    x = b.op("MAX_POOL_2D", x, filter_height=3, filter_width=3, stride_h=2, stride_w=1, padding="SAME")
    if quantized:
        x = b.op("QUANTIZE", x, dtype="int8", quantization=Quantization((0.05,), (3,)))
        x = b.op("DEQUANTIZE", x)
    x = b.op("CONV_2D", x, rng.normal(size=(3, 1, 1, 8)), np.ones(3))
    return b.graph(b.op("ADD", x, rng.random(3)))


def bounds_of(graph, precision, image=None):
    image = np.random.default_rng(1).normal(size=SHAPE).astype("f4") if image is None else image
    return Evaluator(graph).bounds([image], precision)[0]


def use_strips(monkeypatch):
    monkeypatch.setattr(strips, "LARGE", 2000)
    monkeypatch.setattr(strips, "_STRIP", 1300)


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tiles_change_no_bound(monkeypatch, precision, quantized):
    whole = bounds_of(network(quantized), precision)
    for module in (rounding, spread, storing, tiles):
        monkeypatch.setattr(module, "TILE", 1001)
    monkeypatch.setattr(images, "_STRIP", 100)
    monkeypatch.setattr(images, "_FEWEST_PIXELS", 20)
    tiled = bounds_of(network(quantized), precision)
    assert np.allclose(tiled.truth, whole.truth, 0, 1e-13)
    assert np.allclose(tiled.high - tiled.low, whole.high - whole.low, 0.02, 0)


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_strips_give_the_same_truth_and_like_bounds(monkeypatch, precision, quantized):
    whole = bounds_of(network(quantized), precision)
    use_strips(monkeypatch)
    cut = bounds_of(network(quantized), precision)
    assert np.allclose(cut.truth, whole.truth, 0, 1e-13)
    ratios = (cut.high - cut.low) / (whole.high - whole.low)
    assert 0.7 < ratios.min() < ratios.max() < 1.4
    assert ratios.mean() == pytest.approx(1, abs=0.05)


def test_noise_on_a_flat_image_adds_up_across_strips(monkeypatch):
    b = GraphBuilder()
    graph = b.graph(b.op("REDUCE_MAX", b.op("MEAN", b.op("SIN", b.input(SHAPE)), [0, 1, 2]), [0]))
    flat = np.full(SHAPE, 0.3, "f4")
    whole = bounds_of(graph, "fp32", flat)
    use_strips(monkeypatch)
    assert bounds_of(graph, "fp32", flat).high - whole.truth == pytest.approx(whole.high - whole.truth)


def test_an_overflow_in_one_strip_is_kept(monkeypatch):
    image = np.zeros(SHAPE, "f4")
    image[1, 60] = 3000
    whole = bounds_of(network(gain=100), "fp16", image)
    use_strips(monkeypatch)
    cut = bounds_of(network(gain=100), "fp16", image)
    assert cut.overflow.op == whole.overflow.op
    assert np.array_equal(cut.overflowed.any(axis=(2, 3)), whole.overflowed.any(axis=(2, 3)))
    assert 0 < cut.overflowed.mean() < 0.2
