"""Convolutions, matrix products, pools and resizing."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..parts import Shape
from .base import Definition, Role, Site, Trait, Window

_STEP = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
_VOLUME_STEP = {**_STEP, "stride_d": 1}
_LAYER = (Role.DATA, Role.WEIGHTS, Role.BIAS)
# MediaPipe's transposed convolution stores a C struct: the padding, then the strides, width first.
_MEDIAPIPE_OPTIONS, _MEDIAPIPE_SAME = struct.Struct("<3i"), 1


def _sliding(site: Site, image: Sequence[int], size: Shape) -> Window:
    axes = "dhw"[-len(size) :]
    stride = tuple(site.option(f"stride_{axis}") for axis in axes)
    dilation = tuple(site.op.options.get(f"dilation_{axis}_factor", 1) for axis in axes)
    site.require(min(*size, *stride, *dilation) > 0, "its filter size, stride and dilation must be positive")
    output, pad = [], []
    for extent, taps, step, skip in zip(image, size, stride, dilation, strict=True):
        reach = (taps - 1) * skip + 1
        output.append((extent + step - (1 if site.option("padding") == "SAME" else reach)) // step)
        pad.append(max((output[-1] - 1) * step + reach - extent, 0) // 2)
    return Window(size, stride, dilation, tuple(pad), tuple(output))


def _filter_window(site: Site) -> Window:
    return _sliding(site, site.shape(0, 4)[1:3], site.shape(1, 4)[1:3])


def _pool_window(site: Site) -> Window:
    return _sliding(site, site.shape(0, 4)[1:3], (site.option("filter_height"), site.option("filter_width")))


def _volume_window(site: Site) -> Window:
    return _sliding(site, site.shape(0, 5)[1:4], site.shape(1, 5)[:3])


def _transposed(site: Site, size: Shape) -> Window:
    output = tuple(site.integers(0, len(size) + 2)[1:-1])
    return replace(_sliding(site, output, size), output=output)


def _mediapipe_window(site: Site) -> Window:
    stored = site.op.custom or b""
    site.require(len(stored) >= _MEDIAPIPE_OPTIONS.size, "its options are missing")
    padding, stride_w, stride_h = _MEDIAPIPE_OPTIONS.unpack_from(stored)
    size, stride = site.shape(1, 4)[1:3], (stride_h, stride_w)
    site.require(min(*size, *stride) > 0, "its filter size and stride must be positive")
    output, pad = [], []
    for extent, taps, step in zip(site.shape(0, 4)[1:3], size, stride, strict=True):
        crop = max(taps - (extent - 1) % step - 1, 0) if padding == _MEDIAPIPE_SAME else 0
        output.append(step * (extent - 1) + taps - crop)
        pad.append(crop // 2)
    return Window(size, stride, (1, 1), tuple(pad), tuple(output))


def _check_bias(site: Site, units: int) -> None:
    for index in site.having(Role.BIAS):
        count = site.values[index].size
        site.require(count == units, f"its bias has {count} numbers for {units} channels")


def _convolved(site: Site, units: int) -> list[Shape]:
    _check_bias(site, units)
    return [(site.data.shape[0], *site.window.output, units)]


def _conv_2d(site: Site) -> list[Shape]:
    channels, (units, _, _, depth) = site.shape(0, 4)[3], site.shape(1, 4)
    in_groups = 0 < depth <= channels and channels % depth == 0 and units % (channels // depth) == 0
    site.require(in_groups, f"its weights are for {depth} channels, not {channels}")
    return _convolved(site, units)


def _depthwise_conv_2d(site: Site) -> list[Shape]:
    channels, (filters, _, _, units) = site.shape(0, 4)[3], site.shape(1, 4)
    site.require(channels and units % channels == 0, f"{units} output channels are no multiple of {channels}")
    site.require(filters == 1, "the first axis of its weights must be 1")
    return _convolved(site, units)


def _transpose_conv(site: Site) -> list[Shape]:
    image, (units, _, _, depth) = site.data.shape, site.shape(1, 4)
    site.require(image[3:] == (depth,), f"its weights are for {depth} channels, not for {list(image)}")
    return _convolved(site, units)


def _conv_3d(site: Site, transposed: bool = False) -> list[Shape]:
    channels, filters = site.shape(2 if transposed else 0, 5)[4], site.shape(1, 5)
    depth, units = reversed(filters[3:]) if transposed else filters[3:]
    site.require(depth == channels, f"its weights are for {depth} channels, not {channels}")
    return _convolved(site, units)


def _fully_connected(site: Site) -> list[Shape]:
    shape, (units, depth) = site.shape(0), site.shape(1, 2)
    problem = f"its weights are for rows of {depth}, not for {list(shape)}"
    _check_bias(site, units)
    if site.option("keep_num_dims"):
        site.require(shape[-1:] == (depth,), problem)
        return [(*shape[:-1], units)]
    site.require(depth and math.prod(shape) % depth == 0, problem)
    return [(math.prod(shape) // depth, units)]


def _batch_matmul(site: Site) -> list[Shape]:
    left, right = site.shape(0, least_rank=2), site.shape(1, least_rank=2)
    rows, across = reversed(left[-2:]) if site.option("adj_x") else left[-2:]
    down, columns = reversed(right[-2:]) if site.option("adj_y") else right[-2:]
    site.require(across == down, f"it multiplies {across} columns by {down} rows")
    return [(*site.broadcast(left[:-2], right[:-2]), rows, columns)]


def _pooled(site: Site) -> list[Shape]:
    batch, _, _, channels = site.shape(0, 4)
    return [(batch, *site.window.output, channels)]


def _resized(site: Site) -> list[Shape]:
    (batch, *image, channels), size = site.shape(0, 4), site.integers(1, 2)
    site.require(min(*image, *size) > 0, f"it resizes {image} to {size}")
    return [(batch, *size, channels)]


def _layer(name: str, shapes: Any, roles: tuple[Role, ...] = _LAYER, **fields: Any) -> Definition:
    traits = Trait.SPATIAL if "window" in fields else Trait.NONE
    return Definition(name, roles, shapes, optional=1, traits=traits, **fields)


def _pool(name: str, traits: Trait = Trait.NONE) -> Definition:
    fields: dict[str, Any] = {"table": "Pool2DOptions", "defaults": _STEP, "window": _pool_window}
    return Definition(name, (Role.DATA,), _pooled, traits=Trait.SPATIAL | traits, **fields)


def _resize(name: str, table: str, traits: Trait = Trait.NONE) -> Definition:
    return Definition(
        name,
        (Role.DATA, Role.SIZE),
        _resized,
        table=table,
        defaults={"align_corners": False},
        traits=Trait.SPATIAL | traits,
        size_from=lambda shape: shape[1:3],
    )


DEFINITIONS = (
    _layer("CONV_2D", _conv_2d, table="Conv2DOptions", defaults=_STEP, window=_filter_window),
    _layer(
        "DEPTHWISE_CONV_2D",
        _depthwise_conv_2d,
        table="DepthwiseConv2DOptions",
        defaults={**_STEP, "depth_multiplier": 1},
        window=_filter_window,
    ),
    _layer(
        "TRANSPOSE_CONV",
        _transpose_conv,
        (Role.SIZE, Role.WEIGHTS, Role.DATA, Role.BIAS),
        table="TransposeConvOptions",
        defaults=_STEP,
        window=lambda site: _transposed(site, site.shape(1, 4)[1:3]),
    ),
    _layer("CONV_3D", _conv_3d, table="Conv3DOptions", defaults=_VOLUME_STEP, window=_volume_window),
    _layer(
        "CONV_3D_TRANSPOSE",
        lambda site: _conv_3d(site, transposed=True),
        (Role.SIZE, Role.WEIGHTS, Role.DATA, Role.BIAS),
        table="Conv3DOptions",
        defaults=_VOLUME_STEP,
        window=lambda site: _transposed(site, site.shape(1, 5)[:3]),
    ),
    _layer("Convolution2DTransposeBias", _transpose_conv, custom=True, window=_mediapipe_window),
    _layer(
        "FULLY_CONNECTED",
        _fully_connected,
        table="FullyConnectedOptions",
        defaults={"fused_activation_function": "NONE"},
    ),
    Definition(
        "BATCH_MATMUL",
        (Role.DATA, Role.WEIGHTS),
        _batch_matmul,
        table="BatchMatMulOptions",
        defaults={"adj_x": False},
    ),
    _pool("AVERAGE_POOL_2D"),
    _pool("L2_POOL_2D"),
    _pool("MAX_POOL_2D", Trait.PICKS),
    _resize("RESIZE_BILINEAR", "ResizeBilinearOptions"),
    _resize("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions", Trait.MOVES),
)
