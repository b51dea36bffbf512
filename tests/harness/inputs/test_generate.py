import numpy as np
import pytest

from liteprobe.harness.inputs.generate import Recipe, generate, vary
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


def drawn(b, *outputs, count=20):
    """The first input of several samples."""
    model = b.model(*outputs)
    return np.stack([generate(model, Recipe(0, number))[0] for number in range(count)])


def test_token_ids_span_the_vocabulary_past_a_wrap_of_negative_ones():
    b = GraphBuilder()
    ids = b.input((1, 30), "int32")
    wrapped = b.op("SELECT_V2", b.op("LESS", ids, [0]), b.op("ADD", ids, [500]), ids)
    found = drawn(b, b.op("EMBEDDING_LOOKUP", b.op("RESHAPE", wrapped, [-1]), np.ones((500, 2))))
    assert 0 <= found.min() < 20
    assert 480 < found.max() < 500


def test_positions_leave_room_for_what_is_added_to_them():
    b = GraphBuilder()
    assert drawn(b, b.op("GATHER", np.ones(10), b.op("ADD", b.input((9,), "int32"), [2]))).max() == 7


def test_each_coordinate_stays_within_its_own_axis():
    b = GraphBuilder()
    found = drawn(b, b.op("SCATTER_ND", b.input((6, 2), "int32"), np.ones(6), [2, 9]))
    assert found.max(axis=(0, 1)).tolist() == [1, 8]


@pytest.mark.parametrize(
    ("dtype", "name", "use"),
    [
        ("int64", "", lambda b, mask: b.op("CAST", mask, dtype="bool")),
        ("int32", "attention_mask", lambda b, mask: b.op("CAST", mask, dtype="float32")),
        ("float32", "", lambda b, mask: b.op("MUL", b.op("SUB", [1.0], mask), [-1e4])),
    ],
)
def test_a_mask_has_ones_and_then_some_padding(dtype, name, use):
    b = GraphBuilder()
    found = drawn(b, use(b, b.input((2, 12), dtype, name)))
    assert (found[..., 0] == 1).all()
    assert {bool(sample.all()) for sample in found} == {False, True}
    assert np.isin(np.diff(found), (0, -1)).all()


@pytest.mark.parametrize("name", ["SQRT", "RSQRT", "LOG"])
def test_a_root_gets_positive_numbers(name):
    b = GraphBuilder()
    assert drawn(b, b.op(name, b.op("TRANSPOSE", b.input((5, 5)), [1, 0]))).min() > 0


@pytest.mark.parametrize("name", ["REDUCE_ANY", "REDUCE_ALL"])
def test_a_logical_reduction_comes_out_both_ways(name):
    b = GraphBuilder()
    found = drawn(b, b.op(name, b.input((10, 100), "bool"), [1]))
    assert 0.3 < (found.any(-1) if name == "REDUCE_ANY" else found.all(-1)).mean() < 0.7


@pytest.mark.parametrize(
    ("name", "operand", "result"),
    [
        ("TRANSPOSE", (3,), (4, 2, 3)),
        ("PAD", (3, 2), (2, 6, 5)),
        ("TILE", (3,), (4, 3, 12)),
        ("SUM", (1,), (2, 4)),
    ],
)
def test_axes_and_paddings_give_the_declared_shape(name, operand, result):
    b = GraphBuilder()
    model = b.model(b.op(name, b.input((2, 3, 4)), b.input(operand, "int32"), outputs=[Value("y", result)]))
    with open_runner(model, "cpu") as runner:
        assert runner.infer(generate(model, Recipe(0, 0)))[0].shape == result
