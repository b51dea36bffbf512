"""Redirects one library's calls to a function that it imports. No other library is affected."""

from __future__ import annotations

import ctypes
import mmap

from .errors import UnavailableError
from .libc import LibC
from .loader import Library

_PROT_READ, _PROT_WRITE = 1, 2


def redirect(library: Library, symbol: str, address: int) -> None:
    """Overwrites the library's entry for `symbol` in its global offset table, for good."""
    from elftools.elf.elffile import ELFFile

    with open(library.path, "rb") as file:
        elf = ELFFile(file)
        symbols, calls = elf.get_section_by_name(".dynsym"), elf.get_section_by_name(".rela.plt")
        entries = calls.iter_relocations() if calls and symbols else ()
        offset = next(
            (x["r_offset"] for x in entries if symbols.get_symbol(x["r_info_sym"]).name == symbol), 0
        )
        sealed = [range(x["p_vaddr"], x["p_vaddr"] + x["p_memsz"]) for x in elf.iter_segments("PT_GNU_RELRO")]
    if not offset or library.base is None:
        raise UnavailableError(f"{library.path} doesn't call {symbol} in a way that can be redirected")
    place, protect = library.base + offset, LibC.get().mprotect
    page = place - place % mmap.PAGESIZE
    if protect(page, mmap.PAGESIZE, _PROT_READ | _PROT_WRITE):
        raise UnavailableError(f"the system forbids redirecting {symbol} in {library.path}")
    ctypes.c_void_p.from_address(place).value = address
    if any(offset in span and page - library.base + mmap.PAGESIZE <= span.stop for span in sealed):
        protect(page, mmap.PAGESIZE, _PROT_READ)
