"""Convolutions, matrix products, pools and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ....errors import UnsupportedError
from ....model.ops import Window
from .. import nodes
from ..nodes import Dims, Expr, NodeKind, dims
from ..packing import packed
from .base import Call, Rule
from .reductions import MAXIMUM, MEAN, Fold, reduce

_POINT = Window((1, 1), (1, 1), (1, 1), (0, 0), (1, 1))
_MOST_UNROLLED_TAPS = 25  # 5×5, the largest depthwise filter that is common
_OUTPUTS_LAST = (1, 2, 3, 0)  # TFLite's filters have their output channels first
_DEPTHWISE = (3, 1, 2, 0)  # the same filters, where each reads one channel
_MOST_SEPARATE_GROUPS = 4  # of a convolution; each is a kernel to compile and to launch
_SWAPPED = (0, 1, 3, 2)


def _geometry(window: Window, source: Expr, output: Sequence[int]) -> dict[str, Any]:
    params: dict[str, Any] = {"clipped": False}
    for i, axis in enumerate("yx"):
        size, stride, dilation, pad = window.size[i], window.stride[i], window.dilation[i], window.pad[i]
        last = (output[1 + i] - 1) * stride + (size - 1) * dilation - pad
        params["clipped"] |= pad > 0 or last >= source.shape[1 + i]
        params |= {
            f"size_{axis}": size,
            f"stride_{axis}": stride,
            f"dilation_{axis}": dilation,
            f"pad_{axis}": pad,
        }
    return params


def _overlap(window: Window) -> float:
    """How many windows each pixel lies in."""
    return math.prod(window.size) / math.prod(window.stride)


def _whole_weights(call: Call) -> tuple[Expr, Expr | None]:
    """Symmetric weights of 8 bits or fewer as whole numbers and each output channel's scale; others as is.

    Sums of whole numbers would overflow fp16 arithmetic, which has half-size weights anyway.
    """
    weights, grid = call.operand(1), call.site.operand(1).quantization
    if weights.data is None or grid is None or call.device.precision == "fp16":
        return weights, None
    if any(grid.zero_point) or min(grid.scale) <= 0 or (len(grid.scale) > 1 and grid.axis):
        return weights, None
    scales = np.array(grid.scale, np.float32)
    steps = np.rint(weights.data.reshape(call.site.shape(1)[0], -1) / scales[:, None])
    if steps.min() < -128 or steps.max() > 127:
        return weights, None
    return nodes.constant(steps.reshape(weights.shape)), nodes.constant(scales)


def _scaled(sums: Expr, scales: Expr | None) -> Expr:
    return sums if scales is None else nodes.elementwise("MUL", sums, scales)


def convolve(source: Expr, filters: Expr, window: Window, output: Sequence[int], whole: bool = False) -> Expr:
    """`filters` is (row, column, input channel, output channel), and `whole` says that they are int8."""
    shape = dims((*output[:3], filters.shape[3]))
    params = {**_geometry(window, source, shape), "whole_weights": whole}
    if filters.kind is NodeKind.CONSTANT:
        return Expr(
            NodeKind.ANCHOR,
            "CONV_2D",
            shape,
            (source,),
            params,
            (_overlap(window),),
            precise=whole,
            data=filters.data,
        )
    reuse = _overlap(window) * nodes.ceil_div(shape[3], 4), math.prod(shape[:3])
    return Expr(NodeKind.WINDOW, "DIRECT_CONV_2D", shape, (source, filters), params, reuse)


def _conv_2d(call: Call) -> Expr:
    source, depth = call.data, call.site.shape(1)[3]
    groups = source.shape[3] // depth
    width = call.shape[3] // groups
    if groups > 1 and depth == 1:
        return call.biased(_depthwise(call, nodes.transpose(call.operand(1), _DEPTHWISE)))
    if groups > _MOST_SEPARATE_GROUPS and depth % 4 == width % 4 == 0:
        return call.biased(_grouped(call, depth, width))
    weights, scales = _whole_weights(call)
    filters, parts = nodes.transpose(weights, _OUTPUTS_LAST), []
    for group in range(groups):
        channels = nodes.crop_axis(source, 3, group * depth, depth)
        own_filters = nodes.crop_axis(filters, 3, group * width, width)
        parts.append(convolve(channels, own_filters, call.site.window, call.shape, scales is not None))
    return call.biased(_scaled(nodes.concatenate(parts, 3), scales))


def _grouped(call: Call, depth: int, width: int) -> Expr:
    source, shape, window = call.data, call.shape, call.site.window
    params = {**_geometry(window, source, shape), "group_depth": depth, "group_width": width}
    reuse = _overlap(window) * width // 4, math.prod(shape[:3])
    filters = nodes.transpose(call.operand(1), _OUTPUTS_LAST)
    return Expr(NodeKind.WINDOW, "GROUPED_CONV_2D", shape, (source, filters), params, reuse)


def _depthwise(call: Call, filters: Expr) -> Expr:
    source, shape, window = call.data, call.shape, call.site.window
    times = shape[3] // source.shape[3]
    if times > 1:
        spread = (*source.shape[:3], shape[3])
        source = nodes.view("REPEAT_CHANNELS", spread, source, by_lane=True, reuse=times, times=times)
    params = _geometry(window, source, shape)
    params["unroll"] = "#pragma unroll" if math.prod(window.size) <= _MOST_UNROLLED_TAPS else ""
    reuse = _overlap(window), math.prod(shape[:3])
    return Expr(NodeKind.WINDOW, "DEPTHWISE_CONV_2D", shape, (source, filters), params, reuse)


def _transpose_conv(call: Call) -> Expr:
    source, shape, window = call.data, call.shape, call.site.window
    filters = nodes.transpose(call.operand(1), _OUTPUTS_LAST)
    reuse = math.prod(window.size) * nodes.ceil_div(shape[3], 4), source.pixels
    params = _geometry(window, source, shape)
    return call.biased(Expr(NodeKind.WINDOW, "TRANSPOSE_CONV", shape, (source, filters), params, reuse))


def _fully_connected(call: Call) -> Expr:
    if call.site.option("weights_format"):
        raise UnsupportedError("there is no kernel for shuffled weights")
    rows = nodes.reshape(call.data, (*call.shape[:3], call.site.shape(1)[1]))
    stored = call.stored(call.site.op.inputs[1])
    # Scales that change along a sum can't be applied to its total.
    if stored.blocks is not None and (matrix := packed(stored, _SWAPPED)) is not None:
        return call.biased(_product(rows, matrix, call.shape))
    weights, scales = _whole_weights(call)
    if weights.kind is not NodeKind.CONSTANT:
        return call.biased(_product(rows, nodes.transpose(weights, _SWAPPED), call.shape))
    sums = convolve(rows, nodes.transpose(weights, _SWAPPED), _POINT, rows.shape, scales is not None)
    return call.biased(_scaled(sums, scales))


def _batch_matmul(call: Call) -> Expr:
    if call.on_integers:
        raise UnsupportedError(f"there is no kernel for {call.site.data.dtype} integers")
    left, right = call.aligned(0)[0], call.aligned(1)[0]
    if call.site.option("adj_x"):
        left = nodes.transpose(left, _SWAPPED)
    if call.site.option("adj_y"):
        right = nodes.transpose(right, _SWAPPED)
    if right.shape[:2] == (1, 1) and right.kind is NodeKind.CONSTANT:
        return convolve(left, right, _POINT, left.shape)
    return _product(left, right, call.shape)


def _product(left: Expr, right: Expr, shape: Dims) -> Expr:
    pixels = math.prod(shape[:3])
    params = {"right_batch": right.shape[0], "right_height": right.shape[1]}
    reuse = right.slices * pixels / left.pixels, pixels / math.prod(right.shape[:2])
    return Expr(NodeKind.WINDOW, "BATCH_MATMUL", shape, (left, right), params, reuse)


def _pool(fold: Fold, call: Call) -> Expr:
    source, window = call.data, call.site.window
    params = _geometry(window, source, call.shape)
    if window.size == source.shape[1:3] and window.output == (1, 1) and not params["clipped"]:
        return reduce(fold, source, [1, 2], call.device)
    return Expr(NodeKind.WINDOW, call.name, call.shape, (source,), params, (_overlap(window),))


def _sampling(call: Call) -> dict[str, Any]:
    corners = bool(call.site.option("align_corners"))
    params: dict[str, Any] = {
        "align_corners": corners,
        "centre": 0.5 if call.site.option("half_pixel_centers") else 0.0,
    }
    for axis in (1, 2):
        ends = 1 if corners and call.shape[axis] > 1 else 0
        params[f"scale_{nodes.AXES[axis]}"] = (call.source.node.shape[axis] - ends) / (
            call.shape[axis] - ends
        )
    return params


def _resize_bilinear(call: Call) -> Expr:
    growth = math.prod(call.shape) / call.data.size
    return Expr(NodeKind.WINDOW, call.name, call.shape, (call.data,), _sampling(call), (4 * growth,))


def _resize_nearest(call: Call) -> Expr:
    growth = math.prod(call.shape) / call.source.node.size
    return nodes.view(call.name, call.shape, call.source.node, by_lane=False, reuse=growth, **_sampling(call))


RULES: dict[str, Rule] = {
    "CONV_2D": _conv_2d,
    "DEPTHWISE_CONV_2D": lambda call: call.biased(_depthwise(call, call.packed(1).node)),
    "TRANSPOSE_CONV": _transpose_conv,
    "Convolution2DTransposeBias": _transpose_conv,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "AVERAGE_POOL_2D": partial(_pool, MEAN),
    "MAX_POOL_2D": partial(_pool, MAXIMUM),
    "RESIZE_BILINEAR": _resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
}
