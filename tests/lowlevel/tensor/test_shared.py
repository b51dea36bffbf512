"""Shared memory: on the real driver, and in its Android form against tests/native/android.c."""

import ctypes
import os
import select
import threading
from pathlib import Path

import numpy as np
import pytest

from liteprobe.bindings.android import AHardwareBuffer_Desc
from liteprobe.lowlevel.errors import DriverError, MisuseError, WaitTimeoutError
from liteprobe.lowlevel.gl import Fence, GlContext
from liteprobe.lowlevel.tensor import Tensor
from tests.lowlevel.gl import support
from tests.lowlevel.gl.support import Shaders

gl = support.gl
NUMBERS = np.arange(12, dtype=np.float32).reshape(1, 4, 3)


class StandIn:
    def __init__(self, path):
        self._library = ctypes.CDLL(str(path))

    def __getattr__(self, name):
        return ctypes.c_int.in_dll(self._library, name)


@pytest.fixture
def android(compile_c, monkeypatch):
    path = compile_c(Path(__file__).parents[2] / "native" / "android.c")
    monkeypatch.setenv("LITEPROBE_ANDROID_LIB", str(path))
    stand_in = StandIn(path)
    yield stand_in
    stand_in.refuse.value = stand_in.late.value = 0
    assert (stand_in.live_syncs.value, stand_in.locked.value) == (0, 0)


@pytest.fixture(params=["linux", "android"])
def tensor(request, gl):
    if request.param == "android":
        request.getfixturevalue("android")
    made = Tensor("float32", NUMBERS.shape, gl=gl)
    with made.shared_write() as view:
        view.array[...] = NUMBERS
        assert (view.handle is None) == (request.param == "linux")
    return made


def test_the_cpu_and_gl_see_one_allocation(gl, tensor):
    shaders = Shaders(gl)
    with tensor.ssbo_read() as ssbo:
        np.testing.assert_array_equal(shaders.read_ssbo(ssbo, np.float32, NUMBERS.shape), NUMBERS)
    with tensor.ssbo_write() as ssbo:
        shaders.write_ssbo(ssbo, -NUMBERS)
    with tensor.shared_read() as view:
        np.testing.assert_array_equal(view.array, -NUMBERS)
        assert view.ready
        assert not view.array.flags.writeable
    assert (tensor.allocated, tensor.conversions, gl.transfers.gpu_copies) == ({"shared"}, {}, 0)


def test_a_cpu_array_that_is_kept_stays_readable(tensor):
    with tensor.cpu_read() as array:
        pass
    tensor.close()
    np.testing.assert_array_equal(array, NUMBERS)


@pytest.mark.parametrize("reader", ["numpy", "ssbo_read", "shared_write"])
def test_accesses_wait_for_the_write_finished_descriptor(tensor, reader):
    descriptor, finished = os.eventfd(0), threading.Event()
    with tensor.shared_write() as view:
        view.set_write_finished(descriptor)
    with tensor.shared_read() as view:
        assert not view.ready
        assert select.select([view.fence_fd], [], [], 0)[0] == []
        with pytest.raises(WaitTimeoutError):
            view.wait(0.01)
    threading.Timer(
        0.1, lambda: (finished.set(), os.eventfd_write(descriptor, 1), os.close(descriptor))
    ).start()
    if reader == "numpy":
        tensor.numpy()
    else:
        with getattr(tensor, reader)() as view:
            assert view.name
    assert finished.is_set()


def test_a_gl_fence_can_mark_the_end_of_a_write(gl, tensor):
    with GlContext(share=gl) as other:
        with tensor.shared_write() as view:
            name = view.name
            Fence(gl).wait()
            Shaders(other).write_ssbo(name, NUMBERS + 1)
            other.run(other.api.glMemoryBarrier, 0xFFFFFFFF)
            with Fence(other) as fence:
                view.set_write_finished(fence)
        np.testing.assert_array_equal(tensor.numpy(), NUMBERS + 1)


def test_a_write_waits_for_the_read_finished_callback_and_a_read_does_not(tensor):
    calls = []
    with tensor.shared_read() as view:
        view.set_read_finished(lambda wait: calls.append(wait) or wait)
    tensor.numpy()
    assert True not in calls
    for _ in range(2):
        with tensor.ssbo_write():
            assert calls.count(True) == 1


def test_memory_is_released_and_pooled_only_when_its_reader_has_finished(gl, tensor):
    reading, released = [True], []
    with tensor.shared_read() as view:
        name = view.name
        view.set_read_finished(lambda wait: not reading)
        view.on_release(lambda: released.append(1))
        view.on_release(lambda: released.append(2))
    tensor.close()

    def next_name():
        with Tensor("float32", NUMBERS.shape, gl=gl) as other, other.shared_write() as view:
            return view.name

    assert next_name() != name
    assert released == []
    reading.clear()
    assert next_name() == name
    assert released == [1, 2]


def test_closing_the_context_waits_for_readers_and_releases(gl, tensor):
    events = []
    with tensor.shared_read() as view:
        view.set_read_finished(lambda wait: wait and not events.append("waited"))
        view.on_release(lambda: events.append("released"))
    gl.close()
    assert events == ["waited", "released"]


def test_misuse_of_the_callbacks(tensor):
    with tensor.shared_write() as view, pytest.raises(MisuseError, match=r"use shared_read\(\)"):
        view.set_read_finished(bool)
    with tensor.shared_read() as view:
        with pytest.raises(MisuseError, match=r"use shared_write\(\)"):
            view.set_write_finished(0)
        view.set_read_finished(lambda wait: False)
    with (
        pytest.raises(WaitTimeoutError, match="must wait when it is called with True"),
        tensor.shared_write(),
    ):
        pass


@pytest.mark.parametrize("kind", ["cpu", "ssbo"])
def test_a_write_site_that_was_wanted_as_shared_memory_allocates_it_next_time(gl, kind):
    def camera():
        frame = Tensor("float32", (4,), gl=gl)
        with frame.cpu_write() if kind == "cpu" else frame.ssbo_write():
            return frame

    first = camera()
    assert first.allocated == camera().allocated == {kind}
    with first.shared_read():
        assert first.conversions == {(kind, "shared"): 1}
    second, elsewhere = camera(), Tensor("float32", (4,), gl=gl)
    with second.shared_read(), elsewhere.cpu_write():
        assert (second.allocated, second.conversions, elsewhere.allocated) == ({"shared"}, {}, {"cpu"})


def test_a_write_site_stays_on_the_cpu_where_the_context_is_out_of_reach():
    def camera():
        frame = Tensor("float32", (4,), gl=context)
        with frame.cpu_write():
            return frame

    with GlContext(threaded=False) as context, camera().shared_read():
        assert (camera().allocated, support.in_thread(camera).result(20).allocated) == ({"shared"}, {"cpu"})


def test_android_exports_a_gl_write_as_a_descriptor_that_other_contexts_import(gl, android):
    tensor = Tensor("float32", NUMBERS.shape, gl=gl)
    with tensor.shared_write() as view:
        Shaders(gl).write_ssbo(view, NUMBERS)
        android.late.value = 1
    android.late.value = 0
    with tensor.shared_read() as view:
        assert not view.ready
        os.eventfd_write(view.fence_fd, 1)
    waits = android.gpu_waits.value
    with GlContext(share=gl) as other, tensor.ssbo_read(other):
        assert android.gpu_waits.value == waits + 1
    np.testing.assert_array_equal(tensor.numpy(), NUMBERS)


def test_android_leaks_no_buffer_and_no_descriptor(gl, android):
    def cycle():
        with Tensor.wrap(NUMBERS.copy(), gl=gl) as tensor:
            for view in (tensor.shared_read, tensor.ssbo_write, tensor.texture_read, tensor.cpu_read):
                with view():
                    pass
        assert android.live_buffers.value == buffers + 1
        gl.pool.clear()
        return android.live_buffers.value, len(os.listdir("/proc/self/fd"))

    buffers = android.live_buffers.value
    descriptors = cycle()[1]
    assert [cycle() for _ in range(20)][-1] <= (buffers, descriptors)


def test_android_reports_a_failed_allocation(gl, android):
    assert ctypes.sizeof(AHardwareBuffer_Desc) == 40
    android.refuse.value = 1
    with pytest.raises(DriverError, match="AHardwareBuffer_allocate failed: Cannot allocate"):
        Tensor("int8", (4,), gl=gl).shared_write().__enter__()
