"""StableHLO's gather and scatter, which move windows that start at indices.

Both become an op on the flattened operand, with the place of every element of every window worked out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..graph import Shape
from .expansion import Decomposition, Expansion

# By the one op of a scatter's body: what combines the updates of one place, and that with the old number.
_COMBINERS = {
    "STABLEHLO_ADD": ("UNSORTED_SEGMENT_SUM", "ADD"),
    "STABLEHLO_MULTIPLY": ("UNSORTED_SEGMENT_PROD", "MUL"),
    "STABLEHLO_MAXIMUM": ("UNSORTED_SEGMENT_MAX", "MAXIMUM"),
    "STABLEHLO_MINIMUM": ("UNSORTED_SEGMENT_MIN", "MINIMUM"),
}


def _axes(e: Expansion, key: str, rank: int) -> list[int]:
    axes = [e.site.axis(axis, rank) for axis in e.site.option(key) or ()]
    e.site.require(len(set(axes)) == len(axes), f"its {key} repeat an axis")
    return axes


def _starts(e: Expansion, mapped: Sequence[int]) -> tuple[int, Shape]:
    """The indices as rows of one coordinate for each mapped axis, and the shape that the rows came in."""
    indices, vector = e.op("CAST", e.operand(1), dtype="int32"), e.site.option("index_vector_dim")
    shape = e.shape(indices)
    others = [axis for axis in range(len(shape)) if axis != vector]
    if len(others) < len(shape):
        indices = e.op("TRANSPOSE", indices, [*others, vector])
    batch = tuple(shape[axis] for axis in others)
    return e.reshaped(indices, math.prod(batch), 1, len(mapped)), batch


def _places(e: Expansion, starts: int, mapped: Sequence[int], window: Shape) -> tuple[int, int]:
    """For each start and each element of its window: its flat place, and whether that is in the operand."""
    shape = e.site.shape(0)
    e.site.require(all(0 < n <= m for n, m in zip(window, shape, strict=True)), "its window doesn't fit")
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int32)
    offsets = np.indices(window).reshape(len(shape), -1).T
    first = e.op("SUM", e.op("MUL", starts, strides[list(mapped)]), [2])
    reached = e.op("ADD", starts, offsets[None][..., mapped])
    inside = e.op(
        "LOGICAL_AND", e.op("GREATER_EQUAL", reached, [0]), e.op("LESS", reached, np.take(shape, mapped))
    )
    return e.op("ADD", first, offsets @ strides), e.op("REDUCE_ALL", inside, [2])


def _gather(e: Expansion) -> list[int]:
    shape, window = e.site.shape(0, least_rank=1), tuple(e.site.option("slice_sizes") or ())
    mapped, collapsed = (_axes(e, key, len(shape)) for key in ("start_index_map", "collapsed_slice_dims"))
    e.site.require(len(window) == len(shape) and mapped, "its slices have another rank than its operand")
    starts, batch = _starts(e, mapped)
    starts = e.op("MINIMUM", e.op("MAXIMUM", starts, [0]), np.subtract(shape, window)[mapped])
    kept = [n for axis, n in enumerate(window) if axis not in collapsed]
    picked = e.op("GATHER", e.reshaped(e.operand(0), -1), _places(e, starts, mapped, window)[0])
    rank = len(batch) + len(kept)
    within = _axes(e, "offset_dims", rank)
    order = np.argsort([*(axis for axis in range(rank) if axis not in within), *within])
    return [e.op("TRANSPOSE", e.reshaped(picked, *batch, *kept), order)]


def _scatter(e: Expansion) -> list[int]:
    shape, updates = e.site.shape(0, least_rank=1), e.site.shape(2)
    number, within = (
        e.site.option("update_computation_subgraph_index"),
        _axes(e, "update_window_dims", len(updates)),
    )
    mapped, inserted = (
        _axes(e, key, len(shape)) for key in ("scatter_dims_to_operand_dims", "inserted_window_dims")
    )
    e.site.require(0 <= number < len(e.graphs) and len(e.graphs[number].ops) <= 1, "its body isn't one op")
    e.site.require(len(within) + len(inserted) == len(shape) and mapped, "its windows have another rank")
    extents = (updates[axis] for axis in within)
    window = tuple(1 if axis in inserted else next(extents) for axis in range(len(shape)))
    places, inside = _places(e, _starts(e, mapped)[0], mapped, window)
    ids = e.reshaped(e.op("SELECT_V2", inside, places, [-1]), -1)  # a negative segment is dropped
    order = [*(axis for axis in range(len(updates)) if axis not in within), *within]
    new, old = e.reshaped(e.op("TRANSPOSE", e.operand(2), order), -1), e.reshaped(e.operand(0), -1)
    count, body = np.int32(math.prod(shape)), e.graphs[number].ops
    # The last update of a place, counted from 1, or a negative number if it has none.
    latest = e.op("UNSORTED_SEGMENT_MAX", np.arange(1, math.prod(updates) + 1), ids, count)
    if body:
        e.site.require(body[0].name in _COMBINERS, f"its body is {body[0].name}")
        segments, combine = _COMBINERS[body[0].name]
        changed = e.op(combine, old, e.op(segments, new, ids, count))
    else:
        changed = e.op("GATHER", new, e.op("SUB", e.op("MAXIMUM", latest, [1]), [1]))
    return [e.reshaped(e.op("SELECT_V2", e.op("GREATER", latest, [0]), changed, old), *shape)]


DECOMPOSITIONS: dict[str, Decomposition] = {"STABLEHLO_GATHER": _gather, "STABLEHLO_SCATTER": _scatter}
