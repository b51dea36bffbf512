"""A tensor's elements in an SSBO or in shared memory, and the choice of context for a view."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np

from ...bindings.egl import Egl
from ..errors import UsageError, WrongContextError
from ..gl import Buffer, GlContext, SharedBuffer
from ..gl.block import Block
from ..gl.buffer import check_shared
from ..gl.context import checked_context
from ..gl.native import Native
from ..model.graph import Array, Shape
from .storage import Storage, lent
from .views import SharedView, SsboView


def choose_context(home: GlContext | None, given: GlContext | None, kind: str) -> GlContext:
    """The context whose commands will use a view of a tensor that lives on `home`."""
    in_use = Native.in_use()
    chosen: GlContext | None = given or (in_use.handle() if in_use else None)
    if home is None:
        if chosen is None:
            raise UsageError(f"{kind} views need a GL context: create the tensor with gl=GlContext()")
        home = chosen
    checked_context(home)
    if chosen is None:
        current = Egl.get().eglGetCurrentContext()
        if current is not None and Native.find(current) is None:
            raise WrongContextError(
                "a GL context that liteprobe doesn't know is current, and the tensor isn't on it: "
                "create the tensor with gl=GlContext.adopt(), or open the view inside gl.run"
            )
        return home
    check_shared(checked_context(chosen), home, "this tensor")
    return chosen


class SsboStorage(Storage):
    kind = "ssbo"
    _lent = False  # whether `buffer` is the caller's own handle

    def __init__(self, buffer: Buffer, nbytes: int) -> None:
        self.buffer, self.nbytes = buffer, nbytes

    @classmethod
    def borrow(cls, gl: GlContext, name: SupportsIndex, nbytes: int, stated: int | None) -> SsboStorage:
        storage = cls(Buffer.borrowed(gl, name, nbytes, "the tensor", stated), nbytes)
        storage.borrowed, storage._lent = True, storage.buffer is name
        return storage

    def view(self, kind: str, write: bool, where: Any) -> AbstractContextManager[Any]:
        gl = where or self.buffer.gl.native.nearest().handle()
        return SsboView(self.buffer, self.nbytes, gl, write)

    def upload(self, array: Array) -> None:
        self.buffer.write(array)

    def download(self, array: Array) -> None:
        self.buffer.fetch(array)

    def pull(self, source: Storage) -> bool:
        if not isinstance(source, SsboStorage):
            return False
        self.buffer.copy_from(source.buffer, self.nbytes)
        return True

    def close(self) -> None:
        if not self._lent:
            self.buffer.close()


class ResultStorage(SsboStorage):
    """A pooled SSBO that a runner has filled. Most are only read back, so its handle is made on demand."""

    def __init__(self, gl: GlContext, block: Block) -> None:
        self._gl, self.nbytes = gl, block.nbytes
        self._block: Block | None = block

    @cached_property
    def buffer(self) -> Buffer:  # type: ignore[override]
        self._gl.check_open()
        block, self._block = self._block, None
        assert block is not None
        return Buffer.leased(self._gl, block)

    def download(self, array: Array) -> None:
        native = self._gl.native
        if self._block is None or len(native.group.members) != 1 or native.ended:
            super().download(array)
        else:
            native.call(self._block.download, native, array)

    def close(self) -> None:
        block, self._block = self._block, None
        if block is not None:
            self._gl.pool.give(block)
        elif "buffer" in vars(self):
            super().close()

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._block is not None and not finalizing():
            self._gl.pool.give(self._block)


class SharedStorage(SsboStorage):
    kind = "shared"
    buffer: SharedBuffer

    def __init__(self, buffer: SharedBuffer, dtype: np.dtype[Any], shape: Shape) -> None:
        super().__init__(buffer, buffer.nbytes)
        self._dtype, self._shape = dtype, shape

    def serves(self, kind: str) -> bool:
        # The array of a CPU view may be kept for ever, so it only ever lies in memory that we can keep alive.
        return kind in ("shared", "ssbo") or (kind == "cpu" and self.buffer.block.lasting)

    def view(self, kind: str, write: bool, where: Any) -> AbstractContextManager[Any]:
        if kind == "shared":
            return SharedView(self.buffer, self.on_host, where, write)
        return self.on_host(write) if kind == "cpu" else super().view(kind, write, where)

    @contextmanager
    def on_host(self, write: bool) -> Iterator[Array]:
        with (
            self.buffer.mapped(write) as memory,
            lent(memory.view(self._dtype).reshape(self._shape), write) as array,
        ):
            yield array
