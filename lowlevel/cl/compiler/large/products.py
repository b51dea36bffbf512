"""Large convolutions and matrix products, for blocked.cl or the tensor cores."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ..nodes import Expr, NodeKind, ceil_div
from ..plan import DeviceTraits
from ..schedule import Schedule
from ..tiling import most_threads
from ..weights import fits_half, in_bands, stored
from .blocking import FEWEST_ROWS, Blocking, Load, Product, room

FEWEST_MULTIPLICATIONS = 60_000_000  # below them, chains were as quick
_MOST_SUMS = 20  # slices that a work item keeps in registers
_MOST_LOADS = 16  # and those that wait there for the next chunk


def is_product(node: Expr) -> bool:
    return node.kind is NodeKind.ANCHOR and node.section in ("CONV_2D", "BATCH_MATMUL")


def is_large(product: Product) -> bool:
    return product.multiplications >= FEWEST_MULTIPLICATIONS and product.rows >= FEWEST_ROWS


def suits_tensor_cores(node: Expr, device: DeviceTraits) -> bool:
    """They round both operands to halves."""
    if not device.tensor_cores or node.data is None or node.inputs[0].precise:
        return False
    return fits_half(node.data)


def rewrite(node: Expr, device: DeviceTraits) -> Expr | None:
    if not (is_product(node) and (is_large(Product.of(node)) or node.params.get("stacked"))):
        return None
    product, tensor_cores = Product.of(node), suits_tensor_cores(node, device)
    if (b := quickest(product, tensor_cores, device)) is None:
        return None
    reuse = node.reads(0) * ceil_div(product.slices, b.band), *node.reuse[1:]  # each band stages the patch
    params = {**node.params, "blocks": b, "tensor_cores": tensor_cores}
    return replace(node, params=params, reuse=reuse, alone=True)


@lru_cache(maxsize=4096)
def quickest(product: Product, tensor_cores: bool, device: DeviceTraits) -> Blocking | None:
    found = choices(product, tensor_cores, device)
    return min(found, key=lambda b: cycles(product, b, tensor_cores, device), default=None)


def choices(product: Product, tensor_cores: bool, device: DeviceTraits) -> Iterator[Blocking]:
    for b in _fitting(tensor_cores, most_threads(device), room(device)):
        is_filled = b.tile < 2 * product.rows and b.band < 2 * max(product.slices, 4)
        if is_filled and b.chunk <= max(product.depth, 4):
            yield b


@lru_cache
def _fitting(tensor_cores: bool, threads: int, slices: int) -> list[Blocking]:
    """In each of `ways`, the values that the fields of a `Blocking` may have."""
    if tensor_cores:
        ways = itertools.product(
            (8, 16, 32, 64), (4, 8, 16, 32), (2, 4, 6, 8), (1, 2, 3), (1, 2, 4, 8), (4, 8, 16)
        )
    else:
        ways = itertools.product(
            (4, 8, 16, 32), (2, 4, 8, 16), range(3, 13), range(1, 6), (1, 2, 4, 8, 16), (1, 2, 4, 8)
        )
    return [
        b
        for b in itertools.starmap(Blocking, ways)
        if b.threads in (threads, threads // 2)
        and 4 <= b.run * b.wide <= _MOST_SUMS
        and b.chunk > 1
        and _loads(b, tensor_cores) <= _MOST_LOADS
        and b.wide * b.threads <= _scratch(b, tensor_cores) <= slices
    ]


def _pitch(b: Blocking, tensor_cores: bool) -> int:
    """Of a staged patch, such that the pixels which a warp reads fall into different banks."""
    return b.chunk | (4 if tensor_cores else 1)


def _scratch(b: Blocking, tensor_cores: bool) -> int:
    patches = b.tile * _pitch(b, tensor_cores)
    if tensor_cores:  # two chunks of halves, or half the sums
        return max(patches, min(b.run // 2, 2) * b.wide * b.threads)
    return 2 * (patches + b.chunk * 4 * b.band)


def _loads(b: Blocking, tensor_cores: bool) -> int:
    weights = b.steps // 4 * b.wide if tensor_cores else 4 * ceil_div(b.chunk * b.band, b.threads)
    return ceil_div(b.tile * b.chunk, b.threads) + weights


def cycles(product: Product, b: Blocking, tensor_cores: bool, device: DeviceTraits) -> float:
    chunks, sums, loads = ceil_div(product.depth, b.chunk), b.run * b.wide, _loads(b, tensor_cores)
    moved = chunks * b.chunk * (b.tile + 4 * b.band)
    if tensor_cores:
        fragments = b.steps // 4 * b.wide
        load = Load(
            arithmetic=chunks * 49 * fragments + 73 * sums,
            local=chunks * (0.7 * b.steps * b.run + 13 * (loads - fragments)),
            traffic=0.09 * moved,
            waits=chunks * (300 + 10 * (loads - fragments)) + 280 * sums,
            held=sums + loads + fragments,
        )
    else:
        reads, short_rows = b.steps * (b.run + 4 * b.wide), 5.6 * (b.chunk < 4) + 4 * (b.band < 8)
        load = Load(
            arithmetic=chunks * (18.7 * b.steps * sums + 2.2 * reads + 16 * loads) + 66 * sums,
            local=chunks * (reads + (1.9 + short_rows) * loads),
            traffic=0.37 * moved,
            waits=chunks * (177 + 3.6 * b.steps * sums) + 165 * sums,
            held=sums + loads,
        )
    return load.of_launch(product, b, device)


def schedule(node: Expr, device: DeviceTraits) -> Schedule:
    product, b, tensor_cores = Product.of(node), node.params["blocks"], node.params["tensor_cores"]
    stacked, scratch = node.params.get("stacked", False), _scratch(b, tensor_cores)
    params = {
        **b.params(product),
        "chunks": ceil_div(product.depth, b.chunk),
        "depth": product.depth,
        "pitch": _pitch(b, tensor_cores),
        "staged": scratch // 2,
        "scratch": scratch,
        "rows": b.rows_in(scratch),
        "span": product.rows,
        "stacked": stacked,
        "patch_loads": ceil_div(b.tile * b.chunk, b.threads),
        "weight_loads": ceil_div(b.chunk * b.band, b.threads),
    }
    plan = Schedule("BLOCKED_PRODUCT", params, items=b.groups(product) * b.threads, group=b.threads)
    if node.data is None:
        return plan
    layout = params["chunks"] * b.chunk, params["bands"], b.band * 4
    if stacked:
        return replace(plan, weights=np.stack([in_bands(matrix, *layout) for matrix in node.data[:, None]]))
    weights = in_bands(node.data, *layout)
    if tensor_cores:
        # From (step, slice, lane) by (sixteen channels, slice, pair, channel) to nvidia.cl's fragments
        fragments = weights.astype(np.float16).reshape(-1, 4, 4, b.band // 4, 4, 2, 2)
        return replace(plan, section="TENSOR_PRODUCT", weights=fragments.transpose(0, 3, 4, 6, 1, 5, 2))
    if device.precision == "fp16":
        params["sums"] = "half4"
    numbers, form = stored(weights, node, device)
    return replace(plan, weights=numbers, weight_form=form)
