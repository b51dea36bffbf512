"""Faults to put between liteprobe and a healthy driver: for each check, ways of being wrong and its words."""

import ctypes
import itertools
import os
import time

import numpy as np

from liteprobe.bindings import egl, gles
from liteprobe.harness.agent.checks import suite
from liteprobe.lowlevel.cl import interop
from liteprobe.lowlevel.cl.device import choose_device
from liteprobe.lowlevel.gl import devices
from liteprobe.lowlevel.gl.api import CheckedEgl, CheckedGles
from liteprobe.lowlevel.gl.egl_context import EglContext
from liteprobe.lowlevel.tflite.delegates import GlDelegate

FAULTS = {}


def fault(check, message, backend="gl"):
    def register(inject):
        FAULTS[f"{check}:{inject.__name__}"] = f"driver/{check}", backend, inject, message
        return inject

    return register


def intercept(patch, name, replacement):
    """`replacement` takes the real function, and then the call's arguments."""
    kinds = (egl.Egl, CheckedEgl) if name.startswith("egl") else (gles.Gles, CheckedGles)
    for library in [choose_device().api] if name.startswith("cl") else [kind.get() for kind in kinds]:
        real = getattr(library, name)
        patch.setattr(library, name, lambda *arguments, real=real: replacement(real, *arguments))


def drop(patch, name, when):
    calls = itertools.count(1)
    intercept(patch, name, lambda real, *arguments: None if when(next(calls)) else real(*arguments))


def cut_bindings(patch, limit):
    def bind(real, target, index, name):
        real(target, index, name)
        gl, size = gles.Gles.get(), ctypes.c_int64()
        if name:
            gl.glGetBufferParameteri64v(target, gles.GL_BUFFER_SIZE, size)
        if size.value > limit:
            gl.glBindBufferRange(target, index, name, 0, limit)

    intercept(patch, "glBindBufferBase", bind)


@fault("egl/life-cycle", "context 2 starts with a buffer")
@fault("egl/sharing", "an unrelated context sees")
def every_context_shares(patch):
    root = EglContext(devices.display_of(devices.choose_device()))
    intercept(
        patch,
        "eglCreateContext",
        lambda real, display, config, _, rest: real(display, config, root.context, rest),
    )


@fault("egl/threads", "beside three other threads")
def a_dispatch_is_lost(patch):
    drop(patch, "glDispatchCompute", lambda call: call == 30)


@fault("gl/ssbo-sizes", "an SSBO of 65,540 bytes")
def bindings_end_at_64_kib(patch):
    cut_bindings(patch, 2**16)


@fault("gl/ssbo-limits", "can't reach the end")
def bindings_end_at_half_the_stated_limit(patch):
    cut_bindings(patch, 2**26)


@fault("gl/ssbo-limits", "GL_MAX_TEXTURE_SIZE is 1024")
def a_limit_is_below_the_standard(patch):
    patch.setitem(devices.choose_device().limits, "max_texture_size", 1024)


@fault("gl/ssbo-offsets", "4 bytes bound at offset")
def range_offsets_are_ignored(patch):
    intercept(
        patch,
        "glBindBufferRange",
        lambda real, target, index, name, _, size: real(target, index, name, 0, size),
    )


@fault("gl/ssbo-offsets", "copied to offset 1")
def copies_are_aligned_down(patch):
    intercept(
        patch, "glCopyBufferSubData", lambda real, a, b, start, to, size: real(a, b, start & ~3, to, size)
    )


@fault("gl/ssbo-mapping", "through a map at offset 4")
def maps_start_at_the_page(patch):
    intercept(
        patch,
        "glMapBufferRange",
        lambda real, target, start, size, access: real(target, start & ~4095, size, access),
    )


@fault("gl/shared-memory", "shared memory in turn 0")
def a_persistent_map_is_a_copy(patch):
    shadow = ctypes.create_string_buffer(2**20)
    intercept(
        patch, "glMapBufferRange", lambda real, *arguments: real(*arguments) and ctypes.addressof(shadow)
    )


@fault("gl/barriers", "dependent dispatches")
def a_dispatch_reads_what_was_there_before(patch):
    drop(patch, "glDispatchCompute", lambda call: call == 7)


@fault("gl/fence-across-contexts", "frames were stale or torn")
def gl_fences_mark_nothing(patch):
    intercept(patch, "glFlush", lambda real: None)
    for name, answer in (("glFenceSync", 1), ("glWaitSync", None), ("glDeleteSync", None)):
        intercept(patch, name, lambda *_, answer=answer: answer)
    intercept(patch, "glClientWaitSync", lambda *_: gles.GL_ALREADY_SIGNALED)


@fault("egl/fence-across-contexts", "frames were stale or torn")
def egl_fences_mark_nothing(patch):
    intercept(patch, "glFlush", lambda real: None)
    for name in ("eglCreateSyncKHR", "eglWaitSyncKHR", "eglDestroySyncKHR"):
        intercept(patch, name, lambda *_: 1)


@fault("gl/fence-timeout", "a wait with a time-out of 1 ms took")
def the_time_out_is_ignored(patch):
    intercept(
        patch, "glClientWaitSync", lambda real, sync, flags, _: time.sleep(1.05) or real(sync, flags, 10**10)
    )


@fault("egl/fence-timeout", "still not reached after glFinish")
def the_fence_never_signals(patch):
    intercept(patch, "eglClientWaitSyncKHR", lambda *_: egl.EGL_TIMEOUT_EXPIRED_KHR)


@fault("gl/float-textures", "1 by 1 RGBA32F, uploaded")
def uploads_lose_their_low_bits(patch):
    def upload(real, *arguments):
        width, height, *_, address = arguments[4:]
        words = np.frombuffer(ctypes.string_at(address, width * height * 16), np.uint32) & np.uint32(
            0xFFFFE000
        )
        real(*arguments[:-1], words.ctypes.data)

    intercept(patch, "glTexSubImage2D", upload)


@fault("gl/bound-ssbos", "bound SSBOs against host tensors")
def binding_does_nothing(patch):
    patch.setattr(GlDelegate, "bind", lambda *_: None)


@fault("cl/buffers", "sub-buffer", "cl")
def sub_buffers_start_at_zero(patch):
    def create(real, buffer, flags, kind, region, status):
        return real(buffer, flags, kind, type(region)(0, region.size), status)

    intercept(patch, "clCreateSubBuffer", create)


@fault("cl/images", "1 by 1 float16", "cl")
def images_repeat_their_edge(patch):
    def create(real, context, count, source, *rest):
        wrong = source.value.replace(b"CLK_ADDRESS_CLAMP", b"CLK_ADDRESS_CLAMP_TO_EDGE")
        return real(context, count, ctypes.c_char_p(wrong), *rest)

    intercept(patch, "clCreateProgramWithSource", create)


@fault("cl/events", "finished before the event", "cl")
def wait_lists_are_ignored(patch):
    intercept(patch, "clEnqueueBarrierWithWaitList", lambda *_: 0)


@fault("interop/gl-cl-hand-over", "GL to OpenCL, turn 1", "cl")
def opencl_writes_never_reach_gl(patch):
    patch.setattr(interop, "copy_to_gl", lambda *_: None)


@fault("model/drift", "against the first run", "gl:io=ssbo")
def one_upload_in_hundreds_is_lost(patch):
    drop(patch, "glBufferSubData", lambda call: call == 403)


@fault("model/drift", "are off by", "gl:io=ssbo")
def every_run_is_equally_wrong(patch):
    drop(patch, "glBufferSubData", lambda call: True)


@fault("model/memory-growth", "with each run, in native memory", "gl:io=ssbo")
def uploads_leak(patch):
    heap = np.empty(2**26, np.uint8)  # untouched pages cost nothing
    starts = itertools.count(0, 2**14)
    intercept(
        patch,
        "glBufferSubData",
        lambda real, *arguments: heap[next(starts) :][: 2**14].fill(1) or real(*arguments),
    )


def spoil_warm_starts():
    """Runs in an agent: with anything in the cache, the last bit of one result differs."""
    start = suite.start_with_caches

    def spoiled(backend, options):
        warm = bool(os.listdir(os.environ["MESA_SHADER_CACHE_DIR"]))
        reply = start(backend, options)
        reply["outputs"].view(np.uint32)[0] ^= warm
        return reply

    suite.start_with_caches = spoiled
