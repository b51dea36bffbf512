"""The models inside MediaPipe's .task files and LiteRT-LM's .litertlm files."""

from __future__ import annotations

import io
import lzma
import os
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO

from ...errors import ModelError, UsageError
from .. import Model
from .storage import part_of
from .verify import FileBytes

SEPARATOR = "::"
MODEL_SUFFIXES = (".tflite", ".lite", ".tfl")
SUFFIXES = (*MODEL_SUFFIXES, ".task", ".litertlm")

_MOST_BYTES = 8 << 30  # unpacked from one .task bundle in all
_MOST_MEMBERS = 10_000
_DEEPEST = 3  # MediaPipe nests one bundle in another
_LARGEST_HEADER = 16 << 20
# After the magic come three version numbers, padding, and the offset at which the header ends.
_LM_MAGIC, _LM_PREFIX = b"LITERTLM", struct.Struct("<8s16xQ")
_LM_WEIGHTS = b"tflite_weights"  # the group of external buffers that LiteRT-LM reads from a weights section
_LOCAL_HEADER, _ALIGNMENT = 30, 16  # bytes before a member's name, and what its data is aligned to
_PADDING, _PADDING_ID = struct.Struct("<HH"), 0xFFFF  # an extra field that means nothing
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError, OSError, RuntimeError)


@dataclass(frozen=True)
class _Member:
    name: str
    read: Callable[[], FileBytes]
    read_weights: Callable[[], FileBytes] | None = None  # where those stand apart from the model


def is_bundle(path: str | os.PathLike[str]) -> bool:
    """By content. A model with metadata ends in a zip archive too, and is no bundle."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        head = file.read(8)
    return head == _LM_MAGIC or _starts_archive(head)


def _starts_archive(head: bytes) -> bool:
    # MediaPipe puts a few bytes in front, which align the models inside.
    return b"PK\x03\x04" in head[:8] and not _starts_model(head)


def _starts_model(head: bytes) -> bool:
    return head[4:8] == b"TFL3"


def models_in(path: str, wanted: str | None = None) -> list[Model]:
    """Each is named `path::name`. With `wanted`, only the model of that name is read."""
    try:
        with open(path, "rb") as file:
            is_lm = file.read(8) == _LM_MAGIC
            members = _uniquely_named(list(_sections(file) if is_lm else _Unpacker().members(file)))
            if not members:
                raise ModelError("it is a zip archive or a bundle, but holds no TFLite model")
            if wanted is not None and wanted not in members:
                raise UsageError(f"{path} holds no model {wanted!r}; it has: {', '.join(members)}")
            contents = {
                name: (member.read(), member.read_weights() if member.read_weights else None)
                for name, member in members.items()
                if wanted in (None, name)
            }
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    except UsageError:
        raise
    except (*_DAMAGE, IndexError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: the bundle is damaged: {error}") from None
    return [_model(f"{path}{SEPARATOR}{name}", *content) for name, content in contents.items()]


def _model(name: str, data: FileBytes, weights: FileBytes | None) -> Model:
    model = Model(data, name)
    return model if weights is None else model.with_external_weights({_LM_WEIGHTS: weights})


def check_writable(path: str, out: str) -> None:
    """Raises `UsageError` unless a copy of the bundle with other models can be written as `out`."""
    with open(path, "rb") as file:
        is_lm = file.read(8) == _LM_MAGIC
    if is_lm or out.lower().endswith(MODEL_SUFFIXES):
        what = "a .litertlm file can't be written" if is_lm else f"{out} can hold only one of its models"
        raise UsageError(f"{path}: {what}; name one as {path}{SEPARATOR}NAME, and write it to a .tflite file")


def with_models(path: str, models: Mapping[str, bytes]) -> bytes:
    """A .task bundle with these in place of the models of their names."""
    with open(path, "rb") as file:
        return _repacked(file, models, "", Counter()) if models else file.read()


def _repacked(file: IO[bytes], models: Mapping[str, bytes], prefix: str, seen: Counter[str]) -> bytes:
    """MediaPipe runs a model in place, so each member is stored uncompressed, and aligned."""
    stream = io.BytesIO()
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(stream, "w") as new:
        for member in old.infolist():
            name, content = prefix + member.filename, _unpack(old, member)
            seen[name] += 1
            if _starts_archive(content) and any(key.startswith(f"{name}/") for key in models):
                content = _repacked(io.BytesIO(content), models, f"{name}/", seen)
            info = zipfile.ZipInfo(member.filename, member.date_time)
            gap = (
                -(stream.tell() + _LOCAL_HEADER + len(member.filename.encode()) + _PADDING.size) % _ALIGNMENT
            )
            info.external_attr, info.extra = (
                member.external_attr,
                _PADDING.pack(_PADDING_ID, gap) + bytes(gap),
            )
            new.writestr(info, models.get(name if seen[name] == 1 else f"{name}#{seen[name]}", content))
    return stream.getvalue()


def _uniquely_named(members: list[_Member]) -> dict[str, _Member]:
    seen, named = Counter[str](), {}
    for member in members:
        seen[name := member.name] += 1
        named[name if seen[name] == 1 else f"{name}#{seen[name]}"] = member
    return named


class _Unpacker:
    def __init__(self) -> None:
        self._bytes = self._members = 0

    def members(self, file: IO[bytes], prefix: str = "", depth: int = 1) -> Iterator[_Member]:
        archive = zipfile.ZipFile(file)
        if min((member.header_offset for member in archive.infolist()), default=0) >= 8:
            raise ValueError("its end is missing")  # and zipfile found that of an archive inside
        self._members += len(archive.infolist())
        if depth > _DEEPEST or self._members > _MOST_MEMBERS:
            raise ModelError(f"the limit is {_MOST_MEMBERS:,} files, in archives nested {_DEEPEST} deep")
        for member in archive.infolist():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # zipfile unpacks the other methods without regard to the size that was asked for.
                raise ModelError(f"{member.filename} is neither stored nor deflated")
            with archive.open(member) as content:
                head = content.read(8)
            name = prefix + member.filename
            if _starts_archive(head):
                self._count(name, member.file_size)
                yield from self.members(io.BytesIO(_unpack(archive, member)), f"{name}/", depth + 1)
            elif _starts_model(head) or _is_named_as_a_model(member):  # a broken one is refused by its name
                self._count(name, member.file_size)
                yield _Member(name, partial(_unpack, archive, member))

    def _count(self, name: str, size: int) -> None:
        self._bytes += size
        if self._bytes > _MOST_BYTES:
            raise ModelError(f"{name} takes {size:,} bytes; the limit is 8 GiB for all of a .task bundle")


def _is_named_as_a_model(member: zipfile.ZipInfo) -> bool:
    """MediaPipe's language models have members such as TF_LITE_EMBEDDER. macOS adds hidden companions."""
    name = member.filename.rpartition("/")[2].lower()
    return not name.startswith(".") and (name.endswith(SUFFIXES) or name.startswith("tf_lite_"))


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as content:
        return content.read(member.file_size)  # a bare read() would unpack all that a false header hides


def _sections(file: IO[bytes]) -> list[_Member]:
    from litert_lm_builder import litertlm_header_schema_py_generated as schema
    from litert_lm_builder.litertlm_peek import get_model_type

    def read(start: int, size: int) -> bytes:
        file.seek(start)
        return file.read(size)

    length = file.seek(0, os.SEEK_END)
    header_end = _LM_PREFIX.unpack(read(0, _LM_PREFIX.size))[1]
    if not _LM_PREFIX.size < header_end <= min(length, _LARGEST_HEADER):
        raise ValueError("its header lies outside it")
    header = schema.LiteRTLMMetaData.GetRootAs(read(_LM_PREFIX.size, header_end - _LM_PREFIX.size), 0)
    sections = header.SectionMetadata()
    kinds = schema.AnySectionDataType
    found: dict[int, list[tuple[str, Callable[[], FileBytes]]]] = {
        kinds.TFLiteModel: [],
        kinds.TFLiteWeights: [],
    }
    for number in range(min(sections.ObjectsLength(), _MOST_MEMBERS) if sections else 0):
        section = sections.Objects(number)
        if section.DataType() in found:
            name, start, end = (
                get_model_type(section) or f"section{number}",
                section.BeginOffset(),
                section.EndOffset(),
            )
            if not start < end <= length:
                raise ValueError(f"{name} lies past its end; was the download cut short?")
            found[section.DataType()].append((name, partial(part_of, file, start, end - start)))
    weights = dict(found[kinds.TFLiteWeights])
    return [_Member(name, model, weights.get(name)) for name, model in found[kinds.TFLiteModel]]
