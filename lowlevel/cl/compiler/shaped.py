"""Moves on tensors of any rank, written with the rank-4 nodes.

A node holds its tensor's last three axes, and all earlier ones merged. Work along one of those earlier axes
reshapes the node first. That keeps the last axis whole, so four channels stay together.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...model.graph import Shape
from . import integers, nodes
from .nodes import Expr, dims


@dataclass(frozen=True)
class Shaped:
    """A node, with the shape that its tensor has in the model."""

    node: Expr
    shape: Shape

    @classmethod
    def of(cls, node: Expr, shape: Sequence[int]) -> Shaped:
        return cls(nodes.reshape(node, shape), tuple(shape))

    @property
    def merged_axes(self) -> int:
        return len(self.shape) - 3 if len(self.shape) > 4 else 0

    def reshaped(self, *shape: int) -> Shaped:
        return Shaped.of(self.node, shape)

    def around(self, axis: int) -> tuple[Expr, int]:
        """A node that has this axis as one of its four, and which one."""
        rank = len(self.shape)
        if rank <= 4 or axis >= rank - 3:
            return self.node, axis + 4 - rank
        outer, inner = math.prod(self.shape[:axis]), math.prod(self.shape[axis + 1 : -1])
        return nodes.reshape(self.node, (outer, self.shape[axis], inner, self.shape[-1])), 1

    def along(self, axis: int, change: Callable[[Expr, int], Expr]) -> Shaped:
        """`change` takes a node and one of its axes, and may alter the length of that axis alone."""
        node, at = self.around(axis)
        changed = change(node, at)
        return Shaped.of(changed, (*self.shape[:axis], changed.shape[at], *self.shape[axis + 1 :]))


def crop(source: Shaped, index: Sequence[slice]) -> Shaped:
    """`index` has an entry for each axis."""
    for axis in range(source.merged_axes):
        source = source.along(axis, partial(_crop_one, index[axis]))
    rest = [slice(None) if axis < source.merged_axes else part for axis, part in enumerate(index)]
    shape = [len(range(extent)[part]) for extent, part in zip(source.shape, rest, strict=True)]
    return Shaped.of(nodes.crop(source.node, rest[-4:]), shape)


def crop_axis(source: Shaped, axis: int, part: slice) -> Shaped:
    return source.along(axis, partial(_crop_one, part))


def pad(source: Shaped, amounts: Sequence[tuple[int, int]]) -> Shaped:
    """With zeros."""
    for axis in range(source.merged_axes):
        source = source.along(axis, partial(_pad_one, amounts[axis]))
    rest = [(0, 0) if axis < source.merged_axes else pair for axis, pair in enumerate(amounts)]
    shape = [extent + sum(pair) for extent, pair in zip(source.shape, rest, strict=True)]
    return Shaped.of(nodes.pad(source.node, rest[-4:]), shape)


def spaced(source: Shaped, fill: Expr, spacing: Sequence[tuple[int, int, int]]) -> Shaped:
    """`spacing` gives each axis its first element's place, the step to the next, and its new length.

    What falls outside is cut off.
    """
    inside = None
    shape = tuple(length for _, _, length in spacing)
    for axis, (first, step, length) in enumerate(spacing):
        extent = source.shape[axis]
        if (first, step, length) == (0, 1, extent):
            continue
        places, between = np.divmod(np.arange(length) - first, step)
        source = take(source, axis, Shaped(integers.int32(places.clip(0, extent)), (length,)))
        hits = nodes.constant((between == 0) & (places >= 0) & (places < extent))
        mask = aligned(Shaped.of(hits, (length, *[1] * len(shape[axis + 1 :]))), shape).node
        inside = mask if inside is None else nodes.elementwise("LOGICAL_AND", inside, mask)
    return source if inside is None else Shaped(nodes.select(inside, source.node, fill), shape)


def concatenate(sources: Sequence[Shaped], axis: int) -> Shaped:
    others = [source.around(axis)[0] for source in sources[1:]]
    return sources[0].along(axis, lambda first, at: nodes.concatenate([first, *others], at))


def broadcast(source: Shaped, shape: Sequence[int]) -> Shaped:
    source = aligned(source, shape)
    return Shaped(nodes.broadcast(source.node, dims(shape)), tuple(shape))


def aligned(source: Shaped, shape: Sequence[int]) -> Shaped:
    """Ready to be broadcast to `shape` as a node: its merged axes are all as in `shape`, or all 1."""
    source = Shaped(source.node, (*[1] * (len(shape) - len(source.shape)), *source.shape))
    if source.node.shape[0] > 1:
        for axis in range(source.merged_axes):
            source = source.along(axis, partial(_stretch_one, shape[axis]))
    return source


def transpose(source: Shaped, order: Sequence[int]) -> Shaped:
    shape, node = [source.shape[axis] for axis in order], source.node
    if len(order) > 4:
        extents, order = _joined(source.shape, order)
        node = nodes.reshape(node, extents)
        if len(order) > 4:
            return Shaped.of(_axis_by_axis(node, extents, order), shape)
    lead = 4 - len(order)
    return Shaped.of(nodes.transpose(node, [*range(lead), *(lead + axis for axis in order)]), shape)


def take(source: Shaped, axis: int, indices: Shaped, shared: int = 0) -> Shaped:
    """GATHER. The source and the indices have their first `shared` axes in common."""
    shape, batch = source.shape, math.prod(source.shape[:shared])
    rows = (batch, math.prod(shape[shared:axis]), shape[axis], math.prod(shape[axis + 1 :]))
    picks = nodes.reshape(indices.node, (batch, 1, indices.node.size // batch, 1))
    taken = nodes.take(nodes.reshape(source.node, rows), picks)
    return Shaped.of(taken, (*shape[:axis], *indices.shape[shared:], *shape[axis + 1 :]))


def _crop_one(part: slice, node: Expr, axis: int) -> Expr:
    return nodes.crop(node, [part, *[slice(None)] * (3 - axis)])


def _pad_one(amounts: tuple[int, int], node: Expr, axis: int) -> Expr:
    return nodes.pad(node, [amounts, *[(0, 0)] * (3 - axis)])


def _stretch_one(extent: int, node: Expr, axis: int) -> Expr:
    return nodes.broadcast(node, dims((*node.shape[:axis], extent, *node.shape[axis + 1 :])))


def _joined(shape: Shape, order: Sequence[int]) -> tuple[list[int], list[int]]:
    """The same transposition without axes of length 1, and with neighbours that stay together as one axis."""
    long_axes = [axis for axis, extent in enumerate(shape) if extent > 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in order if shape[axis] > 1):
        if runs and long_axes.index(axis) == long_axes.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    in_source = sorted(runs)
    return [math.prod(shape[axis] for axis in run) for run in in_source], list(map(in_source.index, runs))


def _axis_by_axis(node: Expr, extents: Sequence[int], order: Sequence[int]) -> Expr:
    """Brings each axis in turn in front of those that are still to be placed."""
    left, placed = list(range(len(extents))), 1
    for axis in order:
        passed = math.prod(extents[other] for other in left[: left.index(axis)])
        four = (placed, passed, extents[axis], node.size // (placed * passed * extents[axis]))
        node = nodes.transpose(nodes.reshape(node, four), (0, 2, 1, 3))
        placed *= extents[axis]
        left.remove(axis)
    return node
