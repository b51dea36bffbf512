"""Creates headless EGL contexts, and switches between contexts."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import NamedTuple

from ...bindings import egl as c
from ..fork import GL
from .api import CheckedEgl, attributes


class Current(NamedTuple):
    """The arguments of eglMakeCurrent."""

    display: int | None
    draw: int | None
    read: int | None
    context: int | None

    @classmethod
    def now(cls) -> Current:
        egl = c.Egl.get()
        draw, read = egl.eglGetCurrentSurface(c.EGL_DRAW), egl.eglGetCurrentSurface(c.EGL_READ)
        return cls(egl.eglGetCurrentDisplay(), draw, read, egl.eglGetCurrentContext())

    def restore(self) -> None:
        egl = CheckedEgl.get()
        if display := self.display or egl.eglGetCurrentDisplay():
            egl.eglMakeCurrent(display, *self[1:])


class EglContext:
    """Destroyed with its last reference and no sooner, since mapped memory may still depend on it.

    Its display is never terminated: EGL shares each display with the rest of the process.
    """

    def __init__(self, display: int, share: int | None = None) -> None:
        egl = CheckedEgl.get()
        self.display, self.context, self.surface = display, None, None
        egl.eglInitialize(display, None, None)
        api = c.EGLint(c.EGL_OPENGL_ES_API)
        if share:  # only contexts of one API can share
            egl.eglQueryContext(display, share, c.EGL_CONTEXT_CLIENT_TYPE, api)
        desktop = api.value == c.EGL_OPENGL_API
        config = ctypes.c_void_p()
        if not {"EGL_KHR_no_config_context", "EGL_KHR_surfaceless_context"} <= egl_extensions(display):
            kind = c.EGL_OPENGL_BIT if desktop else c.EGL_OPENGL_ES3_BIT
            wanted = attributes(c.EGL_RENDERABLE_TYPE, kind, c.EGL_SURFACE_TYPE, c.EGL_PBUFFER_BIT)
            egl.eglChooseConfig(display, wanted, config, 1, c.EGLint())
            self.surface = egl.eglCreatePbufferSurface(
                display, config, attributes(c.EGL_WIDTH, 1, c.EGL_HEIGHT, 1)
            )
        major, minor = (4, 3) if desktop else (3, 1)
        version = attributes(c.EGL_CONTEXT_MAJOR_VERSION, major, c.EGL_CONTEXT_MINOR_VERSION, minor)
        bound = egl.eglQueryAPI()
        egl.eglBindAPI(api.value)
        try:
            self.context = egl.eglCreateContext(display, config, share, version)
        finally:
            c.Egl.get().eglBindAPI(bound)
        self.current = Current(display, self.surface, self.surface, self.context)

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if finalizing() or GL.inherited:
            return
        egl = c.Egl.get()  # unchecked: an application may have terminated the display that it lent us
        if self.context:
            egl.eglDestroyContext(self.display, self.context)
        if self.surface:
            egl.eglDestroySurface(self.display, self.surface)


def egl_extensions(display: int | None) -> frozenset[str]:
    """A display's extensions, or for None those of the EGL library itself."""
    return frozenset((c.Egl.get().eglQueryString(display, c.EGL_EXTENSIONS) or b"").decode().split())
