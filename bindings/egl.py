"""EGL 1.4, with the extensions for devices and sync objects."""

from __future__ import annotations

from ctypes import POINTER, c_char_p, c_int32, c_uint, c_uint64, c_void_p

from .loader import Function, Library

EGLBoolean = EGLenum = c_uint
EGLint = c_int32
EGLTime = c_uint64
EGLDisplay = EGLConfig = EGLContext = EGLSurface = EGLDevice = EGLSync = c_void_p

EGL_BAD_ACCESS = 0x3002
EGL_NONE = 0x3038
EGL_VERSION = 0x3054
EGL_EXTENSIONS = 0x3055
EGL_DRAW = 0x3059
EGL_READ = 0x305A
EGL_PLATFORM_DEVICE_EXT = 0x313F
EGL_PLATFORM_GBM_KHR = 0x31D7
EGL_PLATFORM_WAYLAND_KHR = 0x31D8
EGL_PLATFORM_SURFACELESS_MESA = 0x31DD

EGL_OPENGL_ES_API = 0x30A0
EGL_OPENGL_API = 0x30A2
EGL_CONTEXT_CLIENT_TYPE = 0x3097
EGL_CONTEXT_MAJOR_VERSION = 0x3098
EGL_CONTEXT_MINOR_VERSION = 0x30FB
EGL_RENDERABLE_TYPE = 0x3040
EGL_OPENGL_ES3_BIT = 0x00000040
EGL_OPENGL_BIT = 0x0008
EGL_SURFACE_TYPE = 0x3033
EGL_PBUFFER_BIT = 0x0001
EGL_WIDTH = 0x3057
EGL_HEIGHT = 0x3056

EGL_SYNC_FENCE_KHR = 0x30F9
EGL_TIMEOUT_EXPIRED_KHR = 0x30F5
EGL_CONDITION_SATISFIED_KHR = 0x30F6

ERROR_NAMES = {
    0x3001: "EGL_NOT_INITIALIZED",
    0x3002: "EGL_BAD_ACCESS",
    0x3003: "EGL_BAD_ALLOC",
    0x3004: "EGL_BAD_ATTRIBUTE",
    0x3005: "EGL_BAD_CONFIG",
    0x3006: "EGL_BAD_CONTEXT",
    0x3007: "EGL_BAD_CURRENT_SURFACE",
    0x3008: "EGL_BAD_DISPLAY",
    0x3009: "EGL_BAD_MATCH",
    0x300A: "EGL_BAD_NATIVE_PIXMAP",
    0x300B: "EGL_BAD_NATIVE_WINDOW",
    0x300C: "EGL_BAD_PARAMETER",
    0x300D: "EGL_BAD_SURFACE",
    0x300E: "EGL_CONTEXT_LOST",
}


class Egl(Library):
    title = "EGL"
    linux_only = True
    cure = "install the GPU's driver, or Mesa (apt install libegl1 libgles2 libegl-mesa0 libgl1-mesa-dri)"
    sonames = ("libEGL.so.1", "libEGL.so")

    eglGetError = Function(EGLint)
    eglGetProcAddress = Function(c_void_p, c_char_p)
    eglGetDisplay = Function(EGLDisplay, c_void_p)
    eglInitialize = Function(EGLBoolean, EGLDisplay, POINTER(EGLint), POINTER(EGLint))
    eglQueryString = Function(c_char_p, EGLDisplay, EGLint)
    eglBindAPI = Function(EGLBoolean, EGLenum)
    eglQueryAPI = Function(EGLenum)
    eglReleaseThread = Function(EGLBoolean)

    eglChooseConfig = Function(
        EGLBoolean, EGLDisplay, POINTER(EGLint), POINTER(EGLConfig), EGLint, POINTER(EGLint)
    )
    eglCreatePbufferSurface = Function(EGLSurface, EGLDisplay, EGLConfig, POINTER(EGLint))
    eglDestroySurface = Function(EGLBoolean, EGLDisplay, EGLSurface)
    eglCreateContext = Function(EGLContext, EGLDisplay, EGLConfig, EGLContext, POINTER(EGLint))
    eglDestroyContext = Function(EGLBoolean, EGLDisplay, EGLContext)
    eglQueryContext = Function(EGLBoolean, EGLDisplay, EGLContext, EGLint, POINTER(EGLint))
    eglMakeCurrent = Function(EGLBoolean, EGLDisplay, EGLSurface, EGLSurface, EGLContext)
    eglGetCurrentContext = Function(EGLContext)
    eglGetCurrentDisplay = Function(EGLDisplay)
    eglGetCurrentSurface = Function(EGLSurface, EGLint)

    # EGL_EXT_device_enumeration, EGL_EXT_device_query, EGL_EXT_platform_base
    eglQueryDevicesEXT = Function(EGLBoolean, EGLint, POINTER(EGLDevice), POINTER(EGLint))
    eglQueryDeviceStringEXT = Function(c_char_p, EGLDevice, EGLint)
    eglGetPlatformDisplayEXT = Function(EGLDisplay, EGLenum, c_void_p, POINTER(EGLint))

    # EGL_KHR_fence_sync, EGL_KHR_wait_sync
    eglCreateSyncKHR = Function(EGLSync, EGLDisplay, EGLenum, POINTER(EGLint))
    eglDestroySyncKHR = Function(EGLBoolean, EGLDisplay, EGLSync)
    eglClientWaitSyncKHR = Function(EGLint, EGLDisplay, EGLSync, EGLint, EGLTime)
    eglWaitSyncKHR = Function(EGLint, EGLDisplay, EGLSync, EGLint)

    def address(self, symbol: str) -> int | None:
        if symbol == "eglGetProcAddress":
            return self.exported(symbol)
        return self.exported(symbol) or self.eglGetProcAddress(symbol.encode())
