import gc
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from liteprobe.bindings import gles as c
from liteprobe.bindings.egl import Egl
from liteprobe.lowlevel.errors import (
    ClosedError,
    UnavailableError,
    UsageError,
    WrongContextError,
    WrongThreadError,
)
from liteprobe.lowlevel.gl import Buffer, GlContext, GlError, devices, egl_context, list_devices
from liteprobe.lowlevel.gl.displays import Display
from liteprobe.lowlevel.gl.egl_context import Current, EglContext
from liteprobe.lowlevel.tensor import Tensor
from tests.lowlevel.gl import support
from tests.lowlevel.gl.support import in_thread, is_buffer, raw_buffer

gl = support.gl


def current():
    return Egl.get().eglGetCurrentContext()


@pytest.fixture
def application():
    """A context that liteprobe doesn't know, current on this thread."""
    before, context = Current.now(), EglContext(devices.display_of(devices.choose_device()))
    context.current.restore()
    yield context
    before.restore()


def test_the_default_device_is_the_first_listed_and_hardware_comes_first(gl):
    listed = list_devices()
    assert gl.device == listed[0]
    assert [device.software for device in listed] == sorted(device.software for device in listed)
    assert gl.run(gl.api.glGetString, c.GL_RENDERER).decode() == gl.device.renderer
    assert gl.device.limits["max_compute_work_group_invocations"] >= 128


def test_hardware_is_preferred_even_when_egl_lists_it_last(monkeypatch):
    real = list_devices()[0]
    fakes = [devices.GlDevice(**{**vars(real), "index": i, "software": i == 0}) for i in range(2)]
    monkeypatch.setattr(devices, "usual_displays", lambda: [Display(1), Display(2)])
    monkeypatch.setattr(devices, "_probe", fakes.__getitem__)
    assert devices.choose_device().index == 1


def test_a_device_is_chosen_by_number_or_by_name():
    device = list_devices()[-1]
    for key in (device, device.index, str(device.index), device.renderer[:6].upper()):
        with GlContext(key) as context:
            assert context.device.renderer == device.renderer
    with pytest.raises(UnavailableError, match=f"no GL device 'voodoo'.*{device.index}: "):
        GlContext("voodoo")


def test_without_a_driver_the_error_names_the_packages():
    code = "from liteprobe.lowlevel.gl import GlContext; GlContext()"
    environment = {**os.environ, "__EGL_VENDOR_LIBRARY_FILENAMES": os.devnull}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert "UnavailableError: no EGL device" in done.stderr
    assert "libegl-mesa0" in done.stderr


def test_a_driver_that_needs_a_config_gets_a_pbuffer(monkeypatch):
    list_devices()
    monkeypatch.setattr(egl_context, "egl_extensions", lambda display: frozenset())
    with GlContext() as context, Buffer(context, 4) as buffer:
        assert context.run(Current.now).draw
        buffer.write(np.float32([3]))
        assert buffer.read("float32") == [3]


def test_run_returns_and_raises_across_the_thread(gl):
    assert gl.run(threading.get_ident) != threading.get_ident()
    assert gl.run(current) == gl.raw != current()
    assert gl.run(lambda: gl.run(divmod, 7, 2)) == (3, 1)
    with pytest.raises(ZeroDivisionError):
        gl.run(divmod, 1, 0)


def test_contexts_that_call_each_other_do_not_deadlock(gl):
    with GlContext() as other:
        assert in_thread(gl.run, other.run, gl.run, current).result(20) == gl.raw
        both_inside = threading.Barrier(2)

        def cross(second):
            both_inside.wait(20)
            return second.run(current)

        futures = in_thread(gl.run, cross, other), in_thread(other.run, cross, gl)
        assert [future.result(20) for future in futures] == [other.raw, gl.raw]


def test_a_failing_call_is_named_with_its_code(gl):
    with pytest.raises(GlError, match="glBindBuffer failed: GL_INVALID_ENUM") as caught:
        gl.run(gl.api.glBindBuffer, 1, 0)
    assert caught.value.code == 0x0500
    assert gl.run(lambda: "clean again") == "clean again"


def test_an_error_left_by_unchecked_calls_is_raised_with_the_drivers_words(gl):
    def careless():
        c.Gles.get().glBindBuffer(1, 0)

    with pytest.raises(GlError, match=r"in careless failed: GL_INVALID_ENUM \(.+\)"):
        gl.run(careless)


def test_debug_output_becomes_an_error_without_the_error_flag(gl):
    def report():
        source, kind = c.GL_DEBUG_SOURCE_APPLICATION_KHR, c.GL_DEBUG_TYPE_UNDEFINED_BEHAVIOR_KHR
        gl.api.glDebugMessageInsertKHR(source, kind, 1, c.GL_DEBUG_SEVERITY_HIGH_KHR, -1, b"out of range")

    with pytest.raises(GlError, match=r"debug output.*out of range"):
        gl.run(report)


def test_shared_contexts_see_the_same_objects_and_others_do_not(gl):
    with GlContext(share=gl) as shared, GlContext() as unrelated, Buffer(gl, 8) as buffer:
        assert is_buffer(shared, buffer.name)
        assert not is_buffer(unrelated, buffer.name)
        with pytest.raises(WrongContextError, match="share="):
            Buffer(unrelated, 8).copy_from(buffer)
    with pytest.raises(UsageError, match="leave `device` out"):
        GlContext(0, share=gl)


def test_closing_ends_the_thread_and_the_children():
    context = GlContext()
    thread, buffer = context.run(threading.current_thread), Buffer(context, 8)
    context.close()
    context.close()
    assert buffer.closed
    assert not thread.is_alive()
    for use in (
        lambda: context.run(print),
        buffer.read,
        lambda: Buffer(context, 8),
        lambda: GlContext(share=context),
    ):
        with pytest.raises(ClosedError):
            use()


def test_a_context_can_close_itself_from_inside_run():
    context = GlContext()
    thread = context.run(threading.current_thread)
    context.run(context.close)
    thread.join(20)
    assert context.closed
    assert not thread.is_alive()


def test_a_dropped_context_ends_its_thread():
    thread = GlContext().run(threading.current_thread)
    thread.join(20)
    assert not thread.is_alive()


@pytest.mark.parametrize("threaded", [True, False])
def test_deletion_from_another_thread_is_queued_to_the_owner(threaded):
    with GlContext(threaded=threaded) as context:
        buffers = [Buffer(context, 8), Buffer(context, 8)]
        names = [buffer.name for buffer in buffers]
        in_thread(buffers[0].close).result(20)
        in_thread(buffers.clear).result(20)
        assert not any(is_buffer(context, name) for name in names)


def test_a_threadless_context_serves_only_its_thread():
    with GlContext(threaded=False) as context:
        assert context.run(threading.get_ident) == threading.get_ident()
        with pytest.raises(WrongThreadError, match=r"MainThread.*gl=GlContext\(\)"):
            in_thread(context.run, current).result(20)


def test_a_threadless_context_closed_elsewhere_is_ended_by_its_thread():
    context = GlContext(threaded=False, linger=True)
    in_thread(context.close).result(20)
    assert context.closed
    assert not context.native.ended
    GlContext(threaded=False).close()
    assert context.native.ended


def test_a_context_whose_thread_has_gone_can_be_closed():
    made = []
    thread = threading.Thread(target=lambda: made.append(GlContext(threaded=False, linger=True)))
    thread.start()
    thread.join()
    made[0].close()
    assert made[0].native.ended


@pytest.mark.parametrize("linger", [False, True])
def test_the_applications_context_is_restored(application, linger):
    with GlContext(threaded=False, linger=linger) as first, GlContext(threaded=False) as second:
        nested = first.run(lambda: (current(), second.run(current), current()))
        assert nested == (first.raw, second.raw, first.raw)
        with pytest.raises(ZeroDivisionError):
            first.run(divmod, 1, 0)
        assert current() == application.context
    assert current() == application.context


def test_only_a_lingering_context_stays_current():
    def observe(linger):
        with GlContext(threaded=False, linger=linger) as context:
            stayed = current() == context.raw
        return stayed, current()

    assert [in_thread(observe, linger).result(20) for linger in (False, True)] == [
        (False, None),
        (True, None),
    ]


def test_an_adopted_context_is_used_in_place_and_survives(application):
    with GlContext.adopt() as adopted:
        assert adopted.raw == application.context
        assert GlContext.adopt() is adopted
        theirs, ours = raw_buffer(adopted, np.zeros(2)), Buffer(adopted, 8).name
        with GlContext(share=adopted) as helper:
            assert is_buffer(helper, theirs)
        with pytest.raises(WrongThreadError, match="share=gl"):
            in_thread(adopted.run, current).result(20)
    assert current() == application.context
    assert (adopted.api.glIsBuffer(theirs), adopted.api.glIsBuffer(ours)) == (1, 0)


def test_two_of_the_applications_contexts_that_share_pass_a_tensor(application):
    def consume(tensor):
        second = EglContext(application.display, application.context)
        second.current.restore()
        with GlContext.adopt(share=tensor.gl) as adopted, tensor.ssbo_read() as view:
            seen = view.gl is adopted, support.raw_read(adopted, view.name, np.float32, 1).tolist()
        Current(None, None, None, None).restore()
        return seen

    with GlContext.adopt() as first:
        assert in_thread(consume, Tensor.wrap(np.float32([5]), gl=first)).result(20) == (True, [5])


def test_an_adopted_context_must_be_current(application):
    with GlContext.adopt() as adopted:
        buffer = Buffer(adopted, 8)
        name = buffer.name
        Current(None, None, None, None).restore()
        with pytest.raises(WrongContextError, match="make it current"):
            buffer.read()
        with pytest.raises(WrongContextError, match="EGL_CONTEXT_API"):
            GlContext.adopt()
    assert current() is None
    application.current.restore()
    assert not adopted.api.glIsBuffer(name)


def test_closing_after_the_application_destroyed_its_context_spares_other_contexts(application):
    gone = EglContext(application.display)
    gone.current.restore()
    adopted = GlContext.adopt()
    doomed = Buffer(adopted, 8)
    application.current.restore()
    del gone
    gc.collect(0)
    with GlContext.adopt() as other:
        namesake = raw_buffer(other, np.zeros(2))
        assert namesake == doomed.name
        adopted.close()
        assert is_buffer(other, namesake)


def test_an_applications_earlier_error_is_not_blamed_on_liteprobe(application):
    with GlContext.adopt() as adopted:
        c.Gles.get().glEnable(1)
        with pytest.raises(GlError, match="earlier GL call of the application"):
            Buffer(adopted, 8)
        assert Buffer(adopted, 8).nbytes == 8


@pytest.mark.parametrize("ending", ["pass", "del gl, tensor, runner"])
def test_a_process_exits_cleanly_with_everything_left_open(case, ending):
    code = f"""
import numpy as np
from liteprobe.lowlevel import GlContext, open_runner
gl = GlContext()
runner = open_runner({str(case("mul_broadcast_second"))!r}, "gl:io=ssbo", gl=gl)
tensor = runner.run([np.ones(value.shape, "float32") for value in runner.inputs])[0]
{ending}
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "Error" not in done.stderr
