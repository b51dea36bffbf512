"""Runs Google's x86-64 Android library under glibc, since no Linux build holds the OpenCL accelerator.

`relink` rewrites the file so that glibc's own loader can map it. The C files beside it build a small
library with the functions that Android's C library, bionic, has otherwise or alone.
"""

from __future__ import annotations

import hashlib
import os
from ctypes import c_char_p, c_void_p
from functools import partial
from pathlib import Path

from .. import layer
from ..errors import UnavailableError
from ..files import cached_file
from ..loader import Function, Library
from ..platforms import Platform
from ..runtime import Runtime, pinned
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


def layer_for(platform: Platform) -> Path:
    """The layer over OpenCL, for glibc. Where Android's library can run, it also stands in for bionic."""
    also = [*Path(__file__).parent.iterdir()] if platform == LINUX else []
    return build_library("libliteprobe-layer.so", Path(layer.__file__).parent, platform, also)


def adapted(runtime: Runtime | None) -> tuple[str, Runtime]:
    """The stand-in for bionic, and then Android's LiteRT as glibc loads it. They are made on first use."""
    shim = layer_for(LINUX)
    runtime = runtime or pinned(ANDROID)
    recipe = runtime.name.encode() + shim.read_bytes() + Path(relink.__file__).read_bytes()
    folder = Path("built", f"{ANDROID}-{hashlib.sha256(recipe).hexdigest()[:16]}")

    def adapt(path: str) -> str:
        name = os.path.basename(path)
        try:
            return str(
                cached_file(
                    folder / name, partial(relink.for_glibc, Path(path), shim), f"adapting {name} to glibc"
                )
            )
        except ValueError as error:
            raise UnavailableError(f"{name} isn't linked as Google's are ({error}): use --on adb:") from None

    return str(shim), runtime.moved({path: adapt(path) for path in runtime.files}.__getitem__)
