"""The generic buffer manager, through which some vendors' drivers offer their only EGL display: gbm.h."""

from __future__ import annotations

from ctypes import c_int, c_void_p

from .loader import Function, Library


class Gbm(Library):
    title = "GBM"
    cure = "install libgbm1, or the vendor's own"
    sonames = ("libgbm.so.1",)

    gbm_create_device = Function(c_void_p, c_int)
