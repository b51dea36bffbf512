"""Divides a chain of stages among a GPU's work groups, in the way that tiling.py's model finds quickest."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from .nodes import ceil_div
from .plan import DeviceTraits
from .tiling import (
    Cost,
    Steps,
    Task,
    Tiling,
    cost,
    local_slices,
    most_threads,
    scratch_slices,
    tilings,
    tilings_of_share,
)

_TILES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512)  # in rows
_BANDS = (2, 4, 8, 16, 32, 64, 128, 256)  # in slices. One alone would waste half of each read from memory


@dataclass(frozen=True)
class StageLink:
    """A stage's result is read by a later stage of its chain.

    If both results are cut into `rows` equal runs of pixels, each run of the reader needs only the same run
    of the source. The same then holds for any divisor of `rows`.
    """

    source: int
    rows: int


@dataclass(frozen=True)
class Share:
    """What a work group does of one stage. steps.cl uses the same names."""

    tiling: Tiling
    span: int  # pixels that no tile reaches beyond
    tiles: int  # to a span
    whole: bool = False  # every work group computes all pixels
    split: bool = True  # into bands of slices
    held: bool = False
    held_at: int = 0  # in local memory
    free: int = 0  # where the local memory that it may work in begins


@dataclass(frozen=True)
class Division:
    shares: tuple[Share, ...]
    bands: int
    groups: int
    scratch: int  # slices of local memory
    cycles: float

    @property
    def threads(self) -> int:
        return max(share.tiling.threads for share in self.shares)


@lru_cache(maxsize=4096)
def divide(tasks: tuple[Task, ...], links: tuple[StageLink, ...], device: DeviceTraits) -> Division | None:
    """None if the results that are passed on don't fit in local memory. A single stage always fits."""
    is_convolution = len(tasks) == 1 and tasks[0].steps is Steps.PRODUCT and not tasks[0].matrices
    found = list(_of_convolution(tasks[0], device)) if is_convolution else []
    return min(found or _of_chain(tasks, links, device), key=lambda division: division.cycles, default=None)


def _of_convolution(task: Task, device: DeviceTraits) -> Iterator[Division]:
    """With tiles that fill the work group, which the least local memory has no room for."""
    for tiling in tilings(task.pixels, task.depth, task.slices, most_threads(device), device):
        tiles, bands = ceil_div(task.pixels, tiling.tile), ceil_div(task.slices, tiling.band)
        cycles, scratch = (
            cost(task, tiling).of_launch(tiles * bands, device),
            scratch_slices(task.steps, tiling),
        )
        yield Division((Share(tiling, task.pixels, tiles),), bands, tiles * bands, scratch, cycles)


@dataclass(frozen=True)
class _Cut:
    """Work groups take `tile` rows each, within `spans` equal parts of all `rows`."""

    whole: int  # the number of stages before those that are cut into rows
    rows: int
    spans: int
    tile: int
    bands: int

    @property
    def tiles(self) -> int:
        return ceil_div(self.rows // self.spans, self.tile)


def _of_chain(
    tasks: tuple[Task, ...], links: tuple[StageLink, ...], device: DeviceTraits
) -> Iterator[Division]:
    held = {link.source for link in links}
    widest = max((task.slices for i, task in enumerate(tasks) if _is_split(task, i in held)), default=1)
    all_bands = sorted({1, *(ceil_div(widest, most) for most in _BANDS)})
    for whole, first in enumerate(tasks):
        passed_on = [link.rows for link in links if link.source >= whole]
        rows = math.gcd(*passed_on, *(task.pixels for task in tasks[whole:]))
        spans = math.gcd(rows, math.lcm(*(task.matrices or 1 for task in tasks[whole:])))
        for tile in sorted({min(tile, rows // spans) for tile in _TILES}):
            for bands in all_bands:
                if division := _divided(tasks, held, _Cut(whole, rows, spans, tile, bands), device):
                    yield division
        if whole not in held or first.pixels * first.slices > local_slices(device):
            break


def _is_split(task: Task, held: bool) -> bool:
    """A later stage may read any slice of a held result, so each band's work group computes them all."""
    return not held and task.steps is not Steps.SOFTMAX


def _divided(tasks: tuple[Task, ...], held: set[int], cut: _Cut, device: DeviceTraits) -> Division | None:
    shares, total, free, scratch = [], Cost(), 0, 0
    for i, task in enumerate(tasks):
        whole, split, held_at = i < cut.whole, _is_split(task, i in held), free
        spans, tile = (1, task.pixels) if whole else (cut.spans, cut.tile * task.pixels // cut.rows)
        band = ceil_div(task.slices, cut.bands) if split else task.slices
        free += tile * band if i in held else 0
        one_matrix = spans % (task.matrices or 1) == 0
        best = _quickest(task, tile, band, one_matrix, local_slices(device) - free, most_threads(device))
        if best is None:
            return None
        tiling, own = best
        shares.append(Share(tiling, task.pixels // spans, cut.tiles, whole, split, i in held, held_at, free))
        total, scratch = total + own, max(scratch, free + scratch_slices(task.steps, tiling))
    groups = cut.spans * cut.tiles * cut.bands
    return Division(tuple(shares), cut.bands, groups, scratch, total.of_launch(groups, device))


@lru_cache(maxsize=16384)
def _quickest(
    task: Task, tile: int, band: int, one_matrix: bool, room: int, threads: int
) -> tuple[Tiling, Cost] | None:
    if room < 0:
        return None
    found = [(t, cost(task, t)) for t in tilings_of_share(task, tile, band, one_matrix, room, threads)]
    return min(found, key=lambda pair: pair[1].waits + pair[1].work, default=None)
