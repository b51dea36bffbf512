"""How the kernels for large products and attention divide their work, and a model of what that costs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from .nodes import ceil_div
from .plan import DeviceTraits
from .tiling import SLICE_BYTES, most_threads

_SPARE_SLICES = 16  # of local memory, left to the driver
_MOST_LOCAL_BYTES = 49152  # a phone has two thirds of that, and fewer registers too
_FEWEST_THREADS = 32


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
class Blocks:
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


def _room(device: DeviceTraits) -> int:
    return min(device.local_memory, _MOST_LOCAL_BYTES) // SLICE_BYTES - _SPARE_SLICES


def _most_sums(device: DeviceTraits) -> int:
    """In slices, that a work item keeps in registers."""
    return 16 if device.local_memory >= _MOST_LOCAL_BYTES else 8


def product_choices(product: Product, device: DeviceTraits) -> Iterator[Blocks]:
    for lines, columns, (run, wide), parts, steps in itertools.product(
        (4, 8, 16, 32), (4, 8, 16), ((4, 1), (8, 1), (4, 2), (8, 2)), (1, 2, 4, 8), (1, 2, 4, 8)
    ):
        blocks = Blocks(lines, columns, run, wide, parts, steps)
        fits = 2 * blocks.staged <= _room(device) and run * wide <= _most_sums(device)
        is_filled = blocks.tile < 2 * product.rows and blocks.band < 2 * max(product.slices, 4)
        is_staged = 2 <= blocks.chunk <= max(product.depth, 2) and blocks.threads * wide <= 2 * blocks.staged
        if fits and is_filled and is_staged and _FEWEST_THREADS <= blocks.threads <= most_threads(device):
            yield blocks


def product_cycles(product: Product, b: Blocks, device: DeviceTraits) -> float:
    each, chunks = ceil_div(b.groups(product), device.compute_units), ceil_div(product.depth, b.chunk)
    warps = b.threads / 32
    multiplying = warps * b.steps * (4 * b.run * b.wide + 1.5 * (b.run + 4 * b.wide))
    loading = b.staged * 0.5
    waits = (chunks + 3) * (500 + b.steps * 16 * b.run * b.wide)
    return max(each * chunks * (multiplying + loading), waits * ceil_div(each, 3))


@lru_cache(maxsize=4096)
def product_blocks(product: Product, device: DeviceTraits) -> Blocks | None:
    choices = product_choices(product, device)
    return min(choices, key=lambda blocks: product_cycles(product, blocks, device), default=None)


def attention_choices(product: Product, key_slices: int, device: DeviceTraits) -> Iterator[Blocks]:
    """`product` is that of the shares and the values."""
    for lines, columns, run in itertools.product((4, 8, 16, 32), (8, 16), (1, 2, 3, 4, 5, 6, 8)):
        b = Blocks(lines, columns, run, ceil_div(product.slices, columns))
        pitch = key_slices | 1
        needed = b.tile * (pitch + columns + 1 + columns // 4) + 4 * columns * max(pitch, product.slices)
        fits = needed <= _room(device) and run * b.wide <= _most_sums(device)
        is_shared = 4 * columns * max(key_slices, product.slices) <= _most_sums(device) * b.threads
        if fits and is_shared and _FEWEST_THREADS <= b.threads <= most_threads(device):
            yield b


def attention_cycles(product: Product, key_slices: int, b: Blocks, device: DeviceTraits) -> float:
    each, turns = ceil_div(b.groups(product), device.compute_units), ceil_div(product.depth, b.columns)
    multiplying = (key_slices + b.band) * (4 * b.run + 2 * (b.run + 4))
    waits = 1000 + (key_slices + b.band) * 16 * b.run
    return turns * max(each * b.threads / 32 * multiplying, waits)


@lru_cache(maxsize=4096)
def attention_blocks(product: Product, key_slices: int, device: DeviceTraits) -> Blocks | None:
    choices = attention_choices(product, key_slices, device)
    return min(choices, key=lambda b: attention_cycles(product, key_slices, b, device), default=None)
