"""Float textures."""

from __future__ import annotations

import ctypes

from ...bindings import gles as c
from ..errors import UsageError
from .context import GlContext
from .native import Native
from .sync import GlObject, Order

_SAMPLING = {
    # The default filter needs mipmaps, and float textures can't be filtered without an extension.
    c.GL_TEXTURE_MIN_FILTER: c.GL_NEAREST,
    c.GL_TEXTURE_MAG_FILTER: c.GL_NEAREST,
    c.GL_TEXTURE_WRAP_S: c.GL_CLAMP_TO_EDGE,
    c.GL_TEXTURE_WRAP_T: c.GL_CLAMP_TO_EDGE,
}


class Texture(GlObject):
    """An immutable RGBA32F texture, or RGBA16F if `half`, to sample, load, store or render to."""

    def __init__(self, gl: GlContext, width: int, height: int, *, half: bool = False) -> None:
        gl.check_open()
        limit = gl.device.limits["max_texture_size"]
        if not (1 <= width <= limit and 1 <= height <= limit):
            raise UsageError(f"a texture's sides are 1 to {limit} on this device, not {width} by {height}")
        self.gl, self.width, self.height, self.order = gl, width, height, Order()
        self.format = c.GL_RGBA16F if half else c.GL_RGBA32F
        native, near = gl.native, gl.native.nearest()
        super().__init__(near.call(self._create, near), lambda name: _delete(native, name), (gl,))

    def _create(self, native: Native) -> int:
        gl = native.api
        bound, name = gl.integer(c.GL_TEXTURE_BINDING_2D), gl.generate(gl.glGenTextures)
        try:
            gl.glBindTexture(c.GL_TEXTURE_2D, name)
            gl.glTexStorage2D(c.GL_TEXTURE_2D, 1, self.format, self.width, self.height)
            for parameter, value in _SAMPLING.items():
                gl.glTexParameteri(c.GL_TEXTURE_2D, parameter, value)
        except BaseException:
            _delete(native, name)
            raise
        finally:
            gl.glBindTexture(c.GL_TEXTURE_2D, bound)
        self.end_access(native, True)
        return name


def _delete(native: Native, name: int) -> None:
    native.post(native.raw_api.glDeleteTextures, 1, ctypes.c_uint(name))
