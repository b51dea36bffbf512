"""How the kernels for large products and attention divide their work, and a model of what that costs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from .nodes import ceil_div
from .plan import DeviceTraits
from .tiling import WARP, local_slices, most_threads

_MOST_LOCAL_BYTES = 49152
_MOST_SUMS = 8  # slices that a work item keeps in registers. Twice as many were no quicker
_FEWEST_THREADS = 128  # where the device allows them
_RESIDENT_THREADS = 512  # of a compute unit, whose waits overlap


@dataclass(frozen=True)
class Product:
    """`matrices` products, each of `rows` pixels by `slices`, whose sums have `depth` slices."""

    matrices: int
    rows: int
    slices: int
    depth: int

    @property
    def multiplications(self) -> int:
        return self.matrices * self.rows * self.slices * self.depth * 16


@dataclass(frozen=True)
class Blocking:
    """blocked.cl and attention.cl use the same names."""

    lines: int
    columns: int
    run: int
    wide: int
    parts: int = 1
    steps: int = 1

    @property
    def threads(self) -> int:
        return self.lines * self.columns * self.parts

    @property
    def tile(self) -> int:
        return self.lines * self.run

    @property
    def band(self) -> int:
        return self.columns * self.wide

    @property
    def chunk(self) -> int:
        return self.parts * self.steps

    @property
    def staged(self) -> int:
        """The slices of one chunk of both operands. Pixels are an odd number apart, for the banks' sake."""
        return self.tile * (self.chunk | 1) + self.chunk * 4 * self.band

    def groups(self, product: Product) -> int:
        return product.matrices * ceil_div(product.rows, self.tile) * ceil_div(product.slices, self.band)


def _fits(b: Blocking, slices: int, device: DeviceTraits) -> bool:
    """With that much local memory."""
    room = local_slices(device, _MOST_LOCAL_BYTES)
    is_of_size = min(_FEWEST_THREADS, most_threads(device)) <= b.threads <= most_threads(device)
    return slices <= room and b.run * b.wide <= _MOST_SUMS and is_of_size


def _cycles(product: Product, b: Blocking, work: float, waits: float, device: DeviceTraits) -> float:
    """`work` is what a warp costs its compute unit, and `waits` how long a work group takes by itself.

    The callers' factors are a least-squares fit to 1,900 timed kernels of 17 shapes, on an H200.
    """
    each = ceil_div(b.groups(product), device.compute_units)
    return math.hypot(each * work * b.threads / WARP, ceil_div(each * b.threads, _RESIDENT_THREADS) * waits)


def product_choices(product: Product, device: DeviceTraits) -> Iterator[Blocking]:
    for lines, columns, run, wide, parts, steps in itertools.product(
        (4, 8, 16, 32), (4, 8, 16), (4, 8), (1, 2), (1, 2, 4, 8), (1, 2, 4, 8)
    ):
        b = Blocking(lines, columns, run, wide, parts, steps)
        is_filled = b.tile < 2 * product.rows and b.band < 2 * max(product.slices, 4)
        is_staged = 2 <= b.chunk <= max(product.depth, 2) and b.threads * wide <= 2 * b.staged
        if is_filled and is_staged and _fits(b, 2 * b.staged, device):
            yield b


def product_cycles(product: Product, b: Blocking, device: DeviceTraits) -> float:
    chunks, sums = ceil_div(product.depth, b.chunk), b.run * b.wide
    loads = ceil_div(b.tile * b.chunk, b.threads) + 4 * ceil_div(b.chunk * b.band, b.threads)
    multiplying = b.steps * (5.4 * sums + 0.8 * (b.run + 4 * b.wide))
    short_reads = 0.8 * b.chunk * b.band * WARP / b.threads if b.band < 8 else 0  # of the weights' rows
    work = chunks * (multiplying + 4 * loads + short_reads) + 9 * sums
    waits = chunks * (56 + 9.6 * b.steps * sums + 57 * loads) + 500 * sums
    return _cycles(product, b, work, waits, device)


@lru_cache(maxsize=4096)
def product_blocks(product: Product, device: DeviceTraits) -> Blocking | None:
    choices = product_choices(product, device)
    return min(choices, key=lambda blocks: product_cycles(product, blocks, device), default=None)


def attention_choices(product: Product, key_slices: int, device: DeviceTraits) -> Iterator[Blocking]:
    """`product` is that of the shares and the values."""
    for lines, columns, run in itertools.product((4, 8, 16, 32), (8, 16), (1, 2, 3, 4, 5, 6, 8)):
        b, pitch = Blocking(lines, columns, run, ceil_div(product.slices, columns)), key_slices | 1
        block = 4 * columns * max(pitch, product.slices)
        needed = block + b.tile * (pitch + columns + 1 + columns // 4)
        if block <= 2 * _MOST_SUMS * b.threads and _fits(b, needed, device):  # a block waits in registers
            yield b


def attention_cycles(product: Product, key_slices: int, b: Blocking, device: DeviceTraits) -> float:
    turns, steps = ceil_div(product.depth, b.columns), key_slices + b.band
    loads = sum(ceil_div(4 * b.columns * slices, b.threads) for slices in (key_slices, product.slices))
    work, waits = steps * (5.7 * b.run + 6.8) + 7 * loads, 1050 + 26 * steps * b.run + 50 * loads
    return _cycles(product, b, turns * work, turns * waits, device)


@lru_cache(maxsize=4096)
def attention_blocks(product: Product, key_slices: int, device: DeviceTraits) -> Blocking | None:
    choices = attention_choices(product, key_slices, device)
    return min(choices, key=lambda b: attention_cycles(product, key_slices, b, device), default=None)
