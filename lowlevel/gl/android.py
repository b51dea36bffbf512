"""Shared memory on Android: an AHardwareBuffer behind a GL buffer, guarded by native fence descriptors."""

from __future__ import annotations

import ctypes
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ...bindings import android as c
from ...bindings.gles import GL_DYNAMIC_STORAGE_BIT_EXT
from ..errors import DriverError, UnsupportedError
from .api import attributes, egl_error
from .block import PERSISTENT, WRITE, SharedBlock, new_buffer
from .sync import FdSync, Sync

if TYPE_CHECKING:
    from .native import Native

_CPU_READ, _CPU_WRITE = c.AHARDWAREBUFFER_USAGE_CPU_READ_OFTEN, c.AHARDWAREBUFFER_USAGE_CPU_WRITE_OFTEN


def enabled() -> bool:
    return hasattr(sys, "getandroidapilevel") or bool(os.environ.get(c.Android.variable))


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


def hold_back(native: Native, descriptor: int) -> None:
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


class HardwareBlock(SharedBlock):
    mark = staticmethod(export_fence)

    def _create(self, native: Native, size: int, alignment: int) -> int:
        if size >= 2**32:
            raise UnsupportedError(f"a hardware buffer holds less than 4 GiB, not {size:,} bytes")
        api = self._api = c.Android.get()
        usage = _CPU_READ | _CPU_WRITE | c.AHARDWAREBUFFER_USAGE_GPU_DATA_BUFFER
        handle = ctypes.c_void_p()
        description = c.AHardwareBuffer_Desc(size, 1, 1, c.AHARDWAREBUFFER_FORMAT_BLOB, usage)
        _check("AHardwareBuffer_allocate", api.AHardwareBuffer_allocate(description, handle))
        self.handle = handle.value
        # GL holds a reference of its own, so the two can go in either order.
        weakref.finalize(self, api.AHardwareBuffer_release, handle).atexit = False
        client_buffer = api.eglGetNativeClientBufferANDROID(handle)
        if not client_buffer:
            raise egl_error("eglGetNativeClientBufferANDROID")
        with new_buffer(native) as name:
            api.glBufferStorageExternalEXT(
                WRITE, 0, size, client_buffer, PERSISTENT | GL_DYNAMIC_STORAGE_BIT_EXT
            )
            native.check("glBufferStorageExternalEXT")
        return name

    @contextmanager
    def locked(self, write: bool) -> Iterator[int]:
        # The caller has waited for the fences, with a time limit that the lock's own wait lacks.
        address, usage = ctypes.c_void_p(), _CPU_READ | (_CPU_WRITE if write else 0)
        _check("AHardwareBuffer_lock", self._api.AHardwareBuffer_lock(self.handle, usage, -1, None, address))
        try:
            yield address.value or 0
        finally:
            _check("AHardwareBuffer_unlock", self._api.AHardwareBuffer_unlock(self.handle, None))


def _check(call: str, status: int) -> None:
    if status:
        raise DriverError(f"{call} failed: {os.strerror(abs(status))} ({status})")
