"""Barriers, fences across contexts, and fences' time-outs."""

from __future__ import annotations

import ctypes
import time
from functools import partial

import numpy as np

from ....bindings import gles as c
from ....lowlevel.errors import UnavailableError, WaitTimeoutError
from ....lowlevel.gl import Buffer, EglFence, Fence, GlContext, Program, Texture
from .probe import Fault, Inconclusive, Probe, check, require, require_equal
from .shaders import DUMP_TEXTURE, GROUP, HEADER, barrier, filled, groups

# Reads what a distant work group wrote in the dispatch before, and passes it through shared memory.
_MIRROR = f"""{HEADER}
layout(local_size_x = {GROUP}) in;
layout(std430, binding = 0) readonly buffer From {{ uint source[]; }};
layout(std430, binding = 1) writeonly buffer To {{ uint target[]; }};
shared uint passed[{GROUP}];
void main() {{
  uint i = gl_GlobalInvocationID.x, lane = gl_LocalInvocationID.x;
  passed[lane] = source[uint(source.length()) - 1u - i];
  memoryBarrierShared();
  barrier();
  target[i] = passed[(lane + 1u) % {GROUP}u] + 1u;
}}
"""
_SPIN = f"""{HEADER}
layout(local_size_x = 1) in;
layout(std430, binding = 0) buffer State {{ uint state; }};
layout(location = 0) uniform int steps;
void main() {{
  uint x = state;
  for (int i = 0; i < steps; i++) x = (x ^ (x >> 7)) * 747796405u + 1u;
  state = x;
}}
"""
_SHORT_WAIT = 0.001
_OVERRUN = 1.0  # seconds past a time-out that no scheduler explains


@check("gl/barriers", "gl")
def barriers(probe: Probe) -> None:
    """Dispatches that each read the last one's output need only the barriers that the standard asks for."""
    gl, program, expected = probe.gl, Program(probe.gl, _MIRROR), probe.words(256 * GROUP)
    buffers, steps = [filled(gl, expected), filled(gl, np.zeros_like(expected))], probe.amount(200, 20)

    def chain() -> None:
        for _ in range(steps):
            program.dispatch([groups(expected.size)], buffers)
            barrier(gl, c.GL_SHADER_STORAGE_BARRIER_BIT)
            buffers.reverse()
        barrier(gl)

    gl.run(chain)
    for _ in range(steps):
        expected = np.roll(expected[::-1].reshape(-1, GROUP), -1, axis=1).ravel() + np.uint32(1)
    require_equal(buffers[0].read(np.uint32), expected, f"after {steps} dependent dispatches")


def _hand_over_frames(probe: Probe, kind: type[Fence]) -> None:
    """One context renders each frame and another samples it. Nothing waits on the host until the end."""
    producer, frames, side = probe.gl, probe.amount(500, 50), 16
    consumer = probe.keep(GlContext(share=producer))
    texture, seen = Texture(producer, side, side), Buffer(consumer, frames * side * side * 16)
    dump = Program(consumer, DUMP_TEXTURE)
    producer.run(_render_to, producer, texture)
    producer.finish()

    def sample(frame: int) -> None:
        consumer.api.glBindTexture(c.GL_TEXTURE_2D, texture.name)
        dump.dispatch([side // 8, side // 8], [seen], uniforms=[frame * side * side])

    for frame in range(frames):
        producer.run(_clear, producer, frame + 1)
        with kind(producer) as written:
            written.wait_on_gpu(consumer)
        consumer.run(sample, frame)
        with kind(consumer) as read:
            read.wait_on_gpu(producer)
    barrier(consumer)
    pixels = seen.read(np.float32).reshape(frames, -1)
    bad = int((pixels != np.arange(1, frames + 1)[:, None]).any(axis=1).sum())
    require(not bad, f"{bad} of {frames} frames were stale or torn, though each was fenced")


def _time_out(probe: Probe, kind: type[Fence]) -> None:
    """Piles up work until a short wait for it runs out. No wait may overrun, and the fence must be reached.

    The work is of two kinds since software drivers finish a dispatch before they return, but not a clear.
    """
    gl, program = probe.gl, Program(probe.gl, _SPIN)
    state, texture = filled(gl, probe.words(1)), Texture(gl, 2048, 2048)
    gl.run(_render_to, gl, texture)

    def load(units: int) -> None:
        pieces = min(units, 16)  # with more, a driver's full queue does the waiting before the fence can
        for piece in range(pieces):
            program.dispatch([1], [state], uniforms=[50_000 * units // pieces])
            barrier(gl, c.GL_SHADER_STORAGE_BARRIER_BIT)
            _clear(gl, piece + 0.3)
            gl.api.glFlush()

    longest = 0.0
    for units in (4**power for power in range(8)):
        started = time.monotonic()
        gl.run(load, units)
        with kind(gl) as fence:
            queued, expired = time.monotonic(), False
            try:
                fence.wait(_SHORT_WAIT)
            except WaitTimeoutError:
                expired = True
            waited = time.monotonic() - queued
            longest = max(longest, waited)
            require(waited < _OVERRUN, f"a wait with a time-out of 1 ms took {waited:.1f} s")
            gl.finish()
            if not fence.signalled:
                raise Fault("a fence is still not reached after glFinish")
            finishing = time.monotonic() - queued - waited
        if expired:
            return
        require(
            finishing < _OVERRUN, f"a fence was reached {finishing:.1f} s before the work ahead of it ended"
        )
        if queued - started > 2 * _OVERRUN:
            break
    raise Inconclusive(
        f"no wait of 1 ms timed out, and none clearly overran: the longest took {longest * 1e3:.1f} ms"
    )


for _name, _function in (("fence-across-contexts", _hand_over_frames), ("fence-timeout", _time_out)):
    check(f"gl/{_name}", "gl")(partial(_function, kind=Fence))
    check(f"egl/{_name}", "gl")(partial(_function, kind=EglFence))


def _render_to(gl: GlContext, texture: Texture) -> None:
    """The framebuffer ends with the context."""
    if "ES 3.1" in gl.device.version and not gl.has("GL_EXT_color_buffer_float"):
        raise UnavailableError("rendering to a float texture needs GL_EXT_color_buffer_float")
    gl.api.glBindFramebuffer(c.GL_DRAW_FRAMEBUFFER, gl.api.generate(gl.api.glGenFramebuffers))
    gl.api.glFramebufferTexture2D(
        c.GL_DRAW_FRAMEBUFFER, c.GL_COLOR_ATTACHMENT0, c.GL_TEXTURE_2D, texture.name, 0
    )


def _clear(gl: GlContext, value: float) -> None:
    gl.api.glClearBufferfv(c.GL_COLOR, 0, (ctypes.c_float * 4)(*[value] * 4))
