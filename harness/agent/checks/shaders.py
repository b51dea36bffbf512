"""Shaders and small steps that several GL checks use."""

from __future__ import annotations

import numpy as np

from ....bindings import gles as c
from ....lowlevel.gl import Buffer, GlContext, Program
from ....lowlevel.model.graph import Array
from .probe import require_equal

GROUP = 64
HEADER = "#version 310 es\nprecision highp float;\nprecision highp int;\n"
# Each word depends on its position too, so that a shifted or partial write shows.
SCRAMBLE = f"""{HEADER}
layout(local_size_x = {GROUP}) in;
layout(std430, binding = 0) buffer Words {{ uint words[]; }};
void main() {{
  uint i = gl_GlobalInvocationID.x;
  if (i < uint(words.length())) words[i] = words[i] * 3u + i;
}}
"""
DUMP_TEXTURE = f"""{HEADER}
layout(local_size_x = 8, local_size_y = 8) in;
layout(std430, binding = 0) buffer Pixels {{ vec4 pixels[]; }};
layout(binding = 0) uniform highp sampler2D source;
layout(location = 0) uniform int first;
void main() {{
  ivec2 at = ivec2(gl_GlobalInvocationID.xy), size = textureSize(source, 0);
  if (at.x < size.x && at.y < size.y) pixels[first + at.y * size.x + at.x] = texelFetch(source, at, 0);
}}
"""


def groups(count: int, size: int = GROUP) -> int:
    return -(-count // size)


def scrambled(words: Array) -> Array:
    return np.asarray(words * np.uint32(3) + np.arange(words.size, dtype=np.uint32))


def filled(gl: GlContext, array: Array) -> Buffer:
    buffer = Buffer(gl, array.nbytes)
    buffer.write(array)
    return buffer


def barrier(gl: GlContext, bits: int = c.GL_BUFFER_UPDATE_BARRIER_BIT) -> None:
    """By default only the bit that reading a shader's results back requires."""
    gl.run(gl.api.glMemoryBarrier, bits)


def require_computes(gl: GlContext, program: Program, words: Array, what: str) -> None:
    """`program` is built from `SCRAMBLE`."""
    with filled(gl, words) as buffer:
        program.dispatch([groups(words.size)], [buffer])
        barrier(gl)
        require_equal(buffer.read(np.uint32), scrambled(words), what)
