import threading

import numpy as np
import pytest

from liteprobe.lowlevel import Tensor, live_handles, open_runner
from liteprobe.lowlevel.errors import (
    ClosedError,
    MisuseError,
    UnavailableError,
    UnsupportedError,
    UsageError,
    WrongContextError,
    WrongThreadError,
)
from liteprobe.lowlevel.gl import GlContext
from liteprobe.lowlevel.model import GraphBuilder, Value
from liteprobe.lowlevel.poison import poison_for
from liteprobe.lowlevel.tflite.interpreter import Interpreter
from tests import models
from tests.lowlevel.gl import support
from tests.lowlevel.gl.support import Shaders, in_thread

gl = support.gl
SSBO = "gl:io=ssbo"
both_ways = pytest.mark.parametrize("spec", ["gl", SSBO])
SHAPE = (1, 3, 5, 3)


def full(number, shape=SHAPE):
    return np.full(shape, number, np.float32)


def noise(runner, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, value.shape).astype(np.float32) for value in runner.inputs]


def on_cpu(model, inputs):
    with open_runner(model) as cpu:
        return cpu.infer(inputs)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "io=ssbo",
        "objects=buffer",
        "io=ssbo,objects=texture",
        "inline_parameters=true",
        "dynamic_batch=true",
    ],
)
def test_every_key_computes_the_right_thing(case, options):
    with open_runner(case("buried_control"), f"gl:{options}") as runner:
        inputs = noise(runner)
        np.testing.assert_allclose(runner.infer(inputs), on_cpu(case("buried_control"), inputs), atol=1e-5)
        assert (runner.info.device, runner.info.precision) == (runner.context.device.renderer, "fp32")
        assert runner.info.delegated_ops == runner.info.total_ops


def test_fp16_really_loses_precision_and_options_override_the_spec(case):
    with open_runner(
        case("buried_control").read_bytes(), "gl:precision=fp32", options={"precision": "fp16"}
    ) as runner:
        inputs = noise(runner)
        error = np.abs(runner.infer(inputs)[0] - on_cpu(case("buried_control"), inputs)[0]).max()
        assert runner.info.precision == "fp16"
        assert 1e-5 < error < 0.05


def test_the_device_key(gl):
    assert open_runner(models.add(), f"gl:device={gl.device.index}", gl=gl).info.device == gl.device.renderer
    with pytest.raises(UnavailableError, match="no GL device"):
        open_runner(models.add(), "gl:device=99")


def test_a_real_model_on_tensors_stays_on_the_gpu(gl, sample_model):
    model = sample_model("face_detection_short_range")
    with open_runner(model, SSBO, gl=gl) as runner:
        (pixels,), frame = noise(runner), Tensor("float32", runner.inputs[0].shape, gl=gl)
        with frame.texture_write() as view:
            Shaders(gl).write_texture(view, pixels)
        results = runner.run([frame])
        assert gl.transfers.through_host == 0
        for result, expected in zip(results, on_cpu(model, [pixels]), strict=True):
            assert result.valid == {"ssbo"}
            for _ in range(2):
                with result.cpu_read() as array:
                    assert np.linalg.norm(array - expected) < 1e-4 * np.linalg.norm(expected)
        assert gl.transfers.downloads == len(results)


@both_ways
def test_earlier_results_stay_valid_and_can_be_fed_back(gl, spec):
    with open_runner(models.add(SHAPE), spec, gl=gl) as runner:
        results = [Tensor.wrap(full(1))]
        for _ in range(4):
            results += runner.run([results[-1], results[-1]])
    assert [result.numpy().mean() for result in results] == [1, 2, 4, 8, 16]


def test_dropped_results_return_to_the_pool(gl):
    with open_runner(models.add(SHAPE), SSBO, gl=gl) as runner:
        before = live_handles()
        for step in range(50):
            assert runner.run([full(step), full(1)])[0].numpy().max() == step + 1
        assert (gl.pool.misses, len(gl.pool), live_handles()) == (1, 1, before)


def test_results_that_were_wanted_as_shared_memory_are_written_there(gl):
    with open_runner(models.add(SHAPE), SSBO, gl=gl) as runner:
        for expected in ({"ssbo"}, {"shared"}):
            (result,) = runner.run([full(1), full(2)])
            assert result.allocated == expected
            with result.shared_read() as view:
                assert (view.array == 3).all()


@both_ways
def test_io_maps_scatter_and_gather(spec):
    inputs = [full(number, models.SHAPE) for number in (1, 10, 100)]
    with open_runner(models.three_ways(), spec, input_map=[1, 2, 0], output_map=["z", "x", "y"]) as runner:
        assert [result.numpy().mean() for result in runner.run(inputs)] == [50, 200, 3]


@both_ways
def test_dynamic_inputs_resize(spec):
    with open_runner(models.add(SHAPE, dynamic_axes=(1, 2)), spec) as runner:
        shapes = [SHAPE, (1, 7, 2, 3), SHAPE]
        results = [runner.run([full(1, shape), full(step, shape)])[0] for step, shape in enumerate(shapes)]
        assert [(result.shape, result.numpy().mean()) for result in results] == list(
            zip(shapes, (1, 2, 3), strict=True)
        )


def test_a_refused_resize_leaves_the_runner_usable():
    with open_runner(models.add(SHAPE, dynamic_axes=(0,)), SSBO) as runner:
        with pytest.raises(UnsupportedError, match="batch above 1"):
            runner.run([full(1, (2, 3, 5, 3))] * 2)
        assert runner.infer([full(1), full(2)])[0].mean() == 3


@both_ways
def test_strided_and_read_only_arrays_are_accepted(spec):
    first, second = (
        np.arange(45, dtype=np.float32).reshape(3, 5, 3, 1).T,
        np.broadcast_to(np.float32(1), SHAPE),
    )
    with open_runner(models.add(SHAPE), spec) as runner:
        np.testing.assert_array_equal(runner.infer([first, second])[0], first + 1)


@both_ways
def test_a_batch_turns_dynamic_batching_on(spec):
    model = models.add((3, 2, 2, 4))
    with (
        open_runner(model, spec) as batched,
        open_runner(model, spec, options={"dynamic_batch": False}) as single,
    ):
        first, second = noise(batched)
        np.testing.assert_array_equal(batched.infer([first, second])[0], first + second)
        assert not np.array_equal(single.infer([first, second])[0], first + second)


def test_a_batch_that_only_the_delegated_part_has_is_found():
    builder = GraphBuilder()
    tiled = builder.op(
        "BROADCAST_TO", builder.input(SHAPE), [2, 3, 5, 3], version=2, outputs=[Value("t", (2, 3, 5, 3))]
    )
    model = builder.model(builder.op("ABS", tiled))
    with open_runner(model, "gl") as runner:
        assert (runner.infer([full(-2)])[0] == 2).all()


@both_ways
def test_an_output_that_is_not_written_keeps_its_poison(spec, monkeypatch):
    with open_runner(models.add(SHAPE), spec) as runner:
        runner.infer([full(1), full(2)])
        runner.poison()
        monkeypatch.setattr(runner._interpreter, "_invoke", lambda: 0)
        assert runner.infer([full(1), full(2)])[0].tobytes() == full(poison_for("float32")).tobytes()


def partly_delegated(where):
    builder = GraphBuilder()
    source = builder.input(SHAPE, name="x")
    doubled = builder.op(
        "ADD", builder.op("SOFTMAX", source, beta=2.0) if where == "input" else source, source
    )
    last = builder.op("SOFTMAX", doubled, beta=2.0) if where != "input" else doubled
    return builder.model(doubled, last) if where == "both" else builder.model(last)


@pytest.mark.parametrize("where", ["input", "output", "both"])
def test_a_tensor_that_the_cpu_touches_cannot_be_bound(where):
    model, before = partly_delegated(where), live_handles()
    with pytest.raises(UnsupportedError, match=r"outside the delegated part, since SOFTMAX.*1 of 2.*io=host"):
        open_runner(model, SSBO)
    assert live_handles() == before
    with open_runner(model, "gl") as runner:
        inputs = noise(runner)
        np.testing.assert_allclose(runner.infer(inputs), on_cpu(model, inputs), atol=1e-6)
        assert runner.info.delegated_ops == 1


def test_only_float32_can_be_bound():
    with pytest.raises(UnsupportedError, match="'image' is uint8"):
        open_runner(models.image("uint8"), SSBO)


def test_results_survive_a_runner_that_has_its_own_context():
    before = live_handles()
    with open_runner(models.add(SHAPE), SSBO) as first, open_runner(models.add(SHAPE), SSBO) as second:
        (result,) = second.run([first.run([full(1), full(2)])[0], full(4)])
        assert result.ready_as_ssbo
    assert (result.numpy().mean(), live_handles()) == (7, before)
    assert open_runner(models.add(SHAPE), SSBO).run([result, result])[0].numpy().mean() == 14
    assert live_handles() == before


def test_threads_take_turns_on_one_context_also_from_inside_run(gl):
    with open_runner(models.add(SHAPE), SSBO, gl=gl) as runner:
        start = threading.Barrier(4)

        def work(number):
            def once():
                return runner.run([full(number), full(0)])[0].numpy().mean()

            start.wait(20)
            return {gl.run(once) if number % 2 else once() for _ in range(50)}

        futures = [in_thread(work, number) for number in range(4)]
        assert [future.result(60) for future in futures] == [{0}, {1}, {2}, {3}]


def test_misuse_of_contexts_and_tensors(gl):
    inputs = [full(1), full(2)]
    with open_runner(models.add(SHAPE), SSBO) as own, pytest.raises(WrongThreadError, match="gl=GlContext"):
        in_thread(own.run, inputs).result(20)
    with pytest.raises(UsageError, match="must be a GlContext"):
        open_runner(models.add(SHAPE), SSBO, gl=object())
    runner = open_runner(models.add(SHAPE), SSBO, gl=gl)
    with GlContext() as unrelated:
        foreign = open_runner(models.add(SHAPE), SSBO, gl=unrelated).run(inputs)
        with pytest.raises(WrongContextError, match="unrelated GL context"):
            runner.run(foreign * 2)
    tensor = Tensor("float32", SHAPE, gl=gl)
    with pytest.raises(MisuseError, match="before any write"):
        runner.run([tensor, tensor])
    with tensor.cpu_write(), pytest.raises(MisuseError, match="already holds a view"):
        runner.run([tensor, tensor])
    (result,) = runner.run(inputs)
    gl.close()
    assert Interpreter.__name__ not in live_handles()
    for use in (lambda: runner.run(inputs), result.numpy):
        with pytest.raises(ClosedError):
            use()


def test_a_runner_closed_from_another_thread_is_freed_by_its_own():
    before = live_handles()
    runner = open_runner(models.add(SHAPE), SSBO)
    in_thread(runner.close).result(20)
    assert runner.closed
    GlContext(threaded=False).close()
    assert live_handles() == before
