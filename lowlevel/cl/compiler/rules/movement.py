"""Ops that only move elements. They become index arithmetic in whatever reads them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ....model.ops import Site
from ....model.ops.movement import (
    SYMMETRIC,
    Index,
    blocks,
    paddings,
    reversed_axes,
    slice_index,
    spacing,
    strided_slice_index,
)
from .. import integers, nodes, shaped
from ..nodes import Expr
from ..shaped import Shaped
from .base import Call, Rule, unchanged


def _concatenation(call: Call) -> Expr:
    site = call.site
    sources = [call.tensor(index) for index in site.op.inputs if site.values[index].size]
    if not sources[0].shape:  # scalars make a vector
        sources = [source.reshaped(1) for source in sources]
    return shaped.concatenate(sources, call.axis(site.option("axis"))).node


def _pack(call: Call) -> Expr:
    result = call.site.output.shape
    axis = call.site.option("axis") % len(result)
    layers = [call.tensor(i).reshaped(*result[:axis], 1, *result[axis + 1 :]) for i in call.site.op.inputs]
    return shaped.concatenate(layers, axis).node


def _split(position: int, call: Call) -> list[Expr]:
    """`position` is that of the operand with the axis."""
    axis, start, parts = call.axis(call.site.integers(position)[0]), 0, []
    for index in call.site.op.outputs:
        length = call.site.values[index].shape[axis]
        parts.append(shaped.crop_axis(call.source, axis, slice(start, start + length)).node)
        start += length
    return parts


def _unpack(call: Call) -> list[Expr]:
    """By indices that lie in memory, so that all the steps of an unrolled sequence can share a kernel."""
    axis, count = call.axis(call.site.option("axis")), len(call.site.op.outputs)
    return [shaped.take(call.source, axis, Shaped(integers.int32(i), ())).node for i in range(count)]


def _pad(call: Call) -> Expr:
    amounts, source = paddings(call.site), call.source
    padded = shaped.pad(source, amounts).node
    if not call.site.given(2):
        return padded
    ones = shaped.broadcast(Shaped(nodes.constant(np.ones(())), ()), source.shape)
    return nodes.select(shaped.pad(ones, amounts).node, padded, call.operand(2))


def _mirror_pad(call: Call) -> Expr:
    result, edge = call.source, 0 if call.site.option("mode") == SYMMETRIC else 1
    for axis, (before, after) in enumerate(paddings(call.site)):
        length, backwards = result.shape[axis], shaped.crop_axis(result, axis, slice(None, None, -1))
        parts = [result]
        if before:
            parts.insert(0, shaped.crop_axis(backwards, axis, slice(length - edge - before, length - edge)))
        if after:
            parts.append(shaped.crop_axis(backwards, axis, slice(edge, edge + after)))
        result = shaped.concatenate(parts, axis)
    return result.node


def _stablehlo_pad(call: Call) -> Expr:
    axes = zip(spacing(call.site), call.site.output.shape, strict=True)
    places = [(before, between + 1, length) for (before, _, between), length in axes]
    return shaped.spaced(call.source, call.operand(1), places).node


def _dilate(call: Call) -> Expr:
    axes = zip(call.site.integers(1), call.site.output.shape, strict=True)
    return shaped.spaced(call.source, call.operand(2), [(0, step, length) for step, length in axes]).node


def _with_diagonal(call: Call, matrices: Expr, diagonal: Expr) -> Expr:
    batch, height, rows, columns = call.shape
    on_it = integers.on_indices("EQUAL", integers.positions(rows), integers.int32(range(columns)), "bool")
    along = nodes.reshape(diagonal, (batch, height, 1, min(rows, columns)))
    return nodes.select(on_it, nodes.pad(along, [(0, columns - along.shape[3])]), matrices)


def _transpose(call: Call) -> Expr:
    return shaped.transpose(call.source, [call.axis(axis) for axis in call.site.integers(1)]).node


def _slice(index_of: Callable[[Site], Index], call: Call) -> Expr:
    parts = [part for part in index_of(call.site) if part is not None]
    index = [slice(part, part + 1) if isinstance(part, int) else part for part in parts]
    return shaped.crop(call.source, index).node


def _reverse(call: Call) -> Expr:
    axes, source = reversed_axes(call.site), call.source
    index = [slice(None, None, -1 if axis in axes else 1) for axis in range(len(source.shape))]
    return shaped.crop(source, index).node


def _broadcast(call: Call) -> Expr:
    return shaped.broadcast(call.source, call.site.output.shape).node


def _tile(call: Call) -> Expr:
    result = call.source
    for axis, times in enumerate(call.site.integers(1)):
        shape = result.shape
        outer, rest = math.prod(shape[:axis]), (math.prod(shape[axis:-1]), shape[-1])
        copies = shaped.broadcast(result.reshaped(outer, 1, *rest), (outer, times, *rest))
        result = copies.reshaped(*shape[:axis], shape[axis] * times, *shape[axis + 1 :])
    return result.node


def _range(call: Call) -> Expr:
    result = call.site.output
    start, delta = (np.array(call.site.numbers(position)[0], result.dtype) for position in (0, 2))
    return integers.constant(start + np.arange(result.size, dtype=result.dtype) * delta)[call.word]


def _shuffle_blocks(call: Call) -> Expr:
    source = call.source.node
    by_lane = min(call.shape[3], source.shape[3]) % 4 != 0
    return nodes.view(call.name, call.shape, source, by_lane=by_lane, block=call.site.option("block_size"))


def _space_to_batch(call: Call) -> Expr:
    sizes, margins = blocks(call.site)
    padded = shaped.pad(call.source, [(0, 0), *margins, (0, 0)])
    batch, *image, depth = padded.shape
    split = [n for extent, size in zip(image, sizes, strict=True) for n in (extent // size, size)]
    cells, offsets = range(1, len(split), 2), range(2, len(split) + 1, 2)
    return shaped.transpose(padded.reshaped(batch, *split, depth), [*offsets, 0, *cells, len(split) + 1]).node


def _batch_to_space(call: Call) -> Expr:
    (sizes, margins), (batch, *image, depth) = blocks(call.site), call.source.shape
    count, batch = len(sizes), batch // math.prod(sizes)
    order = [count, *(axis for i in range(count) for axis in (count + 1 + i, i)), 2 * count + 1]
    woven = shaped.transpose(call.source.reshaped(*sizes, batch, *image, depth), order)
    grown = [extent * size for extent, size in zip(image, sizes, strict=True)]
    index = [slice(before, extent - after) for extent, (before, after) in zip(grown, margins, strict=True)]
    return shaped.crop(woven.reshaped(batch, *grown, depth), [slice(None), *index, slice(None)]).node


RULES: dict[str, Rule] = {
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), unchanged),
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    "SPLIT": partial(_split, 0),
    "SPLIT_V": partial(_split, 2),
    "UNPACK": _unpack,
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    "MIRROR_PAD": _mirror_pad,
    "STABLEHLO_PAD": _stablehlo_pad,
    "DILATE": _dilate,
    "MATRIX_DIAG": lambda call: _with_diagonal(call, call.zero_bytes, call.operand(0)),
    "MATRIX_SET_DIAG": lambda call: _with_diagonal(call, call.operand(0), call.operand(1)),
    "TRANSPOSE": _transpose,
    "SLICE": partial(_slice, slice_index),
    "STRIDED_SLICE": partial(_slice, strided_slice_index),
    "REVERSE_V2": _reverse,
    **dict.fromkeys(("BROADCAST_TO", "FILL"), _broadcast),
    "TILE": _tile,
    "RANGE": _range,
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _shuffle_blocks),
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
}
