"""The platforms that native code is built and fetched for, and which of them a library is made for."""

from __future__ import annotations

import io
from dataclasses import dataclass

_ELF_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_ARM": "armv7", "EM_386": "x86"}
ANDROID_ABIS = {"x86_64": "x86_64", "aarch64": "arm64-v8a", "armv7": "armeabi-v7a"}


@dataclass(frozen=True)
class Platform:
    """A processor, with Android's C library or else glibc."""

    processor: str
    android: bool

    def __str__(self) -> str:
        return f"{self.processor}-{'android' if self.android else 'linux'}"


def misfit(library: bytes, platform: Platform) -> str:
    """What the library is, if `platform` can't load it; else nothing."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        elf = ELFFile(io.BytesIO(library))
        processor = _ELF_MACHINES.get(elf["e_machine"], str(elf["e_machine"]))
        dynamic = elf.iter_segments("PT_DYNAMIC")
        needed = {tag.needed for segment in dynamic for tag in segment.iter_tags("DT_NEEDED")}
    except ELFError:
        return "no ELF library"
    android = "libc.so" in needed or (platform.android and "libc.so.6" not in needed)
    found = Platform(processor, android)
    return "" if found == platform else f"for {found}"
