"""Reads the user's data files, each as what it is."""

from __future__ import annotations

import enum
import os
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ...bindings.system import portable_path
from ...lowlevel.errors import UsageError
from ...lowlevel.model import Value
from ...lowlevel.model.format.reader import MAX_TENSOR_BYTES
from ...lowlevel.model.graph import Array
from ...lowlevel.model.model import check_shape
from . import media, tables
from .media import Scaling
from .metadata import real_range


class DataKind(enum.Enum):
    ARRAY = enum.auto()
    ARCHIVE = enum.auto()
    IMAGE = enum.auto()
    SOUND = enum.auto()
    TABLE = enum.auto()
    RAW = enum.auto()


class RawPath(str):
    """A file that the user has declared to hold raw bytes, unless it is plainly of another kind."""


_MAGIC = {b"\x93NUMPY": DataKind.ARRAY, b"PK\x03\x04": DataKind.ARCHIVE}
_SUFFIXES = {
    ".npy": DataKind.ARRAY,
    ".npz": DataKind.ARCHIVE,
    **dict.fromkeys((".wav", ".flac", ".ogg", ".mp3", ".aif", ".aiff"), DataKind.SOUND),
    **dict.fromkeys((".csv", ".tsv", ".txt"), DataKind.TABLE),
    ".bin": DataKind.RAW,
    ".raw": DataKind.RAW,
}
_LARGEST_FILE = 2 * MAX_TENSOR_BYTES  # float64 for a float32 input of the largest size
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, RuntimeError)  # the last for a bad method or flag
# A calibrated input clips a few outliers. Past this share, the data is on another scale.
_MOST_CLIPPED = 0.25


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Names the file in whatever goes wrong."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except (OSError, ValueError, EOFError, SyntaxError, TokenError, MemoryError, OverflowError) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or f'unreadable: {error}'}") from None
    except _ZIP_DAMAGE as error:
        raise UsageError(f"{path}: the file is damaged: {error}") from None


def files_below(folder: str | os.PathLike[str], seen: set[str] | None = None) -> Iterator[str]:
    """Follows links, and reads each real folder once. A folder that can't be read is an error."""
    seen = set() if seen is None else seen
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    try:
        # Hidden files include the "._" companions that macOS leaves beside each file.
        paths = [path for path in Path(folder).iterdir() if not path.name.startswith(".")]
        paths.sort(key=lambda path: (path.is_symlink(), path.name))  # a folder with two names keeps its own
        folders = {path for path in paths if _is_folder(path)}
    except OSError as error:
        raise UsageError(f"can't read {error.filename or folder}: {error.strerror}") from None
    for path in paths:
        if path in folders:
            yield from files_below(path, seen)
        else:
            yield portable_path(path)


def _is_folder(path: Path) -> bool:
    """Unlike `Path.is_dir`, it raises where the answer can't be known."""
    try:
        return stat.S_ISDIR(path.stat().st_mode)
    except FileNotFoundError:  # a link to nothing
        return False


def kind_by_name(path: str) -> DataKind | None:
    suffix = Path(path).suffix.lower()
    return _SUFFIXES.get(suffix) or (DataKind.IMAGE if suffix in media.image_suffixes() else None)


def kind_of(path: str) -> DataKind:
    """By the file's first bytes where they tell, and else by its name."""
    with reading(path):
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UsageError("not a regular file")
        if not status.st_size:
            raise UsageError("the file is empty")
        if status.st_size > _LARGEST_FILE:
            raise UsageError(f"it has {status.st_size:,} bytes; the limit for a tensor is 1 GiB")
        named = kind_by_name(path)
        if named is DataKind.RAW:  # raw numbers can begin with any bytes
            return named
        with open(path, "rb") as file:
            head = file.read(12)
        for magic, kind in _MAGIC.items():
            if head.startswith(magic):
                return kind
        if head[:4] + head[8:] == b"RIFFWAVE":
            return DataKind.SOUND
        if named in _MAGIC.values():
            raise UsageError(f"it is named {Path(path).suffix} but holds something else")
        if named is not None or media.is_image(path):
            return named or DataKind.IMAGE
        if isinstance(path, RawPath):
            return DataKind.RAW
        raise UsageError("it is of no known kind: name it .csv if it is a table, or .bin if it is raw bytes")


def read_archive(path: str) -> dict[str, Array]:
    with reading(path):
        with zipfile.ZipFile(path) as archive:
            if any(member.file_size > _LARGEST_FILE for member in archive.infolist()):
                raise UsageError("it holds an array past the limit of 1 GiB")
        with np.load(path, allow_pickle=False) as arrays:
            found = {name: arrays[name] for name in arrays.files}
        if not found or not all(isinstance(array, np.ndarray) for array in found.values()):
            raise UsageError("a zip file, but not a .npz of arrays")
        return found


def read_input(path: str, value: Value, scaling: Scaling, notes: list[str]) -> Array:
    """A file's content as the tensor `value`. Each conversion is told in `notes`."""
    kind = kind_of(path)
    if kind is DataKind.ARCHIVE:
        arrays = read_archive(path)
        if len(arrays) > 1 and value.name not in arrays:
            raise UsageError(f"{path} has no array {value.name!r}; it has: {', '.join(arrays)}")
    with reading(path):
        match kind:
            case DataKind.ARCHIVE:
                return fit_given(arrays.get(value.name, next(iter(arrays.values()))), value, scaling, notes)
            case DataKind.ARRAY:
                return fit_given(np.load(path, mmap_mode="r", allow_pickle=False), value, scaling, notes)
            case DataKind.IMAGE:
                return _fit_decoded(media.read_image(path, value, scaling, notes), value, notes)
            case DataKind.SOUND:
                return _fit_decoded(media.read_sound(path, value, scaling.stated, notes), value, notes)
            case DataKind.TABLE:
                return fit(tables.read_table(path, value, notes), value, notes)
            case DataKind.RAW:
                return _read_raw(path, value, notes)


def fit_given(array: Array, value: Value, scaling: Scaling, notes: list[str]) -> Array:
    """Bytes for a signed, quantized picture are its pixels: even a dark one's are not the stored numbers."""
    if array.dtype == np.uint8 and value.dtype != "uint8" and _is_quantized(value):
        if not media.takes_images(value):
            raise UsageError(
                f"input {value.name!r} is {value.dtype}, quantized for {_reach(value)}, but got uint8: "
                f"give real numbers as floats, or the stored ones as {value.dtype}"
            )
        pixels = _shaped(array, value) / 255
        numbers = media.from_pixels(pixels, "uint8 pixels", value, Scaling(stated=scaling.stated), notes)
        return _fit_decoded(numbers, value, notes)
    return fit(array, value, notes)


def _fit_decoded(array: Array, value: Value, notes: list[str]) -> Array:
    """The decoder has said what it did, and its choice of type is no news."""
    if array.dtype.kind == "f" and _is_quantized(value):
        if _clipped(array, value) > _MOST_CLIPPED:
            notes.append(f"{value.name}: much of the data is clipped to its range, {_reach(value)}")
        return _quantized(array, value)
    return fit(array, value, [])


def _read_raw(path: str, value: Value, notes: list[str]) -> Array:
    if (size := os.path.getsize(path)) != value.nbytes:
        raise UsageError(
            f"as raw {value.dtype}{list(value.shape)}, {value.name!r} takes {value.nbytes:,} bytes, "
            f"not {size:,}; other accepted formats are .npy, .npz, images, WAV and CSV"
        )
    raw = np.fromfile(path, "uint8" if value.dtype == "bool" else value.dtype)
    return fit(raw.astype(value.dtype).reshape(value.shape), value, notes)


def _shaped(array: Array, value: Value) -> Array:
    """With the batch axis, if only that is missing."""
    if array.ndim == len(value.shape) - 1 and (value.shape[0] == 1 or 0 in value.dynamic_axes):
        wanted, shape = value.shape[1:], array.shape
        if all(n == wanted[i] or i + 1 in value.dynamic_axes for i, n in enumerate(shape)):
            array = array[None]
    check_shape(value, array.shape)
    return array


def fit(array: Array, value: Value, notes: list[str]) -> Array:
    """Checks an array against an input, and converts it where no meaning is lost."""
    array = _shaped(array, value)
    if array.dtype.kind not in "biuf" and array.dtype != value.dtype:
        raise UsageError(f"input {value.name!r} needs {value.dtype} numbers, not {array.dtype}")
    if not np.isfinite(array).all():
        raise UsageError(
            f"the data for input {value.name!r} holds NaN or infinity, which would prove nothing"
        )
    target = np.dtype(value.dtype)
    if array.dtype.kind == "f" and _is_quantized(value):
        return _fit_floats(array, value, notes)
    with np.errstate(all="ignore"):
        converted = np.array(array, target, order="C")
    if not (np.isfinite(converted).all() if target.kind == "f" else np.array_equal(converted, array)):
        raise UsageError(f"the {array.dtype.name} data for input {value.name!r} doesn't fit {target}")
    if array.dtype.name != target.name:
        notes.append(f"{value.name}: converted from {array.dtype.name} to {target}")
    return converted


def _is_quantized(value: Value) -> bool:
    return value.quantization is not None and np.dtype(value.dtype).kind in "iu"


def _quantized(real: Array, value: Value) -> Array:
    assert value.quantization is not None
    return value.quantization.quantize(np.asarray(real, np.float64), value.dtype)


def _reach(value: Value) -> str:
    return "[{:.3g}, {:.3g}]".format(*real_range(value))


def _clipped(real: Array, value: Value) -> float:
    """The share that lies well outside what a quantized tensor can hold."""
    low, high = real_range(value)
    margin = (high - low) / 10
    return float(np.mean((real < low - margin) | (real > high + margin))) if real.size else 0.0


def _fit_floats(array: Array, value: Value, notes: list[str]) -> Array:
    """For a quantized input, floats are real numbers, unless they can only be the stored integers."""
    if (clipped := _clipped(array, value)) <= _MOST_CLIPPED:
        notes.append(f"{value.name}: quantized from {array.dtype.name}")
        return _quantized(array, value)
    limits = np.iinfo(value.dtype)
    if np.array_equal(array, np.clip(np.rint(array), limits.min, limits.max)):
        notes.append(f"{value.name}: the floats are whole numbers, and are taken as the stored {value.dtype}")
        return np.array(array, value.dtype, order="C")
    raise UsageError(
        f"input {value.name!r} is quantized for {_reach(value)}, and {clipped:.0%} of the data lies outside "
        f"that, from {array.min():.3g} to {array.max():.3g}: scale it, or give {value.dtype} numbers"
    )
