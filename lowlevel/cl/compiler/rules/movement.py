"""Ops that only move elements. They become index arithmetic in whatever reads them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ....errors import UnsupportedError
from ....model.ops import Site
from ....model.ops.movement import Index, paddings, slice_index, strided_slice_index
from .. import nodes
from ..nodes import Expr, dims
from .base import Call, Rule, unchanged


def _concatenation(call: Call) -> Expr:
    site = call.site
    sources = [call.node(index) for index in site.op.inputs if site.values[index].size]
    return nodes.concatenate(sources, call.axis(site.option("axis")))


def _split(call: Call) -> list[Expr]:
    axis, parts = call.axis(call.site.integers(0)[0]), len(call.site.op.outputs)
    length = call.shape[axis]
    return [nodes.crop_axis(call.data, axis, part * length, length) for part in range(parts)]


def _pad(call: Call) -> Expr:
    if call.site.given(2):
        raise UnsupportedError("there is no kernel that pads with a given number")
    before = dims([amount for amount, _ in paddings(call.site)], 0)
    params: dict[str, Any] = {f"before{axis}": amount for axis, amount in enumerate(before)}
    return nodes.view("PAD", call.shape, call.data, by_lane=before[3] % 4 != 0, **params)


def _transpose(call: Call) -> Expr:
    order = [call.axis(axis) for axis in call.site.integers(1)]
    return nodes.transpose(call.data, [*range(4 - len(order)), *order])


def _slice(index_of: Callable[[Site], Index], call: Call) -> Expr:
    parts = [part for part in index_of(call.site) if part is not None]
    return nodes.crop(call.data, [slice(part, part + 1) if isinstance(part, int) else part for part in parts])


def _shuffle_blocks(call: Call) -> Expr:
    by_lane = min(call.shape[3], call.data.shape[3]) % 4 != 0
    return nodes.view(call.name, call.shape, call.data, by_lane=by_lane, block=call.site.option("block_size"))


RULES: dict[str, Rule] = {
    "RESHAPE": unchanged,
    "CONCATENATION": _concatenation,
    "SPLIT": _split,
    "PAD": _pad,
    "TRANSPOSE": _transpose,
    "SLICE": partial(_slice, slice_index),
    "STRIDED_SLICE": partial(_slice, strided_slice_index),
    "DEPTH_TO_SPACE": _shuffle_blocks,
    "SPACE_TO_DEPTH": _shuffle_blocks,
}
