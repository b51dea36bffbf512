"""The interpreter follows TFLite's memory, and knows which plan really runs."""

import numpy as np
import pytest

from liteprobe.lowlevel import DriverError, Interpreter, LiteprobeError, Model, UnsupportedError, open_runner
from liteprobe.lowlevel.model import GraphBuilder, Value
from liteprobe.lowlevel.tflite.delegates import Delegate
from tests import models
from tests.lowlevel.support import recipe_of

A, B = np.random.default_rng(0).random((2, *models.SHAPE), "float32")


@pytest.fixture
def delegate(plugin):
    return lambda mode: Delegate(recipe_of(plugin(mode)))


@pytest.mark.parametrize("backend", ["cpu", "xnnpack"])
def test_inputs_are_followed_when_a_shape_depends_on_data(case, backend):
    from ai_edge_litert.interpreter import Interpreter as Google

    google, rng = Google(str(case("rows_kept"))), np.random.default_rng(1)
    google.allocate_tensors()
    with open_runner(case("rows_kept"), backend) as runner:
        for shift in (-0.5, 0.0, 0.9, -2.0, 2.0, 0.0):
            arrays = [
                (rng.uniform(-1, 1, value.shape) + shift).astype(value.dtype) for value in runner.inputs
            ]
            for detail, array in zip(google.get_input_details(), arrays, strict=True):
                google.set_tensor(detail["index"], array)
            google.invoke()
            runner.poison()
            for ours, detail in zip(runner.infer(arrays), google.get_output_details(), strict=True):
                np.testing.assert_allclose(ours, google.get_tensor(detail["index"]), 1e-4, 1e-5)


def test_an_output_is_followed_when_a_kernel_moves_it_in_a_later_run(plugin):
    with open_runner(models.add(), plugin("moves-output")) as runner:
        for factor in range(1, 5):
            np.testing.assert_array_equal(runner.infer([A * factor, B])[0], A * factor + B)


def test_a_plugin_that_can_be_prepared_only_once_does_the_work(plugin):
    """In this mode it also adds 0.25 to the first element, which the CPU would not."""
    with open_runner(models.add(), plugin("prepares-once")) as runner:
        assert runner.infer([A, B])[0].flat[0] == (A + B).flat[0] + np.float32(0.25)


def test_an_opaque_delegate_is_applied(plugin):
    with open_runner(models.add(then="TANH"), plugin("opaque")) as runner:
        assert runner.info.cpu_ops == (1,)
        np.testing.assert_allclose(runner.infer([A, B])[0], np.tanh(A + B), 1e-5)


@pytest.mark.parametrize("mode", ["refuses-resize", "idle-after-resize"])
def test_a_delegate_that_leaves_after_a_resize_is_noticed(delegate, mode):
    with delegate(mode) as applied, Interpreter(models.add()) as interpreter:
        interpreter.apply(applied)
        interpreter.allocate()
        for index in (0, 1):
            interpreter.resize(index, (1, 2, 2, 4))
        for _ in range(2):  # TFLite lets the second try succeed, on the CPU
            with pytest.raises(UnsupportedError):
                interpreter.allocate()


def add_then_loop():
    """An ADD, then a WHILE that never turns, with an ADD as its body."""
    main, condition, body = GraphBuilder(), GraphBuilder(), GraphBuilder()
    first = main.input((4,))
    result = main.op(
        "WHILE",
        main.op("ADD", first, first),
        outputs=[Value("y", (4,))],
        cond_subgraph_index=1,
        body_subgraph_index=2,
    )
    length = condition.op(
        "SHAPE", condition.input((4,)), outputs=[Value("length", (1,), "int32")], out_type=2
    )
    going = condition.op(
        "LESS", length, condition.constant([0], "int32"), outputs=[Value("go", (1,), "bool")]
    )
    source = body.input((4,))
    doubled = body.op("ADD", source, source)
    return Model.from_graphs([main.graph(result), condition.graph(going), body.graph(doubled)])


@pytest.mark.parametrize(
    ("mode", "error"),
    [("stays-in-loop", None), ("idle-in-loop", UnsupportedError), ("refuses-in-loop", DriverError)],
)
def test_a_delegate_that_leaves_during_a_run_is_noticed(delegate, mode, error):
    applied, interpreter = delegate(mode), Interpreter(add_then_loop())
    with applied:
        interpreter.apply(applied)
        interpreter.allocate()
        one = np.ones(4, "float32")
        if error is None:
            assert interpreter.infer([one])[0].tolist() == [2] * 3
            return
        with pytest.raises(error):
            interpreter.infer([one])
        with pytest.raises(LiteprobeError):
            interpreter.infer([one])


@pytest.mark.parametrize(
    ("backend", "left"),
    [("cpu", ()), ("xnnpack", (1,)), ("gl", (1,)), ("webgpu", (1,))],
)
def test_the_ops_left_on_the_cpu_are_listed(backend, left):
    builder = GraphBuilder()
    total = builder.op("ADD", builder.input(models.SHAPE), builder.input(models.SHAPE))
    result = builder.op("ATAN2", total, total, outputs=[Value("out", models.SHAPE)])
    with open_runner(builder.model(result), backend) as runner:
        assert runner.info.cpu_ops == left
