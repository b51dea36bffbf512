"""How the large kernels divide their work, and the model of a GPU that ranks the ways.

The factors in each kernel's `cycles` are a least-squares fit to 4,700 timed kernels of 43 shapes on an H100.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ..nodes import Expr, ceil_div, patch_slices
from ..plan import DeviceTraits
from ..tiling import WARP, local_slices

FEWEST_ROWS = 16
_MOST_LOCAL_BYTES = 49152
SCHEDULERS = 4  # of a compute unit, each with its own warps
_OTHER_SLICES = 10  # of registers, for addresses and operands
_REGISTERS = 512  # of a scheduler, for each work item of a warp


@dataclass(frozen=True)
class Product:
    """`matrices` products, each of `rows` pixels by `slices`, whose sums have `depth` slices."""

    matrices: int
    rows: int
    slices: int
    depth: int

    @classmethod
    def of(cls, node: Expr) -> Product:
        """Of a convolution or a BATCH_MATMUL."""
        if node.data is not None and not node.params.get("stacked"):  # one filter serves all pixels
            return cls(1, node.pixels, node.slices, patch_slices(node.data))
        return cls(math.prod(node.shape[:2]), node.shape[2], node.slices, node.inputs[0].slices)

    @property
    def multiplications(self) -> int:
        return self.matrices * self.rows * self.slices * self.depth * 16


@dataclass(frozen=True)
class Blocking:
    """blocked.cl explains the names."""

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

    def groups(self, product: Product) -> int:
        return product.matrices * ceil_div(product.rows, self.tile) * ceil_div(product.slices, self.band)

    def params(self, product: Product) -> dict[str, Any]:
        sizes = {"threads": self.threads, "tile": self.tile, "band": self.band, "chunk": self.chunk}
        counts = {"tiles": ceil_div(product.rows, self.tile), "bands": ceil_div(product.slices, self.band)}
        return {**vars(self), **sizes, **counts, "sums": "float4"}

    def rows_in(self, scratch: int) -> int:
        """Of each work item's sums, how many go through that much local memory at a time."""
        return ceil_div(self.run, ceil_div(self.run, scratch // (self.wide * self.threads)))


@dataclass(frozen=True)
class Load:
    """What a work group asks of its compute unit, in cycles."""

    arithmetic: float  # of a scheduler, for each warp
    local: float  # of local memory and the nearest cache, for each warp
    traffic: float  # of the way to global memory
    waits: float  # with nothing else to do. Those of the groups that fit in the registers together overlap
    held: int  # the slices in each work item's registers

    def of_launch(self, product: Product, b: Blocking, device: DeviceTraits) -> float:
        each = ceil_div(b.groups(product), device.compute_units)
        warps = each * ceil_div(b.threads, WARP)
        registers = ceil_div(b.threads, WARP) * 4 * (self.held + _OTHER_SLICES)
        resident = max(SCHEDULERS * _REGISTERS // registers, 1)
        busy = ceil_div(warps, SCHEDULERS) * self.arithmetic, warps * self.local, each * self.traffic
        return math.hypot(*busy) + ceil_div(each, resident) * self.waits


def most_slices_held(threads: int) -> int:
    """For each of that many work items."""
    return min(_REGISTERS // ceil_div(threads, SCHEDULERS * WARP), _REGISTERS // 2) // 4 - _OTHER_SLICES


def room(device: DeviceTraits) -> int:
    """The slices of local memory that a work group may take."""
    return local_slices(device, _MOST_LOCAL_BYTES)
