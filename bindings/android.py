"""Android's hardware buffers (API level 26), and the EGL and GL extensions for them and for native fences."""

from __future__ import annotations

from ctypes import POINTER, Structure, c_int, c_int32, c_uint32, c_uint64, c_void_p

from .egl import Egl, EGLBoolean, EGLDisplay, EGLenum, EGLint, EGLSync
from .gles import GLbitfield, GLenum, GLintptr, GLsizeiptr
from .loader import Function, Library

AHARDWAREBUFFER_FORMAT_BLOB = 0x21
AHARDWAREBUFFER_USAGE_CPU_READ_OFTEN = 3
AHARDWAREBUFFER_USAGE_CPU_WRITE_OFTEN = 3 << 4
AHARDWAREBUFFER_USAGE_GPU_DATA_BUFFER = 1 << 24

EGL_SYNC_NATIVE_FENCE_ANDROID = 0x3144
EGL_SYNC_NATIVE_FENCE_FD_ANDROID = 0x3145


class AHardwareBuffer_Desc(Structure):
    _fields_ = [
        ("width", c_uint32),
        ("height", c_uint32),
        ("layers", c_uint32),
        ("format", c_uint32),
        ("usage", c_uint64),
        ("stride", c_uint32),
        ("rfu0", c_uint32),
        ("rfu1", c_uint64),
    ]


class Android(Library):
    title = "Android's hardware buffer library"
    cure = "shared memory needs Android 8.0, GL_EXT_external_buffer and EGL_ANDROID_native_fence_sync"
    variable = "LITEPROBE_ANDROID_LIB"
    sonames = ("libnativewindow.so", "libandroid.so")

    AHardwareBuffer_allocate = Function(c_int, POINTER(AHardwareBuffer_Desc), POINTER(c_void_p))
    AHardwareBuffer_release = Function(None, c_void_p)
    AHardwareBuffer_lock = Function(c_int, c_void_p, c_uint64, c_int32, c_void_p, POINTER(c_void_p))
    AHardwareBuffer_unlock = Function(c_int, c_void_p, POINTER(c_int32))

    # EGL_ANDROID_get_native_client_buffer, GL_EXT_external_buffer
    eglGetNativeClientBufferANDROID = Function(c_void_p, c_void_p)
    glBufferStorageExternalEXT = Function(None, GLenum, GLintptr, GLsizeiptr, c_void_p, GLbitfield)

    # EGL_ANDROID_native_fence_sync
    eglCreateSyncKHR = Function(EGLSync, EGLDisplay, EGLenum, POINTER(EGLint))
    eglDestroySyncKHR = Function(EGLBoolean, EGLDisplay, EGLSync)
    eglWaitSyncKHR = Function(EGLint, EGLDisplay, EGLSync, EGLint)
    eglDupNativeFenceFDANDROID = Function(EGLint, EGLDisplay, EGLSync)

    def address(self, symbol: str) -> int | None:
        return self.exported(symbol) or Egl.get().eglGetProcAddress(symbol.encode())
