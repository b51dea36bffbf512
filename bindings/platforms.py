"""The platforms that native code is built and fetched for, and which of them a library is made for."""

from __future__ import annotations

import io
import platform as host
import sys
from dataclasses import dataclass

_ELF_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_ARM": "armv7", "EM_386": "x86"}
_NO_LIBRARY = "no ELF library"
ANDROID_ABIS = {"x86_64": "x86_64", "aarch64": "arm64-v8a", "armv7": "armeabi-v7a"}


@dataclass(frozen=True)
class Platform:
    """A processor, with Android's C library or else glibc."""

    processor: str
    android: bool
    system: str = "linux"  # or macos or windows, which only a host can be

    def __str__(self) -> str:
        return f"{self.processor}-{'android' if self.android else self.system}"

    @classmethod
    def here(cls) -> Platform:
        processor = host.machine().lower()
        processor = {"amd64": "x86_64", "arm64": "aarch64", "armv7l": "armv7"}.get(processor, processor)
        return cls(processor, False, {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux"))


def misfit(library: bytes, platform: Platform) -> str:
    """What the library is, if `platform` can't load it; else nothing. Only ELF is read."""
    if platform.system != "linux":
        return ""
    if (read := _read(library)) is None:
        return _NO_LIBRARY
    processor, needed = read
    android = "libc.so" in needed or (platform.android and "libc.so.6" not in needed)
    found = Platform(processor, android)
    return "" if found == platform else f"for {found}"


def misfit_words(file: str, what: str, machine: str, platform: Platform) -> str:
    if what == _NO_LIBRARY:
        return f"{file} is {what}, or a damaged one"
    return f"wrong architecture: {file} is {what}, and {machine} is {platform}"


def needed_by(library: bytes, platform: Platform) -> tuple[str, ...]:
    """The names of the libraries that it links to."""
    read = _read(library) if platform.system == "linux" else None
    return read[1] if read else ()


def exports(library: bytes, symbol: str) -> bool:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    if symbol.encode() + b"\0" not in library:  # reading the table takes seconds
        return False
    try:
        table = ELFFile(io.BytesIO(library)).get_section_by_name(".dynsym")
        found = table.get_symbol_by_name(symbol) if table else None
    except ELFError:
        return False
    return any(entry["st_shndx"] != "SHN_UNDEF" for entry in found or ())


def _read(library: bytes) -> tuple[str, tuple[str, ...]] | None:
    """Its processor and the libraries that it needs. Loading a file that is cut short would crash."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        elf = ELFFile(io.BytesIO(library))
        if any(each["p_offset"] + each["p_filesz"] > len(library) for each in elf.iter_segments("PT_LOAD")):
            return None
        dynamic = elf.iter_segments("PT_DYNAMIC")
        needed = tuple(tag.needed for segment in dynamic for tag in segment.iter_tags("DT_NEEDED"))
    except ELFError:
        return None
    return _ELF_MACHINES.get(elf["e_machine"], str(elf["e_machine"])), needed
