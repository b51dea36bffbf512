"""Runs Google's x86-64 Android library under glibc, since no Linux build holds the OpenCL accelerator.

`relink` rewrites the file so that glibc's own loader can map it. The C files beside it build a small
library with the functions that Android's C library, bionic, has otherwise or alone.
"""

from __future__ import annotations

import hashlib
from ctypes import c_char_p, c_void_p
from pathlib import Path

from ..files import cached_file
from ..loader import Function, Library
from ..platforms import Platform
from ..wheels import litert_library
from ..zig import build_library
from . import relink

LINUX, ANDROID = Platform("x86_64", False), Platform("x86_64", True)
PRELUDE_NOT_BUILT = "liteprobe-prelude-not-built"  # on standard error, when a program with a prelude fails


class Bionic(Library):
    title = "liteprobe's stand-in for Android's C library"

    # The library's path, the platform, the device, and the texts of a `Presentation`.
    liteprobe_use_opencl = Function(
        None, c_char_p, c_void_p, c_void_p, c_char_p, c_char_p, c_char_p, c_char_p
    )


def libraries() -> tuple[Path, Path]:
    """The stand-in for bionic, and LiteRT, to be loaded in that order. They are made on first use."""
    shim = build_library("libliteprobe-bionic.so", Path(__file__).parent, LINUX)
    recipe = hashlib.sha256(shim.read_bytes() + Path(relink.__file__).read_bytes()).hexdigest()
    original = litert_library(ANDROID)
    name = Path("built", f"{original.parent.name}-{recipe[:16]}", "liblitert-android.so")
    return shim, cached_file(name, lambda: relink.for_glibc(original, shim), "adapting it to glibc")
