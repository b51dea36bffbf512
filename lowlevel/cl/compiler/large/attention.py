"""Long attention as one launch, for attention.cl or the tensor cores."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from .. import nodes
from ..nodes import Expr, NodeKind, ceil_div
from ..plan import DeviceTraits
from ..schedule import Schedule
from ..tiling import most_threads
from .blocking import FEWEST_ROWS, Blocking, Load, Product, room
from .products import is_product

FEWEST_MULTIPLICATIONS = 20_000_000  # in its last product. Below them, chains were as quick
_MOST_SCORE_OPS = 8  # between the first product and the softmax
_MOST_SUMS = 16  # slices that a work item keeps in registers
_MOST_LOADS = 17  # and those that wait there for the next block
_UNROLLED_STEPS = 4
_SWAPPED = (0, 1, 3, 2)


def rewrite(node: Expr, readers: Counter[Expr], device: DeviceTraits) -> Expr | None:
    """`node` is the product with the values. Nothing else may read the scores."""
    if node.section != "BATCH_MATMUL" or not is_product(node) or Product.of(node).rows < FEWEST_ROWS:
        return None
    shares = node.inputs[0]
    while shares.section == "RESHAPE" and readers[shares] == 1:
        shares = shares.inputs[0]
    keys, product = node.inputs[0].shape[3], Product.of(node)
    is_whole = shares.shape[2:] == (product.rows, keys) and shares.pixels == node.pixels
    if shares.section != "SOFTMAX" or readers[shares] > 1 or not is_whole or not shares.params["beta"] > 0:
        return None
    if product.multiplications < FEWEST_MULTIPLICATIONS or not (path := _scores(shares.inputs[0], readers)):
        return None
    first, *steps = path
    operands = (*first.inputs, node.inputs[1])
    tensor_cores = device.tensor_cores and not any(o.precise or o.kind is NodeKind.CONSTANT for o in operands)
    if not (blocks := quickest(product, first.inputs[0].slices, tensor_cores, device)):
        return None
    scores = Expr(NodeKind.CONSTANT, "RESULT", first.shape)
    for before, step in zip(path, steps, strict=False):
        operands = tuple(scores if source is before else source for source in step.inputs)
        scores = replace(step, inputs=operands, inlined=True)
    if scores.shape != (shape := (*node.shape[:3], keys)):
        scores = replace(nodes.view("RESHAPE", shape, scores, by_lane=False), inlined=True)

    def for_each_matrix(operand: Expr, like: Expr, turned: bool) -> Expr:
        rows = nodes.transpose(operand, _SWAPPED) if turned else operand
        whole = nodes.broadcast(rows, (*like.shape[:2], *rows.shape[2:]))
        return nodes.reshape(whole, (*node.shape[:2], *rows.shape[2:]))

    inputs = (
        for_each_matrix(first.inputs[0], first, False),
        for_each_matrix(first.inputs[1], first, not first.params["transposed"]),
        for_each_matrix(node.inputs[1], node, node.params["transposed"]),
        scores,
    )
    params = {"keys": keys, "beta": shares.params["beta"], "blocks": blocks, "tensor_cores": tensor_cores}
    tiles = product.rows / blocks.tile
    reuse = 1, max(tiles, 2), max(tiles, 2)
    return replace(node, section="ATTENTION", inputs=inputs, params=params, reuse=reuse, alone=True)


def _scores(node: Expr, readers: Counter[Expr], room: int = _MOST_SCORE_OPS) -> list[Expr]:
    """From a product of two tensors to `node`, through ops that leave each score in its row and column."""
    if readers[node] > 1 or node.raw:
        return []
    if node.section == "BATCH_MATMUL":
        return [node] if is_product(node) else []
    if room and (node.kind is NodeKind.ELEMENTWISE or node.section == "RESHAPE"):
        for source in node.inputs:
            is_alike = source.size == node.size and source.shape[2:] == node.shape[2:]
            if is_alike and (path := _scores(source, readers, room - 1)):
                return [*path, node]
    return []


@lru_cache(maxsize=4096)
def quickest(product: Product, key_slices: int, tensor_cores: bool, device: DeviceTraits) -> Blocking | None:
    """`product` is that of the shares and the values."""
    found = choices(product, key_slices, tensor_cores, device)
    return min(found, key=lambda b: cycles(product, key_slices, b, tensor_cores, device), default=None)


def choices(
    product: Product, key_slices: int, tensor_cores: bool, device: DeviceTraits
) -> Iterator[Blocking]:
    """A block has `4 * columns * steps` keys."""
    if tensor_cores:
        ways = itertools.product((16, 24, 32, 40, 48, 64), (4,), (2,), (1, 2, 4))
    else:
        ways = itertools.product((4, 8, 16, 32), (8, 16), (1, 2, 3, 4, 5, 6, 8), (1,))
    for lines, columns, run, steps in ways:
        b, pitch = Blocking(lines, columns, run, ceil_div(product.slices, columns), 1, steps), key_slices | 1
        block = (4 * columns * steps + 1) * max(key_slices, product.slices)
        needed = block * 2 if tensor_cores else block + b.tile * (pitch + columns + 1 + columns // 4)
        is_of_size = most_threads(device) // 4 <= b.threads <= most_threads(device)
        fits_registers = run * b.wide <= _MOST_SUMS and block <= _MOST_LOADS * b.threads
        if is_of_size and fits_registers and needed <= room(device):
            yield b


def cycles(product: Product, key_slices: int, b: Blocking, tensor_cores: bool, device: DeviceTraits) -> float:
    turns, steps = ceil_div(product.depth, b.columns * b.steps), key_slices + b.band
    block = 4 * b.columns * b.steps
    loads = ceil_div(block * key_slices, b.threads) + ceil_div(block * product.slices, b.threads)
    rows, held = b.steps * b.run, b.run * (b.wide + b.steps) + loads + 8
    if tensor_cores:
        arithmetic, waits = rows * (2.9 * steps + 37) + 12 * loads, 464
        local = b.steps * steps * (0.3 * b.run + 0.8) + 10 * loads
    else:
        arithmetic, waits = rows * (17.7 * steps + 175), 16 * steps * rows
        local = steps * (0.7 * b.run + 8.2) + 7.6 * loads
    load = Load(turns * arithmetic, turns * local, 0, turns * waits, held)
    return load.of_launch(product, b, device)


def schedule(node: Expr, device: DeviceTraits) -> Schedule:
    b, key_slices = node.params["blocks"], node.inputs[0].slices
    product = Product(math.prod(node.shape[:2]), node.shape[2], node.slices, ceil_div(node.params["keys"], 4))
    block = 4 * b.columns * b.steps
    if node.params["tensor_cores"]:
        section, key_steps = "TENSOR_ATTENTION", ceil_div(key_slices, 4)
        params = {
            "key_steps": key_steps,
            "key_loads": ceil_div(block * key_steps * 4, b.threads),
            "value_loads": ceil_div(block // 4 * b.band, b.threads),
        }
    else:
        section = "ATTENTION"
        params = {
            "pitch": key_slices | 1,
            "block_slices": max((block + 1) * key_slices, block * node.slices),
            "key_loads": ceil_div(b.columns * key_slices, b.threads),
            "value_loads": ceil_div(block * node.slices, b.threads),
            "unrolled": _UNROLLED_STEPS,
        }
    items = b.groups(product) * b.threads
    return Schedule(section, {**b.params(product), **params, "block": block}, items=items, group=b.threads)
