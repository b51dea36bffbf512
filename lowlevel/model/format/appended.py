"""The zip archive behind a model, in which Google's metadata tools keep label files and vocabularies."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Mapping

from ...errors import ModelError
from .verify import FileBytes

_MOST_BYTES = 1 << 30


def read_files(data: FileBytes) -> dict[str, bytes]:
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


def with_files(data: bytes, files: Mapping[str, bytes]) -> bytes:
    """They are stored uncompressed, with offsets from the model's start, as MediaPipe's reader needs."""
    if not files:
        return data
    stream = io.BytesIO(data)
    stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return stream.getvalue()
