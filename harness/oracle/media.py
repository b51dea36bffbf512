"""Pictures, sound and tables as arrays of a tensor's shape. Each conversion is told in `notes`."""

from __future__ import annotations

import csv
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array, Shape
from .generate import DEFAULT_RANGE, Range

_IMAGE_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_MOST_FRAMES = 2**28  # of a sound that sets a dynamic length: 1 GiB of floats


@dataclass(frozen=True)
class Scaling:
    """How pixels become numbers: black to white is `span`, and then comes (x − mean) ÷ std by channel."""

    span: Range | None = None
    mean: Sequence[float] = ()
    std: Sequence[float] = ()


def is_image(path: str) -> bool:
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(path):
            return True
    except UnidentifiedImageError:
        return False
    except Image.DecompressionBombError:
        return True


@cache
def image_suffixes() -> set[str]:
    from PIL import Image

    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}


def read_image(path: str, value: Value, scaling: Scaling, notes: list[str]) -> Array:
    """Real numbers, or the pixel values themselves as integers."""
    shape, dtype = value.shape, np.dtype(value.dtype)
    planar = len(shape) in (3, 4) and shape[-1] not in _IMAGE_MODES and shape[-3] in _IMAGE_MODES
    if not planar and (len(shape) not in (3, 4) or shape[-1] not in _IMAGE_MODES):
        raise UsageError(f"input {value.name!r} {list(shape)} is not an image with 1, 3 or 4 channels")
    height, width, channels = (*shape[-2:], shape[-3]) if planar else shape[-3:]
    mean, std = scaling.mean or (0.0,), scaling.std or (1.0,)
    if {len(mean), len(std)} - {1, channels}:
        raise UsageError(f"--mean and --std take one number, or one for each of {channels} channel(s)")
    normalized = bool(scaling.mean or scaling.std)
    as_pixels = scaling.span is None and not normalized and dtype.kind in "iu"
    if scaling.span is not None:
        low, high = scaling.span
    elif normalized:  # PyTorch states them for pixels in [0, 1], and TFLite's metadata for [0, 255]
        low, high = 0, 255 if max(*mean, *std) > 1 else 1
    elif as_pixels:
        low, high = (-128, 127) if dtype == np.int8 else (0, 255)
    else:
        low, high = DEFAULT_RANGE
    real = (low + _pixels(path, width, height, channels) * (high - low) - mean) / std
    note = f"{value.name}: the image at {width}×{height}, black to white as [{low:g}, {high:g}]"
    notes.append(f"{note}, less {_listed(mean)} and over {_listed(std)}" if normalized else note)
    real = np.broadcast_to(real.transpose(2, 0, 1) if planar else real, shape)
    if dtype.kind in "iu" and (as_pixels or value.quantization is None):
        return np.rint(real).astype(np.int64)
    return real


def _listed(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)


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
    if not image.mode.startswith(("I", "F")):
        image = image.convert("RGBA") if image.mode == "P" else image
        image = image.convert(_IMAGE_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
        return np.asarray(np.reshape(np.asarray(image), (height, width, channels)) / 255)
    # Pillow's own conversions would clip deep grey to 8 bits.
    white = 1 if image.mode == "F" else 65535
    grey = np.asarray(image, np.float32) / white
    if not 0 <= grey.min() <= grey.max() <= 1:
        raise UsageError(f"its grey levels go beyond 0 to {white:,}: scale them, and save them as .npy")
    grey = np.asarray(Image.fromarray(grey).resize((width, height), Image.Resampling.BILINEAR), np.float64)
    return np.stack([grey, grey, grey, np.ones_like(grey)][:channels], axis=-1)


def read_sound(path: str, value: Value, notes: list[str]) -> Array:
    """Samples in [−1, 1), or 16-bit ones for a plain integer input. The rate is left as it is."""
    import soundfile

    shape, plain = value.shape, np.dtype(value.dtype).kind in "iu" and value.quantization is None
    along = _time_axis(value)
    limit = _MOST_FRAMES if along in value.dynamic_axes else shape[along]
    try:
        with open(path, "rb") as raw, soundfile.SoundFile(raw) as file:
            rate, length = file.samplerate, file.frames
            sound = file.read(min(limit, length), "float64", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise UsageError(f"unreadable sound: {error.error_string}") from None
    if not len(sound):
        raise UsageError("it holds no sound")
    wanted = len(sound) if along in value.dynamic_axes else shape[along]
    changes = []
    if sound.shape[1] not in (1, value.size // shape[along]):
        changes.append("mixed to mono")
        sound = sound.mean(axis=1, keepdims=True)
    if length != wanted:
        changes.append(f"{'cut' if length > wanted else 'padded with silence'} to {wanted:,} samples")
    notes.append(", ".join([f"{value.name}: sound at {rate:,} Hz", *changes]))
    sound = np.pad(sound, ((0, wanted - len(sound)), (0, 0)))
    others = (*shape[:along], *shape[along + 1 :])
    tracks = np.broadcast_to(sound, (wanted, value.size // shape[along])).reshape(wanted, *others)
    real = np.moveaxis(tracks, 0, along)
    return np.clip(np.rint(real * 2**15), -(2**15), 2**15 - 1).astype(np.int64) if plain else real


def _time_axis(value: Value) -> int:
    shape = value.shape
    long_axes = [axis for axis, extent in enumerate(shape) if extent > 2] or value.dynamic_axes[-1:]
    if len(long_axes) != 1:
        raise UsageError(
            f"input {value.name!r} {list(shape)} is not a waveform; if it takes features such as a "
            "spectrogram, save those as .npy"
        )
    return long_axes[0]


def read_table(path: str, value: Value, notes: list[str]) -> Array:
    """The cells, row by row. A first row without any number is a heading."""
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            rows = [(line, row) for line, row in enumerate(csv.reader(file), 1) if "".join(row).strip()]
    except (UnicodeDecodeError, csv.Error):
        raise UsageError("it isn't UTF-8 text: save it as “CSV UTF-8”") from None
    if len(rows) > 1 and all(_number(cell) is None for cell in rows[0][1]) and not _separators(rows[0][1]):
        notes.append(f"{value.name}: the table's first row is taken for a heading")
        del rows[0]
    table = []
    for line, row in rows:
        while not row[-1].strip():  # a spreadsheet pads each row to the width of the sheet
            row.pop()
        if _separators(row):
            raise UsageError(f"line {line} has semicolons or tabs: save it with commas and decimal points")
        table.append([_number(cell) for cell in row])
        if None in table[-1]:
            column = table[-1].index(None)
            raise UsageError(f"line {line}, column {column + 1} holds {row[column][:40]!r}, not a number")
    cells = np.array([number for row in table for number in row])
    return cells.reshape(_table_shape(value, cells.size, len(table)))


def _separators(row: Sequence[str]) -> bool:
    return any(";" in cell or "\t" in cell.strip() for cell in row)


def _number(cell: str) -> int | float | None:
    for kind in (int, float):
        try:
            return kind(cell)
        except ValueError:
            continue
    return None


def _table_shape(value: Value, cells: int, rows: int) -> Shape:
    if cells == value.size:
        return value.shape
    for axis in value.dynamic_axes[-1:]:
        extent, left = divmod(cells * value.shape[axis], value.size)
        if extent and not left:
            return (*value.shape[:axis], extent, *value.shape[axis + 1 :])
    raise UsageError(
        f"its {rows:,} row(s) hold {cells:,} numbers, and {value.name!r} {list(value.shape)} takes "
        f"{value.size:,}; each file is one sample"
    )
