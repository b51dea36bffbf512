"""Fixtures and witnesses for the GL tests. The witnesses use plain GL calls, not the code under test."""

import ctypes
import gc
import threading
from concurrent.futures import Future

import numpy as np
import pytest

from liteprobe.bindings import gles as c
from liteprobe.lowlevel.gl import Buffer, GlContext, Program
from liteprobe.lowlevel.handle import live_handles

DUMP_PIXELS = """#version 310 es
layout(local_size_x = 8, local_size_y = 8) in;
layout(std430, binding = 0) buffer Pixels { highp vec4 pixels[]; };
layout(binding = 0) uniform highp sampler2D source;
void main() {
  ivec2 at = ivec2(gl_GlobalInvocationID.xy), size = textureSize(source, 0);
  if (all(lessThan(at, size))) pixels[at.y * size.x + at.x] = texelFetch(source, at, 0);
}
"""
COPY_WORDS = """#version 310 es
layout(local_size_x = 64) in;
layout(std430, binding = 0) buffer From { highp uint source[]; };
layout(std430, binding = 1) buffer To { highp uint target[]; };
layout(location = 0) uniform int count;
void main() {
  int i = int(gl_GlobalInvocationID.x);
  if (i < count) target[i] = source[i];
}
"""


@pytest.fixture
def gl():
    """A context on the default device, which is the GPU where there is one. Nothing may outlive it."""
    gc.collect(0)
    before = live_handles()
    with GlContext() as context:
        yield context
    assert all(count <= before.get(kind, 0) for kind, count in live_handles().items())


def in_thread(function, *arguments):
    """Starts `function` on a new thread, and returns its future."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def raw_buffer(gl, array):
    """The name of a buffer that liteprobe doesn't own."""

    def create():
        name = gl.api.generate(gl.api.glGenBuffers)
        gl.api.glBindBuffer(c.GL_SHADER_STORAGE_BUFFER, name)
        gl.api.glBufferData(c.GL_SHADER_STORAGE_BUFFER, array.nbytes, array.ctypes.data, c.GL_DYNAMIC_COPY)
        gl.api.glBindBuffer(c.GL_SHADER_STORAGE_BUFFER, 0)
        return name

    return gl.run(create)


def raw_read(gl, name, dtype, shape):
    def read():
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        gl.api.glBindBuffer(c.GL_SHADER_STORAGE_BUFFER, name)
        data = ctypes.string_at(
            gl.api.glMapBufferRange(c.GL_SHADER_STORAGE_BUFFER, 0, size, c.GL_MAP_READ_BIT), size
        )
        gl.api.glUnmapBuffer(c.GL_SHADER_STORAGE_BUFFER)
        gl.api.glBindBuffer(c.GL_SHADER_STORAGE_BUFFER, 0)
        return np.frombuffer(data, dtype).reshape(shape)

    return gl.run(read)


def is_buffer(gl, name):
    return bool(gl.run(gl.api.glIsBuffer, name))


def pixels_of(array, width, height):
    """The texture that `array` should become, worked out with NumPy alone."""
    channels = array.shape[-1] if array.ndim > 1 else 1
    flat = np.pad(array.reshape(-1, channels), ((0, 0), (0, -channels % 4))).ravel()
    return np.pad(flat, (0, width * height * 4 - flat.size)).reshape(height, width, 4)


class Shaders:
    """Reads and writes views from shaders on one context, as an application would."""

    def __init__(self, gl):
        self.gl, self._copy, self._dump = gl, Program(gl, COPY_WORDS), Program(gl, DUMP_PIXELS)

    def write_ssbo(self, view, array):
        words = -(-array.nbytes // 4)
        with Buffer(self.gl, words * 4) as source:
            source.write(array)
            self._copy.dispatch([-(-words // 64)], [source, view], uniforms=[words])

    def read_ssbo(self, view, dtype, shape):
        words = -(-view.nbytes // 4)
        with Buffer(self.gl, words * 4) as target:
            self._copy.dispatch([-(-words // 64)], [view, target], uniforms=[words])
            self.gl.run(self.gl.api.glMemoryBarrier, c.GL_BUFFER_UPDATE_BARRIER_BIT)
            return raw_read(self.gl, target.name, dtype, shape)

    def write_texture(self, view, array):
        pixels, api = pixels_of(array, view.width, view.height), self.gl.api

        def upload():
            api.glBindTexture(c.GL_TEXTURE_2D, view)
            size = view.width, view.height
            api.glTexSubImage2D(c.GL_TEXTURE_2D, 0, 0, 0, *size, c.GL_RGBA, c.GL_FLOAT, pixels.ctypes.data)
            api.glBindTexture(c.GL_TEXTURE_2D, 0)

        self.gl.run(upload)

    def read_texture(self, view):
        with Buffer(self.gl, view.width * view.height * 16) as target:
            self.gl.run(self.gl.api.glBindTexture, c.GL_TEXTURE_2D, view)
            self._dump.dispatch([-(-view.width // 8), -(-view.height // 8)], [target])
            self.gl.run(self.gl.api.glBindTexture, c.GL_TEXTURE_2D, 0)
            self.gl.run(self.gl.api.glMemoryBarrier, c.GL_BUFFER_UPDATE_BARRIER_BIT)
            return raw_read(self.gl, target.name, np.float32, (view.height, view.width, 4))
