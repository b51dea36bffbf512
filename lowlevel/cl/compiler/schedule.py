"""Shapes each launch for the device.

These choices fix the order of summation. They follow from shapes and device limits alone, never from
timing, so a model gives the same bits every time it is built.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ...model.graph import Array
from .nodes import Node, ceil_div
from .plan import Target

_SLICE_BYTES = 16
_WARP = 32


@dataclass(frozen=True)
class Schedule:
    section: str
    items: int
    group: int
    params: dict[str, Any]
    weights: Array | None = None


def schedule(root: Node, anchor: Node | None, staging_loads: int, target: Target) -> Schedule:
    """`staging_loads` is how many loads one slice of the anchor's input takes."""
    threads = _power_of_two_below(min(256, target.max_work_group))
    if anchor is None:
        if target.serial:
            return Schedule("MAP_ROWS", root.shape[0] * root.shape[1], 1, {})
        return Schedule("MAP", root.pixels * root.slices, min(threads, 128), {})
    if anchor.section == "SOFTMAX":
        threads = 1 if target.serial else min(threads, 64, _power_of_two_below(anchor.slices))
        return Schedule("SOFTMAX", anchor.pixels * threads, threads, {"threads": threads})
    if anchor.section == "REDUCE_TOGETHER":
        return _reduction(anchor, threads)
    assert anchor.data is not None
    serial = _serial_convolution(anchor, anchor.data, target) if target.serial else None
    return serial or _convolution(anchor, anchor.data, staging_loads, threads, target)


def _power_of_two_below(limit: int) -> int:
    return 1 << (max(limit, 1).bit_length() - 1)


def _reduction(node: Node, threads: int) -> Schedule:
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


def _serial_convolution(node: Node, filters: Array, target: Target) -> Schedule | None:
    """None if a patch doesn't fit in local memory."""
    depth, channels = _depth(filters), node.shape[3]
    wide = next(w for w in (4, 8, 16) if w >= min(channels, target.vector_width, 16))
    spans = ceil_div(channels, 512)
    span = ceil_div(ceil_div(channels, wide), spans)
    # Eight independent sums hide the latency of two FMA units.
    tile = min(8, node.pixels, target.local_memory // (depth * _SLICE_BYTES + span * wide * 4 + 256))
    if tile < 1:
        return None
    params = {"depth": depth, "wide": wide, "spans": spans, "span": span, "tile": tile}
    weights = _packed(filters, depth, spans * span, wide)
    return Schedule("CONV_2D_SERIAL", ceil_div(node.pixels, tile) * spans, 1, params, weights)


@dataclass(frozen=True)
class Tiling:
    """How the work groups of a convolution divide it. convolution.cl uses the same names."""

    tile: int  # pixels of a work group
    run: int  # pixels of a work item
    band: int  # output slices of a work group
    parts: int  # work items that share a sum
    chunk: int  # slices of a patch that are staged at a time
    threads: int


def _convolution(node: Node, filters: Array, loads: int, threads: int, target: Target) -> Schedule:
    depth = _depth(filters)
    tiling = _best_tiling(node.pixels, depth, node.slices, loads, threads, target)
    bands, chunks = ceil_div(node.slices, tiling.band), ceil_div(depth, tiling.chunk)
    weights = _packed(filters, chunks * tiling.chunk, bands, tiling.band * 4)
    if target.precision != "fp32" and np.abs(weights).max() <= np.finfo(np.float16).max:
        weights = weights.astype(np.float16)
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
    return Schedule("CONV_2D", groups * tiling.threads, tiling.threads, params, weights)


def tilings(pixels: int, depth: int, slices: int, threads: int, target: Target) -> list[Tiling]:
    """The tilings that fit the device and leave few work items idle."""
    room = min(target.local_memory, 32768) // _SLICE_BYTES - 16
    bands = {ceil_div(slices, ceil_div(slices, most)) for most in (1, 4, 8, 16, 32, 64)}
    found = []
    for band, run, parts in itertools.product(sorted(bands), (1, 2, 4), (1, 2, 4, 8, 16, 32, 64)):
        if parts > depth or run > pixels:
            continue
        most_rows = min(threads // (band * parts), ceil_div(pixels, run))
        for rows in sorted({most_rows, most_rows // 2, most_rows // 4} - {0}):
            tile = rows * run
            most_steps = (room // tile - parts * band - 1) // parts
            if most_steps < 1:
                continue
            steps = ceil_div(depth, parts)
            chunk = ceil_div(steps, ceil_div(steps, most_steps)) * parts
            busy = max(rows * band * parts, tile * chunk)
            found.append(Tiling(tile, run, band, parts, chunk, min(threads, ceil_div(busy, _WARP) * _WARP)))
    return found


@lru_cache(maxsize=1024)
def _best_tiling(pixels: int, depth: int, slices: int, loads: int, threads: int, target: Target) -> Tiling:
    return min(
        tilings(pixels, depth, slices, threads, target),
        key=lambda tiling: _cycles(tiling, pixels, depth, slices, loads, target.compute_units),
    )


def _cycles(t: Tiling, pixels: int, depth: int, slices: int, loads: int, units: int) -> float:
    """A rough cost: one work group's chain of memory waits, plus the work that a compute unit gets."""
    chunks, groups = ceil_div(depth, t.chunk), ceil_div(pixels, t.tile) * ceil_div(slices, t.band)
    steps, staged = chunks * t.chunk // t.parts, chunks * t.tile * t.chunk
    waits = (
        chunks * ceil_div(t.tile * t.chunk, t.threads) * (300 + 15 * loads)
        + steps * (80 + 20 * t.run)
        + ceil_div(t.tile * t.band, t.threads) * (300 + 10 * t.parts)
    )
    warps = math.ceil(t.tile // t.run * t.band * t.parts / _WARP)
    work = staged * (loads + 1) / 5 + warps * steps * (8 + 5 * t.run) + steps * t.parts * t.band + 50
    per_unit = ceil_div(groups, units)
    return waits * ceil_div(per_unit, 4) + work * per_unit
