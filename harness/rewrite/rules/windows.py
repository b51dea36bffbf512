"""Convolutions, pools and resizing."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from ....lowlevel.model import Value, ops
from ....lowlevel.model.graph import Array
from ....lowlevel.model.ops import Role, Window
from ...reference.images import nearest_pixels
from ..patch import Patch
from ..rule import Types, named, rewrites
from .indexing import FINITE
from .movement import joined

_MOST_COPIES = 64  # of an op: one for each group, item or tap


@rewrites("TRANSPOSE_CONV", types=Types.ANY)
def valid_then_crop(edit: Patch, size: Value, weights: Value, x: Value, *bias: Value | None) -> Value:
    """It runs without padding, and the result is cropped."""
    window, (batch, *_, units) = edit.site.window, edit.result.shape
    whole = [
        (n - 1) * step + max(taps, step)
        for n, step, taps in zip(x.shape[1:3], window.stride, window.size, strict=True)
    ]
    kept = {
        axis: range(pad, pad + n)
        for axis, (pad, n) in enumerate(zip(window.pad, window.output, strict=True), 1)
    }
    edit.require(
        all(part.stop <= n for part, n in zip(kept.values(), whole, strict=True)), "its result is too large"
    )
    return edit.slice(edit.again([batch, *whole, units], weights, x, *bias, padding="VALID"), kept)


@rewrites("TRANSPOSE_CONV")
def spread_then_convolve(
    edit: Patch, size: Value, weights: Value, x: Value, bias: Value | None = None
) -> Value:
    """Zeros go between the pixels, and an ordinary convolution runs over them."""
    window = edit.site.window
    for axis, (step, taps, pad, n) in enumerate(
        zip(window.stride, window.size, window.pad, window.output, strict=True), 1
    ):
        head, length, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        spread = edit.pad(edit.reshape(x, (*head, length, 1, *tail)), {axis + 1: (0, step - 1)})
        x = edit.pad(
            edit.reshape(spread, (*head, -1, *tail)), {axis: (taps - 1, max(pad + n - length * step, 0))}
        )
        x = edit.slice(x, {axis: range(pad, pad + n + taps - 1)})
    flipped = edit.rearranged(weights, lambda data: data[:, ::-1, ::-1])
    bias = bias or edit.filled(weights.shape[:1], 0, x)
    return edit.op(
        "CONV_2D", x, flipped, bias, padding="VALID", fused_activation_function=edit.node.op.activation
    )


@rewrites("CONV_2D", types=Types.ANY)
def stride_by_slicing(edit: Patch, x: Value, *others: Value | None) -> Value:
    """A 1×1 filter with a stride reads a slice of the image."""
    window = edit.site.window
    edit.require(window.size == (1, 1) and max(window.stride) > 1, "it is another convolution")
    pixels = {axis: range(0, x.shape[axis], step) for axis, step in enumerate(window.stride, 1)}
    return edit.again(edit.slice(x, pixels), *others, stride_h=1, stride_w=1)


@rewrites("CONV_2D", types=Types.ANY)
def one_group_at_a_time(edit: Patch, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """Each group of channels gets a convolution of its own."""
    depth, groups = weights.shape[3], x.shape[3] // weights.shape[3]
    edit.require(1 < groups <= _MOST_COPIES, "it has one group, or too many")
    units, results = weights.shape[0] // groups, []
    for group in range(groups):
        own = {0: range(group * units, (group + 1) * units)}
        part = edit.slice(x, {3: range(group * depth, (group + 1) * depth)})
        results.append(edit.again(part, edit.slice(weights, own), bias and edit.slice(bias, own)))
    return joined(edit, results, 3)


@rewrites("DEPTHWISE_CONV_2D", types=Types.ANY)
def repeat_channels(edit: Patch, x: Value, weights: Value, *bias: Value | None) -> Value:
    """Each channel is repeated, in place of a depth multiplier."""
    times, (batch, height, width, channels) = weights.shape[3] // x.shape[3], x.shape
    edit.require(times > 1, "it has no multiplier")
    pixels = edit.reshape(x, [1, batch * height * width, channels, 1])
    repeated = edit.reshape(edit.broadcast(pixels, (*pixels.shape[:3], times)), [batch, height, width, -1])
    return edit.again(repeated, weights, *bias, depth_multiplier=1)


@rewrites(*named(ops.Trait.SPATIAL), "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", types=Types.ANY)
def one_item_at_a_time(edit: Patch, *operands: Value | None) -> Value:
    """Each item of the batch is computed by itself."""
    x, shape = edit.site.data, edit.result.shape
    edit.require(1 < x.shape[0] <= _MOST_COPIES, "it has one item, or too many")
    whole_size = edit.site.definition.roles[0] is Role.SIZE
    rows, results = edit.reshape(x, [1, x.shape[0], -1, x.shape[-1]]), []
    for item in range(x.shape[0]):
        own = [
            edit.reshape(edit.entry(rows, 1, item), (1, *x.shape[1:])) if each is x else each
            for each in operands
        ]
        y = edit.again(edit.constant([1, *shape[1:]]), *own[1:]) if whole_size else edit.again(*own)
        results.append(edit.reshape(y, [1, 1, -1, shape[-1]]))
    return joined(edit, results, 1)


@rewrites("CONV_3D")
def volume_by_images(edit: Patch, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """The frames under the filter are joined as channels, and a 2-D convolution runs over them."""
    window, options = edit.site.window, edit.node.op.options
    (taps, *_), (step, *_), (skip, *_), (pad, *_), (frames, *_) = (
        window.size,
        window.stride,
        window.dilation,
        window.pad,
        window.output,
    )
    x = edit.pad(x, {1: (pad, max((frames - 1) * step + (taps - 1) * skip + 1 - pad - x.shape[1], 0))})
    under = [edit.slice(x, {1: range(tap * skip, tap * skip + frames * step, step)}) for tap in range(taps)]
    images = joined(edit, [edit.reshape(part, (-1, *x.shape[2:])) for part in under], 3)
    filters = edit.reshape(edit.transpose(weights, [4, 1, 2, 0, 3]), [weights.shape[4], *window.size[1:], -1])
    plane = {key: value for key, value in options.items() if key not in ("stride_d", "dilation_d_factor")}
    return edit.op("CONV_2D", images, filters, bias or edit.filled(weights.shape[4:], 0, x), **plane)


def _taps(edit: Patch, x: Value, window: Window, clamped: bool) -> Iterator[Value]:
    """For each place in the filter, the pixels that it meets. Outside are zeros, or the nearest pixels."""
    edit.require(np.prod(window.size) <= _MOST_COPIES, "its filter is too large")
    axes = list(zip(window.size, window.stride, window.dilation, window.pad, window.output, strict=True))
    for axis, (taps, step, skip, pad, count) in enumerate(axes, 1):
        length, reach = x.shape[axis], (count - 1) * step + (taps - 1) * skip + 1
        if clamped:
            x = edit.take(x, axis, np.clip(np.arange(reach) - pad, 0, length - 1))
        else:
            x = edit.pad(x, {axis: (pad, max(reach - pad - length, 0))})
    for tap in np.ndindex(*window.size):
        pairs = enumerate(zip(tap, axes, strict=True), 1)
        yield edit.slice(
            x, {a: range(t * skip, t * skip + n * step, step) for a, (t, (_, step, skip, _, n)) in pairs}
        )


@rewrites("MAX_POOL_2D")
def pool_by_maxima(edit: Patch, x: Value) -> Value:
    """It is the maximum of one slice for each place in the window: down the rows, and then along them."""
    window = edit.site.window
    for kept in (1, 0):
        size, stride, pad, output = (
            list(each) for each in (window.size, window.stride, window.pad, window.output)
        )
        size[kept], stride[kept], pad[kept], output[kept] = 1, 1, 0, x.shape[1 + kept]
        line = Window(tuple(size), tuple(stride), (1, 1), tuple(pad), tuple(output))
        x = reduce(partial(edit.op, "MAXIMUM"), _taps(edit, x, line, clamped=True))
    return edit.activated(x)


@rewrites("CONV_2D", "DEPTHWISE_CONV_2D")
def convolve_by_taps(edit: Patch, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """The pixels under each place in the filter are sliced out, and multiplied with its weights."""
    edit.require(
        weights.dtype == "float32" and weights.shape[3] == x.shape[3], "it has groups or a multiplier"
    )
    taps = list(_taps(edit, x, edit.site.window, clamped=False))
    if edit.node.name == "CONV_2D":
        y = edit.op(
            "FULLY_CONNECTED", joined(edit, taps, 3), edit.reshape(weights, [weights.shape[0], -1]), None
        )
    else:
        rows = edit.reshape(weights, [1, 1, len(taps), -1])
        y = reduce(
            partial(edit.op, "ADD"),
            (edit.op("MUL", tap, edit.entry(rows, 2, at)) for at, tap in enumerate(taps)),
        )
    return edit.activated(y if bias is None else edit.op("ADD", y, bias))


@rewrites("RESIZE_NEAREST_NEIGHBOR", types=Types.ALIKE)
def nearest_by_gathering(edit: Patch, x: Value, size: Value) -> Value:
    """The rows and the columns are picked by their indices."""
    bytewise = x.dtype in ("int8", "uint8")
    picks = nearest_pixels(x.shape, list(edit.result.shape[1:3]), edit.node.op.options, bytewise)
    for axis, ways in enumerate(picks, 1):
        x = edit.take(x, axis, ways[-1 if len(ways) > 2 else 0])
    return x


@rewrites("RESIZE_BILINEAR", condition=FINITE)
def bilinear_by_gathering(edit: Patch, x: Value, size: Value) -> Value:
    """The pixels on either side are picked by their indices, and blended with stored weights."""
    half = 0.5 if edit.option("half_pixel_centers") else 0.0
    for axis in (1, 2):
        source, target = x.shape[axis], edit.result.shape[axis]
        corners = edit.option("align_corners") and target > 1
        scale = (source - 1) / (target - 1) if corners else source / target
        places = np.clip((np.arange(target) + half) * scale - half, 0, source - 1)
        before: Array = np.floor(places).astype(int)
        share = (places - before).reshape(-1, *[1] * (3 - axis))
        first, second = (edit.take(x, axis, np.minimum(before + step, source - 1)) for step in (0, 1))
        x = (
            edit.op("ADD", edit.op("MUL", first, 1 - share), edit.op("MUL", second, share))
            if share.any()
            else first
        )
    return x
