"""The zip archive behind a model, in which Google's metadata tools keep label files and vocabularies."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO

from ...errors import ModelError
from .verify import FileBytes

_MOST_BYTES = 1 << 30
_END_RECORD, _LONGEST_END = b"PK\x05\x06", 22 + (1 << 16)  # an archive's last bytes, with a comment


def read_files(data: FileBytes) -> dict[str, bytes]:
    if _END_RECORD not in bytes(data[-_LONGEST_END:]):  # spares a copy of the model
        return {}
    stream = io.BytesIO(data)
    if not zipfile.is_zipfile(stream):
        return {}
    try:
        with zipfile.ZipFile(stream) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
                raise ModelError("the files appended to the model take more than 1 GiB")
            return {name: archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ModelError(f"the files appended to the model are damaged: {error}") from None


def append_files(model: IO[bytes], files: Mapping[str, bytes]) -> None:
    """They are stored uncompressed, with offsets from the model's start, as MediaPipe's reader needs."""
    if files:
        with zipfile.ZipFile(model, "w") as archive:
            for name, content in files.items():
                archive.writestr(zipfile.ZipInfo(name), content)
