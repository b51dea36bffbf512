"""Fences: GL's, EGL's, and file descriptors."""

from __future__ import annotations

import os
from typing import Any

from ...bindings import egl
from ..errors import UnavailableError, UsageError
from ..handle import Handle
from .api import CheckedEgl
from .context import GlContext
from .sync import WAIT_LIMIT, EglSync, GlSync, Sync
from .sync_file import FdSync


class Fence(Handle):
    """Marks all that a context has been asked to do so far, and sends that work on its way."""

    def __init__(self, gl: GlContext) -> None:
        self._hold(gl.native.call(GlSync, gl.native), gl)

    def _hold(self, sync: Any, *parents: Handle) -> None:
        held = self._held = [sync]
        super().__init__(sync.raw, lambda raw: held.clear(), parents)

    @property
    def sync(self) -> Sync:
        self.check_open()
        held: Sync = self._held[0]
        return held

    @property
    def signalled(self) -> bool:
        return self.sync.reached()

    def wait(self, timeout: float = WAIT_LIMIT) -> None:
        """Blocks until the work is done. Raises `WaitTimeoutError` after `timeout` seconds."""
        if not timeout >= 0:
            raise UsageError(f"timeout must be a number of seconds, not {timeout!r}")
        self.sync.wait(timeout)

    def wait_on_gpu(self, gl: GlContext) -> None:
        """Makes the later commands of `gl` wait. This returns at once where the driver can queue the wait."""
        gl.native.call(self.sync.hold_back, gl.native)


class EglFence(Fence):
    """A fence that any thread can wait for without a context, and that OpenCL can import."""

    def __init__(self, gl: GlContext) -> None:
        def insert() -> EglSync:
            sync = EglSync(
                gl.display, CheckedEgl.get().eglCreateSyncKHR(gl.display, egl.EGL_SYNC_FENCE_KHR, None)
            )
            gl.api.glFlush()
            return sync

        if not gl.has("EGL_KHR_fence_sync"):
            raise UnavailableError(f"{gl.device.renderer} lacks EGL_KHR_fence_sync: use a Fence")
        self._hold(gl.native.call(insert), gl)


class NativeFence(Fence):
    """A duplicate of a file descriptor that becomes readable when some work is done, such as a sync file."""

    def __init__(self, descriptor: int) -> None:
        try:
            self._hold(FdSync(os.dup(descriptor)))
        except OSError as error:
            raise UsageError(f"{descriptor} can't be used as a fence descriptor: {error.strerror}") from None
