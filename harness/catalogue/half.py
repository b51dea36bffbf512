"""Wrong results that show only at fp16, and that rounding doesn't explain."""

from __future__ import annotations

from functools import partial

import numpy as np

from .entry import GPUS, LITERT, Kind, Section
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
    corner, centre = s.site.option("align_corners"), 0.5 * s.site.option("half_pixel_centers")
    for side, size in zip(s.shape()[1:3], s.site.output.shape[1:3], strict=True):
        scale = (side - 1) / (size - 1) if corner and size > 1 else side / size
        positions = np.minimum((np.arange(size) + centre) * scale - centre, _LARGEST)
        if np.abs(positions.astype(np.float16) - positions).max() > _A_WEIGHTS_ROUNDING:
            return True
    return False
