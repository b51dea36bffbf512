"""The user's own inputs: arrays, .npy and .npz files, raw binaries and images."""

from __future__ import annotations

import os
import stat
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from ...lowlevel.model.model import check_shape
from ...lowlevel.model.reader import MAX_TENSOR_BYTES
from .generate import DEFAULT_RANGE, Range

_MAGIC = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"\x89PNG\r\n": "image", b"\xff\xd8\xff": "image"}
_SUFFIXES = {".npy": "npy", ".npz": "npz", ".png": "image", ".jpg": "image", ".jpeg": "image"}
_IMAGE_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LARGEST_FILE = 2 * MAX_TENSOR_BYTES  # float64 for a float32 input of the largest size


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except (OSError, ValueError, EOFError, SyntaxError, TokenError, MemoryError) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or f'unreadable: {error}'}") from None
    except (zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path}: a damaged .npz file: {error}") from None


def kind_of(path: str) -> str:
    """npy, npz, image or raw, by the file's content."""
    with _reading(path):
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UsageError("not a regular file")
        if not status.st_size:
            raise UsageError("the file is empty")
        if status.st_size > _LARGEST_FILE:
            raise UsageError(f"it has {status.st_size:,} bytes; the limit for a tensor is 1 GiB")
        suffix = os.path.splitext(path)[1].lower()
        with open(path, "rb") as file:
            head = file.read(8)
        # Raw numbers can begin with any bytes.
        found = [kind for magic, kind in _MAGIC.items() if head.startswith(magic)]
        kind = found[0] if found and suffix not in (".bin", ".raw") else "raw"
        if kind == "raw" and suffix in _SUFFIXES:
            raise UsageError(f"it is named {suffix} but holds something else")
        return kind


def read_archive(path: str) -> dict[str, Array]:
    with _reading(path):
        with zipfile.ZipFile(path) as archive:
            if any(member.file_size > _LARGEST_FILE for member in archive.infolist()):
                raise UsageError("it holds an array past the limit of 1 GiB")
        with np.load(path, allow_pickle=False) as arrays:
            found = {name: arrays[name] for name in arrays.files}
        if not found or not all(isinstance(array, np.ndarray) for array in found.values()):
            raise UsageError("a zip file, but not a .npz of arrays")
        return found


def read_input(path: str, value: Value, span: Range | None, notes: list[str]) -> Array:
    """A file's content as the input `value`. Each conversion is told in `notes`."""
    kind = kind_of(path)
    if kind == "npz":
        arrays = read_archive(path)
        if len(arrays) > 1 and value.name not in arrays:
            raise UsageError(f"{path} has no array {value.name!r}; it has: {', '.join(arrays)}")
        with _reading(path):
            return fit(arrays.get(value.name, next(iter(arrays.values()))), value, notes)
    with _reading(path):
        if kind == "image":
            return _read_image(path, value, span, notes)
        if kind == "npy":
            return fit(np.load(path, mmap_mode="r", allow_pickle=False), value, notes)
        if (size := os.path.getsize(path)) != value.nbytes:
            raise UsageError(
                f"as raw {value.dtype}{list(value.shape)}, input {value.name!r} takes {value.nbytes:,} "
                f"bytes, not {size:,}; other accepted formats are .npy, .npz, PNG and JPEG"
            )
        raw = np.fromfile(path, "uint8" if value.dtype == "bool" else value.dtype)
        return fit(raw.astype(value.dtype).reshape(value.shape), value, notes)


def fit(array: Array, value: Value, notes: list[str]) -> Array:
    """Checks an array against an input, and converts it where no meaning is lost."""
    if array.ndim == len(value.shape) - 1 and (value.shape[0] == 1 or 0 in value.dynamic_axes):
        wanted, shape = value.shape[1:], array.shape
        if all(n == wanted[i] or i + 1 in value.dynamic_axes for i, n in enumerate(shape)):
            array = array[None]
    check_shape(value, array.shape)
    if array.dtype.kind not in "biuf" and array.dtype != value.dtype:
        raise UsageError(f"input {value.name!r} needs {value.dtype} numbers, not {array.dtype}")
    if not np.isfinite(array).all():
        raise UsageError(
            f"the data for input {value.name!r} holds NaN or infinity, which would prove nothing"
        )
    target = np.dtype(value.dtype)
    if array.dtype.kind == "f" and target.kind in "iu" and value.quantization is not None:
        notes.append(f"{value.name}: quantized from {array.dtype.name}")
        return value.quantization.quantize(np.asarray(array, np.float64), value.dtype)
    with np.errstate(all="ignore"):
        converted = np.array(array, target, order="C")
    if not (np.isfinite(converted).all() if target.kind == "f" else np.array_equal(converted, array)):
        raise UsageError(f"the {array.dtype.name} data for input {value.name!r} doesn't fit {target}")
    if array.dtype.name != target.name:
        notes.append(f"{value.name}: converted from {array.dtype.name} to {target}")
    return converted


def _read_image(path: str, value: Value, span: Range | None, notes: list[str]) -> Array:
    shape = value.shape
    planar = len(shape) in (3, 4) and shape[-1] not in _IMAGE_MODES and shape[-3] in _IMAGE_MODES
    if not planar and (len(shape) not in (3, 4) or shape[-1] not in _IMAGE_MODES):
        raise UsageError(f"input {value.name!r} {list(shape)} is not an image with 1, 3 or 4 channels")
    height, width, channels = (*shape[-2:], shape[-3]) if planar else shape[-3:]
    unit = _pixels(path, width, height, channels)
    unit = np.broadcast_to(unit.transpose(2, 0, 1) if planar else unit, shape)
    dtype = np.dtype(value.dtype)
    if span is None and dtype.kind in "iu":
        span, quantization = (-128, 127) if dtype == np.int8 else (0, 255), None
    else:
        span, quantization = span or DEFAULT_RANGE, value.quantization if dtype.kind in "iu" else None
    notes.append(f"{value.name}: the image at {width}×{height}, black to white as [{span[0]:g}, {span[1]:g}]")
    real = span[0] + unit * (span[1] - span[0])
    if quantization is not None:
        return quantization.quantize(real, value.dtype)
    return fit(real if dtype.kind == "f" else np.rint(real).astype(np.int64), value, [])


def _pixels(path: str, width: int, height: int, channels: int) -> Array:
    """The upright image in [0, 1]."""
    from PIL import Image, ImageOps

    with warnings.catch_warnings():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        try:
            with Image.open(path) as file:
                image = ImageOps.exif_transpose(file)
        except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
            raise UsageError(f"the image is too large: {error}") from None
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to 8 bits, not scale it
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")
    image = image.convert(_IMAGE_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(np.reshape(np.asarray(image), (height, width, channels)) / 255)
