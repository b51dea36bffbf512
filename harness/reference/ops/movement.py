"""Ops that lay the same numbers out another way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from ....lowlevel.model.graph import Array, Shape
from ....lowlevel.model.ops import movement
from ..intervals import hull, rising
from ..numbers import step_of, to_real, to_stored
from ..rounding import exact
from ..rule import Interval, ResultRule, Rule, Traced


def _move(result: ResultRule, lacks: Callable[[Traced], str] | None = None) -> Rule:
    return Rule(result, exact, rising, on_integers=True, lacks=lacks)


def _rearrangement(result: Callable[[Traced, Array, Shape], Array | list[Array]]) -> Rule:
    """Of one operand. `result` also takes the extents of the axes in front, along which runs are stacked."""

    def stacked(node: Traced, x: Array) -> Array | list[Array]:
        return result(node, x, x.shape[: x.ndim - node.data.rank])

    return Rule(stacked, exact, rising, on_integers=True, stacks=True)


def _indexed(x: Array, runs: Shape, index: Sequence[slice | int | None]) -> Array:
    return x[(*[slice(None)] * len(runs), *index)]


def fills_with_zero_bytes(node: Traced) -> str:
    """For a kernel that takes a stored zero for a real one."""
    grid = node.output.quantization
    return (
        f"{node.op.name} with a zero point" if grid and step_of(node.output) and any(grid.zero_point) else ""
    )


def _pad(node: Traced, x: Array, fill: Array | None = None) -> Array:
    padded = np.full(node.output.shape, 0 if fill is None else fill.reshape(()), x.dtype)
    starts = (before for before, _ in movement.paddings(node))
    padded[tuple(slice(start, start + n) for start, n in zip(starts, x.shape, strict=True))] = x
    return padded


def _depth_to_space(node: Traced, x: Array) -> Array:
    block, depth = node.option("block_size"), node.output.shape[3]
    return x.reshape(*x.shape[:3], block, block, depth).swapaxes(2, 3).reshape(node.output.shape)


def _space_to_depth(node: Traced, x: Array) -> Array:
    (batch, height, width, _), block = node.output.shape, node.option("block_size")
    return x.reshape(batch, height, block, width, block, x.shape[3]).swapaxes(2, 3).reshape(node.output.shape)


def _mirror_pad(node: Traced, x: Array) -> Array:
    if not x.size or not x.ndim:
        return x.reshape(node.output.shape)
    return np.pad(
        x, movement.paddings(node), "symmetric" if node.option("mode") == movement.SYMMETRIC else "reflect"
    )


def _spaced(x: Array, fill: Array, shape: Shape, spacing: Sequence[tuple[int, int]]) -> Array:
    """`spacing` has the first place and the step along each axis. What falls outside `shape` is cut off."""
    result, places = np.full(shape, fill.reshape(()), x.dtype), []
    for axis, (first, step) in enumerate(spacing):
        targets = first + step * np.arange(x.shape[axis])
        inside = (targets >= 0) & (targets < shape[axis])
        x = x.compress(inside, axis)
        places.append(targets[inside])
    result[np.ix_(*places)] = x
    return result


def _stablehlo_pad(node: Traced, x: Array, fill: Array) -> Array:
    return _spaced(
        x, fill, node.output.shape, [(before, gap + 1) for before, _, gap in movement.spacing(node)]
    )


def _cuts(node: Traced) -> list[tuple[slice, ...]]:
    """Where each result of a split lies in its operand."""
    axis = node.integers(0 if node.op.name == "SPLIT" else 2)[0] % node.data.rank
    ends = [0, *accumulate(node.values[index].shape[axis] for index in node.op.outputs)]
    return [(*[slice(None)] * axis, slice(start, stop)) for start, stop in pairwise(ends)]


@_rearrangement
def _split(node: Traced, x: Array, runs: Shape) -> list[Array]:
    return [_indexed(x, runs, cut) for cut in node.fact(_cuts)]


@_rearrangement
def _unpack(node: Traced, x: Array, runs: Shape) -> list[Array]:
    return list(np.moveaxis(x, len(runs) + node.option("axis") % node.data.rank, 0))


@_rearrangement
def _transpose(node: Traced, x: Array, runs: Shape) -> Array:
    return x.transpose([*range(len(runs)), *(len(runs) + axis % node.data.rank for axis in node.integers(1))])


def _space_to_batch(node: Traced, x: Array) -> Array:
    (sizes, margins), (_, *image, depth) = movement.blocks(node), node.output.shape
    tiles = np.pad(x, [(0, 0), *margins, (0, 0)]).reshape(len(x), *np.ravel([image, sizes], "F"), depth)
    last = tiles.ndim - 1
    return tiles.transpose(*range(2, last, 2), 0, *range(1, last, 2), last).reshape(node.output.shape)


def _batch_to_space(node: Traced, x: Array) -> Array:
    (sizes, margins), (batch, *image, depth) = movement.blocks(node), node.output.shape
    count, tiles = len(sizes), x.reshape(*sizes, batch, *x.shape[1:])
    tiles = tiles.transpose(
        count, *(axis for i in range(count) for axis in (count + 1 + i, i)), tiles.ndim - 1
    )
    whole = tiles.reshape(batch, *np.multiply(x.shape[1:-1], sizes), depth)
    return whole[(slice(None), *(slice(crop, crop + n) for (crop, _), n in zip(margins, image, strict=True)))]


def _with_diagonal(matrices: Array, diagonal: Array) -> Array:
    result, places = matrices.copy(), np.arange(diagonal.shape[-1])
    result[..., places, places] = diagonal
    return result


def _reread(node: Traced, x: Array) -> Array:
    return to_real(node.output, to_stored(node.data, x))


def _reread_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    return [hull([*operands[0], *rising(node, operands)[0]])]


# No op of TFLite's: the same bytes under another scale, or else the same real numbers.
REREAD = Rule(_reread, exact, _reread_bounds, leeway=lambda node: True, on_integers=True)

_reshape = _rearrangement(lambda node, x, runs: x.reshape(runs + node.output.shape))

RULES = {
    "RESHAPE": _reshape,
    "SQUEEZE": _reshape,
    "EXPAND_DIMS": _reshape,
    "CONCATENATION": _move(
        lambda node, *xs: np.concatenate([np.atleast_1d(x) for x in xs], node.option("axis"))
    ),
    "SPLIT": _split,
    "SPLIT_V": _split,
    "PACK": _move(lambda node, *xs: np.stack(xs, node.option("axis"))),
    "UNPACK": _unpack,
    "PAD": _move(_pad),
    "PADV2": _move(_pad),
    "MIRROR_PAD": _move(_mirror_pad),
    "STABLEHLO_PAD": _move(_stablehlo_pad),
    "DILATE": _move(
        lambda node, x, fill: _spaced(x, fill, node.output.shape, [(0, n) for n in node.integers(1)])
    ),
    "TILE": _move(lambda node, x: np.tile(x, node.integers(1))),
    "BROADCAST_TO": _move(lambda node, x: np.broadcast_to(x, node.output.shape)),
    "FILL": _move(lambda node, x: np.broadcast_to(x.reshape(()), node.output.shape)),
    "REVERSE_V2": _move(lambda node, x: np.flip(x, movement.reversed_axes(node))),
    "SPACE_TO_BATCH_ND": _move(_space_to_batch),
    "BATCH_TO_SPACE_ND": _move(_batch_to_space),
    "MATRIX_DIAG": _move(
        lambda node, x: _with_diagonal(np.zeros(node.output.shape, x.dtype), x), fills_with_zero_bytes
    ),
    "MATRIX_SET_DIAG": _move(lambda node, x, diagonal: _with_diagonal(x, diagonal)),
    "TRANSPOSE": _transpose,
    "SLICE": _rearrangement(lambda node, x, runs: _indexed(x, runs, node.fact(movement.slice_index))),
    "STRIDED_SLICE": _rearrangement(
        lambda node, x, runs: _indexed(x, runs, node.fact(movement.strided_slice_index))
    ),
    "DEPTH_TO_SPACE": _move(_depth_to_space),
    "SPACE_TO_DEPTH": _move(_space_to_depth),
}
