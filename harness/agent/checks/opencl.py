"""OpenCL buffers, images and events, and the hand-over between GL and OpenCL."""

from __future__ import annotations

import time

import numpy as np

from ....lowlevel.cl import ClBuffer, ClEnvironment, ClImage
from ....lowlevel.cl.context import ClEvent
from ....lowlevel.cl.program import ClKernel, ClProgram
from ....lowlevel.cl.queue import ClQueue
from ....lowlevel.errors import UnsupportedError, WaitTimeoutError
from ....lowlevel.gl import Program
from ....lowlevel.tensor import Tensor
from .probe import Fault, Probe, check, require, require_equal
from .shaders import SCRAMBLE, groups, scrambled
from .textures import exact_floats

_SCRAMBLE = """
__kernel void scramble(__global uint* words) {
  uint i = get_global_id(0);
  words[i] = words[i] * 3u + i;
}
"""
_FLIP = """
__kernel void flip(__read_only image2d_t source, __write_only image2d_t target) {
  const sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
  int2 at = (int2)(get_global_id(0), get_global_id(1));
  // The last column reads past the edge. Convolutions rely on finding zeros there.
  write_imagef(target, at, read_imagef(source, nearest, at + (int2)(1, 0)).wzyx);
}
"""


def _kernel(environment: ClEnvironment, source: str, name: str) -> ClKernel:
    return ClKernel(ClProgram(environment.context, source), name)


def _scramble(queue: ClQueue, kernel: ClKernel, buffer: ClBuffer, count: int) -> None:
    kernel.set_arguments(buffer)
    queue.launch(kernel, [count], [1])  # PoCL compiles anew for each work group size


@check("cl/buffers", "cl")
def buffers(probe: Probe) -> None:
    """Buffers of many sizes, sub-buffers, copies and transfers at offsets touch exactly their bytes."""
    context, queue, kernel = probe.cl.context, probe.cl.queue, _kernel(probe.cl, _SCRAMBLE, "scramble")
    for count in (1, 3, 255, 1025, probe.amount(2**20 + 1, 2**14 + 1)):
        words = probe.words(count)
        with ClBuffer(context, words) as buffer, ClBuffer(context, words.nbytes) as copy:
            _scramble(queue, kernel, buffer, count)
            queue.copy(buffer, copy, words.nbytes)
            seen = queue.read(copy, np.empty_like(words))
            require_equal(seen, scrambled(words), f"a buffer of {words.nbytes:,} bytes")
    start = 3 * max(probe.cl.device.alignment, 4) // 4
    words, patch = probe.words(start + 100), probe.words(3)
    buffer = ClBuffer(context, words)
    queue.write(buffer, patch, 4)
    _scramble(queue, kernel, buffer.region(start * 4, 40), 10)
    words[1:4], words[start : start + 10] = patch, scrambled(words[start : start + 10])
    require_equal(queue.read(buffer, np.empty_like(words)), words, "a write at an offset, and a sub-buffer")
    require_equal(queue.read(buffer, patch, 8), words[2:5], "a read at an offset")


@check("cl/images", "cl")
def images(probe: Probe) -> None:
    """Float images keep every bit and their channel order, and read as zeros outside."""
    context, queue = probe.cl.context, probe.cl.queue
    if not context.image_types:
        raise UnsupportedError("the device has no float RGBA images")
    kernel = _kernel(probe.cl, _FLIP, "flip")
    for dtype in sorted(context.image_types):
        for width, height in ((1, 1), (3, 5), (65, 33)):
            pixels = exact_floats(probe, (height, width, 4), dtype == "float16").astype(dtype)
            source, target = (ClImage(context, width, height, dtype) for _ in range(2))
            queue.write(source, pixels)
            kernel.set_arguments(source, target)
            queue.launch(kernel, [width, height], [1, 1])
            expected = np.pad(pixels[:, 1:, ::-1], ((0, 0), (0, 1), (0, 0)))
            require_equal(queue.read(target, np.empty_like(pixels)), expected, f"{width} by {height} {dtype}")


@check("cl/events", "cl")
def events(probe: Probe) -> None:
    """A pending event holds a queue back, and events order work between two queues."""
    context, first, kernel = probe.cl.context, probe.cl.queue, _kernel(probe.cl, _SCRAMBLE, "scramble")
    second, words = probe.keep(ClQueue(context)), probe.words(4096)
    buffer, gate = ClBuffer(context, words), ClEvent.user(context)
    _scramble(first, kernel, buffer, words.size)  # compiles it, so that only the event can delay the next
    first.finish()
    try:
        first.wait_for(gate)
        _scramble(first, kernel, buffer, words.size)
        held = first.marker()
        time.sleep(0.2)
        require(not held.done, "a command finished before the event that it waits for")
    finally:
        gate.complete()
    try:
        held.wait(30)
    except WaitTimeoutError:
        raise Fault("a command still waits 30 s after its event completed") from None
    words = scrambled(scrambled(words))
    for _ in range(probe.amount(200, 20)):
        with first.marker() as reached:
            second.wait_for(reached)
        _scramble(second, kernel, buffer, words.size)
        first, second, words = second, first, scrambled(words)
    require_equal(
        first.read(buffer, np.empty_like(words)), words, "kernels that alternate between two queues"
    )


@check("interop/gl-cl-hand-over", "cl")
def hand_over(probe: Probe) -> None:
    """A shader and a kernel take turns on one tensor, by sharing or else through mapped memory."""
    gl, words = probe.gl, probe.words(4096)
    environment = probe.new_environment(gl)
    shader, kernel = Program(gl, SCRAMBLE), _kernel(environment, _SCRAMBLE, "scramble")
    tensor = probe.keep(Tensor.wrap(words.copy(), gl=gl, cl=environment))
    for turn in range(probe.amount(100, 10)):
        with tensor.ssbo_read():  # a write view alone would not bring the elements over
            pass
        with tensor.ssbo_write() as view:
            shader.dispatch([groups(words.size)], [view])
        with tensor.cl_read() as buffer:
            words = scrambled(words)
            if turn % 2:  # reading back waits, which could hide a missing sync, so only every other time
                require_equal(
                    environment.queue.read(buffer, np.empty_like(words)), words, f"GL to OpenCL, turn {turn}"
                )
        with tensor.cl_write() as buffer:
            _scramble(environment.queue, kernel, buffer, words.size)
        words = scrambled(words)
    with tensor.ssbo_read() as view:
        require_equal(view.buffer.read(np.uint32), words, "OpenCL to GL")
