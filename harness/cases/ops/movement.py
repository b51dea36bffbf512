"""Ops that only move elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....lowlevel.model.graph import Shape
from ..draft import Draft, Tensor, need
from ..generator import WITH_AN_AXIS, generates
from ..number_types import ANY, FLOAT, INT8, INT32, INTEGERS, NUMBERS, REAL, UINT8

_UP_TO_5 = range(1, 6)


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def roomy(d: Draft, rank: int) -> Shape:
    """With something to cut off along every axis."""
    return tuple(extent + 3 for extent in d.shape(rank))


def divisible(d: Draft, rank: int) -> Shape:
    return tuple(extent * d.pick(2, 3) for extent in d.shape(rank))


@generates("CONCATENATION", types=ANY, ranks=WITH_AN_AXIS, same_scale=True)
def concatenation(d: Draft, op: str, x: Tensor) -> Tensor:
    axis, parts = d.axis(x), [x]
    for _ in range(d.between(1, 3)):
        shape = with_extent(x.shape, axis, d.pick(x.shape[axis], d.between(1, 5)))
        parts.insert(d.between(0, len(parts)), d.operand(shape, dtype=x.dtype))
    return d.op(op, *parts, axis=d.signed(axis, x.rank))


@generates("SPLIT", types=(*REAL, INT32), ranks=_UP_TO_5, shape=divisible, same_scale=True)
def split(d: Draft, op: str, x: Tensor) -> Tensor:
    axis = d.axis(x)
    parts = next(count for count in (3, 2, 1) if x.shape[axis] % count == 0)
    return d.op(op, d.signed(axis, x.rank), x, num_splits=parts)


@generates("PAD", types=NUMBERS, ranks=_UP_TO_5, same_scale=True)
def pad(d: Draft, op: str, x: Tensor) -> Tensor:
    return d.op(op, x, [[d.pick(0, 0, 1, 4), d.pick(0, 0, 2, 3)] for _ in x.shape])


@generates("RESHAPE", types=ANY, same_scale=True)
def reshape(d: Draft, op: str, x: Tensor) -> Tensor:
    left, extents = x.size, []
    for _ in range(d.between(0, 3)):
        extents.append(d.pick(*(n for n in range(1, 13) if left % n == 0)))
        left //= extents[-1]
    first = [1, left] if len(extents) < 3 and d.chance() else [d.pick(left, -1)]
    return d.op(op, x, [*first, *extents])


@generates("TRANSPOSE", types=ANY, ranks=WITH_AN_AXIS, same_scale=True)
def transpose(d: Draft, op: str, x: Tensor) -> Tensor:
    return d.op(op, x, d.rng.permutation(x.rank))


def _box(d: Draft, shape: Shape) -> list[tuple[int, int]]:
    """The first and last index to keep along each axis."""
    firsts = [d.between(0, extent // 2) for extent in shape]
    return [(first, d.between(first, extent - 1)) for first, extent in zip(firsts, shape, strict=True)]


@generates("SLICE", types=ANY, ranks=_UP_TO_5, shape=roomy, same_scale=True)
def plain_slice(d: Draft, op: str, x: Tensor) -> Tensor:
    box = _box(d, x.shape)
    return d.op(op, x, [first for first, _ in box], [d.pick(-1, last - first + 1) for first, last in box])


@generates("STRIDED_SLICE", types=ANY, ranks=_UP_TO_5, shape=roomy, same_scale=True)
def strided_slice(d: Draft, op: str, x: Tensor) -> Tensor:
    strides = [d.pick(1, 1, 1, 2, 3, -1, -3) for _ in x.shape]
    begin, end = [], []
    for (first, last), stride, extent in zip(_box(d, x.shape), strides, x.shape, strict=True):
        begin.append(d.signed(first if stride > 0 else last, extent))
        end.append(last + 1 if stride > 0 else first - 1 - extent)
    masks: dict[str, Any] = {mask: d.between(0, 2**x.rank - 1) for mask in ("begin_mask", "end_mask")}
    if strides[0] == 1 and d.chance():
        masks = {"shrink_axis_mask": 1}
    return d.op(op, x, begin, end, strides, **masks)


def _block(d: Draft, extents: Sequence[int], power: int) -> int:
    sizes = [size for size in (2, 3) if all(extent % size**power == 0 for extent in extents)]
    need(sizes)
    return d.pick(*sizes)


def _deep(d: Draft, rank: int) -> Shape:
    shape = d.shape(rank)
    return with_extent(shape, 3, shape[3] * d.pick(4, 9))


def _in_blocks(d: Draft, rank: int) -> Shape:
    (batch, height, width, depth), size = d.shape(rank), d.pick(2, 3)
    return batch, height * size, width * size, depth


@generates("DEPTH_TO_SPACE", types=(FLOAT, INT8, UINT8, *INTEGERS), ranks=(4,), shape=_deep, same_scale=True)
def depth_to_space(d: Draft, op: str, x: Tensor) -> Tensor:
    return d.op(op, x, block_size=_block(d, x.shape[3:], 2))


@generates(
    "SPACE_TO_DEPTH", types=(FLOAT, INT8, UINT8, *INTEGERS), ranks=(4,), shape=_in_blocks, same_scale=True
)
def space_to_depth(d: Draft, op: str, x: Tensor) -> Tensor:
    return d.op(op, x, block_size=_block(d, x.shape[1:3], 1))
