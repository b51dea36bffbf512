"""The parts of the C library that Python lacks."""

from __future__ import annotations

from ctypes import c_char_p, c_int, c_size_t, c_void_p

from .loader import Function, Library


class LibC(Library):
    title = "the C library"
    sonames = ("libc.so.6", "libc.so")

    free = Function(None, c_void_p)
    mprotect = Function(c_int, c_void_p, c_size_t, c_int)
    vsnprintf = Function(c_int, c_char_p, c_size_t, c_char_p, c_void_p)
