"""Reuses buffers, and remembers which write sites end up needing shared memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import ExitStack

from .block import Block
from .native import Native

_MAX_SITES = 1024  # far more than a program has lines that write tensors; it only bounds the memory


class BufferPool:
    """A context's idle buffers. Past `max_buffers` or `max_bytes`, the longest unused are deleted.

    It takes no lock, since the garbage collector can return a buffer at any point of any thread:
    each step that claims a buffer is one atomic operation on a dictionary.
    """

    def __init__(self, native: Native) -> None:
        self.max_buffers, self.max_bytes = 64, 256 * 2**20
        self.hits = self.misses = 0
        self._native, self._closed = native, False
        self._idle: dict[Block, int] = {}  # to its size, oldest first
        self._busy: dict[Callable[[bool], bool], bool] = {}
        self._shared_sites: dict[Hashable, None] = {}

    def __len__(self) -> int:
        return len(self._idle)

    @property
    def nbytes(self) -> int:
        return sum(self._idle.values())

    def clear(self) -> None:
        """Deletes the idle buffers."""
        self._poll()
        for block in list(self._idle):
            self._evict(block)

    def take(self, key: Hashable) -> Block | None:
        if self._busy:
            self._poll()
        for block in reversed(list(self._idle)):
            if block.key == key and self._idle.pop(block, None) is not None:
                self.hits += 1
                return block
        self.misses += 1
        return None

    def give(self, block: Block) -> None:
        idle = self._idle
        idle[block] = block.nbytes
        while idle and (self._closed or len(idle) > self.max_buffers or sum(idle.values()) > self.max_bytes):
            for oldest in list(idle)[:1]:
                self._evict(oldest)

    def release_when(self, released: Callable[[bool], bool]) -> None:
        """Calls `released(False)` now and then until it is true, and `released(True)` when time is up."""
        if not released(self._closed):
            self._busy[released] = True

    def wants_shared(self, site: Hashable) -> bool:
        return site in self._shared_sites

    def note_shared(self, site: Hashable) -> None:
        self._shared_sites[site] = None
        for oldest in list(self._shared_sites)[:-_MAX_SITES]:
            self._shared_sites.pop(oldest, None)

    def close(self) -> None:
        self._closed = True
        self.clear()

    def _poll(self) -> None:
        with ExitStack() as stack:  # the application's callbacks may raise
            for released in list(self._busy):
                if self._busy.pop(released, False):
                    stack.callback(self.release_when, released)

    def _evict(self, block: Block) -> None:
        if self._idle.pop(block, None) is not None:
            block.destroy(self._native)
