"""Calls, loops, state, decompositions and packed weights, against TFLite's own kernels."""

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.cases import GENERATORS, Draft, finished
from liteprobe.harness.cases.generated import drawn_cases
from liteprobe.harness.cases.number_types import FLOAT
from liteprobe.harness.inputs.generate import Recipe, generate
from liteprobe.lowlevel import UnsupportedError, open_runner
from liteprobe.lowlevel.cl.program import ClProgram
from liteprobe.lowlevel.model import GraphBuilder, Model, Quantization, Value
from tests.lowlevel.cl.support import assert_matches_tflite

MADE_OF_OTHERS = (
    *("STABLEHLO_COMPOSITE", "ASSIGN_VARIABLE", "SHAPE", "ADD_N", "L2_NORMALIZATION"),
    *("RNN", "SVDF", "LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    *("STABLEHLO_CASE", "STABLEHLO_GATHER", "STABLEHLO_SCATTER", "STABLEHLO_REDUCE_WINDOW"),
    *("SEGMENT_SUM", "EMBEDDING_LOOKUP_SPARSE"),
)


@pytest.mark.parametrize("name", MADE_OF_OTHERS)
def test_three_steps_match_tflite(name):
    model, ranges = drawn_cases(GENERATORS[name], FLOAT, 1)[0].make()
    with open_runner(model, "cpu") as cpu, open_runner(model, "cl") as cl:
        for step in range(3):
            inputs = generate(model, Recipe(0, 0, step=step), ranges)
            for got, wanted in zip(cl.infer(inputs), cpu.infer(inputs), strict=True):
                np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, equal_nan=False)


@pytest.mark.parametrize(
    "name", ["unrolled_lstm", "select_mask_batch_2", "repeat_heads_tile_5d", "streaming"]
)
def test_what_converters_emit_passes_with_every_op_on_the_device(case, name):
    (result,) = check(case(name), "cl", pieces="never").results
    assert (result.status, result.delegated_ops) == ("pass", result.total_ops), result.reason


def doubling_loop(limit):
    """Doubles x while a counter is below the limit, which is an input where it is None."""

    def carried(b):
        return b.input((), "int32"), b.input((), "int32"), b.input((3,))

    test, body, main = GraphBuilder(), GraphBuilder(), GraphBuilder()
    counter, end, _ = carried(test)
    condition = test.graph(test.op("LESS", counter, end))
    counter, end, x = carried(body)
    turn = body.graph(body.op("ADD", counter, np.int32(1)), end, body.op("ADD", x, x))
    x = main.input((3,))
    end = main.input((), "int32") if limit is None else main.constant(limit, "int32")
    results = [Value("counter", (), "int32"), Value("end", (), "int32"), Value("y", (3,))]
    first = main.op(
        "WHILE", np.int32(0), end, x, outputs=results, cond_subgraph_index=1, body_subgraph_index=2
    )
    return Model.from_graphs([main.graph(first + 2), condition, turn])


def test_a_loop_is_unrolled_unless_the_inputs_decide_its_length():
    with open_runner(doubling_loop(4), "cl") as runner:
        np.testing.assert_array_equal(runner.infer([np.float32([1, 2, 3])])[0], [16, 32, 48])
    with pytest.raises(UnsupportedError, match=r"op 0 \(WHILE\): its condition depends on the inputs"):
        open_runner(doubling_loop(None), "cl")


def test_only_the_branch_that_is_taken_changes_a_variable():
    def branch(change):
        b = GraphBuilder()
        x, handle = b.input((3,)), b.op("VAR_HANDLE", shared_name="total")
        total = b.op("ADD", x, b.op("READ_VARIABLE", handle, outputs=[Value("old", (3,))]))
        if change:
            b.op("ASSIGN_VARIABLE", handle, total)
        return b.graph(total if change else b.op("NEG", total))

    first, main = GraphBuilder(), GraphBuilder()
    first.op("ASSIGN_VARIABLE", first.op("VAR_HANDLE", shared_name="total"), np.ones(3))
    main.op("CALL_ONCE", init_subgraph_index=3)
    operands = main.input((1,), "bool"), main.input((3,))
    y = main.op("IF", *operands, outputs=[Value("y", (3,))], then_subgraph_index=1, else_subgraph_index=2)
    model = Model.from_graphs([main.graph(y), branch(True), branch(False), first.graph()])
    with open_runner(model, "cpu") as cpu, open_runner(model, "cl") as cl:
        for taken in (False, True, False, True, True):
            inputs = [np.array([taken]), np.float32([1, 2, 3])]
            np.testing.assert_array_equal(cl.infer(inputs)[0], cpu.infer(inputs)[0])


@pytest.mark.parametrize("io", ["host", "buffer", "texture", "ssbo"])
def test_reset_brings_back_the_first_state_without_compiling(io, monkeypatch):
    first, main = GraphBuilder(), GraphBuilder()
    first.op("ASSIGN_VARIABLE", first.op("VAR_HANDLE", shared_name="total"), np.ones(3))
    main.op("CALL_ONCE", init_subgraph_index=1)
    handle = main.op("VAR_HANDLE", shared_name="total")
    total = main.op("ADD", main.input((3,)), main.op("READ_VARIABLE", handle, outputs=[Value("old", (3,))]))
    main.op("ASSIGN_VARIABLE", handle, total)
    with open_runner(Model.from_graphs([main.graph(total), first.graph()]), f"cl:io={io}") as runner:
        monkeypatch.setattr(ClProgram, "__init__", lambda *arguments: pytest.fail("a program was built"))
        for _ in range(2):
            sums = [runner.infer([np.float32([1, 2, 3])])[0].tolist() for _ in range(2)]
            assert sums == [[2, 3, 4], [3, 5, 7]]
            runner.reset()


def test_each_variable_may_have_its_own_initializer():
    d, blend = Draft(9), GENERATORS["CALL_ONCE"]
    model = finished(d, *blend.apply(d, *blend.fresh(d, 1)))
    assert sum(op.name == "CALL_ONCE" for op in model.graph.ops) == 2
    assert_matches_tflite(model, d.sample())


def test_a_move_with_a_scale_on_one_side_is_refused():
    b = GraphBuilder()
    moved = b.op("TRANSPOSE", b.input((2, 3), "uint8"), [1, 0], quantization=Quantization((0.25,), (127,)))
    with pytest.raises(UnsupportedError, match="a scale on one side only"):
        open_runner(b.model(moved), "cl")


def test_grouped_convolutions():
    d = Draft(8)
    x = d.input((1, 5, 5, 12))
    outputs = [
        d.op("CONV_2D", x, d.numbers((n, 3, 3, depth)), d.numbers(n)) for n, depth in ((6, 4), (12, 1))
    ]
    assert_matches_tflite(finished(d, *outputs), d.sample())
