"""Ops that write rows at indices. A row whose index is out of range is dropped.

The rows are sorted by where they go, and each result gathers its own. So no two work items write to one
place, and every sum keeps TFLite's order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from .. import integers, nodes, shaped
from ..integers import Words, int32, on_indices
from ..nodes import Expr, elementwise
from ..ordering import Keys, count_below, ranked
from ..ranges import Operation, fold_integers, fold_reals
from ..shaped import Shaped
from .base import Call, Rule


@dataclass(frozen=True)
class _Segments:
    """The order that sorts the rows, and the range that each segment has among the sorted ones."""

    order: Expr
    firsts: Expr
    lasts: Expr

    @classmethod
    def of(cls, ids: Expr, count: int) -> _Segments:
        order = ranked(Keys((ids,), "int32"), 1, ids.size, largest_first=False)
        rising = nodes.take(nodes.reshape(ids, (ids.size, 1)), order)
        starts = count_below(Keys((rising,), "int32"), Keys((integers.positions(count + 1),), "int32"))
        return cls(order, nodes.crop_axis(starts, 2, 0, count), nodes.crop_axis(starts, 2, 1, count))

    def sorted(self, rows: Expr) -> Expr:
        count = self.order.size
        return nodes.take(nodes.reshape(rows, (count, rows.size // count)), self.order)


def _flat_places(indices: Shaped, extents: Sequence[int]) -> Expr:
    """Of rows of coordinates. One that lies outside gives −1."""
    rows = indices.reshaped(indices.node.size // len(extents), len(extents))
    flat, inside = int32(0), nodes.constant(1)
    for axis, extent in enumerate(extents):
        own = shaped.crop_axis(rows, 1, slice(axis, axis + 1)).node
        flat = on_indices("ADD", on_indices("MUL", flat, int32(extent)), own)
        inside = elementwise("LOGICAL_AND", inside, on_indices("INSIDE", own, int32(extent), "bool"))
    return nodes.select(inside, flat, int32(-1))


def _folded(operation: Operation, call: Call, rows: Words, segments: _Segments) -> Words:
    terms = tuple(map(segments.sorted, rows))
    if call.on_integers:
        return fold_integers(operation, terms, call.site.data.dtype, segments.firsts, segments.lasts)
    return (fold_reals(operation, terms[0], segments.firsts, segments.lasts),)


def _unsorted_segments(operation: Operation, call: Call) -> Words:
    segments = _Segments.of(call.indices(1).node, call.site.output.shape[0])
    return _folded(operation, call, call.operand_words(0), segments)


def _scatter_nd(call: Call) -> Expr | Words:
    result, updates = call.site.output, call.operand_words(1)
    extents = result.shape[: call.site.shape(0)[-1]]
    segments = _Segments.of(_flat_places(call.indices(0), extents), math.prod(extents))
    if result.quantization and "int" in result.dtype:  # TFLite adds the numbers as they are stored
        stored = elementwise("SUB", updates[0], call.zero_bytes)
        (total,) = _folded(Operation.ADD, call, (nodes.precise(stored),), segments)
        return nodes.precise(elementwise("ADD", nodes.precise(total), call.zero_bytes))
    total, *high = _folded(Operation.ADD, call, updates, segments)
    return elementwise("NONZERO", total) if result.dtype == "bool" else (total, *high)


def _sparse_to_dense(call: Call) -> Words:
    """Of the values for one place, the last stays."""
    result = call.site.output
    places = _flat_places(call.indices(0), result.shape)
    segments = _Segments.of(places, result.size)
    latest = nodes.take(segments.order, on_indices("SUB", segments.lasts, int32(1)))
    written = on_indices("LESS", segments.firsts, segments.lasts, "bool")
    return tuple(
        nodes.select(written, nodes.take(nodes.reshape(values, (values.size, 1)), latest), default)
        for values, default in zip(call.operand_words(2), call.operand_words(3), strict=True)
    )


RULES: dict[str, Rule] = {
    "SCATTER_ND": _scatter_nd,
    "SPARSE_TO_DENSE": _sparse_to_dense,
    "UNSORTED_SEGMENT_SUM": partial(_unsorted_segments, Operation.ADD),
    "UNSORTED_SEGMENT_PROD": partial(_unsorted_segments, Operation.MUL),
    "UNSORTED_SEGMENT_MAX": partial(_unsorted_segments, Operation.MAXIMUM),
    "UNSORTED_SEGMENT_MIN": partial(_unsorted_segments, Operation.MINIMUM),
}
