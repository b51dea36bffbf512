"""Shared memory on Android: an AHardwareBuffer behind a GL buffer, guarded by native fence descriptors."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from ...bindings import android as c
from ...bindings.gles import GL_DYNAMIC_STORAGE_BIT_EXT
from ..errors import DriverError, UnsupportedError
from .api import egl_error
from .block import PERSISTENT, WRITE, SharedBlock, new_buffer
from .native import Native
from .sync_file import export_fence

_CPU_READ, _CPU_WRITE = c.AHARDWAREBUFFER_USAGE_CPU_READ_OFTEN, c.AHARDWAREBUFFER_USAGE_CPU_WRITE_OFTEN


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
