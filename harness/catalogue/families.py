"""Wrong results from the kernels that a delegate makes only for some families of GPUs."""

from __future__ import annotations

from ...lowlevel.cl import pocl
from ..hazards import Hazard
from .entry import OPENCL, OTHER_GPUS, QUEUE_LOST, Kind, Section
from .suspect import Suspect

by_family = Section(Kind.WRONG)
_TRANSPOSED = ("TRANSPOSE_CONV", "Convolution2DTransposeBias")


@by_family(
    "upscale-odd-side",
    OPENCL,
    "Convolution2DTransposeBias/1x9x8x3-to5-k2x2-s2x2",
    *_TRANSPOSED,
    families=("adreno", OTHER_GPUS),
)
def _(s: Suspect) -> object:
    """With a 2×2 filter and stride, the last row or column of an odd side is never written. The kernel that
    is made for NVIDIA's GPUs is right."""
    window = s.site.window
    return window.size == window.stride == (2, 2) and any(side % 2 for side in window.output)


@by_family(
    "upscale-overrun",
    OPENCL,
    "upscale/float/3x3-to-odd-sides",
    *_TRANSPOSED,
    families=("adreno", "powervr", OTHER_GPUS),
    error=QUEUE_LOST,
    rewrite="valid-then-crop",
)
def _(s: Suspect) -> object:
    """With a 3×3 filter, a stride of 2 and up to 8 channels out, it writes past the end of odd sides. In a
    buffer that spoils the next row. In an image it is undefined, and NVIDIA's driver gives an error."""
    window, (*_, units) = s.site.window, s.site.output.shape
    is_thin = (window.size, window.stride, window.pad) == ((3, 3), (2, 2), (1, 1)) and units <= 8
    return is_thin and any(side % 2 for side in window.output)


@by_family(
    "pocl-early-return",
    OPENCL,
    "TRANSPOSE_CONV/1x4x6x3-to5-k3x3-s2x2",
    *_TRANSPOSED,
    families=("powervr",),
    driver=pocl.PLATFORM,
)
def _(s: Suspect) -> object:
    """PoCL's fault, which no phone has: with its optimizer off, the first work item that returns after a
    barrier ends its whole group. That spoils 3×3 and 4×4 filters with a stride of 2."""
    return s.site.window.size in ((3, 3), (4, 4)) and s.site.window.stride == (2, 2)


@by_family(
    "copy-without-wait",
    OPENCL,
    "TRANSPOSE_CONV/1x4x6x3-to5-k3x3-s2x2",
    families=("powervr",),
    hazard=Hazard.MISSING_WAIT,
)
def _(s: Suspect) -> object:
    """Convolutions copy their weights to local memory and never wait for that, which OpenCL leaves undefined.
    It takes `--sanitize` to show it."""
    return s.op.name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL", *_TRANSPOSED)
