"""Large 3×3 convolutions, for winograd.cl. It works in fp32, since the transforms magnify an error."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ..nodes import Expr, ceil_div
from ..plan import DeviceTraits
from ..schedule import Schedule
from ..tiling import SLICE_BYTES, WARP, most_threads
from ..weights import in_bands
from . import products
from .blocking import SCHEDULERS, Blocking, Load, Product, most_slices_held, room

FEWEST_MULTIPLICATIONS = 100_000_000
FEWEST_CHANNELS = 8  # as many as `check` allows for the transforms' error
_LAUNCH_CYCLES = 7000  # for a transform to start and to wait for memory
_PLACES = 36  # in a transformed tile
_FILTER = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_POINT = {"size_y": 1, "size_x": 1, "stride_y": 1, "stride_x": 1, "dilation_y": 1, "dilation_x": 1}
_UNPADDED = {"pad_y": 0, "pad_x": 0, "clipped": False}


def rewrite(node: Expr, device: DeviceTraits) -> Expr | None:
    if node.section != "CONV_2D" or node.data is None or node.params["whole_weights"]:
        return None
    if any(node.params[key] != value for key, value in (_POINT | {"size_y": 3, "size_x": 3}).items()):
        return None
    (source,), (batch, height, width, channels) = node.inputs, node.shape
    if (
        Product.of(node).multiplications < FEWEST_MULTIPLICATIONS
        or min(channels, source.shape[3]) < FEWEST_CHANNELS
        or not np.isfinite(node.data).all()
    ):
        return None
    grid = {"tiles_y": ceil_div(height, 4), "tiles_x": ceil_div(width, 4)}
    tiles = grid["tiles"] = batch * grid["tiles_y"] * grid["tiles_x"]
    product = Product(1, tiles, node.slices, source.slices)
    if not (launches := _quickest_way(node, product, device)):
        return None
    filters = np.kron(_FILTER, _FILTER) @ node.data.reshape(9, -1)
    filters = filters.astype(np.float32).reshape(_PLACES, 1, -1, channels)
    step = replace(node, params={**node.params, **grid}, data=None, alone=True)
    if launches == 1:
        params = {**step.params, "blocks": quickest(product, device)}
        return replace(step, section="WINOGRAD", params=params, data=filters)
    shape = (1, _PLACES, tiles, source.shape[3])
    spread = replace(step, section="WINOGRAD_IN", shape=shape, precise=True)
    sums = replace(
        node,
        shape=(1, _PLACES, tiles, channels),
        inputs=(spread,),
        params={**_POINT, **_UNPADDED, "stacked": True},
        reuse=(),
        precise=True,
        data=filters,
    )
    return replace(step, section="WINOGRAD_OUT", inputs=(sums,), reuse=(3,))


def _quickest_way(node: Expr, product: Product, device: DeviceTraits) -> int:
    """In how many launches, or 0 if the plain convolution is quicker."""
    ways, plain, stacked = {}, Product.of(node), replace(product, matrices=_PLACES)
    tensor_cores = products.suits_tensor_cores(node, device)
    if b := products.quickest(plain, tensor_cores, device):
        ways[0] = products.cycles(plain, b, tensor_cores, device)
    if b := quickest(product, device):
        ways[1] = cycles(product, b, device)
    if b := products.quickest(stacked, False, device):
        moved = _PLACES * product.rows * (product.slices + product.depth) / device.compute_units
        ways[3] = products.cycles(stacked, b, False, device) + 2 * _LAUNCH_CYCLES + 0.7 * moved
    return min(ways, key=ways.__getitem__, default=0)


@lru_cache(maxsize=4096)
def quickest(product: Product, device: DeviceTraits) -> Blocking | None:
    return min(choices(product, device), key=lambda b: cycles(product, b, device), default=None)


def choices(product: Product, device: DeviceTraits) -> Iterator[Blocking]:
    threads = device.max_work_group if device.ptx else most_threads(device)
    for lines, columns, run, wide, steps in itertools.product(
        (1, 2), (2, 3, 4, 5, 6, 7, 8, 10, 12), (4, 6, 8, 10, 12, 14, 16, 20), (1, 2), (2, 4)
    ):
        b = Blocking(lines, columns, run, wide, _PLACES, steps)
        has_items = 6 * b.tile * steps <= b.threads <= threads
        fits = _held(b) <= most_slices_held(b.threads)
        if has_items and fits and _staged(b) <= room(device) and b.band < 2 * max(product.slices, 2):
            yield b


def _held(b: Blocking) -> int:
    """The sums, two turns' weights and a column of pixels."""
    return b.run * b.wide + 4 * b.steps * b.wide + 6


def _staged(b: Blocking) -> int:
    return max(2 * _PLACES * (b.tile * b.steps | 1), b.threads * b.wide)


def cycles(product: Product, b: Blocking, device: DeviceTraits) -> float:
    chunks, sums = ceil_div(product.depth, b.steps), b.run * b.wide
    transforming = 6 * b.tile * b.steps / b.threads
    load = Load(
        arithmetic=chunks * (b.steps * (13 * sums + 45 * b.wide) + 122 * transforming) + 85 * sums,
        local=chunks * (b.steps * (3.8 * b.run + 18 * b.wide) + 88 * transforming),
        traffic=0,
        waits=(chunks + 1) * 760 + 272 * sums,
        held=_held(b),
    )
    return load.of_launch(product, b, device)


def schedule(node: Expr, device: DeviceTraits) -> Schedule:
    assert node.data is not None
    b, product = node.params["blocks"], Product(1, node.params["tiles"], node.slices, node.inputs[0].slices)
    rows, chunks = b.rows_in(room(device)), ceil_div(product.depth, b.steps)
    scratch = max(_staged(b), rows * b.wide * b.threads)
    params = {
        **b.params(product),
        "chunks": chunks,
        "pitch": b.tile * b.steps | 1,
        "rows": rows,
        "scratch": scratch,
    }
    rounds, over = divmod(b.threads, SCHEDULERS * WARP)
    params["spared"] = over == WARP and 6 * b.tile * b.steps <= rounds * (SCHEDULERS - 1) * WARP
    layout = chunks * b.steps, params["bands"], b.band * 4
    banded = np.stack([in_bands(matrix, *layout) for matrix in node.data[:, None]])
    weights = banded.reshape(_PLACES, -1, b.columns * 4).transpose(1, 0, 2)
    return Schedule("WINOGRAD", params, weights, items=b.groups(product) * b.threads, group=b.threads)


def schedule_transform(node: Expr, device: DeviceTraits) -> Schedule:
    together = min(most_threads(device) // 8, device.local_memory // (2 * _PLACES * SLICE_BYTES))
    threads = together * (6 if node.section == "WINOGRAD_IN" else 4)
    items = ceil_div(node.params["tiles"] * node.slices, together) * threads
    return Schedule(node.section, {"together": together, "threads": threads}, items=items, group=threads)
