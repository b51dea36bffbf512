"""The frames that host and agent exchange. docs/command-line.md describes them."""

from __future__ import annotations

import json
import math
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any, TypeAlias, TypeVar

import numpy as np

from ...lowlevel.errors import LiteprobeError
from ...lowlevel.model.graph import NUMERIC_TYPES, Array

VERSION = 2
MAGIC = b"LPRB"
MAX_JSON_BYTES = 16 << 20
MAX_DATA_BYTES = 17 << 30  # the largest model, and its inputs
# An agent's last words on standard error when it ends because its input or output did.
LINK_CLOSED = "liteprobe agent: the link has closed"

Message: TypeAlias = dict[str, Any]
Frame: TypeAlias = list[bytes | memoryview]  # in parts

# Magic, version, length of the JSON, CRC-32 of the JSON and the data, length of the data.
_HEADER = struct.Struct("<4sIIIQ")
_ALIGNMENT = 16
_MAX_NOISE = 1 << 16
_T = TypeVar("_T")


class ProtocolError(LiteprobeError):
    """Bytes that are no frame, or a message that lacks what it should hold."""


@dataclass(frozen=True)
class Joined:
    """Bytes in parts, which arrive as one array."""

    parts: list[memoryview]


def encode(message: Mapping[str, Any]) -> Frame:
    """The message is JSON data in which arrays may stand anywhere. The frame holds views of those."""
    parts: Frame = []
    size = 0

    def place(item: object) -> object:
        nonlocal size
        if isinstance(item, Joined):
            views, dtype, shape = item.parts, "uint8", [sum(map(len, item.parts))]
        elif isinstance(item, np.ndarray | np.generic):
            views = [np.ascontiguousarray(item).reshape(-1).view(np.uint8).data]
            dtype, shape = item.dtype.name, list(item.shape)
        else:
            raise TypeError(f"a message can't hold a {type(item).__name__}")
        reference, length = {"$array": dtype, "shape": shape, "at": size}, sum(map(len, views))
        parts.extend((*views, bytes(-length % _ALIGNMENT)))
        size += length + -length % _ALIGNMENT
        return reference

    text = json.dumps(message, default=place, allow_nan=False).encode()
    checksum = zlib.crc32(text)
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return [_HEADER.pack(MAGIC, VERSION, len(text), checksum, size), text, *parts]


def write(stream: IO[bytes], frame: Frame) -> None:
    stream.writelines(frame)
    stream.flush()


def read(stream: IO[bytes], after_noise: bool = False) -> Message:
    """The next message. Raises `EOFError` if the stream ends first.

    `after_noise` passes over what a login script or an interpreter printed before the agent started.
    """
    start = bytes(_exactly(stream, len(MAGIC)))
    while after_noise and not start.endswith(MAGIC) and len(start) < _MAX_NOISE:
        start += _exactly(stream, 1)
    if not start.endswith(MAGIC):
        raise ProtocolError(f"a frame begins with {start[:16]!r}")
    header = MAGIC + _exactly(stream, _HEADER.size - len(MAGIC))
    _, version, text_size, checksum, data_size = _HEADER.unpack(header)
    if version != VERSION:
        raise ProtocolError(f"the other side speaks protocol {version}, and this side {VERSION}")
    if text_size > MAX_JSON_BYTES or data_size > MAX_DATA_BYTES:
        raise ProtocolError(f"a frame claims {text_size + data_size:,} bytes")
    text, data = bytes(_exactly(stream, text_size)), _exactly(stream, data_size)
    if zlib.crc32(data, zlib.crc32(text)) != checksum:
        raise ProtocolError("a frame doesn't match its checksum")
    try:
        message = json.loads(text, object_hook=lambda item: _array(item, data) if "$array" in item else item)
    except (ValueError, OverflowError, RecursionError) as error:
        raise ProtocolError(f"a frame is malformed: {error}") from None
    if not isinstance(message, dict):
        raise ProtocolError("a frame holds no JSON object")
    return message


def field(message: Mapping[str, Any], key: str, kind: Any) -> Any:
    """A value of the stated type. `[kind]` stands for a list of them."""
    value = message.get(key)
    if isinstance(kind, list):
        fits = isinstance(value, list) and all(isinstance(item, kind[0]) for item in value)
    else:
        fits = isinstance(value, kind)
    if not fits:
        raise ProtocolError(f"a message has no valid {key!r}")
    return value


def typed(message: Mapping[str, Any], key: str, kind: type[_T]) -> _T:
    """A value as a dataclass, or as any other type without arrays."""
    import msgspec  # only the host needs it

    try:
        return msgspec.convert(message.get(key), kind)
    except msgspec.ValidationError as error:
        raise ProtocolError(f"a message has no valid {key!r}: {error}") from None


def _exactly(stream: IO[bytes], size: int) -> memoryview:
    """Without a copy. Pages take memory only once they are written, so a false length takes none."""
    try:
        data, done = np.empty(size, np.uint8).data, 0
    except MemoryError:
        raise ProtocolError(f"a frame claims {size:,} bytes") from None
    while done < size:
        if not (count := stream.readinto(data[done:])):  # type: ignore[attr-defined]
            raise EOFError
        done += count
    return data


def _array(reference: Message, data: memoryview) -> Array:
    dtype, at = field(reference, "$array", str), field(reference, "at", int)
    shape = field(reference, "shape", [int])
    if dtype not in NUMERIC_TYPES or min([at, *shape]) < 0:
        raise ValueError("an array has an impossible type, shape or place")
    return np.frombuffer(data, dtype, math.prod(shape), at).reshape(shape)
