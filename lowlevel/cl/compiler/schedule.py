"""Shapes each launch for the device.

These choices fix the order of summation. They follow from shapes and device limits alone, never from
timing, so a model gives the same bits every time it is built.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...model.graph import Array
from .blocking import Blocking, Product
from .division import Share
from .fuse import Group
from .large import product_of
from .nodes import Expr, ceil_div, patch_slices
from .packing import narrowest
from .plan import DeviceTraits
from .tiling import SLICE_BYTES, Steps, Task, most_threads

_MAP_THREADS = 128  # until the launch is tuned
_MOST_UNROLLED_STEPS = 4  # of a product
# On a CPU
_WIDEST_VECTOR = 16  # that OpenCL C has
_CHANNELS_PER_ITEM = 512  # so that a wide layer on few pixels still fills several cores
_INDEPENDENT_SUMS = 8  # they hide the latency of two FMA units
_SPARE_BYTES = 256  # of local memory for each pixel, left to the driver


@dataclass(frozen=True)
class Schedule:
    section: str
    params: dict[str, Any]
    weights: Array | None = None
    weight_form: str = "FLOAT"  # as convolution.cl names them
    items: int = 0  # of a section that is a whole kernel
    group: int = 1


def as_whole_kernel(group: Group, device: DeviceTraits) -> Schedule | None:
    """For a launch of this group alone, unless it needs the frame of a chain."""
    root, anchor = group.root, group.anchor
    if anchor is not None and anchor.alone:
        return _LARGE[anchor.section](anchor, device)
    if anchor is None:
        if device.serial:
            return Schedule("MAP_ROWS", {}, items=root.shape[0] * root.shape[1])
        threads = min(most_threads(device), _MAP_THREADS)
        return Schedule("MAP", {}, items=root.pixels * root.slices, group=threads)
    if not device.serial:
        return None
    if anchor.section == "SOFTMAX":
        return Schedule("SOFTMAX_SERIAL", {"parts": 1}, items=anchor.pixels)
    assert anchor.data is not None
    return _serial_convolution(anchor, anchor.data, device)


def in_steps(anchor: Expr | None, task: Task, share: Share, bands: int, device: DeviceTraits) -> Schedule:
    """For a stage of a chain, whose slices are split into `bands` if they are split at all."""
    tiling = share.tiling
    params = {**vars(share), **vars(tiling), "bands": bands, "teams": tiling.teams, "chunks": 1}
    if anchor is None or task.steps is not Steps.PRODUCT:
        return Schedule(task.steps.value, params)
    chunks = ceil_div(task.depth, tiling.chunk)
    params |= {
        "depth": task.depth,
        "chunks": chunks,
        "pitch": tiling.pitch,
        "unrolled": min(_MOST_UNROLLED_STEPS, tiling.chunk // tiling.parts),
        "sums": "half4" if device.precision == "fp16" and anchor.data is not None else "float4",
    }
    if anchor.data is None:
        return Schedule(task.steps.value, params)
    weights = _packed(anchor.data, chunks * tiling.chunk, bands if share.split else 1, tiling.band * 4)
    return Schedule(task.steps.value, params, *_stored(weights, anchor, device))


def _blocked(node: Expr, device: DeviceTraits) -> Schedule:
    product, b, stacked = product_of(node), node.params["blocks"], node.params.get("stacked", False)
    bands, chunks = ceil_div(product.slices, b.band), ceil_div(product.depth, b.chunk)
    rows = max(rows for rows in (1, 2, 4, 8) if rows <= b.run and rows * b.wide * b.threads <= 2 * b.staged)
    in_half = device.precision == "fp16" and node.data is not None and not stacked
    params = {
        **_sizes(b, product),
        "band": b.band,
        "bands": bands,
        "chunk": b.chunk,
        "chunks": chunks,
        "depth": product.depth,
        "pitch": b.chunk | 1,
        "staged": b.staged,
        "scratch": 2 * b.staged,
        "rows": rows,
        "span": product.rows,
        "stacked": stacked,
        "patch_loads": ceil_div(b.tile * b.chunk, b.threads),
        "weight_loads": ceil_div(b.chunk * b.band, b.threads),
        "sums": "half4" if in_half else "float4",
    }
    plan = Schedule("BLOCKED_PRODUCT", params, items=b.groups(product) * b.threads, group=b.threads)
    if node.data is None:
        return plan
    matrices = node.data[:, None] if stacked else [node.data]
    weights = np.stack([_packed(matrix, chunks * b.chunk, bands, b.band * 4) for matrix in matrices])
    stored, form = (weights, "FLOAT") if stacked else _stored(weights, node, device)
    return replace(plan, weights=stored, weight_form=form)


def _attention(node: Expr, device: DeviceTraits) -> Schedule:
    product, b, key_slices = product_of(node), node.params["blocks"], node.inputs[0].slices
    params = {
        **_sizes(b, product),
        "block": 4 * b.columns,
        "pitch": key_slices | 1,
        "block_pitch": max(key_slices | 1, node.slices),
        "key_loads": ceil_div(4 * b.columns * key_slices, b.threads),
        "value_loads": ceil_div(4 * b.columns * node.slices, b.threads),
        "unrolled": _MOST_UNROLLED_STEPS,
    }
    return Schedule(
        "ATTENTION", params, items=product.matrices * params["tiles"] * b.threads, group=b.threads
    )


def _sizes(blocks: Blocking, product: Product) -> dict[str, Any]:
    tiles = ceil_div(product.rows, blocks.tile)
    return {**vars(blocks), "threads": blocks.threads, "tile": blocks.tile, "tiles": tiles}


def _transform(node: Expr, device: DeviceTraits) -> Schedule:
    together = min(most_threads(device) // 8, device.local_memory // (2 * 36 * SLICE_BYTES))
    groups, threads = ceil_div(node.params["tiles"] * node.slices, together), 6 * together
    return Schedule(
        node.section, {"together": together, "threads": threads}, items=groups * threads, group=threads
    )


_LARGE = {
    "CONV_2D": _blocked,
    "BATCH_MATMUL": _blocked,
    "ATTENTION": _attention,
    "WINOGRAD_IN": _transform,
    "WINOGRAD_OUT": _transform,
}


def _packed(filters: Array, depth: int, bands: int, width: int) -> Array:
    """The order that convolution.cl describes, with `depth` slices and `width` channels to a band."""
    channels, outputs = filters.shape[2:]
    padded = np.pad(filters, ((0, 0), (0, 0), (0, -channels % 4), (0, bands * width - outputs)))
    matrix = padded.reshape(-1, bands, width)
    return np.pad(matrix, ((0, depth * 4 - len(matrix)), (0, 0), (0, 0))).transpose(1, 0, 2)


def _serial_convolution(node: Expr, filters: Array, device: DeviceTraits) -> Schedule | None:
    """None if a patch doesn't fit in local memory."""
    depth, channels = patch_slices(filters), node.shape[3]
    wide = next(w for w in (4, 8, 16) if w >= min(channels, device.vector_width, _WIDEST_VECTOR))
    spans = ceil_div(channels, _CHANNELS_PER_ITEM)
    span = ceil_div(ceil_div(channels, wide), spans)
    bytes_per_pixel = depth * SLICE_BYTES + span * wide * 4 + _SPARE_BYTES
    tile = min(_INDEPENDENT_SUMS, node.pixels, device.local_memory // bytes_per_pixel)
    if tile < 1:
        return None
    params = {"depth": depth, "wide": wide, "spans": spans, "span": span, "tile": tile}
    weights = _packed(filters, depth, spans * span, wide)
    stored, form = (
        (weights.astype(np.int8), "INT8") if node.params.get("whole_weights") else (weights, "FLOAT")
    )
    return Schedule("CONV_2D_SERIAL", params, stored, form, items=ceil_div(node.pixels, tile) * spans)


def _stored(weights: Array, node: Expr, device: DeviceTraits) -> tuple[Array, str]:
    """In the fewest bits that hold them."""
    if node.params.get("whole_weights"):
        return narrowest(weights.astype(np.int8))
    if device.precision != "fp32" and np.abs(weights).max() <= np.finfo(np.float16).max:
        return weights.astype(np.float16), "HALF"
    return weights, "FLOAT"
