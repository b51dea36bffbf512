"""Ops that move elements, in terms of simpler ones: at last RESHAPE, SLICE and CONCATENATION."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ....lowlevel.model import Value
from ....lowlevel.model.graph import Shape
from ....lowlevel.model.ops.movement import SYMMETRIC, blocks, paddings, reversed_axes
from ..patch import GPU_RANK, Patch, at_rank
from ..rule import AT_RANK_4, Types, rewrites

MOST_PARTS = 256  # of a tensor that is cut up; each is an op
_JOINED_AT_ONCE = 6  # GLES promises a shader only 8 buffers


@rewrites("SQUEEZE", "EXPAND_DIMS", types=Types.ALIKE)
def as_reshape(edit: Patch, x: Value, *axis: Value) -> Value:
    """Adding or dropping an axis is a RESHAPE."""
    return edit.reshape(x, edit.result.shape)


@rewrites("PACK", types=Types.ALIKE)
def pack_by_concatenation(edit: Patch, *parts: Value) -> Value:
    """Each part gets the new axis, and they are joined along it."""
    axis = edit.site.axis(edit.option("axis"), edit.result.rank)
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return edit.concat([edit.reshape(x, shape) for x in parts], axis)


@rewrites("SPLIT", "SPLIT_V", "UNPACK", types=Types.ALIKE)
def split_by_slices(edit: Patch, *operands: Value) -> list[Value]:
    """Each part is a slice."""
    x, name = edit.site.data, edit.node.name
    stated = (
        edit.option("axis") if name == "UNPACK" else edit.site.integers(0 if name == "SPLIT" else 2, 1)[0]
    )
    axis = edit.site.axis(stated, x.rank)
    lengths = [1 if name == "UNPACK" else part.shape[axis] for part in edit.node.outputs]
    ends = zip(lengths, accumulate(lengths), strict=True)
    return [edit.on_axes(x, {axis: range(end - length, end)}, edit.slice) for length, end in ends]


@rewrites("CONCATENATION", types=Types.ALIKE)
def concatenate_in_stages(edit: Patch, *parts: Value) -> Value:
    """Many parts are joined a few at a time."""
    edit.require(len(parts) > _JOINED_AT_ONCE and parts[0].rank, "there are only a few")
    return joined(edit, parts, edit.option("axis"))


@rewrites("CONCATENATION")
def concatenate_by_padding(edit: Patch, *parts: Value) -> Value:
    """Each part is padded with zeros to the whole length, and they are added."""
    axis = edit.site.axis(edit.option("axis"), parts[0].rank)
    whole, start, terms = edit.result.shape[axis], 0, list[Value]()
    for x in parts:
        amounts = start, whole - start - x.shape[axis]
        terms.append(edit.pad(x, {axis: amounts}))
        start += x.shape[axis]
    total, *others = sorted(terms, key=lambda term: edit.scope.is_constant(parts[terms.index(term)]))
    for term in others:
        total = edit.op("ADD", total, term)
    return edit.activated(total)


@rewrites("TILE", types=Types.ALIKE)
def tile_by_concatenation(edit: Patch, x: Value, times: Value) -> Value:
    """The tensor is joined to itself, doubling each time."""
    for axis, length in enumerate(edit.result.shape):
        while (have := x.shape[axis]) < length:
            x = edit.concat([x, edit.slice(x, {axis: range(min(have, length - have))})], axis)
    return x


@rewrites("PAD", "PADV2", types=Types.ALIKE)
def pad_by_concatenation(edit: Patch, x: Value, amounts: Value, filler: Value | None = None) -> Value:
    """Blocks of the padding number are joined on."""
    filler = filler or edit.filled((), 0, x)
    for axis, (before, after) in enumerate(paddings(edit.site)):
        first, last = (
            [edit.broadcast(edit.reshape(filler, ()), (*x.shape[:axis], n, *x.shape[axis + 1 :]))]
            if n
            else []
            for n in (before, after)
        )
        x = edit.concat([*first, x, *last], axis)
    return x


@rewrites("PADV2")
def pad_by_adding(edit: Patch, x: Value, amounts: Value, filler: Value | None = None) -> Value:
    """It pads with zeros, and adds the padding number there."""
    filler = filler or edit.constant(0.0)
    table = paddings(edit.site)
    inside = np.zeros([n if any(pair) else 1 for n, pair in zip(x.shape, table, strict=True)])
    border = np.pad(inside, table, constant_values=edit.numbers(filler).item())
    y = edit.pad(x, dict(enumerate(table)))
    return edit.op("ADD", y, border) if border.any() else y


@rewrites("MIRROR_PAD", "REVERSE_V2", types=Types.ALIKE)
def mirror_by_gathering(edit: Patch, x: Value, geometry: Value) -> Value:
    """The mirrored elements are picked by their indices."""
    for axis, n in enumerate(x.shape):
        if edit.node.name == "REVERSE_V2":
            places = np.arange(n)[:: -1 if axis in reversed_axes(edit.site) else 1]
        elif edit.option("mode") == SYMMETRIC:
            places = np.pad(np.arange(n), paddings(edit.site)[axis], "symmetric")
        else:
            places = np.pad(np.arange(n), paddings(edit.site)[axis], "reflect")
        x = edit.take(x, axis, places)
    return x


@rewrites("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", types=Types.ALIKE)
def blocks_by_transpose(edit: Patch, x: Value) -> Value:
    """Moving blocks between space and depth swaps two axes."""
    (batch, height, width, depth), block = x.shape, edit.option("block_size")
    if edit.node.name == "DEPTH_TO_SPACE":
        view = batch * height, width, block, depth // block
    else:
        view = batch * height // block, block, width // block, block * depth
    return edit.transpose(edit.reshape(x, view), [0, 2, 1, 3])


@rewrites("SPACE_TO_BATCH_ND", types=Types.ALIKE)
def space_to_batch_by_transpose(edit: Patch, x: Value, *geometry: Value) -> Value:
    """It pads, and moves each block's axes to the front."""
    sizes, margins = blocks(edit.site)
    x = edit.pad(x, dict(enumerate(margins, 1)))
    split = [n for extent, size in zip(x.shape[1:], sizes, strict=False) for n in (extent // size, size)]
    inner, outer = range(2, len(split) + 1, 2), range(1, len(split), 2)
    return edit.transpose(
        edit.reshape(x, [x.shape[0], *split, x.shape[-1]]), [*inner, 0, *outer, len(split) + 1]
    )


@rewrites("BATCH_TO_SPACE_ND", types=Types.ALIKE)
def batch_to_space_by_transpose(edit: Patch, x: Value, *geometry: Value) -> Value:
    """It moves each block's axes out of the batch, and crops."""
    (sizes, margins), image = blocks(edit.site), x.shape[1:-1]
    count, batch = len(sizes), edit.result.shape[0]
    order = [count, *(a for axis in range(count) for a in (count + 1 + axis, axis)), 2 * count + 1]
    y = edit.transpose(edit.reshape(x, [*sizes, batch, *x.shape[1:]]), order)
    y = edit.reshape(y, [batch, *(n * size for n, size in zip(image, sizes, strict=True)), x.shape[-1]])
    return edit.slice(y, {a: range(first, y.shape[a] - last) for a, (first, last) in enumerate(margins, 1)})


@rewrites("TRANSPOSE", types=Types.ALIKE, name=AT_RANK_4)
def transpose_at_rank_4(edit: Patch, x: Value, order: Value) -> Value:
    """Axes that move together are merged."""
    shape, runs = _runs(edit, x)
    edit.require(len(shape) <= GPU_RANK, "too many axes move apart")
    lead = GPU_RANK - len(shape)
    return edit.transpose(
        edit.reshape(x, at_rank(shape, GPU_RANK)), [*range(lead), *(lead + a for a in runs)]
    )


@rewrites("TRANSPOSE", types=Types.ALIKE)
def transpose_by_swaps(edit: Patch, x: Value, order: Value) -> Value:
    """One axis at a time is brought to its place, which takes only rank 4."""
    shape, runs = _runs(edit, x)
    now, swaps = list(range(len(shape))), 0
    for place, axis in enumerate(runs):
        if (at := now.index(axis)) != place:
            sizes = [shape[each] for each in now]
            parts = sizes[:place], sizes[place:at], sizes[at : at + 1], sizes[at + 1 :]
            x = edit.transpose(edit.reshape(x, list(map(math.prod, parts))), [0, 2, 1, 3])
            now.insert(place, now.pop(at))
            swaps += 1
    edit.require(swaps > 1, "it is one swap")
    return x


@rewrites("TRANSPOSE", types=Types.ALIKE)
def swap_by_slices(edit: Patch, x: Value, order: Value) -> Value:
    """Two axes are swapped by cutting one into slices, and joining those along the other."""
    shape, runs = _runs(edit, x)
    moved = [place for place, axis in enumerate(runs) if axis != place]
    edit.require(len(moved) == 2 and moved[1] == moved[0] + 1, "it is more than one swap")
    first = moved[0]
    outer, rows, columns = math.prod(shape[:first]), shape[first], shape[first + 1]
    by_rows, by_columns = _factors(rows), _factors(columns)
    edit.require(min(sum(by_rows), sum(by_columns)) <= MOST_PARTS, "it would take too many slices")
    if sum(by_rows) <= sum(by_columns):  # the rows go behind the columns, the last of their factors first
        for count in by_rows:
            rows //= count
            view = edit.reshape(x, [1, outer * rows, count * columns, -1])
            x = joined(
                edit, [edit.slice(view, {2: range(i * columns, (i + 1) * columns)}) for i in range(count)], 3
            )
        return x
    for count in by_columns:  # the columns come before the rows, the first of their factors first
        view = edit.reshape(x, [1, outer, rows * count, -1])
        x = joined(edit, [edit.slice(view, {2: range(i, rows * count, count)}) for i in range(count)], 2)
        outer *= count
    return x


def joined(edit: Patch, parts: Sequence[Value], axis: int) -> Value:
    while len(parts) > 1:
        parts = [
            edit.concat(parts[at : at + _JOINED_AT_ONCE], axis)
            for at in range(0, len(parts), _JOINED_AT_ONCE)
        ]
    return parts[0]


def _runs(edit: Patch, x: Value) -> tuple[Shape, list[int]]:
    """The same transposition with the fewest axes: the operand's shape, and the order."""
    order = [axis % x.rank for axis in edit.site.integers(1) if x.shape[axis] > 1]
    rising = sorted(order)
    runs: list[list[int]] = []
    for axis in order:
        if runs and rising.index(axis) == rising.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    shape = tuple(math.prod(x.shape[axis] for axis in run) for run in sorted(runs))
    return shape, [sorted(runs).index(run) for run in runs]


def _factors(number: int) -> list[int]:
    """Small ones, whose product is the number."""
    for factor in (4, *range(2, math.isqrt(number) + 1)):
        if number > factor and number % factor == 0 and number > _JOINED_AT_ONCE:
            return [factor, *_factors(number // factor)]
    return [number]
