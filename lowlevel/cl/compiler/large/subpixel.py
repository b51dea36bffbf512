"""Writes a large TRANSPOSE_CONV as a convolution, which computes all pixels of a stride side by side."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .. import nodes
from ..nodes import Expr, NodeKind, ceil_div

FEWEST_MULTIPLICATIONS = 10_000_000


def rewrite(node: Expr) -> Expr | None:
    if node.section != "TRANSPOSE_CONV" or node.inputs[1].kind is not NodeKind.CONSTANT:
        return None
    source, filters = node.inputs[0], node.inputs[1].data
    if filters is None or source.pixels * filters.size < FEWEST_MULTIPLICATIONS:
        return None
    batch, height, width, channels = node.shape
    down, across, top, left = (node.params[key] for key in ("stride_y", "stride_x", "pad_y", "pad_x"))
    size_y, size_x = ceil_div(filters.shape[0], down), ceil_div(filters.shape[1], across)
    rows, columns = ceil_div(top + height, down), ceil_div(left + width, across)
    missing = (0, size_y * down - filters.shape[0]), (0, size_x * across - filters.shape[1]), (0, 0), (0, 0)
    taps = np.pad(filters, missing).reshape(size_y, down, size_x, across, -1, channels)[::-1, :, ::-1]
    window = {"size_y": size_y, "size_x": size_x, "pad_y": size_y - 1, "pad_x": size_x - 1}
    window |= {"stride_y": 1, "stride_x": 1}
    sums = replace(
        node,
        kind=NodeKind.ANCHOR,
        section="CONV_2D",
        shape=(batch, rows, columns, down * across * channels),
        inputs=(source,),
        params={**node.params, **window, "clipped": True, "whole_weights": False},
        reuse=(size_y * size_x,),
        data=taps.transpose(0, 2, 4, 1, 3, 5).reshape(size_y, size_x, source.shape[3], -1),
    )
    blocks = nodes.reshape(sums, (batch * rows, columns, down, across * channels))
    image = nodes.reshape(
        nodes.transpose(blocks, (0, 2, 1, 3)), (batch, rows * down, columns * across, channels)
    )
    return nodes.crop(image, (slice(top, top + height), slice(left, left + width), slice(None)))
