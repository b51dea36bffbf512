import numpy as np
import pytest

from liteprobe.harness.oracle.generate import Recipe, generate, vary
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.errors import UsageError
from liteprobe.lowlevel.model import GraphBuilder, Quantization, Value


def taking(shape, dtype="float32", **fields):
    b = GraphBuilder()
    return b.model(b.input(shape, dtype, **fields))


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "complex64", "int8", "uint8", "int64", "bool"]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (2, 20, 17, 3)])
@pytest.mark.parametrize("style", ["noise", "smooth", "shapes"])
def test_type_and_shape_fit_and_the_seed_decides(dtype, shape, style):
    model = taking(shape, dtype)
    [first], [again], [other] = (generate(model, Recipe(seed, 0, style)) for seed in (5, 5, -5))
    assert (first.shape, first.dtype, first.tobytes()) == (shape, dtype, again.tobytes())
    assert first.size < 100 or not np.array_equal(first, other)


@pytest.mark.parametrize(("ranges", "low", "high"), [(None, -1, 1), ({0: (2, 3)}, 2, 3)])
def test_a_float_range_is_filled_and_open_at_the_top(ranges, low, high):
    [array] = generate(taking((50_000,), "float16"), Recipe(0, 0), ranges)
    assert low <= array.min() < low + 0.01
    assert high - 0.01 < array.max() < high


def test_a_quantized_input_spans_its_type_or_a_range_of_real_numbers():
    model = taking((9999,), "int8", quantization=Quantization((0.5,), (10,)))
    for ranges, ends in ((None, (-128, 127)), ({0: (0, 5)}, (10, 20))):
        [array] = generate(model, Recipe(0, 0), ranges)
        assert (array.min(), array.max()) == ends


def test_indices_stay_inside_what_they_index():
    b = GraphBuilder()
    indices = b.op("RESHAPE", b.input((20, 10), "int32"), [200])
    model = b.model(b.op("GATHER", np.ones((2, 5)), indices, outputs=[Value("y", (2, 200))], axis=1))
    assert set(generate(model, Recipe(0, 0))[0].flat) == set(range(5))


def test_a_divisor_is_never_zero_and_a_shape_is_the_right_one():
    b = GraphBuilder()
    quotient = b.op("DIV", b.input((200,), "int32"), b.input((200,), "int32"))
    model = b.model(
        b.op("RESHAPE", quotient, b.input((2,), "int32"), outputs=[Value("y", (20, 10), "int32")])
    )
    with open_runner(model, "cpu") as runner:
        assert runner.infer(generate(model, Recipe(0, 0)))[0].shape == (20, 10)


@pytest.mark.parametrize(
    ("dtype", "span"),
    [("uint8", (-1, 1)), ("float16", (0, 1e9)), ("float32", (1, 0)), ("float32", (0, np.nan))],
)
def test_a_range_that_does_not_fit(dtype, span):
    with pytest.raises(UsageError, match="range of input"):
        generate(taking((3,), dtype), Recipe(0, 0), {0: span})


@pytest.mark.parametrize("given", [np.zeros((4, 4), "f4"), np.full((4, 4), 9, "f4"), np.eye(4, dtype="i4")])
def test_a_variation_differs_and_stays_as_small(given):
    varied = vary(taking(given.shape, given.dtype.name), 0, given, Recipe(0, 1))
    assert (varied.shape, varied.dtype) == (given.shape, given.dtype)
    assert not np.array_equal(varied, given)
    assert np.abs(varied).max() <= max(given.max(), 1)
