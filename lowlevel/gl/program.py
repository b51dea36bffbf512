"""Compute shaders."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, SupportsIndex

from ...bindings import gles as c
from ..handle import Handle
from .api import CheckedGles, GlError
from .buffer import checked_name
from .context import GlContext
from .native import Native

_IMAGE_BINDING = (
    c.GL_IMAGE_BINDING_NAME,
    c.GL_IMAGE_BINDING_LEVEL,
    c.GL_IMAGE_BINDING_LAYERED,
    c.GL_IMAGE_BINDING_LAYER,
    c.GL_IMAGE_BINDING_ACCESS,
    c.GL_IMAGE_BINDING_FORMAT,
)


class Program(Handle):
    """A compute shader. One that doesn't compile raises `GlError` with the compiler's log."""

    def __init__(self, gl: GlContext, source: str) -> None:
        gl.check_open()
        self.gl, native = gl, gl.native
        name = native.call(build, native, source)
        super().__init__(name, lambda name: native.post(native.raw_api.glDeleteProgram, name), (gl,))

    def dispatch(
        self,
        groups: Sequence[int],
        buffers: Sequence[SupportsIndex] = (),
        images: Sequence[SupportsIndex] = (),
        uniforms: Sequence[int | float] = (),
    ) -> None:
        """Runs work groups, with SSBOs, RGBA32F images and scalar uniforms at bindings and locations from 0.

        It issues no barrier, and leaves the context's bindings as they were.
        """
        native = self.gl.native
        native.call(dispatch, native, self.raw, groups, buffers, images, uniforms)


def build(native: Native, source: str) -> int:
    gl = native.api
    shader, program = gl.glCreateShader(c.GL_COMPUTE_SHADER), gl.glCreateProgram()
    try:
        gl.glShaderSource(shader, 1, ctypes.c_char_p(source.encode()), None)
        gl.glCompileShader(shader)
        _check(shader, "glCompileShader", gl.glGetShaderiv, c.GL_COMPILE_STATUS, gl.glGetShaderInfoLog)
        gl.glAttachShader(program, shader)
        gl.glLinkProgram(program)
        _check(program, "glLinkProgram", gl.glGetProgramiv, c.GL_LINK_STATUS, gl.glGetProgramInfoLog)
    except BaseException:
        gl.glDeleteProgram(program)
        raise
    finally:
        gl.glDeleteShader(shader)
    return int(program)


def dispatch(
    native: Native,
    program: int,
    groups: Sequence[int],
    buffers: Sequence[SupportsIndex],
    images: Sequence[SupportsIndex],
    uniforms: Sequence[int | float],
) -> None:
    gl = native.api
    with _bindings_kept(gl, len(buffers), len(images)):
        gl.glUseProgram(program)
        for binding, buffer in enumerate(buffers):
            gl.glBindBufferBase(c.GL_SHADER_STORAGE_BUFFER, binding, checked_name(buffer))
        for unit, image in enumerate(images):
            gl.glBindImageTexture(unit, checked_name(image), 0, False, 0, c.GL_READ_WRITE, c.GL_RGBA32F)
        for location, value in enumerate(uniforms):
            (gl.glUniform1f if isinstance(value, float) else gl.glUniform1i)(location, value)
        gl.glDispatchCompute(*(*groups, 1, 1)[:3])


def _check(name: int, call: str, query: Any, status: int, read_log: Any) -> None:
    succeeded = ctypes.c_int()
    query(name, status, succeeded)
    if not succeeded.value:
        log = ctypes.create_string_buffer(4096)
        read_log(name, len(log), None, log)
        raise GlError(f"{call} failed: {log.value.decode(errors='replace').strip()}")


@contextmanager
def _bindings_kept(gl: CheckedGles, buffers: int, images: int) -> Iterator[None]:
    """Opening a view may convert a tensor in the middle of the application's own setting up."""
    with ExitStack() as stack:
        stack.callback(_use_program, gl, gl.integer(c.GL_CURRENT_PROGRAM))
        stack.callback(_bind_buffer, gl, None, gl.integer(c.GL_SHADER_STORAGE_BUFFER_BINDING), 0, 0)
        for index in range(buffers):
            parts = (
                c.GL_SHADER_STORAGE_BUFFER_BINDING,
                c.GL_SHADER_STORAGE_BUFFER_START,
                c.GL_SHADER_STORAGE_BUFFER_SIZE,
            )
            stack.callback(_bind_buffer, gl, index, *(gl.integer(part, index) for part in parts))
        for unit in range(images):
            stack.callback(_bind_image, gl, unit, *(gl.integer(part, unit) for part in _IMAGE_BINDING))
        yield


# What was bound may have been deleted since, and then it can't be bound again.


def _use_program(gl: CheckedGles, name: int) -> None:
    gl.glUseProgram(name if name and gl.glIsProgram(name) else 0)


def _bind_buffer(gl: CheckedGles, index: int | None, name: int, start: int, size: int) -> None:
    name = name if name and gl.glIsBuffer(name) else 0
    if index is None:
        gl.glBindBuffer(c.GL_SHADER_STORAGE_BUFFER, name)
    elif name and size:
        gl.glBindBufferRange(c.GL_SHADER_STORAGE_BUFFER, index, name, start, size)
    else:
        gl.glBindBufferBase(c.GL_SHADER_STORAGE_BUFFER, index, name)


def _bind_image(gl: CheckedGles, unit: int, name: int, *rest: int) -> None:
    if name and gl.glIsTexture(name):
        gl.glBindImageTexture(unit, name, *rest)
    else:
        gl.glBindImageTexture(unit, 0, 0, False, 0, c.GL_READ_WRITE, c.GL_RGBA32F)
