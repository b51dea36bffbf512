"""How a GPU's work group computes its share of one stage, and a model of what that costs."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from .nodes import ceil_div
from .plan import DeviceTraits

SLICE_BYTES = 16  # four floats
WARP = 32  # work items that run in lockstep on NVIDIA's GPUs
_MOST_LOCAL_BYTES = 32768  # what OpenCL 1.2's full profile promises; more would leave fewer groups resident
_SPARE_SLICES = 16  # of local memory, left to the driver
_MOST_THREADS = 256  # of a work group: what most mobile GPUs allow
_BANDS = (1, 4, 8, 16, 32, 64)
_RUNS = (1, 2, 4)
_PARTS = (1, 2, 4, 8, 16, 32, 64)
_REDUCTION_PARTS = (*_PARTS, 128, 256)
_SOFTMAX_PASSES = 3

# The costs are estimates in cycles, and only rank tilings against each other. They were not measured one by
# one: `tests/benchmarks/cl_figures.py latency` shows what they achieve together, so run it after any change.
_MEMORY_WAIT = 300  # for one access to global memory
_WAIT_PER_LOAD = 15  # for each load of fused code, which overlaps with the others
_STEP_WAIT = 80  # for the weights of one step
_STEP_WAIT_PER_PIXEL = 20  # for local memory
_TERM_WAIT = 150  # for one term of a reduction, whose loads the driver's unrolling overlaps
_WAIT_PER_PART = 10  # to add one partial sum
_LOADS_PER_CYCLE = 5  # of a compute unit, while it stages a patch
_STEP_WORK = 8  # for a warp to load weights and loop
_STEP_WORK_PER_PIXEL = 5  # for a warp to multiply
_SCATTERED_READS = 4  # of memory, for 4×4 weights that lie in four distant rows
_GROUP_WORK = 50  # to start a work group
_RESIDENT_GROUPS = 4  # whose waits overlap on one compute unit


class Steps(enum.Enum):
    """The sections that a stage can be."""

    MAP = "MAP_STEPS"
    PRODUCT = "PRODUCT_STEPS"
    REDUCE = "REDUCE_STEPS"
    SOFTMAX = "SOFTMAX_STEPS"


@dataclass(frozen=True)
class Task:
    """All that a stage's cost depends on."""

    steps: Steps
    pixels: int
    slices: int
    depth: int = 1  # slices that go into a sum
    loads: int = 1  # that it takes to get one of those
    later_loads: int = 0  # for each slice of the result, by the ops fused after the sum
    matrices: int = 0  # of a product whose weights are a tensor: how many, each for its own rows
    scattered: bool = False  # whether those are read transposed


@dataclass(frozen=True)
class Tiling:
    """The kernels use the same names."""

    tile: int  # pixels of a work group
    run: int  # pixels of a work item
    band: int  # output slices of a work group
    parts: int  # work items that share a sum
    chunk: int  # slices of a patch that are staged at a time
    threads: int

    @property
    def pitch(self) -> int:
        """Of a staged patch. It is odd, so that the pixels of a tile fall into different banks."""
        return self.chunk | 1

    @property
    def teams(self) -> int:
        """The work items that merge a reduction's parts: about the square root, to keep both steps short."""
        return 1 << (self.parts.bit_length() - 1) // 2


@dataclass(frozen=True)
class Cost:
    """Of one work group, in cycles."""

    waits: float = 0  # its chain of memory waits
    work: float = 0  # for its compute unit

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.waits + other.waits, self.work + other.work)

    def of_launch(self, groups: int, device: DeviceTraits) -> float:
        each = ceil_div(groups, device.compute_units)
        return self.waits * ceil_div(each, _RESIDENT_GROUPS) + (self.work + _GROUP_WORK) * each


def most_threads(device: DeviceTraits) -> int:
    return 1 << (min(_MOST_THREADS, device.max_work_group).bit_length() - 1)


def local_slices(device: DeviceTraits, most_bytes: int = _MOST_LOCAL_BYTES) -> int:
    return min(device.local_memory, most_bytes) // SLICE_BYTES - _SPARE_SLICES


def scratch_slices(steps: Steps, t: Tiling) -> int:
    """The local memory that a stage works in."""
    if steps is Steps.PRODUCT:
        return t.tile * (t.pitch + t.parts * t.band)
    if steps is Steps.SOFTMAX:
        return ceil_div(t.tile * t.parts, 2)  # a peak and a sum for each part
    return t.tile * t.band * t.parts if steps is Steps.REDUCE else 0


def tilings(pixels: int, depth: int, slices: int, threads: int, device: DeviceTraits) -> list[Tiling]:
    """For a convolution by itself: those that fit the device and leave few work items idle."""
    bands = {ceil_div(slices, ceil_div(slices, most)) for most in _BANDS}
    found: list[Tiling] = []
    for band, run, parts in itertools.product(sorted(bands), _RUNS, _PARTS):
        if parts > depth or run > pixels:
            continue
        most_rows = min(threads // (band * parts), ceil_div(pixels, run))
        for rows in sorted({most_rows, most_rows // 2, most_rows // 4} - {0}):
            found += _product(rows * run, run, band, parts, depth, local_slices(device), threads)
    return found


def tilings_of_share(
    task: Task, tile: int, band: int, one_matrix: bool, room: int, threads: int
) -> Iterator[Tiling]:
    """Those with the given tile and band that need at most `room` slices of local memory.

    A work item's pixels share their weights, so it takes several only from a tile that lies in `one_matrix`.
    """
    if task.steps is Steps.MAP:
        yield Tiling(tile, 1, band, 1, 1, _whole_warps(tile * band, threads))
    elif task.steps is Steps.PRODUCT:
        for run, parts in itertools.product(_RUNS if one_matrix else (1,), _PARTS):
            if tile % run == 0 and parts <= min(task.depth, max(threads // (tile // run * band), 1)):
                yield from _product(tile, run, band, parts, task.depth, room, threads)
    else:
        sums = tile * band if task.steps is Steps.REDUCE else tile
        for parts in _REDUCTION_PARTS:
            tiling = Tiling(tile, 1, band, parts, 1, _whole_warps(sums * parts, threads))
            if (
                parts <= min(task.depth, max(threads // sums, 1))
                and scratch_slices(task.steps, tiling) <= room
            ):
                yield tiling


def _whole_warps(busy: int, threads: int) -> int:
    return min(threads, ceil_div(busy, WARP) * WARP)


def _product(
    tile: int, run: int, band: int, parts: int, depth: int, room: int, threads: int
) -> Iterator[Tiling]:
    """With the patch in as few chunks as fit, if any do."""
    most_steps = (room // tile - parts * band - 1) // parts
    if most_steps >= 1:
        steps = ceil_div(depth, parts)
        chunk = ceil_div(steps, ceil_div(steps, most_steps)) * parts
        busy = max(tile // run * band * parts, tile * chunk)
        yield Tiling(tile, run, band, parts, chunk, _whole_warps(busy, threads))


def cost(task: Task, t: Tiling) -> Cost:
    if task.steps is Steps.SOFTMAX:
        one_pass = _summing(task, t, t.tile) + Cost(_WAIT_PER_PART * t.parts)
        return Cost(one_pass.waits * _SOFTMAX_PASSES, one_pass.work * _SOFTMAX_PASSES)
    if task.steps is Steps.REDUCE:
        return _summing(task, t, t.tile * t.band) + _writing(task, t, t.teams + t.parts // t.teams)
    if task.steps is Steps.PRODUCT:
        return _multiplying(task, t) + _writing(task, t, t.parts)
    return _writing(task, t, 0)


def _summing(task: Task, t: Tiling, sums: int) -> Cost:
    turns = ceil_div(sums * t.parts, t.threads) * ceil_div(task.depth, t.parts)
    waits = turns * (_TERM_WAIT + _WAIT_PER_LOAD * task.loads)
    return Cost(waits, sums * task.depth * (task.loads + 1) / _LOADS_PER_CYCLE)


def _writing(task: Task, t: Tiling, additions: int) -> Cost:
    wait = _MEMORY_WAIT + _WAIT_PER_PART * additions + _WAIT_PER_LOAD * task.later_loads
    results = t.tile * t.band
    return Cost(ceil_div(results, t.threads) * wait, results * task.later_loads / _LOADS_PER_CYCLE)


def _multiplying(task: Task, t: Tiling) -> Cost:
    chunks = ceil_div(task.depth, t.chunk)
    steps, items = chunks * t.chunk // t.parts, t.tile // t.run * t.band * t.parts

    staging_waits = (
        chunks * ceil_div(t.tile * t.chunk, t.threads) * (_MEMORY_WAIT + _WAIT_PER_LOAD * task.loads)
    )
    step_waits = ceil_div(items, t.threads) * steps * (_STEP_WAIT + _STEP_WAIT_PER_PIXEL * t.run)

    staging = chunks * t.tile * t.chunk * (task.loads + 1) / _LOADS_PER_CYCLE
    multiplying = ceil_div(items, WARP) * steps * (_STEP_WORK + _STEP_WORK_PER_PIXEL * t.run)
    reading_weights = steps * (items * _SCATTERED_READS if task.scattered else t.parts * t.band)
    return Cost(staging_waits + step_waits, staging + multiplying + reading_weights)
