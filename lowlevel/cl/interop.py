"""Hands SSBOs to OpenCL and back: in place where the driver shares them, else through mapped memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import byref, c_int32
from dataclasses import dataclass

from ...bindings.gles import GL_ALL_BARRIER_BITS
from ..gl.buffer import Buffer
from ..gl.context import GlContext
from ..gl.fence import EglFence
from .calls import ClError, call
from .context import ClContext, ClEvent, counted
from .environment import ClEnvironment
from .memory import ClBuffer
from .queue import NO_EVENTS, ClQueue


@dataclass(frozen=True)
class Shared:
    """An SSBO, and the same memory as an OpenCL buffer."""

    ssbo: Buffer
    memory: ClBuffer
    written: bool  # by OpenCL


def copy_from_gl(queue: ClQueue, source: Buffer, target: ClBuffer, nbytes: int) -> None:
    def copy() -> None:
        source.gl.api.glMemoryBarrier(GL_ALL_BARRIER_BITS)  # the application's shaders may have written it
        with source.mapped() as mapped:
            queue.write(target, mapped[:nbytes])

    source.gl.native.nearest().call(copy)


def copy_to_gl(queue: ClQueue, source: ClBuffer, target: Buffer, nbytes: int) -> None:
    with target.mapped(write=True) as mapped:
        queue.read(source, mapped[:nbytes])


def can_share(environment: ClEnvironment, gl: GlContext) -> bool:
    return environment.gl_sharing and environment.gl is not None and environment.gl.shares_with(gl)


def share(environment: ClEnvironment, ssbo: Buffer, written: bool) -> Shared:
    assert environment.gl is not None
    return Shared(ssbo, environment.gl.run(ClBuffer.from_gl, environment.context, ssbo.name), written)


def while_acquired(environment: ClEnvironment, shared: Sequence[Shared], work: Callable[[], None]) -> None:
    """Enqueues `work` after what GL has been told so far, and returns when GL may use the buffers again."""
    if not shared or environment.gl is None:
        work()
    else:
        environment.gl.run(_hand_over, environment, environment.gl, shared, work)


def _hand_over(
    environment: ClEnvironment, gl: GlContext, shared: Sequence[Shared], work: Callable[[], None]
) -> None:
    queue, memory = environment.queue, counted([item.memory for item in shared])
    with ExitStack() as stack:
        for item in shared:
            item.ssbo.begin_access(gl.native, item.written)
            stack.callback(item.ssbo.end_access, gl.native, item.written)
        gl.api.glMemoryBarrier(GL_ALL_BARRIER_BITS)
        fence, waits = stack.enter_context(EglFence(gl)), []
        if environment.gl_to_cl_fast_sync:
            waits.append(stack.enter_context(_event_of(environment.context, gl, fence)))
        else:
            fence.wait()
        call(queue.api, "clEnqueueAcquireGLObjects", queue.raw, *memory, *counted(waits), None)
        try:
            work()
        finally:
            call(queue.api, "clEnqueueReleaseGLObjects", queue.raw, *memory, *NO_EVENTS)
            queue.finish()


def _event_of(context: ClContext, gl: GlContext, fence: EglFence) -> ClEvent:
    make, status = context.api.egl_event_maker(context.device.raw_platform), c_int32()
    event = make(context.raw, fence.raw, gl.display, byref(status))
    if status.value:
        raise ClError("clCreateEventFromEGLSyncKHR", status.value)
    return ClEvent(context, event)
