"""Writes the GL delegate's shaders and dispatches to a file, as bindings/layer does for OpenCL."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from ...bindings import gles
from ...bindings.gl_delegate import GlDelegateLibrary
from ...bindings.gles import GLenum, Gles, GLint, GLuint
from ...bindings.imports import redirect

_UNIFORMS = {
    getattr(gles, f"GL_{name}{f'_VEC{count}' if count > 1 else ''}"): (letter, count)
    for name, letter in (("FLOAT", "f"), ("INT", "i"), ("UNSIGNED_INT", "u"))
    for count in (1, 2, 3, 4)
}
_IMAGES = {gles.GL_IMAGE_2D: gles.GL_TEXTURE_2D, gles.GL_IMAGE_2D_ARRAY: gles.GL_TEXTURE_2D_ARRAY}


@cache  # which keeps the callbacks alive
def trace_to(path: str) -> object:
    """For the rest of the process."""
    tracer, callbacks = _Tracer(path), []
    for name, function, count in (
        ("glCompileShader", tracer.compile, 1),
        ("glLinkProgram", tracer.link, 1),
        ("glDispatchCompute", tracer.dispatch, 3),
    ):
        callbacks.append(ctypes.CFUNCTYPE(None, *[GLuint] * count)(function))
        redirect(GlDelegateLibrary.get(), name, ctypes.cast(callbacks[-1], ctypes.c_void_p).value or 0)
    return callbacks


def _ask(function: Callable[..., None], *arguments: Any, kind: Any = GLint) -> int:
    function(*arguments, answer := kind())
    return int(answer.value)


class _Tracer:
    """It asks the driver for all that a dispatch uses, so it needn't follow the calls that set that up."""

    def __init__(self, path: str) -> None:
        self._path, self._gl = path, Gles.get()

    def compile(self, shader: int) -> None:
        gl = self._gl
        source = ctypes.create_string_buffer(_ask(gl.glGetShaderiv, shader, gles.GL_SHADER_SOURCE_LENGTH) + 1)
        gl.glGetShaderSource(shader, len(source), None, source)
        self._record(f"program {shader}", source.value)
        gl.glCompileShader(shader)

    def link(self, program: int) -> None:
        self._gl.glLinkProgram(program)
        if _ask(self._gl.glGetProgramiv, program, gles.GL_LINK_STATUS):
            self._record("done")

    def dispatch(self, x: int, y: int, z: int) -> None:
        gl = self._gl
        program = _ask(gl.glGetIntegerv, gles.GL_CURRENT_PROGRAM)
        self._record(f"begin {_ask(gl.glGetAttachedShaders, program, 1, None, kind=GLuint)}")
        for step in [*self._buffers(program), *self._uniforms(program), f"launch {x} {y} {z}"]:
            self._record(f"step {step}")
        gl.glDispatchCompute(x, y, z)
        gl.glMemoryBarrier(gles.GL_ALL_BARRIER_BITS)
        gl.glFinish()
        self._buffers(program)
        self._uniforms(program)
        self._record("done")

    def _record(self, words: str, data: bytes = b"") -> None:
        with open(self._path, "ab") as file:
            file.write(f"{len(data)} {words}\n".encode() + data)

    def _bound(self, query: int, index: int) -> int:
        return _ask(self._gl.glGetInteger64i_v, query, index, kind=ctypes.c_int64)

    def _buffers(self, program: int) -> list[str]:
        """Records their contents, and gives the steps that bind them."""
        gl, blocks, target, steps = self._gl, gles.GL_SHADER_STORAGE_BLOCK, gles.GL_COPY_READ_BUFFER, []
        before = _ask(gl.glGetIntegerv, target)
        for block in range(_ask(gl.glGetProgramInterfaceiv, program, blocks, gles.GL_ACTIVE_RESOURCES)):
            query = GLenum(gles.GL_BUFFER_BINDING)
            binding = _ask(gl.glGetProgramResourceiv, program, blocks, block, 1, query, 1, None)
            if not (name := self._bound(gles.GL_SHADER_STORAGE_BUFFER_BINDING, binding)):
                continue
            gl.glBindBuffer(target, name)
            start = self._bound(gles.GL_SHADER_STORAGE_BUFFER_START, binding)
            whole = _ask(gl.glGetBufferParameteri64v, target, gles.GL_BUFFER_SIZE, kind=ctypes.c_int64)
            size = self._bound(gles.GL_SHADER_STORAGE_BUFFER_SIZE, binding) or whole
            if mapped := gl.glMapBufferRange(target, 0, whole, gles.GL_MAP_READ_BIT):
                self._record(f"memory {name} buffer", ctypes.string_at(mapped, whole))
                gl.glUnmapBuffer(target)
            else:
                self._record("lost")
            steps.append(f"use {name} buffer {binding} {start} {size}")
        gl.glBindBuffer(target, before)
        return steps

    def _uniforms(self, program: int) -> list[str]:
        """Likewise for images, and the steps that set the other uniforms."""
        gl, steps = self._gl, []
        getters = {"f": gl.glGetUniformfv, "i": gl.glGetUniformiv, "u": gl.glGetUniformuiv}
        for index in range(_ask(gl.glGetProgramiv, program, gles.GL_ACTIVE_UNIFORMS)):
            length, kind, text = GLint(), GLenum(), ctypes.create_string_buffer(256)
            gl.glGetActiveUniform(program, index, len(text), None, length, kind, text)
            name, (letter, count) = text.value.decode(), _UNIFORMS.get(kind.value, ("i", 1))
            names = [name.replace("[0]", f"[{i}]") for i in range(length.value)]
            value, data = ctypes.create_string_buffer(64), b""
            for element in names:
                getters[letter](program, gl.glGetUniformLocation(program, element.encode()), value)
                data += value.raw[: 4 * count]
            if kind.value in _UNIFORMS:
                steps.append(f"uniform {name} {letter} {count} {data.hex()}")
            elif kind.value in _IMAGES:
                steps.append(self._image(_IMAGES[kind.value], int.from_bytes(data, "little")))
            else:
                self._record("lost")
        return steps

    def _image(self, target: int, unit: int) -> str:
        gl, reading = self._gl, gles.GL_READ_FRAMEBUFFER
        name = self._bound(gles.GL_IMAGE_BINDING_NAME, unit)
        gl.glBindTexture(target, name)
        queries = gles.GL_TEXTURE_WIDTH, gles.GL_TEXTURE_HEIGHT, gles.GL_TEXTURE_DEPTH
        width, height, depth = (_ask(gl.glGetTexLevelParameteriv, target, 0, query) for query in queries)
        gl.glBindFramebuffer(reading, _ask(gl.glGenFramebuffers, 1, kind=GLuint))
        plane, planes = ctypes.create_string_buffer(16 * width * height), []
        for layer in range(depth):
            if target == gles.GL_TEXTURE_2D:
                gl.glFramebufferTexture2D(reading, gles.GL_COLOR_ATTACHMENT0, target, name, 0)
            else:
                gl.glFramebufferTextureLayer(reading, gles.GL_COLOR_ATTACHMENT0, name, 0, layer)
            gl.glReadPixels(0, 0, width, height, gles.GL_RGBA, gles.GL_FLOAT, plane)
            planes.append(plane.raw)
        gl.glBindFramebuffer(reading, 0)
        if gl.glGetError():
            self._record("lost")
        form = f"{target} {self._bound(gles.GL_IMAGE_BINDING_FORMAT, unit)} {width} {height} {depth}"
        self._record(f"memory t{name} texture {form}", b"".join(planes))
        return f"use t{name} image {unit} {self._bound(gles.GL_IMAGE_BINDING_ACCESS, unit)}"
