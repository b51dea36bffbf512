"""Float textures."""

from __future__ import annotations

import numpy as np

from ....bindings import gles as c
from ....lowlevel.gl import Buffer, Program, Texture
from ....lowlevel.model.graph import Array
from .probe import Probe, check, require_equal
from .shaders import DUMP_TEXTURE, HEADER, barrier, filled, groups

_STORE = f"""{HEADER}
layout(local_size_x = 8, local_size_y = 8) in;
layout(std430, binding = 0) buffer Pixels {{ vec4 pixels[]; }};
layout(FORMAT, binding = 0) uniform writeonly highp image2D image;
void main() {{
  ivec2 at = ivec2(gl_GlobalInvocationID.xy), size = imageSize(image);
  if (at.x < size.x && at.y < size.y) imageStore(image, at, pixels[at.y * size.x + at.x]);
}}
"""


@check("gl/float-textures", "gl")
def float_textures(probe: Probe) -> None:
    """RGBA32F and RGBA16F hold every bit of their type, whether uploaded or stored by a shader."""
    gl, dump = probe.gl, Program(probe.gl, DUMP_TEXTURE)
    longest = gl.device.limits["max_texture_size"]
    for half, name in ((False, "rgba32f"), (True, "rgba16f")):
        store = Program(gl, _STORE.replace("FORMAT", name))
        for width, height in ((1, 1), (3, 5), (65, 33), (longest, 1), (1, longest)):
            with Texture(gl, width, height, half=half) as texture:
                for route, program in (("uploaded", None), ("stored by a shader", store)):
                    pixels = exact_floats(probe, (height, width, 4), half)
                    seen = gl.run(_round_trip, texture, pixels, program, dump)
                    require_equal(seen, pixels, f"{width} by {height} {name.upper()}, {route}")


def exact_floats(probe: Probe, shape: tuple[int, ...], half: bool) -> Array:
    """Normal numbers with full mantissas, over most of the type's range."""
    reach = 13 if half else 100
    signed = probe.rng.uniform(1, 2, shape) * probe.rng.choice([-1, 1], shape)
    values = np.ldexp(signed, probe.rng.integers(-reach, reach, shape, np.int32))
    return np.asarray(values.astype(np.float16 if half else np.float32), np.float32)


def _round_trip(texture: Texture, pixels: Array, store: Program | None, dump: Program) -> Array:
    gl, api, size = texture.gl, texture.gl.api, (texture.width, texture.height)
    grid = [groups(side, 8) for side in size]
    api.glBindTexture(c.GL_TEXTURE_2D, texture.name)
    if store is None:
        api.glTexSubImage2D(c.GL_TEXTURE_2D, 0, 0, 0, *size, c.GL_RGBA, c.GL_FLOAT, pixels.ctypes.data)
    else:
        api.glBindImageTexture(0, texture.name, 0, False, 0, c.GL_READ_WRITE, texture.format)
        with filled(gl, pixels) as source:
            store.dispatch(grid, [source])
        barrier(gl, c.GL_TEXTURE_FETCH_BARRIER_BIT)
    with Buffer(gl, pixels.nbytes) as seen:
        dump.dispatch(grid, [seen], uniforms=[0])
        barrier(gl)
        return seen.read(np.float32)
