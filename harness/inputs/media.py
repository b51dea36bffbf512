"""Pictures and sound as arrays of a tensor's shape. Each conversion is told in `notes`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from .generate import DEFAULT_RANGE, Range
from .metadata import Stated

_IMAGE_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_MOST_FRAMES = 2**28  # of a sound that sets a dynamic length: 1 GiB of floats


@dataclass(frozen=True)
class Scaling:
    """How a picture or a sound becomes numbers. The user's word goes before what the model has `stated`.

    Black to white is `span`, and then comes (x − mean) ÷ std by channel.
    """

    span: Range | None = None
    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    stated: Stated = field(default_factory=Stated)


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


def takes_images(value: Value) -> bool:
    return len(value.shape) in (3, 4) and (value.shape[-1] in _IMAGE_MODES or _is_planar(value))


def _is_planar(value: Value) -> bool:
    return value.shape[-1] not in _IMAGE_MODES and value.shape[-3] in _IMAGE_MODES


def read_image(path: str, value: Value, scaling: Scaling, notes: list[str]) -> Array:
    """Real numbers, or the pixel values themselves as integers."""
    if not takes_images(value):
        raise UsageError(f"input {value.name!r} {list(value.shape)} is not an image with 1, 3 or 4 channels")
    shape, planar = value.shape, _is_planar(value)
    height, width, channels = (*shape[-2:], shape[-3]) if planar else shape[-3:]
    pixels, on_white = _pixels(path, width, height, channels)
    what = f"the image at {width}×{height}" + ", on white" * on_white
    pixels = np.broadcast_to(pixels.transpose(2, 0, 1) if planar else pixels, shape)
    return from_pixels(pixels, what, value, scaling, notes)


def from_pixels(pixels: Array, what: str, value: Value, scaling: Scaling, notes: list[str]) -> Array:
    """`pixels` are in [0, 1], and laid out as the input is."""
    dtype, stated, planar = np.dtype(value.dtype), scaling.stated, _is_planar(value)
    channels, mean, std, source = value.shape[-3 if planar else -1], scaling.mean, scaling.std, ""
    if {len(mean), len(std)} - {0, 1, channels}:
        raise UsageError(f"--mean and --std take one number, or one for each of {channels} channel(s)")
    whole = dtype.kind in "iu" and value.quantization is None
    if scaling.span is not None:
        low, high = scaling.span
    elif mean or std:  # PyTorch states them for pixels in [0, 1], and TFLite's metadata for [0, 255]
        low, high = 0, 255 if max((*mean, *std)) > 1 else 1
    # As in TFLite's task libraries, a uint8 input takes the pixels whatever its metadata says.
    elif dtype != np.uint8 and not whole and {len(stated.mean), len(stated.std)} <= {1, channels}:
        (low, high), mean, std, source = (0, 255), stated.mean, stated.std, ", as the model's metadata says"
    elif whole or dtype in (np.int8, np.uint8):
        (low, high), whole = (-128, 127) if dtype == np.int8 else (0, 255), True
    elif stated.quantized_range is not None:
        (low, high), source = stated.quantized_range, ", the range that the model quantizes"
    else:
        low, high = DEFAULT_RANGE
    note = f"{value.name}: {what}, black to white as [{low:g}, {high:g}]"
    real = low + pixels * (high - low)
    if mean or std:
        mean, std, by_channel = mean or (0.0,), std or (1.0,), (-1, 1, 1) if planar else (-1,)
        real = (real - np.reshape(mean, by_channel)) / np.reshape(std, by_channel)
        note += f", less {_listed(mean)} and over {_listed(std)}"
    notes.append(note + source)
    return np.rint(real).astype(np.int64) if whole else real


def _listed(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)


def _pixels(path: str, width: int, height: int, channels: int) -> tuple[Array, bool]:
    """The upright image in [0, 1], and whether white shows through it."""
    from PIL import Image, ImageOps

    with warnings.catch_warnings():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        try:
            with Image.open(path) as file:
                image = ImageOps.exif_transpose(file)
        except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
            raise UsageError(f"the image is too large: {error}") from None
    if not image.mode.startswith(("I", "F")):
        image = image.convert("RGBA")
        if on_white := channels < 4 and bool(np.asarray(image.getchannel("A")).min() < 255):
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        image = image.convert(_IMAGE_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
        return np.reshape(np.asarray(image), (height, width, channels)) / 255, on_white
    # Pillow's own conversions would clip deep grey to 8 bits.
    white = 1 if image.mode == "F" else 65535
    grey = np.asarray(image, np.float32) / white
    if not 0 <= grey.min() <= grey.max() <= 1:
        raise UsageError(f"its grey levels go beyond 0 to {white:,}: scale them, and save them as .npy")
    grey = np.asarray(Image.fromarray(grey).resize((width, height), Image.Resampling.BILINEAR), np.float64)
    return np.stack([grey, grey, grey, np.ones_like(grey)][:channels], axis=-1), False


def read_sound(path: str, value: Value, stated: Stated, notes: list[str]) -> Array:
    """Samples in [−1, 1), or 16-bit ones for a plain integer input. The rate is the model's, if it says."""
    import soundfile

    shape, plain = value.shape, np.dtype(value.dtype).kind in "iu" and value.quantization is None
    along = _time_axis(value)
    limit = _MOST_FRAMES if along in value.dynamic_axes else shape[along]
    if stated.tracks > value.size // shape[along]:
        raise UsageError(
            f"input {value.name!r} takes {stated.tracks} interleaved channels: save them as .npy"
        )
    try:
        with open(path, "rb") as raw, soundfile.SoundFile(raw) as file:
            rate, wanted_rate = file.samplerate, stated.sample_rate or file.samplerate
            # A second more, so that the resampler's filter doesn't meet an end that isn't there.
            sound = file.read(min(limit * rate // wanted_rate + rate, file.frames), "float64", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise UsageError(f"unreadable sound: {error.error_string}") from None
    changes = []
    if wanted_rate != rate:
        if len(sound) * wanted_rate // rate > 2 * _MOST_FRAMES:
            raise UsageError(f"at the model's {wanted_rate:,} Hz, it is past the limit of 1 GiB")
        changes.append(f"resampled to the model's {wanted_rate:,} Hz")
        try:
            import soxr
        except ImportError:  # it has no wheel for Windows on Arm
            raise UsageError(f"resampling needs `pip install soxr`; or save it at {wanted_rate} Hz") from None
        sound = soxr.resample(sound, rate, wanted_rate)
    if not (length := len(sound)):
        raise UsageError("it holds no sound")
    sound = sound[:limit]
    wanted = len(sound) if along in value.dynamic_axes else shape[along]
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
