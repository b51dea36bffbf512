"""Where tensors lie in memory, and the reuse of that memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...model.graph import Quantization
from .nodes import Dims, Expr, ceil_div, dims
from .plan import DeviceTraits, Scratch

# The order of the axes from outermost to innermost, where 3 stands for slices of four channels.
SLICED_LAYOUTS = {"hwdc4": (0, 1, 2, 3), "hdwc4": (0, 1, 3, 2), "dhwc4": (0, 3, 1, 2)}


@dataclass(frozen=True, eq=False)
class Allocation:
    """One buffer or image, before blocks that are never alive together are merged."""

    memory: Scratch


@dataclass(frozen=True)
class Place:
    """A tensor inside a block. Strides count elements; the last is that of a channel which starts a slice."""

    block: Allocation
    shape: Dims
    strides: Dims
    dtype: str
    quantization: Quantization | None = None
    offset: int = 0
    padded: bool = False  # whether the last slice has all four lanes

    @property
    def contiguous(self) -> bool:
        steps = zip(self.shape, self.strides, _dense_strides(self.shape), strict=True)
        return not self.padded and all(extent == 1 or ours == dense for extent, ours, dense in steps)

    @property
    def vectorized(self) -> bool:
        """Whether each slice is one aligned vector of floats."""
        steps = [stride for extent, stride in zip(self.shape[:3], self.strides, strict=False) if extent > 1]
        aligned = all(step % 4 == 0 for step in (self.offset, *steps))
        return aligned and self.dtype.startswith("float") and (self.padded or self.shape[3] % 4 == 0)

    def reshaped(self, shape: Dims) -> Place:
        return replace(self, shape=shape, strides=_dense_strides(shape))

    def part(self, shape: Dims, axis: int, start: int) -> Place:
        return replace(self, shape=shape, offset=self.offset + start * self.strides[axis])


def _dense_strides(shape: Dims) -> Dims:
    return dims([math.prod(shape[axis + 1 :]) for axis in range(4)])


def dense(shape: Dims, dtype: str, quantization: Quantization | None = None) -> Place:
    block = Allocation(Scratch(math.prod(shape) * np.dtype(dtype).itemsize))
    return Place(block, shape, _dense_strides(shape), dtype, quantization)


def sliced(
    shape: Dims,
    layout: str,
    dtype: str,
    quantization: Quantization | None = None,
    extent: tuple[int, int] | None = None,
) -> Place:
    """In a 4-channel layout: in a buffer, or in an image of the given extent."""
    extents, strides, step = (*shape[:3], ceil_div(shape[3], 4)), [0] * 4, 4
    for axis in reversed(SLICED_LAYOUTS[layout]):
        strides[axis] = step // 4 if axis == 3 else step
        step *= extents[axis]
    memory = Scratch(step * np.dtype(dtype).itemsize, extent, dtype)
    return Place(Allocation(memory), shape, dims(strides), dtype, quantization, padded=True)


def image_extent(shape: Dims, layout: str, limit: tuple[int, int]) -> tuple[int, int] | None:
    """A row for each row of the tensor if that fits, else the same pixels in rows of a power of two."""
    slices = ceil_div(shape[3], 4)
    pixels = math.prod(shape[:3]) * slices
    root = 1 << (math.isqrt(pixels).bit_length() - 1)
    for width in (shape[2] * (slices if layout == "hwdc4" else 1), root, limit[0]):
        if width <= limit[0] and ceil_div(pixels, width) <= limit[1]:
            return width, ceil_div(pixels, width)
    return None


def intermediate(node: Expr, device: DeviceTraits) -> Place:
    dtype = "float32" if device.precision == "fp32" or node.precise or node.raw else "float16"
    if device.max_image and not node.raw and (extent := image_extent(node.shape, "hwdc4", device.max_image)):
        return sliced(node.shape, "hwdc4", dtype, extent=extent)
    return dense(node.shape, dtype)


def assign(
    uses: Sequence[Sequence[Allocation]], ports: Sequence[Allocation], shared: bool
) -> tuple[dict[Allocation, int], list[Scratch]]:
    """Numbers the ports, then the scratch memory that the other blocks share. `uses` is by launch."""
    numbers = {block: number for number, block in enumerate(ports)}
    last = {block: step for step, blocks in enumerate(uses) for block in blocks if block not in numbers}
    scratch: list[Scratch] = []
    free: list[int] = []
    for step, blocks in enumerate(uses):
        for block in blocks:
            if block in numbers:
                continue
            wanted = block.memory
            # Any buffer can grow to fit, but an image must match.
            fitting = [i for i in free if (scratch[i] == wanted if wanted.extent else not scratch[i].extent)]
            if fitting and shared:
                chosen = min(
                    fitting,
                    key=lambda i: (scratch[i].nbytes < wanted.nbytes, abs(scratch[i].nbytes - wanted.nbytes)),
                )
                free.remove(chosen)
                scratch[chosen] = replace(wanted, nbytes=max(wanted.nbytes, scratch[chosen].nbytes))
            else:
                chosen = len(scratch)
                scratch.append(wanted)
            numbers[block] = len(ports) + chosen
        free += [numbers[block] - len(ports) for block in dict.fromkeys(blocks) if last.get(block) == step]
    return numbers, scratch
