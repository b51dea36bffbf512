"""Shader storage buffers."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, SupportsIndex, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ...bindings import gles as c
from ..errors import MisuseError, UsageError, WrongContextError
from ..model.graph import Array
from ..sizes import misfit
from .block import READ, Block
from .context import GlContext
from .native import Native
from .sync import GlObject

_T = TypeVar("_T")


class Buffer(GlObject):
    """An SSBO. Its own methods are fenced against each other, whichever shared context they run on.

    A `pooled` one comes from `gl.pool` with whatever it last held, and returns there when closed.
    """

    def __init__(self, gl: GlContext, nbytes: int, *, pooled: bool = False) -> None:
        gl.check_open()
        native, near, size = gl.native, gl.native.nearest(), checked_size(nbytes)
        block = (gl.pool.take(size) if pooled else None) or near.call(Block.allocate, near, size)
        if pooled:
            self._lease(gl, block)
        else:
            self._hold(gl, block, lambda name: block.destroy(native))

    @staticmethod
    def leased(gl: GlContext, block: Block) -> Buffer:
        """A handle for what was taken from `gl.pool`."""
        buffer = Buffer.__new__(Buffer)
        buffer._lease(gl, block)
        return buffer

    @staticmethod
    def wrap(gl: GlContext, name: SupportsIndex) -> Buffer:
        """The application's buffer, which is never deleted. Commands given so far count as its last write."""
        gl.check_open()
        near = gl.native.nearest()
        buffer = Buffer.__new__(Buffer)
        buffer._hold(gl, near.call(Block.borrow, near, checked_name(name)), None)
        near.call(buffer.end_access, near, True)
        return buffer

    @staticmethod
    def borrowed(
        gl: GlContext, ssbo: SupportsIndex, nbytes: int, user: str, stated: int | None = None
    ) -> Buffer:
        """`ssbo` itself if it is a `Buffer`, else its name wrapped; checked to fit `user`."""
        buffer = ssbo if isinstance(ssbo, Buffer) else Buffer.wrap(gl, ssbo)
        check_shared(gl, buffer.gl, f"SSBO {buffer.name}")
        if advice := misfit(buffer.nbytes, nbytes, stated):
            name, size = buffer.name, buffer.nbytes
            del buffer  # the traceback would keep it open
            raise UsageError(f"SSBO {name} has {size:,} bytes, and {user} needs {nbytes:,}: {advice}")
        return buffer

    def _lease(self, gl: GlContext, block: Block) -> None:
        pool = gl.pool
        self._hold(gl, block, lambda name: pool.give(block))

    def _hold(self, gl: GlContext, block: Block, free: Callable[[int], object] | None) -> None:
        self.gl, self.block, self.nbytes = gl, block, block.nbytes
        self.order, self.mark = block.order, block.mark
        super().__init__(block.name, free, (gl,))

    def write(self, array: Array, offset: int = 0) -> None:
        dense = np.asarray(array, order="C")
        self._check_range(offset, dense.nbytes)
        self._on_gl(self._upload, dense, offset)

    def read_into(self, array: Array, offset: int = 0) -> None:
        """Waits for the GPU, and fills `array`."""
        flags = array.flags
        if not (flags.c_contiguous and flags.writeable) or array.dtype.hasobject:
            raise UsageError("read into a writable, contiguous array of numbers")
        self._check_range(offset, array.nbytes)
        self.fetch(array, offset)

    def read(self, dtype: DTypeLike = np.uint8) -> Array:
        """A flat copy of the whole buffer."""
        array = np.empty(self.nbytes // np.dtype(dtype).itemsize, dtype)
        self.read_into(array)
        return array

    def copy_from(
        self, source: Buffer, nbytes: int | None = None, offset: int = 0, source_offset: int = 0
    ) -> None:
        """Copies on the GPU; by default all of `source`."""
        nbytes = source.nbytes - source_offset if nbytes is None else nbytes
        check_shared(self.gl, source.gl, "the source buffer")
        source._check_range(source_offset, nbytes)
        self._check_range(offset, nbytes)
        self._on_gl(self._copy, source, nbytes, offset, source_offset)

    @contextmanager
    def mapped(self, write: bool = False) -> Iterator[Array]:
        """The buffer's bytes, in place. The array is the driver's memory: never keep it past the block."""
        self.check_open()
        if not self.nbytes:
            yield np.empty(0, np.uint8)
            return
        near = self.gl.native.nearest()
        address = near.call(self._map, near, write)
        try:
            array = np.ctypeslib.as_array((ctypes.c_ubyte * self.nbytes).from_address(address))
            array.flags.writeable = write
            yield array
        finally:
            near.call(self._unmap, near, write)

    def _on_gl(self, function: Callable[..., _T], *arguments: Any) -> _T:
        near = self.gl.native.nearest()
        return near.call(function, near, *arguments)

    def _check_range(self, offset: int, nbytes: int) -> None:
        self.check_open()
        if offset < 0 or nbytes < 0 or offset + nbytes > self.nbytes:
            raise UsageError(f"{nbytes:,} bytes at offset {offset:,} don't fit a buffer of {self.nbytes:,}")

    def _upload(self, native: Native, array: Array, offset: int) -> None:
        self.begin_access(native, True)
        self.block.upload(native, array, offset)
        native.check("glBufferSubData")
        self.end_access(native, True)

    def fetch(self, array: Array, offset: int = 0) -> None:
        """`read_into` for a caller that knows the array to be right."""
        self.check_open()
        near = self.gl.native.nearest()
        near.call(self.block.download, near, array, offset)

    def _copy(self, native: Native, source: Buffer, nbytes: int, offset: int, source_offset: int) -> None:
        source.begin_access(native, False)
        self.begin_access(native, True)
        self.block.copy_from(native, source.name, nbytes, offset, source_offset)
        native.check("glCopyBufferSubData")
        source.end_access(native, False)
        self.end_access(native, True)

    def _map(self, native: Native, write: bool) -> int:
        self.block.order.before_host(native, write)
        native.api.glBindBuffer(READ, self.name)
        access = c.GL_MAP_READ_BIT | (c.GL_MAP_WRITE_BIT if write else 0)
        address: int = native.api.glMapBufferRange(READ, 0, self.nbytes, access)
        counts = native.group.transfers
        if write:
            counts.uploads += 1
            counts.uploaded_bytes += self.nbytes
        else:
            counts.downloads += 1
            counts.downloaded_bytes += self.nbytes
        return address

    def _unmap(self, native: Native, write: bool) -> None:
        if self.closed:
            raise MisuseError("the buffer was closed while it was mapped: leave the `with` block first")
        native.api.glBindBuffer(READ, self.name)
        native.api.glUnmapBuffer(READ)
        if write:
            self.end_access(native, True)


def checked_size(nbytes: int) -> int:
    if not isinstance(nbytes, int | np.integer) or not 0 <= nbytes < 2**62:
        raise UsageError(f"a buffer's size is a whole number of bytes, not {nbytes!r}")
    return int(nbytes)


def checked_name(name: Any) -> int:
    try:
        return operator.index(name)
    except TypeError:
        raise UsageError(f"an SSBO is given by its GL name, a number, not {type(name).__name__}") from None


def check_shared(gl: GlContext, other: GlContext, what: str) -> None:
    if not gl.shares_with(other):
        raise WrongContextError(
            f"{what} belongs to an unrelated GL context: "
            "use one context, or create the second with GlContext(share=first)"
        )
