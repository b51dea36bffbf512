"""Chooses how the work groups of a GPU divide a convolution, by a model of their cost."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import lru_cache

from .nodes import ceil_div
from .plan import DeviceTraits

SLICE_BYTES = 16  # four floats
_WARP = 32  # work items that run in lockstep on NVIDIA's GPUs
_MOST_LOCAL_BYTES = 32768  # what OpenCL 1.2's full profile promises; more would leave fewer groups resident
_SPARE_SLICES = 16  # of local memory, left to the driver
_BANDS = (1, 4, 8, 16, 32, 64)
_RUNS = (1, 2, 4)
_PARTS = (1, 2, 4, 8, 16, 32, 64)

# The costs are estimates in cycles, and only rank tilings against each other. They were not measured one by
# one: `tests/benchmarks/cl_figures.py latency` shows what they achieve together, so run it after any change.
_MEMORY_WAIT = 300  # for one access to global memory
_WAIT_PER_LOAD = 15  # for each load of fused code, which overlaps with the others
_STEP_WAIT = 80  # for the weights of one step
_STEP_WAIT_PER_PIXEL = 20  # for local memory
_WAIT_PER_PART = 10  # to add one partial sum
_LOADS_PER_CYCLE = 5  # of a compute unit, while it stages a patch
_STEP_WORK = 8  # for a warp to load weights and loop
_STEP_WORK_PER_PIXEL = 5  # for a warp to multiply
_GROUP_WORK = 50  # to start a work group
_RESIDENT_GROUPS = 4  # whose waits overlap on one compute unit


@dataclass(frozen=True)
class Tiling:
    """convolution.cl uses the same names."""

    tile: int  # pixels of a work group
    run: int  # pixels of a work item
    band: int  # output slices of a work group
    parts: int  # work items that share a sum
    chunk: int  # slices of a patch that are staged at a time
    threads: int


def tilings(pixels: int, depth: int, slices: int, threads: int, device: DeviceTraits) -> list[Tiling]:
    """The tilings that fit the device and leave few work items idle."""
    room = min(device.local_memory, _MOST_LOCAL_BYTES) // SLICE_BYTES - _SPARE_SLICES
    bands = {ceil_div(slices, ceil_div(slices, most)) for most in _BANDS}
    found = []
    for band, run, parts in itertools.product(sorted(bands), _RUNS, _PARTS):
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
def best_tiling(
    pixels: int, depth: int, slices: int, loads: int, threads: int, device: DeviceTraits
) -> Tiling:
    """`loads` is how many loads it takes to stage one slice."""
    return min(
        tilings(pixels, depth, slices, threads, device),
        key=lambda tiling: _cycles(tiling, pixels, depth, slices, loads, device.compute_units),
    )


def _cycles(t: Tiling, pixels: int, depth: int, slices: int, loads: int, units: int) -> float:
    """One work group's chain of memory waits, plus the work that a compute unit gets."""
    chunks = ceil_div(depth, t.chunk)
    steps = chunks * t.chunk // t.parts

    staging_waits = chunks * ceil_div(t.tile * t.chunk, t.threads) * (_MEMORY_WAIT + _WAIT_PER_LOAD * loads)
    step_waits = steps * (_STEP_WAIT + _STEP_WAIT_PER_PIXEL * t.run)
    writing_waits = ceil_div(t.tile * t.band, t.threads) * (_MEMORY_WAIT + _WAIT_PER_PART * t.parts)
    waits = staging_waits + step_waits + writing_waits

    warps = ceil_div(t.tile // t.run * t.band * t.parts, _WARP)
    staging = chunks * t.tile * t.chunk * (loads + 1) / _LOADS_PER_CYCLE
    multiplying = warps * steps * (_STEP_WORK + _STEP_WORK_PER_PIXEL * t.run)
    reading_weights = steps * t.parts * t.band
    work = staging + multiplying + reading_weights + _GROUP_WORK

    groups_per_unit = ceil_div(ceil_div(pixels, t.tile) * ceil_div(slices, t.band), units)
    return waits * ceil_div(groups_per_unit, _RESIDENT_GROUPS) + work * groups_per_unit
