"""Finds a model's output in a kernel's memory, where it may be in slices of four channels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from ...lowlevel.tensor.layout import bhwc
from ..oracle.band import Band
from ..reference.numbers import step_of, to_real, to_stored
from .recording import ExpectedMemory, KernelLaunch

# Orders of batch, height, width and slice. The first is the GL delegate's, and the second the accelerator's.
_ORDERS = dict.fromkeys([(0, 3, 1, 2), (3, 1, 2, 0), *permutations(range(4))])


@dataclass(frozen=True)
class CapturedOutput:
    value: Value
    actual: Array
    band: Band

    @property
    def is_wrong(self) -> bool:
        return bool((self.band.ratios(to_real(self.value, self.actual)) > 1).any())

    def places(self, launch: KernelLaunch, sliced: bool) -> Iterator[ExpectedMemory]:
        """Each way in which a memory holds it after the launch, first of those that the launch changed."""
        dtypes = ("float32", "float16") if self.actual.dtype == np.float32 else (self.actual.dtype.name,)
        for key in sorted(launch.after, key=lambda key: launch.after[key] == launch.before.get(key)):
            content = launch.after[key].content
            for indices in _layouts(self.actual.shape, sliced):
                used = indices >= 0
                for dtype in dtypes:
                    if len(content) < indices.size * np.dtype(dtype).itemsize:
                        continue
                    held = np.frombuffer(content, dtype, indices.size)[used]
                    if np.array_equal(held, self.actual.ravel()[indices[used]], equal_nan=True):
                        yield ExpectedMemory(key, dtype, *self._arranged(indices))

    def _arranged(self, indices: Array) -> tuple[Array, Array]:
        """In the units that the output is stored in. Anything may stand in a padding lane."""
        numbers, widest = self.band.expected, np.maximum(self.band.below, self.band.above)
        if step := step_of(self.value):
            numbers, widest = to_stored(self.value, numbers), widest / step + 0.5
        flat = (
            np.broadcast_to(array, self.actual.shape).astype(float).ravel() for array in (numbers, widest)
        )
        return np.append(next(flat), 0)[indices], np.append(next(flat), np.inf)[indices]


def _layouts(shape: tuple[int, ...], sliced: bool) -> Iterator[Array]:
    """For each element of the memory, its place in the tensor, or −1."""
    places = np.arange(np.prod(shape, dtype=int))
    if not sliced:
        yield places
        return
    *pixels, channels = bhwc(shape)
    grid = places.reshape(pixels[0], -1, pixels[2], channels)
    slices = np.pad(grid, [(0, 0)] * 3 + [(0, -channels % 4)], constant_values=-1)
    slices = slices.reshape(*grid.shape[:3], -1, 4)
    for order in dict.fromkeys(tuple(axis for axis in each if slices.shape[axis] > 1) for each in _ORDERS):
        yield slices.transpose(*order, *(axis for axis in range(5) if axis not in order)).ravel()
