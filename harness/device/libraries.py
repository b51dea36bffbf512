"""The user's own libraries: a file on the host, one inside an .aar, or a path on the device."""

from __future__ import annotations

import os
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from ...bindings.platforms import ANDROID_ABIS, Platform, misfit
from ...lowlevel.errors import UsageError

ON_DEVICE = "device:"  # before a path, for when the host has a file of the same name


def is_on_host(path: str) -> bool:
    return not path.startswith(ON_DEVICE) and os.path.isfile(path)


def read_library(path: str, symbol: str, platform: Platform | None, target: str) -> tuple[str, bytes]:
    """The name and content of the library to push. In an .aar it is the one that has `symbol`."""
    if path.lower().endswith(".aar"):
        name, data = _from_archive(path, symbol, platform, target)
    else:
        name, data = os.path.basename(path), Path(path).read_bytes()
    if platform is not None and (what := misfit(data, platform)):
        raise UsageError(
            f"wrong architecture: {path} is {what}, and {target} is {platform}; "
            f"for a file of that name on the device, write {ON_DEVICE}{path}"
        )
    return name, data


def _from_archive(path: str, symbol: str, platform: Platform | None, target: str) -> tuple[str, bytes]:
    if platform is None or not platform.android:
        raise UsageError(
            f"wrong architecture: {path} holds libraries for Android, which {target} doesn't run"
        )
    folder = PurePosixPath("jni", ANDROID_ABIS[platform.processor])
    try:
        with zipfile.ZipFile(path) as archive:
            for member in map(PurePosixPath, archive.namelist()):
                if member.parent == folder and member.suffix == ".so":
                    data = archive.read(str(member))
                    if _exports(data, symbol):
                        return member.name, data
    except (zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path} is a damaged .aar: {error}") from None
    raise UsageError(f"{path} has no library in {folder} that exports {symbol}, as {target} needs")


def _exports(library: bytes, symbol: str) -> bool:
    import io

    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        table = ELFFile(io.BytesIO(library)).get_section_by_name(".dynsym")
        found = table.get_symbol_by_name(symbol) if table else None
    except ELFError:
        return False
    return any(entry["st_shndx"] != "SHN_UNDEF" for entry in found or ())
