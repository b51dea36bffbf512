"""What the OpenCL tests share."""

import numpy as np

from liteprobe.lowlevel.model import GraphBuilder, ops
from liteprobe.lowlevel.runners.registry import open_runner


def assert_matches_tflite(model, arrays, backend="cl", tolerance=2e-5, **keywords):
    """Each element must be within `tolerance` of TFLite's own kernels, relative to its output's largest.

    Plain integers and booleans must be equal.
    """
    with open_runner(model, "cpu") as cpu:
        expected = cpu.infer(arrays)
    with open_runner(model, backend, **keywords) as runner:
        runner.poison()
        actual = runner.infer(arrays)
    graph = runner.model.graph
    for index, got, wanted in zip(graph.outputs, actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        op = graph.ops[graph.producers[index]] if index in graph.producers else None
        where = op and f"{op.name} {op.options} on {[graph.values[i].shape for i in op.inputs if i >= 0]}"
        if wanted.dtype.kind in "fc":
            allowed = tolerance * max(np.abs(wanted).max(), 1)
        elif graph.values[index].quantization and index in graph.producers:
            allowed = 0 if ops.has(op, ops.Trait.MOVES) else 1  # TFLite rounds in fixed point
        else:
            np.testing.assert_array_equal(got, wanted, where or "")
            continue
        np.testing.assert_allclose(
            got.astype(np.result_type(got, float)), wanted, 0, allowed, equal_nan=False, err_msg=where or ""
        )
    return runner


def doubling(shape=(2, 3, 5, 6)):
    """y = 2x + 1, which is exact in fp16 for small whole numbers."""
    b = GraphBuilder()
    return b.model(b.op("ADD", b.op("MUL", b.input(shape), np.array([2.0])), np.array([1.0])))


def counting(shape=(2, 3, 5, 6)):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
