"""Convolutions, pools and resizing."""

from __future__ import annotations

import math
import struct
from typing import Any

from ....lowlevel.model.graph import Shape
from ..draft import Draft, Wire
from ..generator import Weights, generates
from ..number_types import DYNAMIC_INT4, DYNAMIC_RANGE, FLOAT, INT4, REAL

ON_IMAGES: dict[str, Any] = {"ranks": (4,), "shape": Draft.image}
WEIGHTED = (*REAL, DYNAMIC_RANGE, INT4, DYNAMIC_INT4)


def steps(d: Draft) -> dict[str, Any]:
    return {
        "padding": d.pick("SAME", "VALID"),
        "stride_h": d.pick(1, 1, 2, 3),
        "stride_w": d.pick(1, 1, 2, 3),
    }


def _sliding(d: Draft, x: Wire) -> tuple[int, int, dict[str, Any]]:
    """A filter's height and width, and options with which it fits into `x`."""
    options, size = {**steps(d), **d.activation()}, []
    for axis, extent in zip("hw", x.shape[1:3], strict=True):
        dilation = options[f"dilation_{axis}_factor"] = d.pick(1, 1, 2)
        size.append(d.between(1, min(4, (extent - 1) // dilation + 1)))
    return size[0], size[1], options


@generates("CONV_2D", types=WEIGHTED, weights=Weights(), **ON_IMAGES)
def convolution(d: Draft, op: str, x: Wire) -> Wire:
    rows, columns, options = _sliding(d, x)
    groups = d.pick(1, 1, 1, 2) if x.shape[3] % 2 == 0 else 1
    units, depth = d.channels() * groups, x.shape[3] // groups
    kernel = d.parameter(units, rows, columns, depth, terms=rows * columns * depth)
    return d.op(op, x, kernel, d.parameter(units), **options)


@generates("DEPTHWISE_CONV_2D", types=(*REAL, DYNAMIC_RANGE, INT4), weights=Weights(axis=3), **ON_IMAGES)
def depthwise_convolution(d: Draft, op: str, x: Wire) -> Wire:
    rows, columns, options = _sliding(d, x)
    multiplier = d.pick(1, 1, 2, 3)
    units = x.shape[3] * multiplier
    kernel = d.parameter(1, rows, columns, units, terms=rows * columns)
    return d.op(op, x, kernel, d.parameter(units), depth_multiplier=multiplier, version=2, **options)


def upscaled(shape: Shape, size: Shape, stride: Shape, padding: str) -> list[int]:
    """The spatial extents of a transposed convolution's result."""
    return [
        extent * step if padding == "SAME" else (extent - 1) * step + reach
        for extent, step, reach in zip(shape[1:-1], stride, size, strict=True)
    ]


def mediapipe_options(stride: Shape, padding: str) -> bytes:
    """A C struct: the padding (1 is SAME), then the strides, width first."""
    return struct.pack("<3i", 1 if padding == "SAME" else 2, stride[1], stride[0])


@generates("TRANSPOSE_CONV", types=(*REAL, DYNAMIC_RANGE), weights=Weights(bias=3, source=2), **ON_IMAGES)
def transposed_convolution(d: Draft, op: str, x: Wire) -> Wire:
    units, size, options = d.channels(), (d.between(1, 4), d.between(1, 4)), steps(d)
    grown = upscaled(x.shape, size, (options["stride_h"], options["stride_w"]), options["padding"])
    kernel = d.parameter(units, *size, x.shape[3], terms=size[0] * size[1] * x.shape[3])
    bias = [d.parameter(units)] if d.chance(0.7) else []
    activation = d.activation()
    version = 3 if activation["fused_activation_function"] == "NONE" else 4
    return d.op(op, [x.shape[0], *grown, units], kernel, x, *bias, version=version, **options, **activation)


@generates("Convolution2DTransposeBias", types=(FLOAT,), **ON_IMAGES)
def mediapipe_transposed_convolution(d: Draft, op: str, x: Wire) -> Wire:
    units, size = d.channels(), (d.between(1, 4), d.between(1, 4))
    kernel = d.parameter(units, *size, x.shape[3], terms=size[0] * size[1] * x.shape[3])
    custom = mediapipe_options((d.between(1, 3), d.between(1, 3)), d.pick("SAME", "VALID"))
    return d.op(op, x, kernel, d.parameter(units), custom=custom)


def _volume(d: Draft, rank: int) -> Shape:
    return d.pick(1, 2), *(d.between(3, 6) for _ in range(3)), d.between(1, 5)


@generates("CONV_3D", types=(FLOAT,), ranks=(5,), shape=_volume)
def convolution_3d(d: Draft, op: str, x: Wire) -> Wire:
    size, units = [d.between(1, min(extent, 3)) for extent in x.shape[1:4]], d.between(1, 5)
    kernel = d.parameter(*size, x.shape[4], units, terms=math.prod(size) * x.shape[4])
    dilation = d.pick(1, 2) if 2 * size[0] <= x.shape[1] else 1
    options = {**steps(d), **d.activation(), "stride_d": d.pick(1, 2), "dilation_d_factor": dilation}
    return d.op(op, x, kernel, d.parameter(units), **options)


@generates("CONV_3D_TRANSPOSE", types=(FLOAT,), ranks=(5,), shape=_volume)
def transposed_convolution_3d(d: Draft, op: str, x: Wire) -> Wire:
    size, units = tuple(d.between(1, 3) for _ in range(3)), d.between(1, 5)
    options = {**steps(d), **d.activation(), "stride_d": d.pick(1, 2)}
    grown = upscaled(x.shape, size, tuple(options[f"stride_{axis}"] for axis in "dhw"), options["padding"])
    kernel = d.parameter(*size, units, x.shape[4], terms=math.prod(size) * x.shape[4])
    return d.op(op, [x.shape[0], *grown, units], kernel, x, d.parameter(units), **options)


@generates("L2_POOL_2D", types=(FLOAT,), **ON_IMAGES)
@generates("AVERAGE_POOL_2D", "MAX_POOL_2D", types=REAL, same_scale=True, **ON_IMAGES)
def pool(d: Draft, op: str, x: Wire) -> Wire:
    small = tuple(d.between(1, min(extent, 4)) for extent in x.shape[1:3])
    rows, columns = d.pick(small, small, x.shape[1:3])
    return d.op(op, x, filter_height=rows, filter_width=columns, **steps(d), **d.activation())


@generates("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", types=REAL, same_scale=True, **ON_IMAGES)
def resize(d: Draft, op: str, x: Wire) -> Wire:
    mode = d.pick(None, "align_corners", "half_pixel_centers")
    options: dict[str, Any] = {mode: True, "version": 3} if mode else {}
    return d.op(op, x, [d.between(1, 20), d.between(1, 20)], **options)
