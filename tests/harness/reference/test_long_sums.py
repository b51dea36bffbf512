"""Sums whose terms rise for a while and then fall, so that partial sums dwarf the terms and the total."""

import numpy as np
import pytest

from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.lowlevel.model import GraphBuilder
from tests.harness.helpers import make_oracle
from tests.harness.verdict.helpers import judged, verdict_of

UNITS = 16
SIZES = {"fp16": (np.float16, 400), "fp32": (np.float32, 8100)}


def edge_filters(count):
    """Each is positive in its first half and negative in its second."""
    size = np.random.default_rng(0).uniform(0.5, 1, (UNITS, count))
    return (size * np.where(np.arange(count) < count / 2, 1, -1)).astype(np.float32)


def fully_connected(b, weights):
    return b.op("FULLY_CONNECTED", b.input((1, weights.shape[1])), weights, -1)


def matmul(b, weights):
    return b.op("BATCH_MATMUL", b.input((1, 1, weights.shape[1])), weights.T[None])


def transposed_matmul(b, weights):
    return b.op("BATCH_MATMUL", b.input((1, 1, weights.shape[1])), weights[None], adj_y=True)


def conv_2d(b, weights):
    filters = weights.reshape(UNITS, 5, 5, -1)
    return b.op("CONV_2D", b.input((1, *filters.shape[1:])), filters, np.zeros(UNITS), padding="VALID")


def conv_3d(b, weights):
    filters = weights.T.reshape(2, 5, 5, -1, UNITS)
    return b.op("CONV_3D", b.input((1, *filters.shape[:-1])), filters, -1, padding="VALID")


def depthwise(b, weights):
    filters = weights.T.reshape(1, 10, -1, UNITS)
    x = b.input((1, *filters.shape[1:3], 1))
    return b.op("DEPTHWISE_CONV_2D", x, filters, np.zeros(UNITS), padding="VALID", depth_multiplier=UNITS)


def status_in_order(layer, weights, precision, scale=1.0, **options):
    b, kind = GraphBuilder(), SIZES[precision][0]
    model = b.model(layer(b, weights))

    def run(inputs):
        terms = inputs[0].reshape(-1).astype(kind) * weights.astype(kind)
        totals = np.cumsum(terms, axis=-1, dtype=kind)[:, -1].astype(np.float32)
        return [(totals * np.float32(scale)).reshape(model.outputs[0].shape)]

    with make_oracle(model, **options) as oracle:
        return judged(oracle, run, precision).status


@pytest.mark.parametrize("precision", SIZES)
@pytest.mark.parametrize("layer", [fully_connected, matmul, transposed_matmul, conv_2d, conv_3d, depthwise])
def test_an_edge_filter_on_a_bright_input(layer, precision):
    weights = edge_filters(SIZES[precision][1])
    assert status_in_order(layer, weights, precision, ranges={0: (1, 2)}) != "fail"


def test_an_error_beyond_that_still_fails():
    weights = edge_filters(SIZES["fp32"][1])
    assert status_in_order(fully_connected, weights, "fp32", ranges={0: (1, 2)}) == "pass"
    assert status_in_order(fully_connected, weights, "fp32", 1.01, ranges={0: (1, 2)}) == "fail"


@pytest.mark.parametrize("backend", ["cl", "gl"])
def test_a_fourier_transform_of_a_tone_between_the_bins_that_it_keeps(backend):
    angles = np.arange(8192) * (2 * np.pi / 8192)
    b = GraphBuilder()
    bins = np.array([1001, 1002, 999, 998])[:, None]
    weights = np.vstack([np.cos(bins * angles), np.sin(bins * angles)])
    model = b.model(fully_connected(b, weights.astype(np.float32)))
    tone = np.sin(1000 * angles)[None].astype(np.float32)
    assert verdict_of(model, backend, given={0: tone}).status != "fail"


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_a_convolution_strays_as_far_as_the_same_terms_in_a_row(precision):
    weights, x = edge_filters(8100), np.random.default_rng(1).uniform(0.5, 1, 8100).astype(np.float32)
    bias, filters, widths = np.linspace(-900, 900, UNITS), weights.reshape(UNITS, 5, 5, -1), []
    for name, operand in (("CONV_2D", filters), ("FULLY_CONNECTED", weights)):
        b, options = GraphBuilder(), {"padding": "VALID"} if name == "CONV_2D" else {}
        graph = b.graph(b.op(name, b.input((1, *operand.shape[1:])), operand, bias, **options))
        [bounds] = Evaluator(graph).bounds([x.reshape(1, *operand.shape[1:])], precision)
        widths.append((bounds.high - bounds.low).reshape(-1))
    np.testing.assert_allclose(*widths, rtol=1e-3)
