import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from liteprobe.bindings.mediapipe_ops import MediaPipeOps
from liteprobe.harness.cases.selection import Selection
from liteprobe.lowlevel import (
    ClosedError,
    DriverError,
    Interpreter,
    MisuseError,
    Model,
    Tensor,
    UnavailableError,
    UnsupportedError,
    UsageError,
    open_runner,
    register_custom_op,
)
from liteprobe.lowlevel.model import GraphBuilder, Value
from liteprobe.lowlevel.poison import poison_for
from liteprobe.lowlevel.tflite.delegates import Delegate
from tests import models
from tests.lowlevel.support import recipe_of

# tflite-runtime loads its library globally, so it runs only in workers.
BACKENDS = ["cpu", "xnnpack", "gl", "gl:io=ssbo", "cl", "webgpu"]
A, B, C = np.random.default_rng(0).random((3, *models.SHAPE), "float32")


@pytest.mark.parametrize("backend", BACKENDS)
def test_maps_scatter_inputs_and_gather_outputs(backend):
    """A 3-cycle, since a swap would hide the direction."""
    with open_runner(
        models.three_ways().data, backend, input_map=[1, 2, 0], output_map=["z", "x", "y"]
    ) as runner:
        assert [value.name for value in (*runner.inputs, *runner.outputs)] == list("bcazxy")
        results = runner.run([B, Tensor.wrap(C), A])
        later = runner.infer({"a": B, "b": C, "c": A})
        np.testing.assert_allclose([result.numpy() for result in results], [5 * C, 2 * A, 3 * B], 1e-6)
        np.testing.assert_allclose(later, [5 * A, 2 * B, 3 * C], 1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_dynamic_inputs_resize(backend):
    with open_runner(models.add((1, 1, 1, 4), dynamic_axes=(1, 2)), backend) as runner:
        for array in (A, A[:, :2, ::2], A):
            np.testing.assert_allclose(runner.infer([array, array])[0], 2 * array, 1e-6)
        assert runner.outputs[0].shape == A.shape
        with pytest.raises(UsageError, match=r"needs the shape \[1, any, any, 4\]"):
            runner.infer([A[..., :3], A[..., :3]])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_second_signature_runs_by_name(backend):
    with open_runner(models.two_signatures(), backend, signature="minus") as runner:
        np.testing.assert_allclose(runner.infer({"right": B, "left": A})[0], A - B, atol=1e-7)
        assert (runner.info.delegated_ops, runner.info.total_ops) == (1, 1)


@pytest.mark.parametrize("backend", ["cpu", "webgpu"])
def test_threads_take_turns(backend):
    with open_runner(models.add(), backend) as runner, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: runner.infer([A * 0 + n, A * 0])[0], range(100)))
    assert [set(result.flat) for result in results] == [{n} for n in range(100)]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([A], "takes 2 input"),
        (A, "in a list"),
        ([A, B.astype("float64")], "must be float32"),
        ([A, B[0]], "needs the shape"),
        ([A, B.tolist()], "Tensor or an array"),
        ({"a": A}, "no value is given for input 'b'"),
        ({"a": A, "d": B}, "has no input 'd'"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    with open_runner(models.add()) as runner, pytest.raises(UsageError, match=message):
        runner.run(inputs)


@pytest.mark.parametrize("order", [[0, 0, 1], [0, 1], ["a", "b", 1]])
def test_a_map_must_be_a_permutation(order):
    with pytest.raises(UsageError, match="each of the model's 3 inputs once"):
        open_runner(models.three_ways(), input_map=order)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("xnpack", r"did you mean xnnpack\?\); known: cpu, xnnpack"),
        ("cpu:thread=2", "known: threads"),
        ("cpu:threads=0", "from 1 to"),
        ("gl:ssbo", "key=value"),
        ("gl:precision=half", "one of fp32, fp16"),
        ("gl:io=host,io=ssbo", "twice"),
        ("external", "needs lib"),
    ],
)
def test_bad_specs_are_explained(spec, message):
    with pytest.raises(UsageError, match=message):
        open_runner(models.add(), spec)


def test_options_override_the_spec():
    with open_runner(models.add(), "webgpu:precision=fp32", options={"precision": "fp16"}) as runner:
        assert runner.info.precision == "fp16"
        assert 1e-5 < np.abs(runner.infer([A, B])[0] - (A + B)).max() < 1e-2


@pytest.mark.parametrize("backend", BACKENDS)
def test_use_after_close_raises(backend):
    with open_runner(models.add(), backend) as runner:
        (result,) = runner.run([A, B])
    np.testing.assert_allclose(result.numpy(), A + B, 1e-6)
    for call in (lambda: runner.run([A, B]), runner.poison, runner.reset):
        with pytest.raises(ClosedError):
            call()


def test_delegated_ops_come_from_the_plan(plugin):
    with open_runner(models.add(then="TANH"), plugin("correct")) as runner:
        assert (runner.info.delegated_ops, runner.info.total_ops) == (1, 2)
        np.testing.assert_allclose(runner.infer([A, B])[0], np.tanh(A + B), 1e-5)


def test_unpacking_weights_is_not_work():
    builder = GraphBuilder()
    weights = builder.op("DEQUANTIZE", builder.constant(np.ones(4), "float16"), version=3)
    result = builder.op(
        "FLOOR_MOD", builder.input(models.SHAPE), weights, outputs=[Value("out", models.SHAPE)]
    )
    with pytest.raises(UnsupportedError, match="took none"):
        open_runner(builder.model(result), "xnnpack")


def test_native_messages_are_formatted_and_passed_on(plugin):
    with (
        open_runner(models.add(), plugin("error")) as runner,
        pytest.raises(DriverError, match="device 7 is lost"),
    ):
        runner.infer([A, B])
    with pytest.raises(UnavailableError, match="the only option is mode"):
        open_runner(models.add(), f"{plugin('correct')},speed=11")


def test_poison_shows_an_output_that_is_never_written(plugin):
    with open_runner(models.add(), plugin("unwritten")) as runner:
        runner.poison()
        assert runner.infer([A, B])[0].tobytes() == np.full(models.SHAPE, poison_for("float32")).tobytes()


def test_outputs_that_are_sized_while_running_are_read_afresh():
    builder = GraphBuilder()
    found = builder.op("WHERE", builder.input((6,), "bool"), outputs=[Value("found", (1, 1), "int64")])
    with open_runner(builder.model(found)) as runner:
        for mask in ([0, 1, 0, 0, 0, 0], [1] * 6, [0] * 6):
            runner.poison()
            np.testing.assert_array_equal(runner.infer([np.array(mask, bool)])[0], np.argwhere(mask))


def test_a_custom_op_is_named_until_it_is_registered():
    case, *_ = Selection(["TransposeBias/*"], quick=True).cases()
    known = case.make()[0]
    renamed = Model(known.data.replace(b"Convolution2DTransposeBias\0", b"Convolution2DTransposeMine\0"))
    with pytest.raises(UnsupportedError, match="unresolved custom op: Convolution2DTransposeMine"):
        open_runner(renamed)
    register_custom_op("Convolution2DTransposeMine", MediaPipeOps.get().Convolution2DTransposeBias())
    frame = np.ones(known.inputs[0].shape, "float32")
    with open_runner(known) as first, open_runner(renamed) as second:
        np.testing.assert_equal(second.infer([frame]), first.infer([frame]))
    with pytest.raises(UsageError, match="address"):
        register_custom_op("Other", ctypes.c_void_p().value)


def test_the_interpreter_refuses_calls_out_of_order():
    delegate, interpreter = Delegate(recipe_of("xnnpack")), Interpreter(models.add())
    with pytest.raises(MisuseError, match="allocate"):
        interpreter.invoke()
    interpreter.apply(delegate)
    interpreter.allocate()
    with pytest.raises(UsageError, match="float32"):
        interpreter.set_input(0, A[0])
    for index, array in enumerate((A, B)):
        interpreter.set_input(index, array)
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_output(0), A + B)
    delegate.close()
    with pytest.raises(ClosedError):
        interpreter.get_output(0)
