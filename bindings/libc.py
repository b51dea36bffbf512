"""The parts of the C library that Python lacks."""

from __future__ import annotations

from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p

from . import system
from .loader import Function, Library


class LibC(Library):
    title = "the C library"
    sonames = system.C_LIBRARIES

    free = Function(None, c_void_p)
    mprotect = Function(c_int, c_void_p, c_size_t, c_int)
    vsnprintf = Function(c_int, c_char_p, c_size_t, c_char_p, c_void_p)
    stdio_common_vsprintf = Function(  # Windows has it in place of vsnprintf
        c_int, c_uint64, c_char_p, c_size_t, c_char_p, c_void_p, c_void_p, symbol="__stdio_common_vsprintf"
    )
