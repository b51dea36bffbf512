"""Gives a GPU's large products, 3×3 convolutions and attention the kernels that are made for them.

Each of those is a launch by itself. Smaller ones do better in chains, which save launches.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from . import blocking, nodes
from .blocking import Product
from .nodes import Expr, NodeKind, ceil_div, in_order, patch_slices
from .plan import DeviceTraits
from .siblings import join_siblings

# In multiplications. Below them, chains were as quick on an H200.
FEWEST_IN_PRODUCT, FEWEST_IN_ATTENTION, FEWEST_FOR_WINOGRAD = 100_000_000, 20_000_000, 300_000_000
# With fewer, the transforms or the larger weights cost more than they save.
FEWEST_WINOGRAD_CHANNELS, FEWEST_WINOGRAD_TILES = 32, 16
_FEWEST_ROWS = 16
_MOST_SCORE_OPS = 8  # between the first product of an attention and its softmax
_SWAPPED = (0, 1, 3, 2)
_WINOGRAD_FILTER = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_POINT = {"size_y": 1, "size_x": 1, "stride_y": 1, "stride_x": 1, "dilation_y": 1, "dilation_x": 1}
_UNPADDED = {"pad_y": 0, "pad_x": 0, "clipped": False}


def with_large_kernels(outputs: Sequence[Expr], device: DeviceTraits) -> list[Expr]:
    """The same outputs. Inputs remain the nodes that they were."""
    outputs = _rewritten(outputs, lambda node, readers: _attention(node, readers, device))
    outputs = _rewritten(outputs, lambda node, _: _winograd(node, device))
    join_siblings(outputs, _is_large)
    return _rewritten(outputs, lambda node, _: _blocked(node, device))


def _rewritten(outputs: Sequence[Expr], change: Callable[[Expr, Counter[Expr]], Expr | None]) -> list[Expr]:
    """`change` is also told how often each node is read."""
    ordered, new, readers = in_order(outputs), dict[Expr, Expr](), Counter[Expr]()
    reads = Counter([*outputs, *(source for node in ordered for source in dict.fromkeys(node.inputs))])
    for old in ordered:
        node = replace(old, inputs=tuple(new[source] for source in old.inputs)) if old.inputs else old
        new[old] = change(node, readers) or node
        readers[new[old]] = reads[old]
    return [new[output] for output in outputs]


def product_of(node: Expr) -> Product:
    if node.data is not None and not node.params.get("stacked"):  # one filter serves all pixels
        return Product(1, node.pixels, node.slices, patch_slices(node.data))
    depth = ceil_div(node.params["keys"], 4) if node.section == "ATTENTION" else node.inputs[0].slices
    return Product(math.prod(node.shape[:2]), node.shape[2], node.slices, depth)


def _is_product(node: Expr) -> bool:
    return node.kind is NodeKind.ANCHOR and node.section in ("CONV_2D", "BATCH_MATMUL")


def _is_large(node: Expr) -> bool:
    product = product_of(node)
    return product.multiplications >= FEWEST_IN_PRODUCT and product.rows >= _FEWEST_ROWS


def _blocked(node: Expr, device: DeviceTraits) -> Expr | None:
    if not (_is_product(node) and (_is_large(node) or node.params.get("stacked"))):
        return None
    if (blocks := blocking.product_blocks(product := product_of(node), device)) is None:
        return None
    reuse = (
        node.reads(0) * ceil_div(product.slices, blocks.band),
        *node.reuse[1:],
    )  # each band stages the patch
    return replace(node, params={**node.params, "blocks": blocks}, reuse=reuse, alone=True)


def _winograd(node: Expr, device: DeviceTraits) -> Expr | None:
    """All between the transforms is kept in fp32, since they magnify an error."""
    if node.section != "CONV_2D" or node.data is None or node.params["whole_weights"]:
        return None
    if any(node.params[key] != value for key, value in (_POINT | {"size_y": 3, "size_x": 3}).items()):
        return None
    (source,), (batch, height, width, channels) = node.inputs, node.shape
    grid = {"tiles_y": ceil_div(height, 4), "tiles_x": ceil_div(width, 4)}
    tiles = grid["tiles"] = batch * grid["tiles_y"] * grid["tiles_x"]
    if (
        product_of(node).multiplications < FEWEST_FOR_WINOGRAD
        or min(channels, source.shape[3]) < FEWEST_WINOGRAD_CHANNELS
        or tiles < FEWEST_WINOGRAD_TILES
        or not blocking.product_blocks(Product(36, tiles, node.slices, source.slices), device)
        or not np.isfinite(node.data).all()
    ):
        return None
    filters = np.kron(_WINOGRAD_FILTER, _WINOGRAD_FILTER) @ node.data.reshape(9, -1)
    step = replace(node, params={**node.params, **grid}, data=None, precise=True, alone=True)
    spread = replace(step, section="WINOGRAD_IN", shape=(1, 36, tiles, source.shape[3]), reuse=(36 / 16,))
    sums = replace(
        node,
        shape=(1, 36, tiles, channels),
        inputs=(spread,),
        params={**_POINT, **_UNPADDED, "stacked": True},
        reuse=(),
        precise=True,
        data=filters.astype(np.float32).reshape(36, 1, -1, channels),
    )
    return replace(step, section="WINOGRAD_OUT", inputs=(sums,), reuse=(), precise=node.precise)


def _attention(node: Expr, readers: Counter[Expr], device: DeviceTraits) -> Expr | None:
    """`node` is the product with the values. Nothing else may read the scores."""
    if node.section != "BATCH_MATMUL" or not _is_product(node) or product_of(node).rows < _FEWEST_ROWS:
        return None
    shares = node.inputs[0]
    while shares.section == "RESHAPE" and readers[shares] == 1:
        shares = shares.inputs[0]
    keys, product = node.inputs[0].shape[3], product_of(node)
    is_whole = shares.shape[2:] == (product.rows, keys) and shares.pixels == node.pixels
    if shares.section != "SOFTMAX" or readers[shares] > 1 or not is_whole or not shares.params["beta"] > 0:
        return None
    if product.multiplications < FEWEST_IN_ATTENTION or not (path := _scores(shares.inputs[0], readers)):
        return None
    first, *steps = path
    if not (blocks := blocking.attention_blocks(product, first.inputs[0].slices, device)):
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
    params, tiles = (
        {"keys": keys, "beta": shares.params["beta"], "blocks": blocks},
        product.rows / blocks.tile,
    )
    reuse = 1, max(tiles, 2), max(tiles, 2)
    return replace(node, section="ATTENTION", inputs=inputs, params=params, reuse=reuse, alone=True)


def _scores(node: Expr, readers: Counter[Expr], room: int = _MOST_SCORE_OPS) -> list[Expr]:
    """From a product of two tensors to `node`, through ops that leave each score in its row and column."""
    if readers[node] > 1 or node.raw:
        return []
    if node.section == "BATCH_MATMUL":
        return [node] if _is_product(node) else []
    if room and (node.kind is NodeKind.ELEMENTWISE or node.section == "RESHAPE"):
        for source in node.inputs:
            is_alike = source.size == node.size and source.shape[2:] == node.shape[2:]
            if is_alike and (path := _scores(source, readers, room - 1)):
                return [*path, node]
    return []
