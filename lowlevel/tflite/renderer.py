"""Tells the GL delegate of another GPU. It chooses its shaders by GL_RENDERER."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from ...bindings import gles
from ...bindings.gl_delegate import GlDelegateLibrary
from ...bindings.imports import redirect
from ..identity import Identity

_GetString = ctypes.CFUNCTYPE(ctypes.c_void_p, gles.GLenum)
_told = threading.local()


@contextmanager
def presented_as(identity: Identity | None) -> Iterator[None]:
    """For what this thread builds inside the block. All others go on seeing the real driver."""
    if identity:
        _intercept(GlDelegateLibrary.get())
        _told.renderer = ctypes.create_string_buffer((identity.renderer or str(identity)).encode())
    try:
        yield
    finally:
        _told.renderer = None


@cache  # which keeps the callback alive
def _intercept(library: GlDelegateLibrary) -> object:
    real = ctypes.cast(gles.Gles.get().unchecked("glGetString"), _GetString)

    def get_string(name: int) -> int | None:
        renderer = getattr(_told, "renderer", None) if name == gles.GL_RENDERER else None
        return real(name) if renderer is None else ctypes.addressof(renderer)

    callback = _GetString(get_string)
    redirect(library, "glGetString", ctypes.cast(callback, ctypes.c_void_p).value or 0)
    return callback
