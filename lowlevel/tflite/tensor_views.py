"""NumPy views of an interpreter's inputs and outputs, which know when TFLite has moved the memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from ...bindings import tflite as c
from ..errors import UnsupportedError
from ..model.graph import Array
from ..poison import poison_for


def view_of(address: int) -> Array:
    """The memory of the TfLiteTensor at `address`. It is valid until TFLite moves it."""
    tensor = c.TfLiteTensor.from_address(address)
    dtype = c.TYPE_NAMES.get(tensor.type)
    if dtype is None:
        raise UnsupportedError(f"{tensor.name!r} is not a numeric tensor")
    shape = tensor.dims[1 : 1 + tensor.dims[0]] if tensor.dims else []
    if not tensor.data or tensor.bytes < math.prod(shape) * np.dtype(dtype).itemsize:
        return np.full(shape, poison_for(dtype), dtype)  # empty, unused, or not sized before the first run
    return np.ndarray(shape, dtype, memoryview((ctypes.c_byte * tensor.bytes).from_address(tensor.data)))


class Placement:
    """Where some tensors of a subgraph lie, by TFLite's own records.

    When a shape depends on data, TFLite lays out its memory anew in the middle of a run, inputs included.
    Any kernel can cause that, so it has to be asked after each run. While `table.value` equals `table_then`
    and `records` equals `records_then`, nothing has moved; that test takes under 0.1 µs.
    """

    def __init__(self, context: int, tensors: Sequence[int]) -> None:
        # The records lie in one table, which itself moves when a kernel adds tensors.
        self.table = ctypes.c_void_p.from_address(context + c.TfLiteContext.tensors.offset)
        self.table_then = self.table.value
        self._tensors = [c.TfLiteTensor.from_address(address) for address in tensors]
        self._places = self._read_places()
        size = max(tensors) + ctypes.sizeof(c.TfLiteTensor) - min(tensors) if tensors else 0
        self.records = memoryview((ctypes.c_char * size).from_address(min(tensors, default=context)))
        self.records_then = bytearray(self.records)
        if any(tensor.allocation_type == c.kTfLiteDynamic for tensor in self._tensors):
            self._distrust()

    def moved(self) -> bool:
        """Once true it stays so: what has moved may come back to its old address in another shape."""
        if self.table.value == self.table_then and self._read_places() == self._places:
            self.records_then[:] = self.records  # only the records of other tensors have changed
            return False
        self._distrust()
        return True

    def _distrust(self) -> None:
        self.table_then = -1

    def _read_places(self) -> list[tuple[int | None, bytes, int]]:
        return [(tensor.data, bytes(tensor.dims), tensor.bytes) for tensor in self._tensors]
