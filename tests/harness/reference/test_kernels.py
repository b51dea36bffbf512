"""The reference against TFLite's own kernels."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from liteprobe.harness.cases import GENERATORS
from liteprobe.harness.cases.draft import Unfit
from liteprobe.harness.cases.generated import drawn_cases
from liteprobe.harness.cases.number_types import FLOAT, NumberType
from liteprobe.harness.inputs.generate import Recipe, generate
from liteprobe.harness.oracle.band import derived_band
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.harness.reference.numbers import step_of, to_real
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.errors import LiteprobeError, UnsupportedError
from liteprobe.lowlevel.model import GraphBuilder, Model, Quantization, Value, ops

# No generator claims these, so the test finds out which of them each kernel takes.
WIDE_TYPES, NARROW_TYPES = ("float16", "float64", "uint32", "int32", "int64"), ("int8", "int16", "uint8")
# These kernels don't look at the type, and read the bytes as floats.
UNCHECKED = ("FAKE_QUANT", "MATRIX_DIAG", "MATRIX_SET_DIAG", "LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
# Arithmetic on narrow integers needs scales, and without them TFLite aborts or gives zeros.
WITHOUT_SCALES = (
    *("CAST", "BITCAST", "BITWISE_XOR", "RIGHT_SHIFT", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM"),
    *("ARG_MAX", "ARG_MIN", "TOPK_V2", "STABLEHLO_ADD", "STABLEHLO_AND", "STABLEHLO_SHIFT_LEFT"),
)


def worth_trying(name, dtype):
    if name in UNCHECKED or (name, dtype) == ("MUL", "uint32"):  # which clamps to an unsigned −1
        return False
    moves = ops.DEFINITIONS[name].traits & ops.Trait.MOVES and name != "FILL"  # whose case adds
    return dtype in WIDE_TYPES or moves or name in WITHOUT_SCALES


def both(model, ranges=None):
    """Pairs of the reference's output and `cpu`'s, in real numbers."""
    inputs = generate(model, Recipe(0, 0), ranges)
    with open_runner(model, "cpu") as runner:
        native = [to_real(*pair) for pair in zip(model.outputs, runner.infer(inputs), strict=True)]
    pairs = list(zip(Evaluator(model.graph).run(inputs), native, strict=True))
    assert [ours.shape for ours, _ in pairs] == [theirs.shape for _, theirs in pairs]
    return pairs


def against_cpu(model, ranges):
    """(value, band, what `cpu` gives) for every output, over three steps if the model has state."""
    steps = [
        generate(model, Recipe(0, 0, step=step), ranges) for step in range(3 if model.carries_state else 1)
    ]
    with open_runner(model, "cpu") as runner:
        runs = [runner.infer(inputs) for inputs in steps]
    return [
        (value, derived_band(value, bounds), to_real(value, stored))
        for outputs, step in zip(runs, Evaluator(model).bounds_steps(steps, "fp32"), strict=True)
        for value, bounds, stored in zip(model.outputs, step, outputs, strict=True)
    ]


CLAIMED = [
    pytest.param(name, number_type, id=f"{name}-{number_type.name}")
    for name, generator in GENERATORS.items()
    for number_type in generator.types
]


@pytest.mark.parametrize(("name", "number_type"), CLAIMED)
def test_tflite_stays_within_bounds_that_are_narrow(name, number_type):
    for case in drawn_cases(GENERATORS[name], number_type, 8 if number_type == FLOAT else 4):
        model, ranges = case.make()
        for value, band, actual in against_cpu(model, ranges):
            assert band.accepts(actual), case.id
            usual = np.median(np.maximum(band.below, band.above))
            size = np.abs(band.expected).max(initial=1)
            if not any(map(step_of, model.graph.values)):
                assert usual <= 2e-3 * size, case.id
                assert np.mean(np.abs(actual - band.expected) <= 2e-5 * size) >= 0.99, case.id
            else:
                assert np.median(np.abs(actual - band.expected)) <= 2 * step_of(value) + 0.02 * size, case.id


@pytest.mark.parametrize("dtype", WIDE_TYPES + NARROW_TYPES)
def test_every_other_type_that_a_kernel_takes(dtype):
    number_type, taken, wrong = NumberType(dtype, dtype), 0, []
    for name, generator in GENERATORS.items():
        if not worth_trying(name, dtype) or number_type in generator.types:
            continue
        span = (
            max(generator.span[0], 0) if number_type.dtype[0] == "u" else generator.span[0],
            generator.span[1],
        )
        try:
            model, ranges = drawn_cases(replace(generator, types=[number_type], span=span), number_type, 1)[
                0
            ].make()
            with open_runner(model, "cpu") as runner:
                runner.infer(generate(model, Recipe(0, 0), ranges))
        except (LiteprobeError, Unfit, ValueError, OverflowError):
            continue
        taken += 1
        if not all(band.accepts(actual) for _, band, actual in against_cpu(model, ranges)):
            wrong.append(name)
    assert wrong == []
    assert taken >= 5


def test_quantize_rounds_and_saturates_and_dequantize_undoes_it():
    b = GraphBuilder()
    stored = b.op("QUANTIZE", b.input((1, 99)), dtype="int8", quantization=Quantization((2**-8,), (20,)))
    [(ours, theirs)] = both(b.model(b.op("DEQUANTIZE", stored)), {0: (-1, 1)})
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
