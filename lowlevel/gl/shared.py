"""A buffer that the CPU and GL both see, with no copy between them."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from ..errors import WaitTimeoutError
from ..model.graph import Array
from .android import HardwareBlock
from .block import SharedBlock
from .buffer import Buffer, checked_size
from .context import GlContext
from .native import Native
from .pool import BufferPool
from .sync import WAIT_LIMIT, Sync
from .sync_file import on_android


class _Lease:
    """Keeps a block out of the pool while its buffer or any array on its memory is alive."""

    def __init__(self, pool: BufferPool, block: SharedBlock) -> None:
        self.pool, self.block = pool, block

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not finalizing():
            self.pool.give(self.block)


class _Users:
    """Those outside GL who still use the memory after their view has ended."""

    def __init__(self, lease: _Lease) -> None:
        self.lease: _Lease | None = lease
        self.writers: list[Sync] = []
        self.readers: list[Callable[[bool], bool]] = []
        self.on_release: list[Callable[[], object]] = []

    def finished_reading(self, wait: bool) -> bool:
        self.readers = [finished for finished in self.readers if not finished(wait)]
        return not self.readers

    def release(self, wait: bool) -> bool:
        writing = [sync for sync in self.writers if not sync.reached(WAIT_LIMIT if wait else 0)]
        if (not self.finished_reading(wait) or writing) and not wait:
            return False
        with ExitStack() as stack:
            for callback in reversed(self.on_release):
                stack.callback(callback)
        self.lease = None
        return True


class SharedBuffer(Buffer):
    """A persistently mapped SSBO, or on Android an AHardwareBuffer. It always comes from `gl.pool`."""

    block: SharedBlock

    def __init__(self, gl: GlContext, nbytes: int, alignment: int = 0) -> None:
        gl.check_open()
        pool, near = gl.pool, gl.native.nearest()
        block = pool.take(("shared", nbytes, alignment))
        if not isinstance(block, SharedBlock):
            kind = HardwareBlock if on_android() else SharedBlock
            block = near.call(kind, near, checked_size(nbytes), alignment)
        users = self._users = _Users(_Lease(pool, block))
        self._hold(gl, block, lambda name: pool.release_when(users.release))

    @contextmanager
    def mapped(self, write: bool = False) -> Iterator[Array]:
        """Waits for the GPU, and gives the bytes in place. They are not reused while the array lives."""
        self.check_open()
        self.wait_for_readers(write)
        self.block.order.before_host(self.gl.native.nearest(), write)
        with self.block.locked(write) as address:
            memory = (ctypes.c_ubyte * self.nbytes).from_address(address)
            vars(memory)["lease"] = self._users.lease
            yield np.frombuffer(memoryview(memory) if write else memoryview(memory).toreadonly(), np.uint8)

    def write(self, array: Array, offset: int = 0) -> None:
        data = np.asarray(array, order="C").reshape(-1).view(np.uint8)
        self._check_range(offset, data.size)
        with self.mapped(write=True) as memory:
            memory[offset : offset + data.size] = data

    def begin_access(self, native: Native, write: bool) -> None:
        self.wait_for_readers(write)
        super().begin_access(native, write)

    def add_writer(self, sync: Sync) -> None:
        """Later accesses wait for `sync`."""
        self._users.writers = [*(other for other in self._users.writers if not other.done), sync]
        self.block.order.writes += (sync,)

    def add_reader(self, finished: Callable[[bool], bool]) -> None:
        self._users.finished_reading(False)
        self._users.readers.append(finished)

    def on_release(self, callback: Callable[[], object]) -> None:
        self._users.on_release.append(callback)

    def fetch(self, array: Array, offset: int = 0) -> None:
        with self.mapped() as memory:
            array.reshape(-1).view(np.uint8)[...] = memory[offset : offset + array.nbytes]

    def wait_for_readers(self, write: bool) -> None:
        if write and self._users.readers and not self._users.finished_reading(True):
            raise WaitTimeoutError(
                "a reader of this shared memory has not finished: "
                "its callback must wait when it is called with True, and then return True"
            )
