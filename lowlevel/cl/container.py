"""The file layout of program caches and serialized models: a JSON header and raw blobs, under a checksum.

magic (8 bytes) | version (u32) | SHA-256 of the rest | header length (u64) | header | blobs
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_FRONT = struct.Struct("<8sI32s")
_LENGTH = struct.Struct("<Q")


class ContainerError(ValueError):
    """Its message completes the sentence "The file …"."""


@dataclass(frozen=True)
class Format:
    title: str
    magic: bytes
    version: int  # that is written; each earlier one is read too

    def pack(self, header: dict[str, Any], blobs: Sequence[bytes]) -> bytes:
        text = json.dumps({**header, "blobs": [len(blob) for blob in blobs]}).encode()
        body = b"".join([_LENGTH.pack(len(text)), text, *blobs])
        return _FRONT.pack(self.magic, self.version, hashlib.sha256(body).digest()) + body

    def unpack(self, data: bytes) -> tuple[dict[str, Any], list[bytes]]:
        if not data.startswith(self.magic):
            raise ContainerError(f"is not a {self.title}")
        if len(data) < _FRONT.size + _LENGTH.size:
            raise ContainerError("is cut short")
        _, version, digest = _FRONT.unpack_from(data)
        if not 1 <= version <= self.version:
            raise ContainerError(
                f"has format {version}, and this liteprobe reads up to format {self.version}"
            )
        if hashlib.sha256(memoryview(data)[_FRONT.size :]).digest() != digest:
            raise ContainerError("is damaged or cut short")
        start = _FRONT.size + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, _FRONT.size)[0]
        header, blobs = json.loads(data[start:end]), []
        for length in header.pop("blobs"):
            blobs.append(data[end : end + length])
            end += length
        return header, blobs
