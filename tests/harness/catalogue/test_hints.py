"""Following a refusal's hint gives a model that the backend takes, and that computes the same."""

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.cases import Draft, finished
from liteprobe.harness.cases.number_types import INT8
from liteprobe.harness.cases.quantize import quantized_model
from liteprobe.harness.catalogue.matching import ENTRIES
from liteprobe.harness.reference.numbers import to_real
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.model import Model, Value
from tests.harness.catalogue.helpers import IMAGE, made, reshaped_at_run_time

RANDOM = np.random.default_rng(0)
TABLE, (WEIGHTS, RECURRENT), BIAS = RANDOM.normal(size=(5, 4)), RANDOM.normal(size=(2, 4, 4)), np.ones(4)


def sliced(d, x, start, length, **masks):
    return d.op("STRIDED_SLICE", x, [0, 0, 0, start], [1, 4, 4, start + length], [1, 1, 1, 1], **masks)


def seen_as(shape):
    return made(lambda d, x: d.op("RESHAPE", d.op("ABS", d.op("RESHAPE", x, shape)), IMAGE))


def dense_as(shape):
    def build(d, x):
        rows = d.op("FULLY_CONNECTED", d.op("RESHAPE", x, shape), WEIGHTS, BIAS, keep_num_dims=True)
        return d.op("RESHAPE", rows, IMAGE)

    return made(build)


def mean_as_image(d, x):
    mean = d.op("MEAN", d.op("RESHAPE", x, [1, 1, 6, 4]), [1, 2], keep_dims=True)
    return d.op("RESHAPE", mean, [1, 1, 4])


def gathered(flat):
    d = Draft(0)
    indices = d.input((2, 2), (0, 5), "int32")
    indices = d.op("RESHAPE", indices, [4]) if flat else indices
    rows = d.op("GATHER", TABLE, indices, axis=0, outputs=[d.like((*indices.shape, 4))])
    return finished(d, d.op("RESHAPE", rows, [2, 2, 4]) if flat else rows)


def fused_rnn(d, x):
    operands = x, WEIGHTS, RECURRENT, BIAS, d.add(Value("state", (1, 4), variable=True))
    return d.op("RNN", *operands, outputs=[Value("y", (1, 4))], fused_activation_function="TANH")


def rnn_cell(d, x):
    carried = d.op("FULLY_CONNECTED", d.input((1, 4)), RECURRENT, BIAS)
    return d.op("TANH", d.op("ADD", d.op("FULLY_CONNECTED", x, WEIGHTS, None), carried))


CONVOLUTION = made(lambda d, x: d.conv(x, 4))
# By an entry's id: the backend, a model that it refuses, and that model with the hint followed.
PAIRS = {
    "dynamic-shape": (
        "gl",
        made(reshaped_at_run_time),
        made(lambda d, x: d.op("ABS", d.op("RESHAPE", d.op("NEG", x), [1, 16, 4]))),
    ),
    "quantized-tensors": ("gl", quantized_model(CONVOLUTION, INT8), CONVOLUTION),
    "mean-axes": (
        "gl",
        made(lambda d, x: d.op("MEAN", x, [1], keep_dims=True), (1, 6, 4)),
        made(mean_as_image, (1, 6, 4)),
    ),
    "split": (
        "gl",
        made(lambda d, x: d.op("SPLIT", 3, x, num_splits=2)),
        made(lambda d, x: [sliced(d, x, 0, 2), sliced(d, x, 2, 2)]),
    ),
    "sum": (
        "gl",
        made(lambda d, x: d.op("SUM", x, [3], keep_dims=True)),
        made(lambda d, x: d.op("CONV_2D", x, np.ones((1, 1, 1, 4)), [0.0])),
    ),
    "slice-drops-axis": (
        "webgpu",
        made(lambda d, x: sliced(d, x, 1, 1, shrink_axis_mask=8)),
        made(lambda d, x: d.op("RESHAPE", sliced(d, x, 1, 1), [1, 4, 4])),
    ),
    "rank-5": ("webgpu", seen_as([1, 2, 2, 2, 8]), seen_as([1, 4, 2, 8])),
    "first-axes-differ": ("gl", seen_as([4, 4, 4]), seen_as([1, 4, 4, 4])),
    "softmax-beta": (
        "webgpu",
        made(lambda d, x: d.op("SOFTMAX", x, beta=2.0)),
        made(lambda d, x: d.op("SOFTMAX", d.op("MUL", x, [2.0]))),
    ),
    "gather-index-rank": ("webgpu", gathered(flat=False), gathered(flat=True)),
    "variable-tensors": ("webgpu", made(fused_rnn, (1, 4)), made(rnn_cell, (1, 4))),
    "rank-7": ("xnnpack", dense_as([1, 2, 2, 2, 2, 1, 4]), dense_as([1, 4, 2, 2, 1, 4])),
}


def two_steps(model):
    """On `cpu`, in real numbers. A second input is the size to reshape to, or else the last result."""
    first, outputs, steps = model.inputs[0], [np.zeros(model.outputs[0].shape, np.float32)], []
    with open_runner(model, "cpu") as runner:
        for seed in range(2):
            random = np.random.default_rng(seed)
            x = (
                random.uniform(0, 5, first.shape)
                if first.dtype == "int32"
                else random.uniform(-0.9, 0.9, first.shape)
            )
            x = first.quantization.quantize(x, first.dtype) if first.quantization else x.astype(first.dtype)
            others = [np.int32([1, 16, 4]) if v.dtype == "int32" else outputs[0] for v in model.inputs[1:]]
            outputs = runner.infer([x, *others])
            steps += map(to_real, model.outputs, outputs)
    return steps


@pytest.mark.parametrize("entry", [entry for entry in ENTRIES if entry.hint], ids=lambda entry: entry.id)
def test_each_hint_helps_and_changes_no_result(entry):
    backend, before, after = PAIRS[entry.id]
    refused, taken = check([before, Model(after.data, "after")], backend).results
    assert entry.hint in (
        refused.rewrite,
        *(op.get("rewrite") for op in refused.to_json().get("cpu_ops", ())),
    )
    assert (taken.status, taken.delegated_ops) == ("pass", taken.total_ops)
    grid = before.outputs[0].quantization
    for expected, actual in zip(two_steps(before), two_steps(after), strict=True):
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, atol=3 * grid.scale[0] if grid else 1e-5)
