"""Ops that lay the same numbers out another way."""

from __future__ import annotations

import numpy as np

from ....lowlevel.model.graph import Array
from ....lowlevel.model.ops import movement
from ..intervals import rising
from ..rounding import exact
from ..rule import Node, ResultRule, Rule


def _move(result: ResultRule) -> Rule:
    return Rule(result, exact, rising, on_integers=True)


def _pad(node: Node, x: Array, fill: Array | None = None) -> Array:
    padded = np.full(node.output.shape, 0 if fill is None else fill.reshape(()), x.dtype)
    starts = (before for before, _ in movement.paddings(node))
    padded[tuple(slice(start, start + n) for start, n in zip(starts, x.shape, strict=True))] = x
    return padded


def _depth_to_space(node: Node, x: Array) -> Array:
    block, depth = node.option("block_size"), node.output.shape[3]
    return x.reshape(*x.shape[:3], block, block, depth).swapaxes(2, 3).reshape(node.output.shape)


def _space_to_depth(node: Node, x: Array) -> Array:
    (batch, height, width, _), block = node.output.shape, node.option("block_size")
    return x.reshape(batch, height, block, width, block, x.shape[3]).swapaxes(2, 3).reshape(node.output.shape)


_reshape = _move(lambda node, x: x.reshape(node.output.shape))

RULES = {
    "RESHAPE": _reshape,
    "SQUEEZE": _reshape,
    "EXPAND_DIMS": _reshape,
    "CONCATENATION": _move(
        lambda node, *xs: np.concatenate([np.atleast_1d(x) for x in xs], node.option("axis"))
    ),
    "SPLIT": _move(lambda node, x: np.split(x, node.option("num_splits"), node.integers(0)[0])),
    "PAD": _move(_pad),
    "TRANSPOSE": _move(lambda node, x: x.transpose(node.integers(1))),
    "SLICE": _move(lambda node, x: x[movement.slice_index(node)]),
    "STRIDED_SLICE": _move(lambda node, x: x[movement.strided_slice_index(node)]),
    "DEPTH_TO_SPACE": _move(_depth_to_space),
    "SPACE_TO_DEPTH": _move(_space_to_depth),
}
