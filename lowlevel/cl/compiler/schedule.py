"""Shapes each launch for the device.

These choices fix the order of summation. They follow from shapes and device limits alone, never from
timing, so a model gives the same bits every time it is built.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...model.graph import Array
from .nodes import Expr, ceil_div
from .plan import DeviceTraits
from .tiling import SLICE_BYTES, best_tiling

# Work items of a group. 256 is what most mobile GPUs allow.
_MOST_THREADS = 256
_MAP_THREADS = 128  # until the launch is tuned
_SOFTMAX_THREADS = 64
# On a CPU
_WIDEST_VECTOR = 16  # that OpenCL C has
_CHANNELS_PER_ITEM = 512  # so that a wide layer on few pixels still fills several cores
_INDEPENDENT_SUMS = 8  # they hide the latency of two FMA units
_SPARE_BYTES = 256  # of local memory for each pixel, left to the driver


@dataclass(frozen=True)
class Schedule:
    section: str
    items: int
    group: int
    params: dict[str, Any]
    weights: Array | None = None
    weight_form: str = "FLOAT"  # as convolution.cl names them


def schedule(root: Expr, anchor: Expr | None, staging_loads: int, device: DeviceTraits) -> Schedule:
    """`staging_loads` is how many loads one slice of the anchor's input takes."""
    threads = _power_of_two_below(min(_MOST_THREADS, device.max_work_group))
    if anchor is None:
        if device.serial:
            return Schedule("MAP_ROWS", root.shape[0] * root.shape[1], 1, {})
        return Schedule("MAP", root.pixels * root.slices, min(threads, _MAP_THREADS), {})
    if anchor.section == "SOFTMAX":
        threads = 1 if device.serial else min(threads, _SOFTMAX_THREADS, _power_of_two_below(anchor.slices))
        return Schedule("SOFTMAX", anchor.pixels * threads, threads, {"threads": threads})
    if anchor.section == "REDUCE_TOGETHER":
        return _reduction(anchor, threads)
    assert anchor.data is not None
    serial = _serial_convolution(anchor, anchor.data, device) if device.serial else None
    return serial or _convolution(anchor, anchor.data, staging_loads, threads, device)


def _power_of_two_below(limit: int) -> int:
    return 1 << (max(limit, 1).bit_length() - 1)


def _reduction(node: Expr, threads: int) -> Schedule:
    outputs = node.pixels * node.slices
    parts = min(_power_of_two_below(node.params["terms"] // 2), threads // min(2, outputs, threads))
    band = min(threads // parts, outputs)
    params = {"threads": parts * band, "parts": parts, "band": band}
    return Schedule("REDUCE_TOGETHER", ceil_div(outputs, band) * parts * band, parts * band, params)


def _packed(filters: Array, depth: int, bands: int, width: int) -> Array:
    """The order that convolution.cl describes, with `depth` slices and `width` channels to a band."""
    channels, outputs = filters.shape[2:]
    padded = np.pad(filters, ((0, 0), (0, 0), (0, -channels % 4), (0, bands * width - outputs)))
    matrix = padded.reshape(-1, bands, width)
    return np.pad(matrix, ((0, depth * 4 - len(matrix)), (0, 0), (0, 0))).transpose(1, 0, 2)


def _depth(filters: Array) -> int:
    return int(filters.shape[0] * filters.shape[1] * ceil_div(filters.shape[2], 4))


def _serial_convolution(node: Expr, filters: Array, device: DeviceTraits) -> Schedule | None:
    """None if a patch doesn't fit in local memory."""
    depth, channels = _depth(filters), node.shape[3]
    wide = next(w for w in (4, 8, 16) if w >= min(channels, device.vector_width, _WIDEST_VECTOR))
    spans = ceil_div(channels, _CHANNELS_PER_ITEM)
    span = ceil_div(ceil_div(channels, wide), spans)
    bytes_per_pixel = depth * SLICE_BYTES + span * wide * 4 + _SPARE_BYTES
    tile = min(_INDEPENDENT_SUMS, node.pixels, device.local_memory // bytes_per_pixel)
    if tile < 1:
        return None
    params = {"depth": depth, "wide": wide, "spans": spans, "span": span, "tile": tile}
    weights = _packed(filters, depth, spans * span, wide)
    stored = (weights.astype(np.int8), "INT8") if node.params.get("whole_weights") else (weights, "FLOAT")
    return Schedule("CONV_2D_SERIAL", ceil_div(node.pixels, tile) * spans, 1, params, *stored)


def _convolution(node: Expr, filters: Array, loads: int, threads: int, device: DeviceTraits) -> Schedule:
    depth = _depth(filters)
    tiling = best_tiling(node.pixels, depth, node.slices, loads, threads, device)
    bands, chunks = ceil_div(node.slices, tiling.band), ceil_div(depth, tiling.chunk)
    weights = _packed(filters, chunks * tiling.chunk, bands, tiling.band * 4)
    pitch = tiling.chunk | 1  # odd, so that the pixels of a tile fall into different banks
    params = {
        **vars(tiling),
        "depth": depth,
        "bands": bands,
        "chunks": chunks,
        "pitch": pitch,
        "scratch": tiling.tile * (pitch + tiling.parts * tiling.band),
        "unrolled": min(4, tiling.chunk // tiling.parts),
    }
    groups = ceil_div(node.pixels, tiling.tile) * bands
    return Schedule(
        "CONV_2D", groups * tiling.threads, tiling.threads, params, *_stored(weights, node, device)
    )


def _stored(weights: Array, node: Expr, device: DeviceTraits) -> tuple[Array, str]:
    """In the fewest bits that hold them."""
    if node.params.get("whole_weights"):
        steps = weights.astype(np.int8).reshape(-1)
        if steps.min() < -8 or steps.max() > 7:
            return steps, "INT8"
        nibbles = steps.view(np.uint8) & 15
        return nibbles[::2] | nibbles[1::2] << 4, "INT4"
    if device.precision != "fp32" and np.abs(weights).max() <= np.finfo(np.float16).max:
        return weights.astype(np.float16), "HALF"
    return weights, "FLOAT"
