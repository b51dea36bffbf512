"""Ops that read or write at indices."""

from __future__ import annotations

import math

import numpy as np

from ....lowlevel.model import Value
from ....lowlevel.model.graph import Array
from ....lowlevel.model.ops.indexing import gather_axes
from ..patch import Patch, at_rank
from ..rule import Types, rewrites
from .movement import MOST_PARTS, joined
from .ranks import around

FINITE = "the tensor holds no infinity or NaN"
_FEW_RUNS = 4  # up to here, slices are quicker than a GATHER
_MOST_WEIGHTS = 1 << 24  # of a product with one-hot rows


def _by_slices(edit: Patch, x: Value, indices: Value, most: int) -> Value:
    axis, shared = gather_axes(edit.site)
    edit.require(not shared, "it has batch axes")
    places = edit.numbers(indices).reshape(-1)
    edit.require(((places >= 0) & (places < x.shape[axis])).all(), "an index is out of range")
    runs = _runs(places.tolist())
    edit.require(len(runs) <= most, "its indices jump too often")

    def cut(view: Value, by_axis: dict[int, None]) -> Value:
        (place,) = by_axis
        slices = {run: edit.slice(view, {place: run}) for run in dict.fromkeys(runs)}
        return joined(edit, [slices[run] for run in runs], place)

    return edit.on_axes(x, {axis: None}, cut)


@rewrites("GATHER", types=Types.ALIKE)
def gather_as_slice(edit: Patch, x: Value, indices: Value) -> Value:
    """Constant indices that rise evenly are a slice."""
    return _by_slices(edit, x, indices, _FEW_RUNS)


@rewrites("GATHER", types=Types.ALIKE)
def gather_by_slices(edit: Patch, x: Value, indices: Value) -> Value:
    """Each run of constant indices is a slice, and those are joined."""
    return _by_slices(edit, x, indices, MOST_PARTS)


@rewrites("GATHER_ND", types=Types.ALIKE)
def gather_by_flat_index(edit: Patch, x: Value, indices: Value) -> Value:
    """The indexed axes become one, and the coordinates one index into it."""
    depth = indices.shape[-1]
    rows = edit.reshape(x, [math.prod(x.shape[:depth]), math.prod(x.shape[depth:])])
    return edit.op("GATHER", rows, _flat(edit, indices, x.shape[:depth]), axis=0)


@rewrites("GATHER", types=Types.ALIKE)
def gather_without_batch(edit: Patch, x: Value, indices: Value) -> Value:
    """The batch joins the indexed axis, and each item's indices are offset."""
    axis, shared = gather_axes(edit.site)
    edit.require(shared, "it has no batch axes")
    items, length = math.prod(x.shape[:shared]), x.shape[axis]
    between, after = math.prod(x.shape[shared:axis]), math.prod(x.shape[axis + 1 :])
    view = edit.transpose(edit.reshape(x, [items, between, length, after]), [1, 0, 2, 3])
    places = edit.op("ADD", edit.reshape(indices, [items, -1]), np.arange(items)[:, None] * length)
    y = edit.op("GATHER", edit.reshape(view, [1, between, -1, after]), edit.reshape(places, [-1]), axis=2)
    return edit.transpose(edit.reshape(y, [between, items, -1, after]), [1, 0, 2, 3])


@rewrites("EMBEDDING_LOOKUP", types=Types.ANY)
def lookup_by_gather(edit: Patch, indices: Value, table: Value) -> Value:
    """A lookup is a GATHER of rows."""
    rows = edit.real(table) if edit.result.dtype == "float32" else table
    edit.require(
        (rows.dtype, rows.quantization) == (edit.result.dtype, edit.result.quantization), "it rescales"
    )
    return edit.op("GATHER", rows, indices, axis=0)


@rewrites("GATHER")
def gather_by_lookup(edit: Patch, x: Value, indices: Value) -> Value:
    """Rows of a constant are picked by an EMBEDDING_LOOKUP."""
    edit.require(gather_axes(edit.site) == (0, 0) and edit.scope.is_constant(x), "it isn't a table's rows")
    vector = edit.cast(edit.reshape(indices, [indices.size]), "int32")
    return edit.op("EMBEDDING_LOOKUP", vector, edit.reshape(x, [x.shape[0], -1]))


@rewrites("GATHER", condition=FINITE)
def gather_by_product(edit: Patch, x: Value, indices: Value) -> Value:
    """One-hot rows of the indices are multiplied with the tensor."""
    axis, shared = gather_axes(edit.site)
    _, before, length, after = around(x.shape, axis)
    edit.require(not shared and indices.size * length <= _MOST_WEIGHTS, "the product would be too large")
    rows = one_hot(edit, indices, length)
    if after == 1:
        return edit.op("BATCH_MATMUL", edit.reshape(x, [1, 1, before, length]), rows, adj_y=True)
    return edit.op("BATCH_MATMUL", rows, edit.reshape(x, [1, before, length, after]))


@rewrites("ONE_HOT", types=Types.ANY)
def one_hot_by_comparing(edit: Patch, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    """relu(1 − abs(index − place)) is 1 at the index and 0 elsewhere."""
    axis = edit.site.axis(edit.option("axis"), indices.rank + 1)
    length, (high, low) = edit.result.shape[axis], (edit.numbers(each).item() for each in (on, off))
    edit.require(
        max(abs(high), abs(low)) < 2**24 and edit.result.quantization is None, "floats can't hold them"
    )
    hot = one_hot(edit, indices, length)
    y = hot if high == 1 else edit.op("MUL", hot, high)
    y = y if low == 0 else edit.op("ADD", y, edit.op("MUL", edit.op("SUB", 1, hot), low))
    y = edit.transpose(edit.reshape(y, [math.prod(indices.shape[:axis]), -1, length]), [0, 2, 1])
    return edit.cast(y, edit.result.dtype, lossless=True)


@rewrites("DYNAMIC_UPDATE_SLICE", types=Types.ALIKE)
def update_by_concatenation(edit: Patch, x: Value, update: Value, starts: Value) -> Value:
    """At a constant place, the update is joined with what lies around it."""
    begins = np.clip(edit.numbers(starts).reshape(-1), 0, np.subtract(x.shape, update.shape)).tolist()
    inside = {
        axis: range(begin, begin + n)
        for axis, (begin, n) in enumerate(zip(begins, update.shape, strict=True))
    }
    for axis in range(x.rank):
        part = inside.pop(axis)
        sides = range(part.start), range(part.stop, x.shape[axis])
        first, last = ([edit.slice(x, {**inside, axis: side})] if side else [] for side in sides)
        update = edit.concat([*first, update, *last], axis)
    return update


@rewrites("DYNAMIC_UPDATE_SLICE", types=Types.ALIKE)
def update_by_selecting(edit: Patch, x: Value, update: Value, starts: Value) -> Value:
    """The update is spread over the whole shape, and chosen where it belongs."""
    inside, begins = None, edit.cast(edit.reshape(starts, [1, -1]), "float32")
    for axis, (whole, length) in enumerate(zip(x.shape, update.shape, strict=True)):
        if length < whole:
            begin = edit.clamp(edit.entry(begins, 1, axis), 0, whole - length)
            offsets = edit.op("SUB", np.arange(whole)[None], edit.broadcast(begin, (1, whole)))
            nearest = edit.clamp(offsets, 0, length - 1)
            if length > 1:
                places = edit.reshape(edit.cast(nearest, "int32"), [whole])
                update = edit.op("GATHER", update, places, axis=axis)
            away = edit.op("ABS", edit.op("SUB", offsets, nearest))
            away = edit.reshape(away, at_rank((whole, *[1] * (x.rank - 1 - axis)), x.rank))
            inside = away if inside is None else edit.op("ADD", inside, away)
    return update if inside is None else edit.op("SELECT_V2", edit.op("LESS", inside, 0.5), update, x)


@rewrites("SCATTER_ND", condition=FINITE)
def scatter_by_product(edit: Patch, indices: Value, updates: Value, shape: Value) -> Value:
    """One-hot columns of the indices are multiplied with the updates."""
    extents = edit.result.shape[: indices.shape[-1]]
    return _summed_at(edit, _flat(edit, indices, extents), updates, math.prod(extents))


@rewrites("UNSORTED_SEGMENT_SUM", condition=FINITE)
def segments_by_product(edit: Patch, x: Value, segments: Value, count: Value) -> Value:
    """One-hot columns of the segments are multiplied with the rows."""
    return _summed_at(edit, segments, x, edit.result.shape[0])


def one_hot(edit: Patch, indices: Value, length: int) -> Value:
    """As floats, in the shape [1, 1, indices, length]."""
    column = edit.cast(edit.reshape(indices, [1, 1, indices.size, 1]), "float32")
    if edit.scope.is_constant(column):
        return edit.constant(edit.numbers(column) == np.arange(length), "float32")
    distance = edit.op("SUB", edit.broadcast(column, (1, 1, indices.size, length)), np.arange(length))
    return edit.op("RELU", edit.op("SUB", 1, edit.op("ABS", distance)))


def _summed_at(edit: Patch, places: Value, rows: Value, length: int) -> Value:
    edit.require(places.size * length <= _MOST_WEIGHTS, "the product would be too large")
    rows = edit.reshape(rows, [1, 1, places.size, -1])
    return edit.op("BATCH_MATMUL", one_hot(edit, places, length), rows, adj_x=True)


def _flat(edit: Patch, indices: Value, extents: tuple[int, ...]) -> Value:
    """Rows of coordinates as a vector of places."""
    strides: Array = np.array([math.prod(extents[axis + 1 :]) for axis in range(len(extents))])
    if edit.scope.is_constant(indices):
        return edit.constant(edit.numbers(indices).reshape(-1, len(extents)) @ strides, "int32")
    rows = edit.reshape(indices, [1, 1, -1, len(extents)])
    total = edit.entry(rows, 3, len(extents) - 1)
    for axis, stride in enumerate(strides[:-1].tolist()):
        if extents[axis] > 1:
            total = edit.op("ADD", total, edit.op("MUL", edit.entry(rows, 3, axis), stride))
    return edit.reshape(total, [-1])


def _runs(places: list[int]) -> list[range]:
    runs: list[range] = []
    for place in places:
        last = runs[-1] if runs else range(0)
        step = place - last[-1] if last else 0
        if step > 0 and (len(last) == 1 or step == last.step):
            runs[-1] = range(last.start, place + 1, step)
        else:
            runs.append(range(place, place + 1))
    return runs
