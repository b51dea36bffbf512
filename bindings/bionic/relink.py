"""Rewrites an x86-64 Android library into one that glibc loads. No byte of its code changes.

Three things stand in the way: relocations in Android's packed format, the names and symbol versions of
Android's system libraries, and imports that glibc defines otherwise. The new tables go into one more
segment, at the end. glibc then does the rest: it protects the pages, refuses an import that nothing
defines, and lets C++ exceptions and debuggers find the code.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_PREFIX = "bionic_"  # the shim's bionic_fprintf replaces the import fprintf
_SYSTEM = ("libEGL.so.1", "libGLESv2.so.2", "libm.so.6", "libpthread.so.0", "libdl.so.2", "libc.so.6")
_PAGE = 0x4000

_PT_LOAD, _PF_R = 1, 4
_DT_NEEDED, _DT_STRTAB, _DT_RELA, _DT_RELASZ, _DT_STRSZ, _DT_SONAME = 1, 5, 7, 8, 10, 14
_DT_ANDROID_RELA, _DT_ANDROID_RELASZ = 0x60000011, 0x60000012
_DT_VERSYM, _DT_VERNEED, _DT_VERNEEDNUM = 0x6FFFFFF0, 0x6FFFFFFE, 0x6FFFFFFF
_DROPPED = (
    _DT_NEEDED,
    _DT_SONAME,
    _DT_ANDROID_RELA,
    _DT_ANDROID_RELASZ,
    _DT_VERSYM,
    _DT_VERNEED,
    _DT_VERNEEDNUM,
)
_SEGMENT, _ENTRY = struct.Struct("<IIQQQQQQ"), struct.Struct("<QQ")
_SYMBOL, _RELOCATION = struct.Struct("<IBBHQQ"), struct.Struct("<QQq")
_E_SHOFF, _E_SHNUM = 40, 60  # offsets in the ELF header

# What the relocations of a group have in common, and whether they have addends at all.
_SAME_INFO, _SAME_STEP, _SAME_ADDEND, _HAS_ADDEND = 1, 2, 4, 8


def for_glibc(library: Path, shim: Path) -> bytes:
    data = bytearray(library.read_bytes())
    elf = _parsed(bytes(data))
    segments = list(elf.iter_segments())
    (dynamic,) = (segment for segment in segments if segment["p_type"] == "PT_DYNAMIC")
    tags = {tag: value for tag, value in _ENTRY.iter_unpack(dynamic.data()) if tag}

    def content(address: int, size: int) -> bytearray:
        start = next(elf.address_offsets(address, size))
        return data[start : start + size]

    strings = content(tags[_DT_STRTAB], tags[_DT_STRSZ])

    def add_string(text: str) -> int:
        strings.extend(text.encode() + b"\0")
        return len(strings) - len(text) - 1

    replaced = {
        symbol.name for symbol in _parsed(shim.read_bytes()).get_section_by_name(".dynsym").iter_symbols()
    }
    symbols = elf.get_section_by_name(".dynsym")
    for number, (name_at, _, _, section, _, _) in enumerate(_SYMBOL.iter_unpack(symbols.data())):
        if (
            not section
            and (name := _PREFIX + strings[name_at : strings.index(0, name_at)].decode()) in replaced
        ):
            struct.pack_into("<I", data, symbols["sh_offset"] + number * _SYMBOL.size, add_string(name))
    needed = [(_DT_NEEDED, add_string(name)) for name in (shim.name, *_SYSTEM)]

    if _DT_ANDROID_RELA not in tags:
        raise ValueError("its relocations aren't packed")
    packed = content(tags[_DT_ANDROID_RELA], tags[_DT_ANDROID_RELASZ])
    relocations = b"".join(_RELOCATION.pack(*relocation) for relocation in unpack_relocations(bytes(packed)))
    end = max(segment["p_vaddr"] + segment["p_memsz"] for segment in segments)
    address, offset = end + -end % _PAGE, len(data) + -len(data) % _PAGE
    size = len(relocations) + len(strings)
    data += bytes(offset - len(data)) + relocations + strings

    # The new segment takes the place of the notes, which are last in the table as it must be.
    if segments[-1]["p_type"] != "PT_NOTE":
        raise ValueError("its last segment holds no notes")
    last = elf["e_phoff"] + (len(segments) - 1) * _SEGMENT.size
    _SEGMENT.pack_into(data, last, _PT_LOAD, _PF_R, offset, address, address, size, size, _PAGE)
    tags |= {_DT_RELA: address, _DT_RELASZ: len(relocations)}
    tags |= {_DT_STRTAB: address + len(relocations), _DT_STRSZ: len(strings)}
    entries = [*needed, *((tag, value) for tag, value in tags.items() if tag not in _DROPPED)]
    table = b"".join(_ENTRY.pack(*entry) for entry in entries)
    if len(table) >= dynamic["p_filesz"]:
        raise ValueError("its dynamic section has no room")
    data[dynamic["p_offset"] : dynamic["p_offset"] + dynamic["p_filesz"]] = table.ljust(
        dynamic["p_filesz"], b"\0"
    )
    struct.pack_into("<Q", data, _E_SHOFF, 0)  # the sections describe the old tables
    struct.pack_into("<HH", data, _E_SHNUM, 0, 0)
    return bytes(data)


def unpack_relocations(packed: bytes) -> Iterator[tuple[int, int, int]]:
    """Each one's offset, info and addend, from the format APS2: groups of differences, as signed LEB128."""
    if not packed.startswith(b"APS2"):
        raise ValueError("the relocations are not in the format APS2")
    numbers = _signed_numbers(packed[4:])
    left, offset = next(numbers), next(numbers)
    step = info = addend = 0
    while left:
        count, flags = next(numbers), next(numbers)
        left -= count
        if flags & _SAME_STEP:
            step = next(numbers)
        if flags & _SAME_INFO:
            info = next(numbers)
        if not flags & _HAS_ADDEND:
            addend = 0
        elif flags & _SAME_ADDEND:
            addend += next(numbers)
        for _ in range(count):
            offset += step if flags & _SAME_STEP else next(numbers)
            if not flags & _SAME_INFO:
                info = next(numbers)
            if flags & _HAS_ADDEND and not flags & _SAME_ADDEND:
                addend += next(numbers)
            yield offset, info, addend


def _signed_numbers(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value |= (byte & 0x7F) << shift
        shift += 7
        if not byte & 0x80:
            yield value - (1 << shift) if byte & 0x40 else value
            value = shift = 0


def _parsed(data: bytes) -> Any:
    from elftools.elf.elffile import ELFFile

    return ELFFile(io.BytesIO(data))
