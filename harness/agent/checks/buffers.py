"""SSBOs: sizes, offsets, mapping and limits."""

from __future__ import annotations

import ctypes

import numpy as np

from ....bindings import gles as c
from ....lowlevel.gl import Buffer, GlContext, Program, SharedBuffer
from ....lowlevel.model.graph import Array
from .probe import Probe, check, require, require_equal
from .shaders import HEADER, SCRAMBLE, barrier, filled, groups, require_computes, scrambled

_SSBO = c.GL_SHADER_STORAGE_BUFFER
_LEAST = {  # what OpenGL ES 3.1 promises
    "max_shader_storage_block_size": 2**27,
    "max_compute_shader_storage_blocks": 4,
    "max_compute_work_group_invocations": 128,
    "max_compute_shared_memory_size": 16384,
    "max_compute_work_group_count_x": 65535,
    "max_texture_size": 2048,
}
_LARGEST_TRIED = 2**27  # more might not fit a board's memory, whatever the limit says
_MARK_END = f"""{HEADER}
layout(local_size_x = 1) in;
layout(std430, binding = 0) buffer Words {{ uint words[]; }};
void main() {{ words[words.length() - 1] = uint(words.length()); }}
"""


@check("gl/ssbo-sizes", "gl")
def sizes(probe: Probe) -> None:
    """Buffers from one word up, around the sizes where drivers change allocators, are whole to a shader."""
    program = Program(probe.gl, SCRAMBLE)
    edges = [
        2**power + step for power in probe.amount((4, 6, 10, 14, 18, 20), (4, 10, 14)) for step in (-1, 0, 1)
    ]
    for count in (1, 2, 3, 5, *edges):
        require_computes(probe.gl, program, probe.words(count), f"an SSBO of {count * 4:,} bytes")


@check("gl/ssbo-offsets", "gl")
def offsets(probe: Probe) -> None:
    """Bound ranges, uploads and copies touch exactly their bytes."""
    gl, program = probe.gl, Program(probe.gl, SCRAMBLE)
    step = max(gl.device.limits["shader_storage_buffer_offset_alignment"], 4) // 4
    expected = probe.words(8 * step + 200)
    buffer = filled(gl, expected)

    def scramble(start: int, count: int) -> None:
        gl.api.glBindBufferRange(_SSBO, 0, buffer.name, start * 4, count * 4)
        program.dispatch([groups(count)])
        barrier(gl)

    for start, count in ((0, 5), (step, 1), (3 * step, 67), (7 * step, step + 200)):
        gl.run(scramble, start, count)
        expected[start : start + count] = scrambled(expected[start : start + count])
        require_equal(buffer.read(np.uint32), expected, f"{count * 4} bytes bound at offset {start * 4}")
    octets = expected.view(np.uint8)
    for start, count in ((1, 1), (3, 6), (250, 13), (octets.size - 7, 7)):
        patch = probe.words(8).view(np.uint8)
        buffer.write(patch[:count], start)
        octets[start : start + count] = patch[:count]
        require_equal(buffer.read(), octets, f"{count} bytes uploaded at offset {start}")
        buffer.copy_from(filled(gl, patch), count, start, 5)
        octets[start : start + count] = patch[5 : 5 + count]
        require_equal(buffer.read(), octets, f"{count} bytes copied to offset {start}")


@check("gl/ssbo-mapping", "gl")
def mapping(probe: Probe) -> None:
    """A shader sees what was written through a mapped range, and a mapped range shows what it wrote."""
    gl, program, expected = probe.gl, Program(probe.gl, SCRAMBLE), probe.words(5000)
    buffer = filled(gl, expected)
    for start, count in ((0, 5000), (1, 3), (1023, 1030), (4999, 1)):
        expected[start : start + count] = patch = probe.words(count)
        gl.run(_write_mapped, gl, buffer, start * 4, patch)
        program.dispatch([groups(expected.size)], [buffer])
        barrier(gl)
        expected = scrambled(expected)
        require_equal(buffer.read(np.uint32), expected, f"after writing through a map at offset {start * 4}")
        buffer.read_into(patch, start * 4)
        require_equal(patch, expected[start : start + count], f"a map for reading at offset {start * 4}")


def _write_mapped(gl: GlContext, buffer: Buffer, offset: int, array: Array) -> None:
    gl.api.glBindBuffer(_SSBO, buffer.name)
    address = gl.api.glMapBufferRange(_SSBO, offset, array.nbytes, c.GL_MAP_WRITE_BIT)
    ctypes.memmove(address, array.ctypes.data, array.nbytes)
    require(gl.api.glUnmapBuffer(_SSBO), "glUnmapBuffer reports that the buffer's contents were lost")


@check("gl/shared-memory", "gl")
def shared_memory(probe: Probe) -> None:
    """The CPU and a shader take turns on memory that stays mapped, with only a fence between them."""
    gl, program, count = probe.gl, Program(probe.gl, SCRAMBLE), 10_000
    buffer = SharedBuffer(gl, count * 4)
    for turn in range(probe.amount(200, 20)):
        words = probe.words(count)
        buffer.write(words)
        program.dispatch([groups(count)], [buffer])
        gl.run(buffer.end_access, gl.native, True)
        require_equal(buffer.read(np.uint32), scrambled(words), f"shared memory in turn {turn}")


@check("gl/ssbo-limits", "gl")
def limits(probe: Probe) -> None:
    """The stated limits meet the standard's, and hold: block size, blocks a shader, and work group size."""
    gl, stated = probe.gl, probe.gl.device.limits
    for name, least in _LEAST.items():
        require(stated[name] >= least, f"GL_{name.upper()} is {stated[name]}, below the standard's {least}")

    size = min(stated["max_shader_storage_block_size"], _LARGEST_TRIED) // 4 * 4
    with Buffer(gl, size) as large:
        last = np.zeros(1, np.uint32)
        large.write(last, size - 4)
        Program(gl, _MARK_END).dispatch([1], [large])
        barrier(gl)
        large.read_into(last, size - 4)
        require(last[0] == size // 4, f"a shader can't reach the end of an SSBO of {size:,} bytes")

    blocks = min(stated["max_compute_shader_storage_blocks"], 16)
    width = min(stated["max_compute_work_group_invocations"], stated["max_compute_work_group_size_x"])
    declared = (f"layout(std430, binding = {i}) buffer B{i} {{ uint b{i}[]; }};" for i in range(blocks))
    total = " + ".join(f"b{i}[i]" for i in range(blocks))
    main = f"void main() {{ uint i = gl_LocalInvocationID.x; b0[i] = {total}; }}"
    program = Program(gl, "\n".join([HEADER, f"layout(local_size_x = {width}) in;", *declared, main]))
    terms = [probe.words(width) for _ in range(blocks)]
    buffers = [filled(gl, term) for term in terms]
    program.dispatch([1], buffers)
    barrier(gl)
    what = f"a work group of {width} that reads {blocks} SSBOs"
    require_equal(buffers[0].read(np.uint32), np.asarray(np.sum(terms, 0, np.uint32)), what)
