"""EGL and GL with one status check for all calls."""

from __future__ import annotations

import ctypes
import threading
from typing import Any

from ...bindings import egl, gles
from ..errors import DriverError


class GlError(DriverError):
    """An EGL or GL call failed. `code` is the API's error code, or 0 if only debug output told of it."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class _DebugOutput(threading.local):
    """Output is synchronous, so a message arrives on the thread whose call caused it."""

    messages: tuple[str, ...] = ()


debug_output = _DebugOutput()


def _collect(source: int, kind: int, number: int, severity: int, length: int, text: bytes, user: int) -> None:
    debug_output.messages = (*debug_output.messages[:4], " ".join(text.decode(errors="replace").split()))


_DEBUG_CALLBACK = gles.GLDEBUGPROC(_collect)


class CheckedGles(gles.Gles):
    """Each call raises `GlError` if it set the error flag."""

    def wrap(self, name: str, function: Any) -> Any:
        def check(result: Any, called: Any, arguments: Any) -> Any:
            if code := get_error():
                raise take_error(name, code)
            return result

        if name != "glGetError":
            get_error, function.errcheck = self.glGetError, check
        return function

    def integer(self, name: int, index: int | None = None) -> int:
        value = (ctypes.c_int64 * 4)()
        if index is None:
            self.glGetInteger64v(name, value)
        else:
            self.glGetInteger64i_v(name, index, value)
        return int(value[0])

    def generate(self, function: Any) -> int:
        """One new name from a glGen* function."""
        name = ctypes.c_uint()
        function(1, name)
        return name.value

    def collect_debug_output(self) -> None:
        self.glDebugMessageCallbackKHR(_DEBUG_CALLBACK, None)
        self.glDebugMessageControlKHR(gles.GL_DONT_CARE, gles.GL_DONT_CARE, gles.GL_DONT_CARE, 0, None, False)
        for kind in (gles.GL_DEBUG_TYPE_ERROR_KHR, gles.GL_DEBUG_TYPE_UNDEFINED_BEHAVIOR_KHR):
            self.glDebugMessageControlKHR(gles.GL_DONT_CARE, kind, gles.GL_DONT_CARE, 0, None, True)
        self.glEnable(gles.GL_DEBUG_OUTPUT_KHR)
        self.glEnable(gles.GL_DEBUG_OUTPUT_SYNCHRONOUS_KHR)


class CheckedEgl(egl.Egl):
    """Each call raises `GlError` if it failed. Queries for which nothing is a fair answer don't."""

    def wrap(self, name: str, function: Any) -> Any:
        def check(result: Any, called: Any, arguments: Any) -> Any:
            if not result:
                raise egl_error(name)
            return result

        if not name.startswith(("eglGetCurrent", "eglGetError", "eglGetProcAddress", "eglQueryAPI")):
            function.errcheck = check
        return function


def egl_error(call: str) -> GlError:
    code = egl.Egl.get().eglGetError()
    return GlError(f"{call} failed: {egl.ERROR_NAMES.get(code, hex(code))}", code)


def take_error(what: str, code: int) -> GlError:
    """Clears the current context's error flags and debug output, and describes them."""
    get_error = gles.Gles.get().glGetError
    for _ in range(8):  # a lost context reports its error for ever
        if not get_error():
            break
    messages, debug_output.messages = debug_output.messages, ()
    name = gles.ERROR_NAMES.get(code, hex(code)) if code else "the driver's debug output reports an error"
    detail = f" ({'; '.join(messages)})" if messages else ""
    return GlError(f"{what} failed: {name}{detail}", code)


def attributes(*pairs: int) -> ctypes.Array[ctypes.c_int32]:
    """An EGL attribute list."""
    return (egl.EGLint * (len(pairs) + 1))(*pairs, egl.EGL_NONE)
