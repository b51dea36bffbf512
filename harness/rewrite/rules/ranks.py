"""Any op at rank 4, with a batch of 1 where its axes allow: the form that GPU kernels are written for."""

from __future__ import annotations

import math

from ....lowlevel.model import Value, ops
from ....lowlevel.model.graph import Shape
from ....lowlevel.model.ops.indexing import gather_axes
from ....lowlevel.model.ops.movement import paddings, reversed_axes, slice_index, strided_slice_index
from ....lowlevel.model.ops.reductions import chosen_axis, reduced_axes
from ..patch import GPU_RANK, Patch, at_rank, grouped, merged, place_of
from ..rule import AT_RANK_4, Types, named, rewrites

REDUCTIONS = ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
ELEMENTWISE = named(ops.Trait.ELEMENTWISE)


def _shapes_and_groups(edit: Patch, operands: tuple[Value, ...]) -> tuple[list[Shape], list[list[int]]]:
    """Axes can merge where the same operands are broadcast along them."""
    whole = edit.result.shape
    shapes = [at_rank(x.shape, len(whole)) for x in operands]
    roles = [tuple(shape[axis] > 1 for shape in shapes) if n > 1 else None for axis, n in enumerate(whole)]
    return shapes, grouped(whole, roles)


@rewrites(*ELEMENTWISE, types=Types.ANY, name=AT_RANK_4)
def elementwise_at_rank_4(edit: Patch, *operands: Value) -> Value:
    """All operands get rank 4, with the axes merged that are broadcast alike."""
    grids = [x.quantization for x in (*operands, edit.result) if x.quantization]
    edit.require(all(len(grid.scale) == 1 for grid in grids), "its scales run along an axis")
    shapes, groups = _shapes_and_groups(edit, operands)
    edit.require(len(groups) <= GPU_RANK, "its operands are broadcast in too many ways")
    return edit.again(
        *(edit.reshape(x, merged(shape, groups)) for x, shape in zip(operands, shapes, strict=True))
    )


@rewrites(*ELEMENTWISE, types=Types.ANY)
def expand_operands(edit: Patch, *operands: Value) -> Value:
    """The operands that are computed get the result's shape, so that the op needn't broadcast them."""
    shape = edit.result.shape
    return edit.again(*(x if edit.scope.is_constant(x) else edit.broadcast(x, shape) for x in operands))


@rewrites(*ELEMENTWISE, types=Types.ANY)
def expand_constants(edit: Patch, *operands: Value) -> Value:
    """All operands get the result's shape, the constants too."""
    return edit.again(*(edit.broadcast(x, edit.result.shape) for x in operands))


@rewrites("SLICE", "STRIDED_SLICE", types=Types.ALIKE)
def plain_slice(edit: Patch, x: Value, *geometry: Value) -> Value:
    """The slice is taken at rank 4, with bounds in range and no masks."""
    index = slice_index(edit.site) if edit.node.name == "SLICE" else strided_slice_index(edit.site)
    parts = (slice(part, part + 1) if isinstance(part, int) else part for part in index if part is not None)
    ranges = {axis: range(x.shape[axis])[part] for axis, part in enumerate(parts)}
    falling = [axis for axis, part in ranges.items() if part.step < 0]
    cut = {a: part[::-1] if a in falling else part for a, part in ranges.items() if len(part) < x.shape[a]}
    y = edit.on_axes(x, cut, edit.slice)
    for axis in falling:
        y = edit.op("REVERSE_V2", y, [axis]) if y.shape[axis] > 1 else y
    return y


@rewrites("PAD", "PADV2", "MIRROR_PAD", types=Types.ALIKE, name=AT_RANK_4)
def pad_at_rank_4(edit: Patch, x: Value, amounts: Value, *filler: Value | None) -> Value:
    """The padding is done at rank 4, and never along the batch."""

    def pad(view: Value, by_axis: dict[int, tuple[int, int]]) -> Value:
        return edit.again(view, [by_axis.get(axis, (0, 0)) for axis in range(GPU_RANK)], *filler)

    return edit.on_axes(x, {axis: pair for axis, pair in enumerate(paddings(edit.site)) if any(pair)}, pad)


@rewrites("TILE", "BROADCAST_TO", types=Types.ALIKE, name=AT_RANK_4)
def tile_at_rank_4(edit: Patch, x: Value, geometry: Value) -> Value:
    """The repeats are made by a TILE at rank 4."""
    x = edit.reshape(x, at_rank(x.shape, edit.result.rank))
    times = {
        axis: m // n for axis, (n, m) in enumerate(zip(x.shape, edit.result.shape, strict=True)) if m > n
    }
    return edit.on_axes(
        x, times, lambda view, by: edit.op("TILE", view, [by.get(a, 1) for a in range(GPU_RANK)])
    )


@rewrites("REVERSE_V2", types=Types.ALIKE, name=AT_RANK_4)
def reverse_at_rank_4(edit: Patch, x: Value, axes: Value) -> Value:
    """Each axis is reversed at rank 4, and never as the channels."""
    for axis in reversed_axes(edit.site):
        x = edit.reshape(edit.again(edit.reshape(x, around(x.shape, axis)), [2]), x.shape)
    return x


@rewrites("CONCATENATION", types=Types.ANY, name=AT_RANK_4)
def concatenate_at_rank_4(edit: Patch, *parts: Value) -> Value:
    """The parts are joined at rank 4, and never along the batch."""
    shape = edit.result.shape
    axis = edit.site.axis(edit.option("axis"), len(shape))
    groups = grouped(shape, [a == axis or None for a in range(len(shape))])
    views = [edit.reshape(x, merged(x.shape or (1,), groups)) for x in parts]
    return edit.again(*views, axis=place_of(axis, groups))


@rewrites(*REDUCTIONS, types=Types.ANY, name=AT_RANK_4)
def reduce_at_rank_4(edit: Patch, x: Value, axes: Value) -> Value:
    """The reduction is done at rank 4, and keeps its axes."""
    reduced = reduced_axes(edit.site)
    roles = [None if n == 1 else axis in reduced for axis, n in enumerate(x.shape)]
    groups = grouped(x.shape, roles)
    edit.require(len(groups) <= GPU_RANK, "its axes alternate too often")
    places = sorted({place_of(axis, groups) for axis in reduced if roles[axis]})
    return edit.again(edit.reshape(x, merged(x.shape, groups)), places or [0], keep_dims=True)


@rewrites("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "TOPK_V2", types=Types.ANY, name=AT_RANK_4)
def rows_at_rank_4(edit: Patch, x: Value, *others: Value) -> list[Value]:
    """The rows are laid out at rank 4."""
    groups = grouped(x.shape, [*[None] * (x.rank - 1), "row"])
    return edit.all_again(edit.reshape(x, merged(x.shape, groups)), *others)


@rewrites("ARG_MAX", "ARG_MIN", "CUMSUM", types=Types.ANY)
def axis_as_width(edit: Patch, x: Value, axis: Value) -> Value:
    """The op works along the width of an image."""
    return edit.again(edit.reshape(x, around(x.shape, chosen_axis(edit.site))), edit.constant(2))


@rewrites("GATHER", types=Types.ALIKE, name=AT_RANK_4)
def gather_at_rank_4(edit: Patch, x: Value, indices: Value) -> Value:
    """The indices become a vector, which picks along the width of an image."""
    axis, shared = gather_axes(edit.site)
    edit.require(not shared, "it has batch axes")
    vector = edit.reshape(indices, [indices.size])
    return edit.again(edit.reshape(x, around(x.shape, axis)), vector, axis=2)


def around(shape: Shape, axis: int) -> Shape:
    """An image whose width is this axis."""
    return 1, math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
