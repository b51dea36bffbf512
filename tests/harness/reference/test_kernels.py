"""The reference against TFLite's own kernels."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from liteprobe.harness.cases import GENERATORS
from liteprobe.harness.cases.generated import drawn_cases
from liteprobe.harness.cases.number_types import FLOAT, INT16, INTEGERS, QUANTIZED
from liteprobe.harness.oracle.generate import Recipe, generate
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.harness.reference.numbers import step_of, to_real
from liteprobe.harness.reference.ops import RULES
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.errors import UnsupportedError
from liteprobe.lowlevel.model import GraphBuilder, Model, Quantization, Value, ops

# TFLite's int16 kernels interpolate in a table for these, or place pixels in fixed point.
COARSE_IN_INT16 = ("EXP", "LOG", "RSQRT", "GELU", "LOGISTIC", "TANH", "SOFTMAX", "RESIZE_BILINEAR")


def both(model, ranges=None):
    """Pairs of the reference's output and `cpu`'s, in real numbers."""
    inputs = generate(model, Recipe(0, 0), ranges)
    with open_runner(model, "cpu") as runner:
        native = [to_real(*pair) for pair in zip(model.outputs, runner.infer(inputs), strict=True)]
    pairs = list(zip(Evaluator(model.graph).run(inputs), native, strict=True))
    assert [ours.shape for ours, _ in pairs] == [theirs.shape for _, theirs in pairs]
    return pairs


def test_the_whole_op_set_is_covered():
    assert set(GENERATORS) <= set(RULES) <= set(ops.DEFINITIONS)


def ops_in(*types):
    return [
        pytest.param(name, number_type, id=f"{name}-{number_type.name}")
        for name, generator in GENERATORS.items()
        for number_type in generator.types
        if number_type in types and not (number_type == INT16 and name in COARSE_IN_INT16)
    ]


@pytest.mark.parametrize(("name", "number_type"), ops_in(FLOAT))
def test_float_op(name, number_type):
    for case in drawn_cases(GENERATORS[name], number_type, 10):
        for ours, theirs in both(*case.make()):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=5e-5, err_msg=case.id)


@pytest.mark.parametrize(("name", "number_type"), ops_in(*QUANTIZED, *INTEGERS))
def test_integer_op(name, number_type):
    # TFLite's bilinear kernel has its positions in fixed point.
    steps = 4 if name == "RESIZE_BILINEAR" else 1
    for case in drawn_cases(GENERATORS[name], number_type, 3):
        model, ranges = case.make()
        for value, (ours, theirs) in zip(model.outputs, both(model, ranges), strict=True):
            assert np.abs(ours - theirs).max() <= (steps + 0.01) * step_of(value), case.id


def test_quantize_rounds_and_saturates_and_dequantize_undoes_it():
    b = GraphBuilder()
    stored = b.op("QUANTIZE", b.input((1, 99)), dtype="int8", quantization=Quantization((2**-8,), (20,)))
    [(ours, theirs)] = both(b.model(b.op("DEQUANTIZE", stored)))
    np.testing.assert_array_equal(ours, theirs)
    assert (ours.min(), ours.max()) == (-148 / 256, 107 / 256)


@pytest.mark.parametrize("name", ["face_detection_full_range_sparse", "selfie_segmentation"])
def test_real_model_with_sparse_or_fp16_weights(sample_model, name):
    for ours, theirs in both(Model.load(sample_model(name))):
        assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)


def test_integers_stay_exact():
    b = GraphBuilder()
    x = b.input((3, 5), "int32")
    [(ours, theirs)] = both(b.model(b.op("SUM", b.op("MUL", x, [1_000_003]), [1])))
    np.testing.assert_array_equal(ours, theirs)


def test_shapes_follow_a_resized_input_past_an_op_outside_the_set():
    b = GraphBuilder()
    scores = b.op("RELU", b.input((1, 7)))
    graph = b.graph(b.op("ARG_MAX", scores, np.int32(1), outputs=[Value("best", (1,), "int32")]))
    graph = replace(graph, values=(replace(graph.values[0], shape=(3, 7)), *graph.values[1:]))
    assert Evaluator(graph).run([np.eye(3, 7, 2, np.float32)])[0].tolist() == [2, 3, 4]


def test_what_is_lacking_is_named():
    b = GraphBuilder()
    unknown = b.op("Unheard", b.input((4,)), custom=b"", outputs=[Value("y", (4,))])
    with pytest.raises(UnsupportedError, match="Unheard"):
        Evaluator(b.graph(unknown)).run([np.ones(4, "f4")])
    b = GraphBuilder()
    with pytest.raises(UnsupportedError, match="EXP on integers"):
        Evaluator(b.graph(b.op("EXP", b.input((4,), "int32")))).run([np.ones(4, "i4")])


def test_intermediates_are_freed_as_they_die():
    b = GraphBuilder()
    x = b.input((100_000,))
    for _ in range(50):
        x = b.op("NEG", x)
    reference, inputs = Evaluator(b.graph(x)), [np.ones(100_000, np.float32)]
    tracemalloc.start()
    reference.run(inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 800_000
