"""Shapes each launch for the device.

These choices fix the order of summation. They follow from shapes and device limits alone, never from
timing, so a model gives the same bits every time it is built.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...model.graph import Array
from .division import Share
from .fuse import Group
from .nodes import Expr, ceil_div, patch_slices
from .plan import DeviceTraits
from .tiling import SLICE_BYTES, Steps, Task, most_threads
from .weights import in_bands, stored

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
    weights = in_bands(anchor.data, chunks * tiling.chunk, bands if share.split else 1, tiling.band * 4)
    return Schedule(task.steps.value, params, *stored(weights, anchor, device))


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
    weights = in_bands(filters, depth, spans * span, wide)
    numbers, form = (
        (weights.astype(np.int8), "INT8") if node.params.get("whole_weights") else (weights, "FLOAT")
    )
    return Schedule("CONV_2D_SERIAL", params, numbers, form, items=ceil_div(node.pixels, tile) * spans)
