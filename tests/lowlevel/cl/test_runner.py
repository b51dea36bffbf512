"""The `cl` backend behind `open_runner` and `check`."""

import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.agent.session import HOST, RESIDENT, Session
from liteprobe.harness.cases import Draft, finished
from liteprobe.lowlevel.cl import ClEnvironment
from liteprobe.lowlevel.cl.executor import ClExecutor
from liteprobe.lowlevel.errors import ClosedError, UnsupportedError, UsageError
from liteprobe.lowlevel.model import GraphBuilder, Value
from liteprobe.lowlevel.poison import poison_for
from liteprobe.lowlevel.runners.registry import open_runner
from liteprobe.lowlevel.tensor import Tensor
from tests.lowlevel.cl.support import assert_matches_tflite, counting, doubling

X = counting()
MODES = ["host", "buffer", "texture", "ssbo"]


CASES = [
    *("buried_control", "buried_nan_lane", "conv_1x1_single_pixel", "conv_batch_2", "div_then_conv"),
    *("mean_32x32x8", "mul_broadcast_first", "mul_broadcast_second", "output_also_consumed", "pad_rank3"),
    "softmax_beta",
]


def test_every_case_and_a_real_model_pass_with_all_ops_on_the_device(case, sample_model):
    models = [*map(case, CASES), sample_model("face_detection_short_range")]
    for model in models:
        (result,) = check(model, backends=["cl"]).results
        assert (result.status, result.delegated_ops) == ("pass", result.total_ops), result


@pytest.mark.parametrize("storage", ["buffer", "texture"])
def test_fp16_storage_needs_no_extension(storage):
    d = Draft(5)
    x = d.input((1, 5, 5, 6))
    for count in (7, 5):
        x = d.op("CONV_2D", x, d.numbers((count, 3, 3, x.shape[3])), d.numbers(count))
    model, backend = finished(d, x), f"cl:precision=mixed,storage={storage}"
    assert assert_matches_tflite(model, d.sample(), backend, 2e-3).info.precision == "mixed"
    with pytest.raises(AssertionError, match="Not equal"):  # it really is fp16
        assert_matches_tflite(model, d.sample(), backend, 1e-5)


@pytest.mark.parametrize("io", MODES)
def test_results_stay_valid_after_later_runs_and_after_closing(io):
    with open_runner(doubling(), f"cl:io={io}") as runner:
        frame = Tensor.wrap(X)
        (first,), (second,) = runner.run([frame]), runner.run([X[::-1]])
        assert first.valid == {{"buffer": "cl", "ssbo": "ssbo"}.get(io, "cpu")}
    np.testing.assert_array_equal(first.numpy(), 2 * X + 1)
    np.testing.assert_array_equal(second.numpy(), 2 * X[::-1] + 1)
    assert frame.allocated == {"cpu"}


@pytest.mark.parametrize("io", MODES)
def test_poison_shows_when_no_kernel_runs(io, monkeypatch):
    with open_runner(doubling(), f"cl:io={io}") as runner:
        runner.infer([X])
        runner.poison()
        monkeypatch.setattr(ClExecutor, "enqueue", lambda executor: None)
        assert runner.infer([X])[0].tobytes() == np.full(X.shape, poison_for(X.dtype)).tobytes()


@pytest.mark.parametrize("modes", ["", "sharing egl_event"])
def test_ssbo_tensors_chain_from_run_to_run(gl, layer, modes):
    layer(modes)
    b = GraphBuilder()
    model = b.model(b.op("ADD", b.input(X.shape), b.input(X.shape)))
    with open_runner(model, "cl:io=ssbo", gl=gl) as runner:
        assert bool(runner.info.notes) == (not modes)
        (doubled,) = runner.run([X, X])
        before = gl.transfers.downloads
        (result,) = runner.run([doubled, doubled])
        assert gl.transfers.downloads - before == (0 if modes else 2)
    assert result.valid == {"ssbo"}
    np.testing.assert_array_equal(result.numpy(), 4 * X)


def test_a_tensor_of_another_context_is_copied(env):
    with ClEnvironment() as other, open_runner(doubling(), "cl:io=buffer", cl=env) as runner:
        frame = Tensor("float32", X.shape, cl=other)
        with frame.cl_write() as buffer:
            other.queue.write(buffer, X)
        np.testing.assert_array_equal(runner.run([frame])[0].numpy(), 2 * X + 1)


def test_a_dynamic_input_is_rebuilt_for_its_new_shape():
    b = GraphBuilder()
    with open_runner(b.model(b.op("NEG", b.input((1, 3), dynamic_axes=(0,)))), "cl") as runner:
        for rows in (1, 4):
            np.testing.assert_array_equal(runner.infer([counting((rows, 3))])[0], -counting((rows, 3)))


def test_runners_in_one_environment_serve_several_threads(env):
    def work(offset):
        with open_runner(doubling(), "cl", cl=env) as runner:
            return all(
                (runner.infer([X + offset + i])[0] == 2 * (X + offset + i) + 1).all() for i in range(50)
            )

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(work, range(0, 600, 100)))


def test_closing_the_environment_under_a_running_thread_is_a_clean_error():
    started = threading.Event()

    def work(runner):
        while True:
            assert (runner.infer([X])[0] == 2 * X + 1).all()
            started.set()

    with ThreadPoolExecutor(1) as pool:
        with ClEnvironment() as env:
            outcome = pool.submit(work, open_runner(doubling(), "cl", cl=env))
            started.wait(60)
        assert isinstance(outcome.exception(60), ClosedError)


def test_a_second_driver_agrees(cli, case):
    """rusticl runs the GPU kernels, with real barriers between work items."""
    environment = {**os.environ, "RUSTICL_ENABLE": "llvmpipe"}
    cli("check", case("div_then_conv"), "-b", "cl:device=rusticl", expect=0, env=environment)
    # It miscompiles a difference of two vector comparisons.
    cli("conform", "--filter", "ops/SIGN/int32/rank2", "-b", "cl:device=rusticl", expect=0, env=environment)


def test_the_profile_has_a_time_for_each_launch(case):
    with open_runner(case("div_then_conv"), "cl:usage=single") as runner:
        profile = runner.profile([np.ones(value.shape, np.float32) for value in runner.inputs])
    assert len(profile) == runner.launches
    assert "CONV_2D" in profile[-1][0]
    assert all(ms > 0 for _, ms in profile)


def test_what_has_no_kernel_is_unsupported_by_name(env):
    def model(name, shape=(2, 3), dtype="float32"):
        b = GraphBuilder()
        return b.model(b.op(name, b.input(shape, dtype), outputs=[Value("y", shape, dtype)]))

    for refused, reason in [
        (model("UNIQUE"), "no kernel for UNIQUE"),
        (model("NEG", dtype="complex64"), "NEG: there is no kernel for complex numbers"),
        (model("NEG", dtype="float64"), "is float64"),
    ]:
        with pytest.raises(UnsupportedError, match=reason):
            open_runner(refused, "cl", cl=env)


def test_cl_must_be_an_environment():
    with pytest.raises(UsageError, match="cl must be"):
        open_runner(doubling(), "cl", cl="gpu")


def test_a_closed_result_lends_its_buffer_to_the_next_and_an_open_one_is_left_alone(env):
    def address(tensor):
        with tensor.cl_read() as buffer:
            return buffer.int_ptr

    with open_runner(doubling(), "cl:io=buffer", cl=env) as runner:
        (kept,), (closed,) = runner.run([counting()]), runner.run([-counting()])
        lent = address(closed)
        closed.close()
        (third,) = runner.run([0 * counting()])
        assert address(third) == lent != address(kept)
    with kept, third:
        np.testing.assert_array_equal(kept.numpy(), 2 * counting() + 1)
        np.testing.assert_array_equal(third.numpy(), 0 * counting() + 1)


def test_a_resident_run_asks_no_more_of_the_driver_than_one_on_host_arrays(env, monkeypatch):
    api, calls = env.queue.api, Counter()

    def counted(name, function):
        return lambda *arguments: calls.update([name]) or function(*arguments)

    names = [name for name in vars(type(api)) if name.startswith("cl") and api.has(name)]
    monkeypatch.setattr(api, "unchecked", {name: counted(name, api.unchecked(name)) for name in names}.get)
    for name in names:
        monkeypatch.setattr(api, name, counted(name, getattr(api, name)))
    b = GraphBuilder()
    x = b.input(X.shape)
    with closing(Session(b.model(b.op("NEG", x), b.op("ABS", x)), "cl", {}, [X])) as session:
        session.add_resident_route()
        for route, others in [
            (HOST, ("clEnqueueWriteBuffer", "clEnqueueReadBuffer")),
            (RESIDENT, ("clFlush", "clFinish")),
        ]:
            session.warm_up(route)
            calls.clear()
            session.time_runs(route, 1, 0)
            runs = calls.pop("clEnqueueNDRangeKernel") / 2
            assert calls == dict.fromkeys(others, runs)
