"""A producer and a consumer on two shared contexts and threads. Only fences order their GPU work."""

import ctypes
import queue

import numpy as np

from liteprobe.bindings import gles as c
from liteprobe.lowlevel.gl import Buffer, GlContext, Program, Texture
from liteprobe.lowlevel.tensor import Tensor
from tests.lowlevel.gl import support
from tests.lowlevel.gl.support import in_thread

gl = support.gl
SHAPE = (1, 16, 16, 4)
FILL = """#version 310 es
layout(local_size_x = 64) in;
layout(std430, binding = 0) buffer Frame { highp float elements[]; };
layout(location = 0) uniform highp float number;
void main() { elements[gl_GlobalInvocationID.x] = number; }
"""
# The consumer counts on the GPU: reading each frame back would order the two contexts by itself.
COUNT = """#version 310 es
layout(local_size_x = 64) in;
layout(std430, binding = 0) buffer Frame { highp float elements[]; };
layout(std430, binding = 1) buffer Tally { highp int right[]; };
layout(location = 0) uniform highp int number;
void main() { if (elements[gl_GlobalInvocationID.x] == float(number + 1)) atomicAdd(right[number], 1); }
"""


def bad_frames(producer, frames, kinds):
    """How many frames were torn or stale. They circulate through one tensor for each of `kinds`."""
    size, api = int(np.prod(SHAPE)), producer.api
    free, full = queue.Queue(), queue.Queue()
    for kind in kinds:
        free.put((kind, Tensor("float32", SHAPE, gl=producer)))

    def produce(fill):
        api.glBindFramebuffer(c.GL_DRAW_FRAMEBUFFER, api.generate(api.glGenFramebuffers))
        for number in range(frames):
            kind, tensor = free.get(timeout=60)
            with getattr(tensor, f"{kind}_write")() as view:
                if kind == "texture":
                    api.glFramebufferTexture2D(
                        c.GL_DRAW_FRAMEBUFFER, c.GL_COLOR_ATTACHMENT0, c.GL_TEXTURE_2D, view, 0
                    )
                    api.glClearBufferfv(c.GL_COLOR, 0, (ctypes.c_float * 4)(*[number + 1] * 4))
                elif kind == "shared":
                    view.array[...] = number + 1
                else:
                    fill.dispatch([size // 64], [view], uniforms=[number + 1.0])
            full.put((kind, tensor))

    def consume(count, tally):
        for number in range(frames):
            kind, tensor = full.get(timeout=60)
            with tensor.ssbo_read() as view:
                count.dispatch([size // 64], [view, tally], uniforms=[number])
            free.put((kind, tensor))

    with GlContext(share=producer) as consumer:
        tally = Buffer(consumer, 4 * frames)
        tally.write(np.zeros(frames, np.int32))
        fill, count = Program(producer, FILL), Program(consumer, COUNT)
        for future in [
            in_thread(producer.run, produce, fill),
            in_thread(consumer.run, consume, count, tally),
        ]:
            future.result(600)
        return int((consumer.run(tally.read, np.int32) != size).sum())


def test_ten_thousand_frames_arrive_whole_and_fresh(gl):
    assert bad_frames(gl, 10_000, ["ssbo", "texture", "shared", "ssbo"]) == 0
    assert gl.transfers.through_host == 2  # the tally, there and back


def test_removing_the_fence_is_noticed(gl, monkeypatch):
    assert bad_frames(gl, 300, ["texture"]) == 0
    monkeypatch.setattr(Texture, "end_access", lambda texture, native, write: None)
    assert bad_frames(gl, 300, ["texture"]) > 0
