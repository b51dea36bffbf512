"""Ops that read or write at indices. An index in doubt gives the hull of what it could pick or reach."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....lowlevel.model.graph import Array
from ....lowlevel.model.ops.indexing import gather_axes
from ..formats import FloatFormat
from ..intervals import hull, is_point, rising, unknown_where
from ..matrix import Matrix
from ..numbers import is_exact, lowest_or_highest
from ..rounding import exact, storage_error
from ..rule import BoundsRule, Interval, ResultRule, Rule, Traced
from .movement import fills_with_zero_bytes

_NARROW = 16  # an index with no more candidates than this has each of them tried


def _at(node: Traced, operands: Sequence[Interval], indices: Array) -> list[Interval]:
    """The bounds for one choice of the last operand."""
    return rising(node, [*operands[:-1], (indices, indices)])


def _gather(node: Traced, x: Array, indices: Array) -> Array:
    """TFLite stops at an index out of range, so whatever a backend gives there is left open."""
    axis, shared = gather_axes(node) if node.op.options else (0, 0)
    if isinstance(x, Matrix):
        outside = (indices < 0) | (indices >= x.shape[0])
        return np.where(outside.reshape(-1, 1), np.nan, x.rows(indices)).reshape(node.output.shape)
    if not x.size:
        return np.zeros(node.output.shape, x.dtype)
    batches, extent = math.prod(x.shape[:shared]), x.shape[axis]
    blocks = x.reshape(batches, math.prod(x.shape[shared:axis]), extent, -1)
    rows = indices.reshape(batches, -1)
    picked = np.stack([block.take(row, 1, mode="clip") for block, row in zip(blocks, rows, strict=True)])
    if x.dtype.kind == "f" and (outside := (rows < 0) | (rows >= extent)).any():
        picked = np.where(outside[:, None, :, None], np.nan, picked)
    return picked.reshape(node.output.shape)


def _table_of_rows(node: Traced) -> int | None:
    return 0 if not node.op.options or gather_axes(node) == (0, 0) else None


def _gather_nd(node: Traced, x: Array, indices: Array) -> Array:
    if not x.size or not indices.size:
        return np.zeros(node.output.shape, x.dtype) if not x.size else np.broadcast_to(x, node.output.shape)
    inside = np.clip(indices, 0, np.subtract(x.shape[: indices.shape[-1]], 1))
    return np.asarray(x[tuple(np.moveaxis(inside, -1, 0))])


def _picking(axes: Callable[[Traced], tuple[int, ...]]) -> BoundsRule:
    """For an op that picks along these axes of its data."""

    def bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
        data, (first, last) = operands
        if np.array_equal(first, last) or not data[0].size:
            return _at(node, operands, first)
        extents = [data[0].shape[axis] for axis in axes(node)]
        first, last = (np.clip(end, 0, np.subtract(extents, 1).squeeze()) for end in (first, last))
        # Along several axes, the candidates are a box, which a line through it doesn't cover.
        narrow = _NARROW if len(extents) == 1 else 1
        tries = [
            _at(node, operands, np.minimum(first + i, last))[0]
            for i in range(min((last - first).max() + 1, narrow))
        ]
        low, high = hull([end for ends in tries for end in ends])
        places = np.broadcast_to(
            np.arange(math.prod(extents)).reshape(_along(data[0], axes(node))), data[0].shape
        )
        wide = node.compute([places, last])[0] - node.compute([places, first])[0] >= narrow
        least, most = (
            node.compute([np.broadcast_to(function(end, axis=axes(node), keepdims=True), end.shape), first])[
                0
            ]
            for function, end in zip((np.min, np.max), data, strict=True)
        )
        return [(np.where(wide, least, low), np.where(wide, most, high))]

    return bounds


def _along(x: Array, axes: tuple[int, ...]) -> list[int]:
    return [n if axis in axes else 1 for axis, n in enumerate(x.shape)]


def _placing(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    """For an op that moves its data to where the last operand says: in doubt, any number may be anywhere."""
    [(low, high)] = _at(node, operands, operands[-1][0])
    if is_point(operands[-1]).all():
        return [(low, high)]
    ends = [np.ravel(end) for interval in operands[:-1] for end in interval]
    numbers = np.concatenate([*ends, low.ravel(), high.ravel()])
    return [(np.full_like(low, numbers.min()), np.full_like(high, numbers.max()))]


def _hot_places(node: Traced, indices: Array) -> tuple[Array, Array]:
    axis = node.axis(node.option("axis"), indices.ndim + 1)
    return np.indices(node.output.shape, sparse=True)[axis], np.expand_dims(indices, axis)


def _one_hot(node: Traced, on: Array, off: Array, indices: Array) -> Array:
    return np.where(np.equal(*_hot_places(node, indices)), on.reshape(()), off.reshape(()))


def _one_hot_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    on, off, (first, last) = operands
    (places, first_place), (_, last_place) = _hot_places(node, first), _hot_places(node, last)
    unsure = (first_place <= places) & (places <= last_place) & (first_place != last_place)
    [(low, high)], (least, most) = _at(node, operands, first), hull([end.reshape(()) for end in (*on, *off)])
    return [(np.where(unsure, least, low), np.where(unsure, most, high))]


def _update_slice(node: Traced, x: Array, update: Array, starts: Array) -> Array:
    result, firsts = x.copy(), np.clip(starts.ravel(), 0, np.subtract(x.shape, update.shape))
    result[tuple(slice(first, first + n) for first, n in zip(firsts, update.shape, strict=True))] = update
    return result


def _sparse_to_dense(node: Traced, values: Array, default: Array, indices: Array) -> Array:
    result = np.full(node.output.shape, default.reshape(()), values.dtype)
    if result.size:
        result.flat[np.ravel_multi_index(tuple(indices.reshape(-1, result.ndim).T), result.shape, "clip")] = (
            values
        )
    return result


def _reverse_sequence(node: Traced, x: Array, lengths: Array) -> Array:
    along, batch = (node.axis(node.option(key), x.ndim) for key in ("seq_dim", "batch_dim"))
    places: Array = np.indices(x.shape, sparse=True)[along]
    ends = np.clip(lengths, 0, x.shape[along]).reshape(_along(x, (batch,)))
    return np.take_along_axis(x, np.where(places < ends, ends - 1 - places, places), along)


def _scatter(node: Traced, updates: Array, indices: Array) -> Array:
    result, depth = np.zeros(node.output.shape, updates.dtype), indices.shape[-1]
    inside = ((indices >= 0) & (indices < result.shape[:depth])).all(axis=-1)
    np.add.at(result, tuple(indices[inside].T), updates[inside])
    return result


def _segments(combine: Any, start: Callable[[Traced], Any]) -> ResultRule:
    def result(node: Traced, x: Array, ids: Array) -> Array:
        totals = np.full(node.output.shape, start(node), x.dtype)
        inside = (ids >= 0) & (ids < len(totals))  # a negative id drops its row
        combine.at(totals, ids[inside], x[inside])
        return totals

    return result


_segment_sum = _segments(np.add, lambda node: 0)


def _adding_error(node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat) -> Array:
    """Each addition but the first rounds a partial sum, and those stay below the sum of the sizes."""
    x, indices = operands
    counts, sizes = (node.compute([terms, indices])[0] for terms in (np.ones_like(x), np.abs(x)))
    return np.asarray(storage_error(sizes, form) * np.sqrt(np.maximum(counts - 1, 0)))


def _adding_bounds(node: Traced, operands: Sequence[Interval], unsure: Array) -> list[Interval]:
    """A row whose index is `unsure` may join or leave any total."""
    [(low, high)] = _at(node, operands, operands[1][0])
    if low.dtype == bool:
        return [unknown_where(np.asarray(unsure.any()), (low, high), "bool")]
    reach = np.maximum(*map(np.abs, operands[0]))[unsure].sum(axis=0)
    return [(low - reach, high + reach)]


def _scatter_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    return _adding_bounds(node, operands, np.asarray(~is_point(operands[1]).all(axis=-1)))


def _segment_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    return _adding_bounds(node, operands, ~is_point(operands[1]))


def _multiplying_error(node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat) -> Array:
    counts = _segment_sum(node, np.ones_like(operands[0]), operands[1])
    return np.asarray(storage_error(result, form) * 2 * np.sqrt(counts))


def _multiplying_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    (low, high), ids = (end.astype(np.float64) for end in operands[0]), operands[1]
    middle, size, reach = (
        node.compute([x, ids[0]])[0]
        for x in ((low + high) / 2, np.abs(low + high) / 2, np.maximum(-low, high))
    )
    ends = [
        np.asarray(middle + side * (reach - size), node.output.dtype if is_exact(node.output) else float)
        for side in (-1, 1)
    ]
    return [unknown_where(np.asarray(not is_point(ids).all()), (ends[0], ends[1]), node.output.dtype)]


def _hashtable_lookup(node: Traced, table: Array, wanted: Array, keys: Array) -> list[Array]:
    rows = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    found = keys[rows] == wanted
    return [np.where(found.reshape(-1, *[1] * (table.ndim - 1)), table[rows], 0), found]


def _hashtable_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    table, wanted, keys = operands
    rows, hits = rising(node, [table, (wanted[0], wanted[0]), (keys[0], keys[0])])
    unsure = ~is_point(wanted) | (not is_point(keys).all())
    in_doubt = unsure.reshape(-1, *[1] * (table[0].ndim - 1))
    least, most = np.minimum(table[0].min(axis=0), 0), np.maximum(table[1].max(axis=0), 0)
    return [
        (np.where(in_doubt, least, rows[0]), np.where(in_doubt, most, rows[1])),
        (hits[0] & ~unsure, hits[1] | unsure),
    ]


def _unique(node: Traced, x: Array) -> list[Array]:
    """In the order in which they first occur."""
    _, firsts, classes = np.unique(node.contents(0), return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return [x[firsts[order]], np.argsort(order)[classes]]


def _on_indices(result: ResultRule, bounds: BoundsRule, **flags: Any) -> Rule:
    return Rule(result, exact, bounds, on_integers=True, **flags)


def _first_axes(node: Traced) -> tuple[int, ...]:
    return tuple(range(node.shape(1)[-1]))


RULES = {
    "GATHER": _on_indices(_gather, _picking(lambda node: gather_axes(node)[:1]), matrix=_table_of_rows),
    "EMBEDDING_LOOKUP": _on_indices(_gather, _picking(lambda node: (0,)), matrix=_table_of_rows),
    "GATHER_ND": _on_indices(_gather_nd, _picking(_first_axes)),
    "HASHTABLE_LOOKUP": _on_indices(_hashtable_lookup, _hashtable_bounds, lacks=fills_with_zero_bytes),
    "ONE_HOT": _on_indices(_one_hot, _one_hot_bounds),
    "DYNAMIC_UPDATE_SLICE": _on_indices(_update_slice, _placing),
    "SPARSE_TO_DENSE": _on_indices(_sparse_to_dense, _placing),
    "REVERSE_SEQUENCE": _on_indices(_reverse_sequence, _placing),
    "SCATTER_ND": Rule(
        _scatter, _adding_error, _scatter_bounds, on_integers=True, lacks=fills_with_zero_bytes
    ),
    "UNSORTED_SEGMENT_SUM": Rule(_segment_sum, _adding_error, _segment_bounds, on_integers=True),
    "UNSORTED_SEGMENT_PROD": Rule(
        _segments(np.multiply, lambda node: 1), _multiplying_error, _multiplying_bounds, on_integers=True
    ),
    "UNSORTED_SEGMENT_MAX": _on_indices(
        _segments(np.maximum, lambda node: lowest_or_highest(node.output, -1)), _placing
    ),
    "UNSORTED_SEGMENT_MIN": _on_indices(
        _segments(np.minimum, lambda node: lowest_or_highest(node.output, 1)), _placing
    ),
    # Their operands are known, or the trace would have no shapes to go on with.
    "WHERE": _on_indices(lambda node, x: np.argwhere(x), rising),
    "UNIQUE": _on_indices(_unique, rising),
}
