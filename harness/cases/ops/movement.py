"""Ops that only move elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....lowlevel.model.graph import Shape
from ....lowlevel.model.ops.base import with_axis
from ..draft import Draft, Wire, need
from ..generator import WITH_AN_AXIS, AddOp, generates
from ..number_types import ANY, BOOL, FLOAT, INT8, INT16, INT32, INTEGERS, NUMBERS, REAL, UINT8, NumberType
from .elementwise import unary

_UP_TO_5 = range(1, 6)


def moves(*ops: str, types: Sequence[NumberType] = NUMBERS, **fields: Any) -> Callable[[AddOp], AddOp]:
    """`generates`, for ops whose results have their operands' scale."""
    return generates(*ops, types=types, same_scale=True, **fields)


def roomy(d: Draft, rank: int) -> Shape:
    """With something to cut off along every axis."""
    return tuple(extent + 3 for extent in d.shape(rank))


def divisible(d: Draft, rank: int) -> Shape:
    return tuple(extent * d.pick(2, 3) for extent in d.shape(rank))


@moves("CONCATENATION", types=ANY, ranks=WITH_AN_AXIS)
def concatenation(d: Draft, op: str, x: Wire) -> Wire:
    axis, parts = d.axis(x), [x]
    for _ in range(d.between(1, 3)):
        shape = with_axis(x.shape, axis, d.pick(x.shape[axis], d.between(1, 5)))
        parts.insert(d.between(0, len(parts)), d.operand(shape, dtype=x.dtype))
    return d.op(op, *parts, axis=d.signed(axis, x.rank))


@moves("SPLIT", types=(*REAL, INT32), ranks=_UP_TO_5, shape=divisible)
def split(d: Draft, op: str, x: Wire) -> Wire:
    axis = d.axis(x)
    parts = next(count for count in (3, 2, 1) if x.shape[axis] % count == 0)
    return d.op(op, d.signed(axis, x.rank), x, num_splits=parts)


@moves("PAD", types=NUMBERS, ranks=_UP_TO_5)
def pad(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, [[d.pick(0, 0, 1, 4), d.pick(0, 0, 2, 3)] for _ in x.shape])


@moves("RESHAPE", types=ANY)
def reshape(d: Draft, op: str, x: Wire) -> Wire:
    left, extents = x.size, []
    for _ in range(d.between(0, 3)):
        extents.append(d.pick(*(n for n in range(1, 13) if left % n == 0)))
        left //= extents[-1]
    first = [1, left] if len(extents) < 3 and d.chance() else [d.pick(left, -1)]
    return d.op(op, x, [*first, *extents])


@moves("TRANSPOSE", types=ANY, ranks=WITH_AN_AXIS)
def transpose(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, d.rng.permutation(x.rank))


def _box(d: Draft, shape: Shape) -> list[tuple[int, int]]:
    """The first and last index to keep along each axis."""
    firsts = [d.between(0, extent // 2) for extent in shape]
    return [(first, d.between(first, extent - 1)) for first, extent in zip(firsts, shape, strict=True)]


@moves("SLICE", types=ANY, ranks=_UP_TO_5, shape=roomy)
def plain_slice(d: Draft, op: str, x: Wire) -> Wire:
    box = _box(d, x.shape)
    return d.op(op, x, [first for first, _ in box], [d.pick(-1, last - first + 1) for first, last in box])


@moves("STRIDED_SLICE", types=ANY, ranks=_UP_TO_5, shape=roomy)
def strided_slice(d: Draft, op: str, x: Wire) -> Wire:
    strides = [d.pick(1, 1, 1, 2, 3, -1, -3) for _ in x.shape]
    begin, end = [], []
    for (first, last), stride, extent in zip(_box(d, x.shape), strides, x.shape, strict=True):
        begin.append(d.signed(first if stride > 0 else last, extent))
        end.append(last + 1 if stride > 0 else first - 1 - extent)
    masks: dict[str, Any] = {mask: d.between(0, 2**x.rank - 1) for mask in ("begin_mask", "end_mask")}
    if strides[0] == 1 and d.chance():
        masks = {"shrink_axis_mask": 1}
    elif x.rank in (2, 3, 4) and d.chance(0.3):  # x[..., None, last]
        begin, end, strides = ([1, 1, part[-1]] for part in (begin, end, strides))
        masks = {"ellipsis_mask": 1, "new_axis_mask": 2}
    return d.op(op, x, begin, end, strides, **masks)


def _block(d: Draft, extents: Sequence[int], power: int) -> int:
    sizes = [size for size in (2, 3) if all(extent % size**power == 0 for extent in extents)]
    need(sizes)
    return d.pick(*sizes)


def _deep(d: Draft, rank: int) -> Shape:
    shape = d.shape(rank)
    return with_axis(shape, 3, shape[3] * d.pick(4, 9))


def _in_blocks(d: Draft, rank: int) -> Shape:
    (batch, height, width, depth), size = d.shape(rank), d.pick(2, 3)
    return batch, height * size, width * size, depth


@moves("DEPTH_TO_SPACE", types=(FLOAT, INT8, UINT8, *INTEGERS), ranks=(4,), shape=_deep)
def depth_to_space(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, block_size=_block(d, x.shape[3:], 2))


@moves("SPACE_TO_DEPTH", types=(FLOAT, INT8, UINT8, *INTEGERS), ranks=(4,), shape=_in_blocks)
def space_to_depth(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, block_size=_block(d, x.shape[1:3], 1))


@moves("SQUEEZE", types=ANY, ranks=WITH_AN_AXIS)
def squeeze(d: Draft, op: str, x: Wire) -> Wire:
    ones = [d.signed(axis, x.rank) for axis, extent in enumerate(x.shape) if extent == 1]
    return d.op(op, x, squeeze_dims=ones[: d.between(0, 2)])


@moves("EXPAND_DIMS", types=ANY, ranks=range(8))
def expand_dims(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, d.signed(d.between(0, x.rank), x.rank + 1))


@moves("PACK", ranks=range(6))
def pack(d: Draft, op: str, x: Wire) -> Wire:
    others = [d.operand(x.shape, dtype=x.dtype) for _ in range(d.between(0, 2))]
    return d.op(op, x, *others, values_count=1 + len(others), axis=d.signed(d.between(0, x.rank), x.rank + 1))


@moves("UNPACK", types=(*REAL, INT32, BOOL), ranks=WITH_AN_AXIS)
def unpack(d: Draft, op: str, x: Wire) -> Wire:
    axis = d.axis(x)
    need(x.shape[axis] <= 40)
    return d.op(op, x, num=x.shape[axis], axis=d.signed(axis, x.rank))


@moves("SPLIT_V", ranks=_UP_TO_5, shape=roomy)
def split_v(d: Draft, op: str, x: Wire) -> Wire:
    axis = d.axis(x)
    need(x.shape[axis] >= 3)
    first = d.between(1, x.shape[axis] - 2)
    return d.op(
        op, x, [first, d.pick(-1, x.shape[axis] - first - 1), 1], d.signed(axis, x.rank), num_splits=3
    )


@moves("PADV2", ranks=_UP_TO_5)
def pad_with(d: Draft, op: str, x: Wire) -> Wire:
    fill = d.constant(d.numbers((), (1, 7), x.dtype), x.dtype)
    return d.op(op, x, [[d.pick(0, 0, 1, 4), d.pick(0, 0, 2, 3)] for _ in x.shape], fill)


@moves("MIRROR_PAD", ranks=_UP_TO_5)
def mirror_pad(d: Draft, op: str, x: Wire) -> Wire:
    mode = d.pick(0, 1)  # REFLECT, or SYMMETRIC, which repeats the edge
    return d.op(
        op, x, [[d.between(0, min(extent - 1 + mode, 3)) for _ in "ab"] for extent in x.shape], mode=mode
    )


@moves("STABLEHLO_PAD", types=(FLOAT, *INTEGERS), ranks=range(1, 5), shape=roomy)
def stablehlo_pad(d: Draft, op: str, x: Wire) -> Wire:
    low, high = ([d.between(-1 if extent > 2 else 0, 2) for extent in x.shape] for _ in "ab")
    between = [d.pick(0, 0, 1) for _ in x.shape]
    return d.op(
        op, x, d.constant(3, x.dtype), edge_padding_low=low, edge_padding_high=high, interior_padding=between
    )


@moves("DILATE", types=(FLOAT, *INTEGERS), ranks=range(1, 5))
def dilate(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, [d.between(1, 3) for _ in x.shape], d.constant(3, x.dtype))


@moves("TILE", types=ANY, ranks=WITH_AN_AXIS)
def tile(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, [d.pick(1, 1, 2, 3) for _ in x.shape])


@moves("BROADCAST_TO", types=ANY, ranks=range(8))
def broadcast_to(d: Draft, op: str, x: Wire) -> Wire:
    stretched = [d.between(1, 3) if extent == 1 else extent for extent in x.shape]
    return d.op(op, x, [d.between(1, 2), *stretched] if d.chance() or not x.rank else stretched, version=2)


@moves("REVERSE_V2", types=ANY, ranks=WITH_AN_AXIS)
def reverse(d: Draft, op: str, x: Wire) -> Wire:
    first = d.axis(x)
    return d.op(op, x, np.arange(first, d.between(first, x.rank - 1) + 1))


@moves("SPACE_TO_BATCH_ND", ranks=(3, 4), shape=Draft.image)
def space_to_batch(d: Draft, op: str, x: Wire) -> Wire:
    blocks, before = ([d.between(low, 3) for _ in x.shape[2:]] for low in (1, 0))
    margins = [[pad, -(n + pad) % block] for n, block, pad in zip(x.shape[1:], blocks, before, strict=False)]
    return d.op(op, x, blocks, margins)


def _batched(d: Draft, rank: int) -> Shape:
    return with_axis(d.image(rank), 0, d.pick(4, 8))


@moves("BATCH_TO_SPACE_ND", ranks=(3, 4), shape=_batched)
def batch_to_space(d: Draft, op: str, x: Wire) -> Wire:
    need(x.shape[0] % 4 == 0 and min(x.shape[1:-1]) > 2)
    return d.op(
        op, x, [d.pick(1, 2) for _ in x.shape[2:]], [[d.pick(0, 1), d.pick(0, 1)] for _ in x.shape[2:]]
    )


moves("MATRIX_DIAG", types=(FLOAT, INT16, *INTEGERS), ranks=range(1, 5))(unary)


@moves("MATRIX_SET_DIAG", ranks=range(2, 6), shape=roomy)
def matrix_set_diag(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, d.operand((*x.shape[:-2], min(x.shape[-2:])), dtype=x.dtype))
