"""Wrong results that show only at fp16, and that rounding doesn't explain."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from .entry import GL, GPUS, LITERT, Kind, Section
from .suspect import Suspect

at_fp16 = Section(Kind.WRONG)
_wrong = partial(at_fp16, needs_half=True)
_LARGEST, _A_WEIGHTS_ROUNDING = 65504, 2.0**-11


@_wrong("bitcast-half", LITERT, "BITCAST/float/rank4", "BITCAST")
def _(s: Suspect) -> object:
    """It takes the bits of the fp16 numbers for those of float32 ones."""
    return "float32" in (s.site.data.dtype, s.site.output.dtype)


@_wrong(
    "resize-half-position",
    GPUS,
    "RESIZE_BILINEAR/1x32x32x1-to128x128-align_corners",
    "RESIZE_BILINEAR",
    rewrite="bilinear-by-gathering",
)
def _(s: Suspect) -> object:
    """The position is rounded to fp16 before its fraction is taken, so the weights get coarser along a row:
    they go in steps of 1/64 from pixel 16 on, and of a half from pixel 512. SwiftShader keeps it in fp32."""
    centre = 0.5 * s.site.option("half_pixel_centers")
    for size, scale in _resized_axes(s):
        positions = np.minimum((np.arange(size) + centre) * scale - centre, _LARGEST)
        if np.abs(positions.astype(np.float16) - positions).max() > _A_WEIGHTS_ROUNDING:
            return True
    return False


@_wrong(
    "nearest-half-position",
    GL,
    "RESIZE_NEAREST_NEIGHBOR/1x32x32x1-to128x128-align_corners",
    "RESIZE_NEAREST_NEIGHBOR",
)
def _(s: Suspect) -> object:
    """The scale and the position are rounded to fp16, so a row or column close to halfway comes from the
    neighbouring pixel. NVIDIA's driver shows it, and llvmpipe gets the case right."""
    centre, half_up = 0.5 * s.site.option("half_pixel_centers"), 0.5 * s.site.option("align_corners")
    for size, scale in _resized_axes(s):
        places = np.arange(size) + centre
        with np.errstate(over="ignore"):
            rounded = places.astype(np.float16) * np.float16(scale) + np.float16(half_up)
        if (np.floor(rounded) != np.floor(places * scale + half_up)).any():
            return True
    return False


def _resized_axes(s: Suspect) -> Iterator[tuple[int, float]]:
    """The result's height and width, each with its step in the operand."""
    for side, size in zip(s.shape()[1:3], s.site.output.shape[1:3], strict=True):
        yield size, (side - 1) / (size - 1) if s.site.option("align_corners") and size > 1 else side / size
