"""Points in a stream of work, and the record that orders all accesses to one object by them.

These are freed with their last reference: one point often guards several objects.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

from ...bindings import egl, gles
from ..errors import WaitTimeoutError
from ..fork import GL
from ..handle import Handle
from .api import CheckedEgl, take_error
from .native import Native

WAIT_LIMIT = 60.0  # seconds after which a GPU counts as hung
_SLICE = 0.1  # a wait inside the driver is deaf to Ctrl-C


class Sync:
    native: Native | None = None  # the context whose later commands follow it by themselves
    done = False

    def poll(self, seconds: float, via: Native | None) -> bool:
        """Waits at most that long. `via` is a context to ask through, if one is needed."""
        raise NotImplementedError

    def free(self) -> None:
        raise NotImplementedError

    def reached(self, timeout: float = 0.0, via: Native | None = None) -> bool:
        deadline = time.monotonic() + timeout
        while not self.done:
            self.done = self.poll(min(timeout, _SLICE), via)
            timeout = deadline - time.monotonic()
            if timeout <= 0:
                break
        return self.done

    def wait(self, timeout: float, via: Native | None = None) -> None:
        if not self.reached(timeout, via):
            raise WaitTimeoutError(
                f"a fence was not reached in {timeout:g} s: the work is hung, or needs a longer timeout"
            )

    def hold_back(self, native: Native) -> None:
        """With `native` current: makes its later commands wait, on the GPU where the driver can."""
        self.wait(WAIT_LIMIT, native)

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if "raw" in self.__dict__ and not finalizing():
            self.free()


class GlSync(Sync):
    native: Native

    def __init__(self, native: Native) -> None:
        """With `native` current. Unflushed, the fence might never reach the GPU for others to see."""
        raw = native.raw_api.glFenceSync(gles.GL_SYNC_GPU_COMMANDS_COMPLETE, 0)
        if not raw:
            raise take_error("glFenceSync", native.raw_api.glGetError())
        self.native, self.raw = native, raw
        native.raw_api.glFlush()

    def poll(self, seconds: float, via: Native | None) -> bool:
        if self.native.ended:
            return True
        if via is None or via.group is not self.native.group:
            via = self.native.nearest()
        status = via.call(via.api.glClientWaitSync, self.raw, 0, int(seconds * 1e9))
        return bool(status != gles.GL_TIMEOUT_EXPIRED)

    def hold_back(self, native: Native) -> None:
        if native.group is not self.native.group:
            self.wait(WAIT_LIMIT)
        elif not self.native.ended:
            native.api.glWaitSync(self.raw, 0, gles.GL_TIMEOUT_IGNORED)

    def free(self) -> None:
        self.native.post(self.native.raw_api.glDeleteSync, self.raw, wake=False)


class EglSync(Sync):
    def __init__(self, display: int, raw: int) -> None:
        self.display, self.raw = display, raw

    def poll(self, seconds: float, via: Native | None) -> bool:
        status = CheckedEgl.get().eglClientWaitSyncKHR(self.display, self.raw, 0, int(seconds * 1e9))
        return bool(status == egl.EGL_CONDITION_SATISFIED_KHR)

    def hold_back(self, native: Native) -> None:
        if (
            native.current.display == self.display
            and "EGL_KHR_wait_sync" in native.group.device.egl_extensions
        ):
            CheckedEgl.get().eglWaitSyncKHR(self.display, self.raw, 0)
        else:
            self.wait(WAIT_LIMIT)

    def free(self) -> None:
        if not GL.inherited:
            egl.Egl.get().eglDestroySyncKHR(self.display, self.raw)


class Order:
    """The last write to an object and the reads since. A read follows the write; a write follows all."""

    __slots__ = ("reads", "writes")

    def __init__(self) -> None:
        self.writes: tuple[Sync, ...] = ()
        self.reads: dict[Native, Sync] = {}

    def pending(self, write: bool) -> tuple[Sync, ...]:
        return (*self.writes, *self.reads.values()) if write and self.reads else self.writes

    def before(self, native: Native, write: bool) -> None:
        """With `native` current, ahead of its commands on the object."""
        for sync in self.pending(write) if self.reads else self.writes:
            if sync.native is not native and not sync.done:
                sync.hold_back(native)

    def before_host(self, native: Native, write: bool) -> None:
        for sync in self.pending(write):
            if not sync.done:
                sync.wait(WAIT_LIMIT, native)

    def after(self, native: Native, write: bool, sync: Sync) -> None:
        if write:
            self.writes, self.reads = (sync,), {}
        else:
            self.reads[native] = sync


class GlObject(Handle):
    """A buffer or a texture. It stands for its GL name, and its accesses follow `order`."""

    order: Order
    mark: Callable[[Native], Sync] = GlSync

    @property
    def name(self) -> int:
        name: int = self.raw
        return name

    def __index__(self) -> int:
        return self.name

    def begin_access(self, native: Native, write: bool) -> None:
        """With `native` current: its next commands will find the object ready."""
        self.check_open()
        self.order.before(native, write)

    def end_access(self, native: Native, write: bool) -> None:
        """With `native` current: what it has done to the object, also in shaders, precedes later accesses."""
        native.raw_api.glMemoryBarrier(gles.GL_ALL_BARRIER_BITS)
        self.order.after(native, write, self.mark(native))
