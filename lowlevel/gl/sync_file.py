"""Fences that are file descriptors. On Android, GL makes them and waits for them on the GPU."""

from __future__ import annotations

import os
import select
import sys

from ...bindings import android as c
from ..errors import UnavailableError
from .api import attributes, egl_error
from .native import Native
from .sync import WAIT_LIMIT, Sync


def on_android() -> bool:
    return hasattr(sys, "getandroidapilevel") or bool(os.environ.get(c.Android.variable))


class FdSync(Sync):
    """Owns a file descriptor that becomes readable when the work is done, as a sync file does."""

    def __init__(self, descriptor: int, native: Native | None = None) -> None:
        self.raw, self.native = descriptor, native

    def poll(self, seconds: float, via: Native | None) -> bool:
        if sys.platform == "win32":
            raise UnavailableError("Windows has no sync files")
        watcher = select.poll()
        watcher.register(self.raw, select.POLLIN)
        return bool(watcher.poll(seconds * 1000))

    def hold_back(self, native: Native) -> None:
        if on_android():
            _wait_on_gpu(native, self.raw)
        else:
            self.wait(WAIT_LIMIT)

    def free(self) -> None:
        os.close(self.raw)


def export_fence(native: Native) -> Sync:
    """With `native` current: a descriptor for all that it has been asked to do."""
    api, display = c.Android.get(), native.current.display
    sync = api.eglCreateSyncKHR(display, c.EGL_SYNC_NATIVE_FENCE_ANDROID, None)
    if not sync:
        raise egl_error("eglCreateSyncKHR")
    try:
        native.api.glFlush()  # the descriptor exists only after a flush
        descriptor = api.eglDupNativeFenceFDANDROID(display, sync)
        if descriptor < 0:
            raise egl_error("eglDupNativeFenceFDANDROID")
    finally:
        api.eglDestroySyncKHR(display, sync)
    return FdSync(descriptor, native)


def _wait_on_gpu(native: Native, descriptor: int) -> None:
    """With `native` current: makes its later commands wait for a descriptor."""
    api, display, given = c.Android.get(), native.current.display, os.dup(descriptor)
    wanted = attributes(c.EGL_SYNC_NATIVE_FENCE_FD_ANDROID, given)
    sync = api.eglCreateSyncKHR(display, c.EGL_SYNC_NATIVE_FENCE_ANDROID, wanted)
    if not sync:
        os.close(given)  # EGL takes it over only on success
        raise egl_error("eglCreateSyncKHR")
    try:
        if not api.eglWaitSyncKHR(display, sync, 0):
            raise egl_error("eglWaitSyncKHR")
    finally:
        api.eglDestroySyncKHR(display, sync)
