"""What the GL views of a tensor give. Each can stand for its GL name, and raises once it has ended."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import TypeVar

from ..errors import ClosedError, MisuseError
from ..gl import Buffer, Fence, GlContext, NativeFence, SharedBuffer, Texture
from ..gl.sync import WAIT_LIMIT, GlObject, Sync
from ..gl.sync_file import FdSync
from ..model.graph import Array
from .layout import TextureLayout

_ViewT = TypeVar("_ViewT", bound="_View")
_OnHost = Callable[[bool], AbstractContextManager[Array]]  # lends the memory, to write or to read


class _View:
    """Orders the commands that `gl` is given inside the `with` block against all other accesses."""

    def __init__(self, target: GlObject, gl: GlContext, write: bool) -> None:
        self._target, self.gl, self.write, self._ended = target, gl, write, False

    @property
    def name(self) -> int:
        self._check_open()
        return self._target.name

    def __index__(self) -> int:
        return self.name

    @property
    def _as_parameter_(self) -> int:
        return self.name

    def _check_open(self) -> None:
        if self._ended:
            raise ClosedError("this view has ended: use it inside its `with` block")

    def _begin(self) -> None:
        self.gl.native.call(self._target.begin_access, self.gl.native, self.write)

    def _end(self) -> None:
        if not (self.gl.closed or self._target.closed):
            self.gl.native.call(self._target.end_access, self.gl.native, self.write)

    def __enter__(self: _ViewT) -> _ViewT:
        self._begin()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended = True
        self._end()


class SsboView(_View):
    """The elements lie densely in the first `nbytes` of the buffer."""

    def __init__(self, buffer: Buffer, nbytes: int, gl: GlContext, write: bool) -> None:
        super().__init__(buffer, gl, write)
        self.buffer, self.nbytes = buffer, nbytes


class TextureView(_View):
    """An RGBA32F texture whose pixels hold four channels each, in BHWC order."""

    def __init__(self, texture: Texture, layout: TextureLayout, gl: GlContext, write: bool) -> None:
        super().__init__(texture, gl, write)
        self.width, self.height, self.layout = layout.width, layout.height, layout.kind


class SharedView(_View):
    """One allocation, as `array` for the CPU, as `name` for GL and as `handle` for other devices.

    Opening it doesn't block: `array` waits for the last write, and GL waits for it on the GPU.
    """

    def __init__(self, buffer: SharedBuffer, on_host: _OnHost, gl: GlContext, write: bool) -> None:
        super().__init__(buffer, gl, write)
        self._buffer, self._on_host, self.nbytes = buffer, on_host, buffer.nbytes
        self._earlier = self._buffer.block.order.pending(write)
        self._array: Array | None = None
        self._writers: list[Sync] = []
        self._used_by_gl = False
        self._stack = ExitStack()

    def __enter__(self) -> SharedView:
        self._buffer.wait_for_readers(self.write)
        return self

    @property
    def array(self) -> Array:
        self._check_open()
        if self._array is None:
            if self._used_by_gl:
                self._end()
            self._array = self._stack.enter_context(self._on_host(self.write))
        return self._array

    @property
    def name(self) -> int:
        self._check_open()
        if not self._used_by_gl:
            self._begin()
            self._used_by_gl = True
        return self._buffer.name

    @property
    def handle(self) -> int | None:
        """The AHardwareBuffer on Android, else None. Call `wait`, or wait for `fence_fd`, before using it."""
        self._check_open()
        return self._buffer.block.handle

    @property
    def ready(self) -> bool:
        """Whether the last write has finished, and for a write view GL's reads too."""
        self._check_open()
        return all(sync.reached(0, self.gl.native) for sync in self._earlier)

    def wait(self, timeout: float = WAIT_LIMIT) -> None:
        """Blocks until `ready`."""
        self._check_open()
        for sync in self._earlier:
            sync.wait(timeout, self.gl.native)

    @property
    def fence_fd(self) -> int:
        """A descriptor, valid inside the view, that signals `ready`; or −1 for ready now.

        Fences that have no descriptor, as GL's on Linux, are waited for here.
        """
        self._check_open()
        last = next((sync for sync in reversed(self._earlier) if isinstance(sync, FdSync)), None)
        for sync in self._earlier:
            if sync is not last:
                sync.wait(WAIT_LIMIT, self.gl.native)
        return -1 if last is None else last.raw

    def set_write_finished(self, fence: Fence | int) -> None:
        """For a write that goes on after the view: later accesses wait for this fence or descriptor.

        The caller may close either at once.
        """
        self._check_open()
        if not self.write:
            raise MisuseError("a read view takes no write-finished fence: use shared_write()")
        self._writers.append((NativeFence(fence) if isinstance(fence, int) else fence).sync)

    def set_read_finished(self, finished: Callable[[bool], bool]) -> None:
        """For a read that goes on after the view: the memory is not written or reused until it is over.

        `finished(False)` tells whether it is, and `finished(True)` must wait for it.
        """
        self._check_open()
        if self.write:
            raise MisuseError("a write view takes no read-finished callback: use shared_read()")
        self._stack.callback(self._buffer.add_reader, finished)

    def on_release(self, callback: Callable[[], object]) -> None:
        """Calls `callback` once, when the tensor has gone and all reads and writes have finished."""
        self._check_open()
        self._buffer.on_release(callback)

    def __exit__(self, *exception: object) -> None:
        self._ended, self._array, self._earlier = True, None, ()
        try:
            self._stack.close()
            if self._used_by_gl:
                self._end()
        finally:
            while self._writers:
                self._buffer.add_writer(self._writers.pop())
