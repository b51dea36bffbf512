"""A tensor's elements in a texture. They get there from an SSBO, and back, by a compute shader."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ..errors import UnsupportedError
from ..gl import Buffer, GlContext, Texture, program
from ..gl.native import Native
from ..model.graph import Array, Shape
from .gl_storage import SsboStorage
from .layout import TextureLayout, bhwc
from .storage import Storage
from .views import TextureView

_GROUP = 8  # 8 × 8 invocations, within the 128 that every GLES 3.1 driver allows
_SHADER = f"""#version 310 es
precision highp float;
layout(local_size_x = {_GROUP}, local_size_y = {_GROUP}) in;
layout(std430, binding = 0) buffer Dense {{ float elements[]; }};
layout(rgba32f, binding = 0) uniform ACCESS highp image2D image;
layout(location = 0) uniform int channels;
layout(location = 1) uniform int count;

void main() {{
  ivec2 at = ivec2(gl_GlobalInvocationID.xy), size = imageSize(image);
  if (at.x >= size.x || at.y >= size.y) return;
  int pixel = at.y * size.x + at.x, slices = (channels + 3) / 4;
  int channel = pixel % slices * 4, first = pixel / slices * channels + channel;
  int lanes = first < count ? min(channels - channel, 4) : 0;
  COPY
}}
"""
_TO_TEXTURE = _SHADER.replace("ACCESS", "writeonly").replace(
    "COPY",
    """vec4 value = vec4(0.0);
  for (int i = 0; i < lanes; i++) value[i] = elements[first + i];
  imageStore(image, at, value);""",
)
_TO_BUFFER = _SHADER.replace("ACCESS", "readonly").replace(
    "COPY",
    """vec4 value = imageLoad(image, at);
  for (int i = 0; i < lanes; i++) elements[first + i] = value[i];""",
)


class TextureStorage(Storage):
    kind = "texture"

    def __init__(self, gl: GlContext, dtype: np.dtype[Any], shape: Shape) -> None:
        size = math.prod(shape)
        nbytes = size * dtype.itemsize
        if dtype != np.float32:
            raise UnsupportedError(f"a texture holds float32, not {dtype}: use an ssbo view")
        limits = gl.device.limits
        # Past this limit a shader silently reads zeros and drops writes.
        if nbytes > limits["max_shader_storage_block_size"]:
            raise UnsupportedError(
                f"a texture tensor takes at most {limits['max_shader_storage_block_size']:,} bytes "
                f"on this device, not {nbytes:,}: split it"
            )
        side = min(
            limits[name] for name in ("max_texture_size", "max_renderbuffer_size", "max_viewport_dims")
        )
        self.layout = TextureLayout.of(shape, side)
        self._uniforms, self._nbytes = (bhwc(shape)[3], size), nbytes
        self.texture = Texture(gl, self.layout.width, self.layout.height)

    def view(self, kind: str, write: bool, where: Any) -> AbstractContextManager[TextureView]:
        return TextureView(self.texture, self.layout, where, write)

    def upload(self, array: Array) -> None:
        with self._staging() as buffer:
            buffer.write(array)
            self._convert(buffer, True)

    def download(self, array: Array) -> None:
        with self._staging() as buffer:
            self._convert(buffer, False)
            buffer.read_into(array)

    def pull(self, source: Storage) -> bool:
        return isinstance(source, SsboStorage) and self._convert(source.buffer, True)

    def push(self, target: Storage) -> bool:
        return isinstance(target, SsboStorage) and self._convert(target.buffer, False)

    def close(self) -> None:
        self.texture.close()

    def _staging(self) -> Buffer:
        """ES reads a float texture back only by an extension, and pixel transfers depend on much state."""
        self.texture.check_open()
        return Buffer(self.texture.gl, self._nbytes, pooled=True)

    def _convert(self, buffer: Buffer, to_texture: bool) -> bool:
        near = self.texture.gl.native.nearest()
        near.call(self._dispatch, near, buffer, to_texture)
        return True

    def _dispatch(self, native: Native, buffer: Buffer, to_texture: bool) -> None:
        source = _TO_TEXTURE if to_texture else _TO_BUFFER
        if source not in native.programs:
            native.programs[source] = program.build(native, source)
        buffer.begin_access(native, not to_texture)
        self.texture.begin_access(native, to_texture)
        groups = [-(-side // _GROUP) for side in (self.layout.width, self.layout.height)]
        program.dispatch(native, native.programs[source], groups, [buffer], [self.texture], self._uniforms)
        native.group.transfers.gpu_copies += 1
        buffer.end_access(native, not to_texture)
        self.texture.end_access(native, to_texture)
