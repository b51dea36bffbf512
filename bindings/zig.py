"""Builds liteprobe's C sources for any of its platforms, with the compiler in the `ziglang` package."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from .errors import UnavailableError
from .files import cached_file, writable_cache_root
from .platforms import Platform
from .tools import run_tool

_FLAGS = ("-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", "-fno-strict-aliasing")
_GLIBC = "2.17"  # the oldest that has a port to aarch64
_GLIBC_TARGETS = {
    "x86_64": "x86_64-linux-gnu",
    "aarch64": "aarch64-linux-gnu",
    "armv7": "arm-linux-gnueabihf",
}
_ANDROID_TARGETS = {
    "x86_64": "x86_64-linux-android23",
    "aarch64": "aarch64-linux-android23",
    "armv7": "armv7a-linux-androideabi23",
}


def build_program(name: str, files: Iterable[Path], platform: Platform) -> Path:
    """A program from the C files among these. It is built once for each state of them and the headers."""
    return _built(name, [*files], platform, _link_for_android if platform.android else _link_with_glibc)


def build_library(name: str, folder: Path, platform: Platform, also: Sequence[Path] = ()) -> Path:
    """Likewise a shared library, for glibc."""
    flags = "-shared", "-fPIC", f"-Wl,-soname,{name}"
    return _built(name, [*folder.iterdir(), *also], platform, lambda *job: _link_with_glibc(*job, *flags))


def _built(
    name: str, paths: list[Path], platform: Platform, link: Callable[[list[str], Path, Platform], None]
) -> Path:
    files = sorted(path for path in paths if path.suffix in (".c", ".h"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in (*files, Path(__file__)))).hexdigest()

    def build() -> bytes:
        if importlib.util.find_spec("ziglang") is None:
            raise UnavailableError(f"building {name} needs a C compiler: pip install ziglang")
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, name)
            link([str(path) for path in files if path.suffix == ".c"], output, platform)
            return output.read_bytes()

    return cached_file(
        Path("built", f"{platform}-{digest[:16]}", name), build, f"building {name} for {platform}"
    )


def _link_with_glibc(sources: list[str], output: Path, platform: Platform, *more: str) -> None:
    compile_ = "cc", "-target", f"{_GLIBC_TARGETS[platform.processor]}.{_GLIBC}", *_FLAGS
    _zig(output, *compile_, "-s", *more, "-o", output.name, *sources, "-ldl", "-lpthread")


def _link_for_android(sources: list[str], output: Path, platform: Platform) -> None:
    """Without the NDK: empty libraries stand in for Android's own, which bind the symbols on loading."""
    compile_ = ("clang", f"--target={_ANDROID_TARGETS[platform.processor]}", "-c", "-fPIC", "-nostdinc")
    _zig(output, *compile_, *_FLAGS, "-fno-builtin", *sources)
    objects = [Path(source).with_suffix(".o").name for source in sources]
    _zig(output, *compile_, "-x", "c", os.devnull, "-o", "empty.o")
    libraries = ("libc.so", "libdl.so")
    for library in libraries:
        _zig(output, "ld.lld", "-shared", "-soname", library, "-o", library, "empty.o")
    loader = "/system/bin/linker" if platform.processor == "armv7" else "/system/bin/linker64"
    _zig(
        output,
        *("ld.lld", "-pie", "-s", "--dynamic-linker", loader, "--unresolved-symbols=ignore-all", "-z", "now"),
        *("-z", "max-page-size=16384", "--hash-style=both", "-o", output.name, *objects, *libraries),
    )


def _zig(output: Path, *arguments: str) -> None:
    cache = str((writable_cache_root() or output.parent).absolute() / "zig")
    env = {**os.environ, "ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache}
    if failure := run_tool(f"building {output.name}", "ziglang", *arguments, cwd=output.parent, env=env):
        raise UnavailableError(f"ziglang can't build {output.name}: {failure[:2000]}")
