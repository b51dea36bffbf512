"""What a `Tensor` asks of each place that can hold its elements, and the simplest such place."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar

import numpy as np

from ..model.graph import Array, Shape
from ..sizes import round_up


class Storage:
    """One copy of a tensor's elements, dense and in row-major order unless it is a texture.

    The tensor holds its lock around every call. A storage orders its own accesses: each call sees
    what earlier calls and views wrote, on whichever queue. It doesn't refer to its tensor, and it
    frees itself when it is dropped without `close`.
    """

    kind: ClassVar[str]  # cpu, ssbo, texture, shared or cl
    borrowed = False  # the caller's own memory, which the tensor never replaces

    def serves(self, kind: str) -> bool:
        """Whether views of `kind` can look straight at this memory."""
        return kind == self.kind

    def view(self, kind: str, write: bool, where: Any) -> AbstractContextManager[Any]:
        """What `with tensor.<kind>_read()` or `_write()` gives. `where` is its argument, or None."""
        raise NotImplementedError

    def upload(self, array: Array) -> None:
        """Copies from a contiguous host array, which the caller may change as soon as this returns."""
        raise NotImplementedError

    def download(self, array: Array) -> None:
        """Copies into a contiguous host array, and waits for it."""
        raise NotImplementedError

    def pull(self, source: Storage) -> bool:
        """Copies from `source` by a route of this storage's own. False leaves it to the tensor.

        When `source.kind` is ssbo or shared, `source.view("ssbo", False, None)` gives an `SsboView`.
        """
        return False

    def push(self, target: Storage) -> bool:
        """Like `pull`, in the other direction."""
        return False

    def close(self) -> None:
        """Frees the memory unless it is borrowed."""


class HostStorage(Storage):
    """Memory that NumPy owns, so an array that is kept stays safe to touch."""

    kind = "cpu"

    def __init__(self, array: Array, borrowed: bool) -> None:
        self.array, self.borrowed = array, borrowed

    @classmethod
    def allocate(cls, dtype: np.dtype[Any], shape: Shape, nbytes: int, alignment: int) -> HostStorage:
        if not alignment:
            return cls(np.zeros(shape, dtype), False)
        block = np.zeros(round_up(nbytes, alignment) + alignment, np.uint8)
        start = -block.ctypes.data % alignment
        return cls(block[start : start + nbytes].view(dtype).reshape(shape), False)

    def view(self, kind: str, write: bool, where: Any) -> AbstractContextManager[Array]:
        return lent(self.array, write)

    def upload(self, array: Array) -> None:
        np.copyto(self.array, array)

    def download(self, array: Array) -> None:
        np.copyto(array, self.array)

    def pull(self, source: Storage) -> bool:
        if self.array.flags.c_contiguous:
            source.download(self.array)
        else:
            dense = np.empty(self.array.shape, self.array.dtype)
            source.download(dense)
            self.upload(dense)
        return True

    def push(self, target: Storage) -> bool:
        target.upload(np.asarray(self.array, order="C"))
        return True


@contextmanager
def lent(array: Array, write: bool) -> Iterator[Array]:
    """A window on `array` that is writable only inside a write view: a later write would go unnoticed."""
    window = array.view()
    window.flags.writeable = write
    try:
        yield window
    finally:
        window.flags.writeable = False
