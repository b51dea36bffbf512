"""EGL contexts: life cycle, sharing and threads."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ....bindings.egl import Egl
from ....lowlevel.gl import GlContext, Program
from ....lowlevel.gl.block import Block
from ....lowlevel.gl.egl_context import Current
from ....lowlevel.model.graph import Array
from .probe import Probe, check, require, require_equal
from .shaders import SCRAMBLE, filled, require_computes


@check("egl/life-cycle", "gl")
def life_cycle(probe: Probe) -> None:
    """Each of many contexts, made and destroyed in turn, becomes current, starts empty and computes."""
    egl, left_behind = Egl.get(), 0
    for number in range(1, probe.amount(30, 4) + 1):
        with probe.new_context() as gl:
            require(gl.run(egl.eglGetCurrentContext) == gl.raw, f"context {number} did not become current")
            require(
                not gl.run(gl.api.glIsBuffer, left_behind),
                f"context {number} starts with a buffer of the one that was destroyed before it",
            )
            require_computes(gl, Program(gl, SCRAMBLE), probe.words(100), f"a shader on context {number}")
            left_behind = gl.run(_abandon_buffer, gl)


def _abandon_buffer(gl: GlContext) -> int:
    return Block.allocate(gl.native, 1024).name


@check("egl/sharing", "gl")
def sharing(probe: Probe) -> None:
    """Objects are seen by shared contexts and by no others, and outlive the context that made them."""
    gl, words = probe.gl, probe.words(1000)
    with GlContext(share=gl) as maker, probe.new_context() as unrelated:
        buffer = maker.run(filled, gl, words)  # made by `maker`, owned by `gl`
        maker.finish()
        require(gl.run(gl.api.glIsBuffer, buffer.name), "a shared context doesn't see the other's buffer")
        require(not unrelated.run(gl.api.glIsBuffer, buffer.name), "an unrelated context sees the buffer")
    require_equal(buffer.read(np.uint32), words, "a buffer after the context that made it was destroyed")


@check("egl/threads", "gl")
def threads(probe: Probe) -> None:
    """Shared and unrelated contexts work on four threads at once, and a context can change threads."""
    contexts = [
        probe.gl,
        probe.keep(GlContext(share=probe.gl)),
        *(probe.keep(probe.new_context()) for _ in "ab"),
    ]
    together = threading.Barrier(len(contexts))

    def work(gl: GlContext, words: Array) -> None:
        together.wait(60)
        program = Program(gl, SCRAMBLE)
        for step in range(probe.amount(200, 20)):
            require_computes(gl, program, words + np.uint32(step), "a shader beside three other threads")

    with ThreadPoolExecutor(len(contexts)) as pool:
        for job in [pool.submit(gl.run, work, gl, probe.words(500)) for gl in contexts]:
            job.result()

    mover = probe.keep(GlContext(share=probe.gl, threaded=False))
    buffer = filled(mover, probe.words(4))

    def visit() -> bool:
        mover.native.current.restore()
        try:
            return bool(mover.api.glIsBuffer(buffer.name))
        finally:
            Current(None, None, None, None).restore()

    with ThreadPoolExecutor(1) as pool:
        require(pool.submit(visit).result(), "a context lost its buffer when it moved to another thread")
