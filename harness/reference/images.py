"""Convolutions, pools and resizing of BHWC arrays. Each keeps its operands' float type."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ...lowlevel.model.graph import Array, Shape
from ...lowlevel.model.ops import Window

_STRIP = 1 << 17  # elements, so that a strip's patches and results stay in the processor's cache
_THIN = 4  # channels
_FEWEST_PIXELS = 512  # in a strip of a product, which lays its weights out again each time


def patches(x: Array, window: Window, fill: float = 0.0) -> Array:
    """A view [batch, row, column, filter row, filter column, channel] of the padded image."""
    (top, left), (batch, height, width, channels) = window.pad, x.shape
    rows, columns = (
        (window.output[i] - 1) * window.stride[i] + (window.size[i] - 1) * window.dilation[i] + 1
        for i in (0, 1)
    )
    if top or left or rows > height or columns > width:
        shape = batch, max(rows, top + height), max(columns, left + width), channels
        padded = np.empty(shape, x.dtype)
        padded[:, :top] = padded[:, top + height :] = padded[:, :, :left] = padded[:, :, left + width :] = (
            fill
        )
        padded[:, top : top + height, left : left + width] = x
        x = padded
    x = np.ascontiguousarray(x)
    item = x.itemsize
    pixel, row = channels * item, x.shape[2] * channels * item
    (down, across), (skip_down, skip_across) = window.stride, window.dilation
    strides = x.shape[1] * row, down * row, across * pixel, skip_down * row, skip_across * pixel, item
    shape6 = batch, *window.output, *window.size, channels
    return np.ndarray(shape6, x.dtype, x, 0, strides) if x.size else np.empty(shape6, x.dtype)


def rows_read(window: Window, first: int, end: int) -> tuple[slice, Window]:
    """For these rows of the result: those of the image, and the window that moves over them."""
    top = first * window.stride[0] - window.pad[0]
    bottom = top + (end - first - 1) * window.stride[0] + (window.size[0] - 1) * window.dilation[0] + 1
    strip = replace(window, pad=(max(-top, 0), window.pad[1]), output=(end - first, window.output[1]))
    return slice(max(top, 0), max(bottom, 0)), strip


def _in_strips(
    x: Array,
    window: Window,
    channels: int,
    pixels: int,
    compute: Callable[[Array, Array], object],
    fill: float = 0.0,
) -> Array:
    """`compute` takes the patches of about so many pixels, and the place for their results."""
    result = np.empty((len(x), *window.output, channels), x.dtype)
    height, width = window.output
    rows = max(pixels // max(width, 1), 1)
    if rows >= height:
        images = rows // max(height, 1)
        for first in range(0, len(x), images):
            compute(patches(x[first : first + images], window, fill), result[first : first + images])
        return result
    for first in range(0, height, rows):
        read, strip = rows_read(window, first, min(first + rows, height))
        for image in range(len(x)):
            compute(
                patches(x[image : image + 1, read], strip, fill),
                result[image : image + 1, first : first + rows],
            )
    return result


def conv_2d(x: Array, weights: Array, window: Window, terms: slice = slice(None)) -> Array:
    """Without groups, it can add only some of each sum's `terms`."""
    groups = x.shape[3] // weights.shape[3]
    if groups > 1 and weights.shape[3] == 1:  # as some converters write a depthwise convolution
        return np.asarray(depthwise_conv_2d(x, weights.transpose(3, 1, 2, 0), window), x.dtype)
    if groups > 1:
        pairs = zip(np.split(x, groups, 3), np.split(weights, groups), strict=True)
        return np.concatenate([conv_2d(part, filters, window) for part, filters in pairs], 3)
    matrix = weights.reshape(len(weights), -1).T

    def multiply(view: Array, result: Array) -> None:
        count = math.prod(result.shape[:3])
        if x.shape[3] <= _THIN and len(matrix) > x.shape[3]:  # copying a patch at a time would be slow
            rows = view.transpose(3, 4, 5, 0, 1, 2).reshape(len(matrix), count).T
        else:
            rows = view.reshape(count, len(matrix))
        np.matmul(rows[:, terms], matrix[terms], out=result.reshape(count, len(weights)))

    return _in_strips(x, window, len(weights), max(_STRIP // max(*matrix.shape, 1), _FEWEST_PIXELS), multiply)


def depthwise_conv_2d(x: Array, weights: Array, window: Window) -> Array:
    if (multiplier := weights.shape[3] // x.shape[3]) > 1:
        x = np.repeat(x, multiplier, axis=3)
    x, merges = np.asarray(x, np.result_type(x, weights)), window.stride[1] == 1
    taps = np.tile(weights[0], window.output[1]) if merges else weights[0]

    def multiply(view: Array, result: Array) -> object:
        if not merges:
            return np.einsum("bhwijc,ijc->bhwc", view, taps, out=result)
        # Columns and channels merge into one axis without a copy, which gives NumPy a long inner loop.
        batch, height, width, *size, channels = view.shape
        lines = view.transpose(0, 1, 3, 4, 2, 5).reshape(batch, height, *size, width * channels)
        return np.einsum("bhijn,ijn->bhn", lines, taps, out=result.reshape(batch, height, width * channels))

    return _in_strips(x, window, x.shape[3], _pixels_in_a_strip(x, window), multiply)


def _pixels_in_a_strip(x: Array, window: Window) -> int:
    """It is high enough that few of its rows are also the next one's."""
    reach = (window.size[0] - 1) * window.dilation[0]
    return max(_STRIP // max(x.shape[3], 1), 4 * reach * window.output[1])


def transpose_conv(x: Array, weights: Array, window: Window) -> Array:
    (batch, height, width, _), (down, across), (top, left) = x.shape, window.stride, window.pad
    rows = max((height - 1) * down + window.size[0], top + window.output[0])
    columns = max((width - 1) * across + window.size[1], left + window.output[1])
    full = np.zeros((batch, rows, columns, len(weights)), x.dtype)
    pixels = x.reshape(-1, x.shape[3])
    for i, j in np.ndindex(*window.size):
        part = (pixels @ weights[:, i, j].T).reshape(batch, height, width, -1)
        full[:, i : i + height * down : down, j : j + width * across : across] += part
    return np.ascontiguousarray(full[:, top : top + window.output[0], left : left + window.output[1]])


def _taps(window: Window, count: Shape) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
    """Each place in the filter, with the padded positions that it meets in `count` steps."""
    for tap in np.ndindex(*window.size):
        axes = zip(tap, window.dilation, window.stride, count, strict=True)
        yield tap, (slice(None), *(slice(i * skip, i * skip + n * step, step) for i, skip, step, n in axes))


def _canvas(
    x: Array, window: Window, count: Shape, extents: Shape, channels: int
) -> tuple[Array, tuple[slice, ...]]:
    """Zeros that hold `count` steps of the filter, and where in them a volume of these extents lies."""
    axes = zip(window.size, window.dilation, window.stride, window.pad, count, extents, strict=True)
    shape = [max((taps - 1) * skip + n * step, pad + extent) for taps, skip, step, pad, n, extent in axes]
    inside = (slice(pad, pad + extent) for pad, extent in zip(window.pad, extents, strict=True))
    return np.zeros((len(x), *shape, channels), x.dtype), (slice(None), *inside)


def conv_3d(x: Array, weights: Array, window: Window) -> Array:
    padded, inside = _canvas(x, window, window.output, x.shape[1:4], x.shape[4])
    padded[inside] = x
    return np.asarray(sum(padded[met] @ weights[tap] for tap, met in _taps(window, window.output)))


def conv_3d_transpose(x: Array, weights: Array, window: Window) -> Array:
    full, inside = _canvas(x, window, x.shape[1:4], window.output, weights.shape[3])
    for tap, met in _taps(window, x.shape[1:4]):
        full[met] += x @ weights[tap].T
    return np.ascontiguousarray(full[inside])


def pool_counts(x: Array, window: Window) -> Array:
    """How many pixels of the image, padding aside, each window covers."""
    return np.asarray(patches(np.ones((1, *x.shape[1:3], 1), x.dtype), window).sum(axis=(3, 4)))


def average_pool_2d(x: Array, window: Window) -> Array:
    return np.asarray(patches(x, window).sum(axis=(3, 4)) / pool_counts(x, window))


def max_pool_2d(x: Array, window: Window) -> Array:
    def largest(view: Array, result: Array) -> None:
        if result.size < math.prod(window.size):
            view.max(axis=(3, 4), out=result)
            return
        result[...] = -np.inf
        for i, j in np.ndindex(*window.size):  # quicker than a reduction along short axes
            np.maximum(result, view[:, :, :, i, j], out=result)

    return _in_strips(x, window, x.shape[3], _pixels_in_a_strip(x, window), largest, -np.inf)


def _scales(shape: Shape, size: list[int], options: Mapping[str, Any]) -> Iterator[tuple[int, int, int, int]]:
    """For height and width: the axis, its new length, and the two lengths whose ratio is the scale."""
    for axis, length in zip((1, 2), size, strict=True):
        corners = bool(options.get("align_corners")) and length > 1
        yield axis, length, shape[axis] - corners, length - corners


def _places(shape: Shape, size: list[int], options: Mapping[str, Any]) -> list[tuple[int, Array, Array]]:
    """For width and height: the axis, the pixel before each position, and how far past it that is.

    The height comes last, when the image is largest, since whole rows are quick to take.
    """
    half, found = 0.5 if options.get("half_pixel_centers") else 0.0, []
    for axis, length, source, target in _scales(shape, size, options):
        position = np.clip((np.arange(length) + half) * source / target - half, 0, shape[axis] - 1)
        found.append((axis, np.floor(position).astype(np.intp), position - np.floor(position)))
    return found[::-1]


def _shifted(x: Array, axis: int, by: int) -> Array:
    return x.take(np.arange(x.shape[axis]) + by, axis, mode="clip")


def resize_bilinear(x: Array, size: list[int], options: Mapping[str, Any]) -> Array:
    for axis, before, past in _places(x.shape, size, options):
        rises, shares = _shifted(x, axis, 1) - x, past.astype(x.dtype).reshape(-1, *[1] * (3 - axis))
        result = np.empty((*x.shape[:axis], len(before), *x.shape[axis + 1 :]), x.dtype)
        length = max(_STRIP * len(before) // max(result.size, 1), 1) if axis == 1 else max(len(before), 1)
        for start in range(0, len(before), length):
            part = slice(start, start + length)
            rise = rises.take(before[part], axis)
            rise *= shares[part]
            np.add(rise, x.take(before[part], axis), out=result[(*[slice(None)] * axis, part)])
        x = result
    return x


def from_neighbours(
    formula: Callable[[Array, Array], Array], x: Array, size: list[int], options: Mapping[str, Any]
) -> Array:
    """For each position of a bilinear resize, a formula of the highest and the lowest pixel around it."""
    ends, spreads = [x, -x], []
    for axis, before, past in _places(x.shape, size, options):
        # A position that is whole may round to either side. Positions with the same pixels are done once.
        kinds, of_position = np.unique(2 * before + (past == 0), return_inverse=True)
        around = [kinds // 2, kinds // 2 + 1, kinds // 2 - kinds % 2]
        ends = [
            reduce(np.maximum, (end.take(pixels, axis, mode="clip") for pixels in around)) for end in ends
        ]
        spreads.append((of_position, axis))
    result = formula(ends[0], -ends[1])
    for of_position, axis in spreads:
        result = result.take(of_position, axis)
    return result


def nearest_pixels(shape: Shape, size: list[int], options: Mapping[str, Any], bytewise: bool) -> list[Array]:
    """For height and width, the pixels that each way of placing them picks. TFLite's float way is first."""
    half = 0.5 if options.get("half_pixel_centers") else 0
    corners = 0.5 if options.get("align_corners") else 0
    picks = []
    for axis, length, source, target in _scales(shape, size, options):
        places = np.arange(length)
        in_float32 = (places + half).astype(np.float32) * (np.float32(source) / np.float32(target))
        ways: list[Array] = [
            in_float32.astype(np.float64) + corners,
            (places + half) * source / target + corners,
        ]
        if bytewise and not half and not corners:  # the 8-bit kernel has a scale in 16.16 fixed point
            ways.append(places * ((source << 16) // target + 1) >> 16)
        picks.append(np.minimum(np.floor(ways), shape[axis] - 1).astype(np.intp))
    return picks
