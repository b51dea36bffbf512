"""The editor with which a rule writes the ops that take the place of one."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import GraphEditor, Quantization, Value
from ...lowlevel.model.constants import real_numbers
from ...lowlevel.model.edit import Node
from ...lowlevel.model.graph import NUMERIC_TYPES, Array, Shape
from ...lowlevel.model.ops.base import with_axis
from .scope import Scope

_Change = TypeVar("_Change")
GPU_RANK = 4  # batch, height, width and channels


class Declined(UnsupportedError):
    """A rule doesn't apply to this op. The message says why."""


class Patch(GraphEditor):
    """The helpers add no op where none is needed, and work on a constant's numbers directly."""

    def __init__(self, node: Node, scope: Scope) -> None:
        super().__init__()
        self.node, self.scope, self.site = node, scope, node.site

    @property
    def result(self) -> Value:
        """The first one of the op that is replaced."""
        return self.node.outputs[0]

    def option(self, key: str) -> Any:
        return self.site.option(key)

    def require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise Declined(otherwise)

    def numbers(self, value: Value) -> Array:
        """The real numbers of a constant."""
        numbers = real_numbers(self.scope.stored(value))
        if numbers is None:
            raise Declined("an operand is computed at run time")
        return numbers

    def again(self, *operands: Any, **options: Any) -> Value:
        """The same op on other operands, with these options changed."""
        return self.all_again(*operands, **options)[0]

    def all_again(self, *operands: Any, **options: Any) -> list[Value]:
        options, like = {**self.node.op.options, **options}, self.result
        return self.results(
            self.node.name, *operands, dtype=like.dtype, quantization=like.quantization, **options
        )

    def activated(self, x: Value) -> Value:
        """With the op's fused activation, each of which is also an op of that name."""
        return x if self.node.op.activation == "NONE" else self.op(self.node.op.activation, x)

    def filled(self, shape: Sequence[int], real: Array | float, like: Value) -> Value:
        """A constant of the type and the steps of `like`."""
        numbers, grid = np.broadcast_to(real, shape), like.quantization
        return self.constant(
            numbers if grid is None else grid.quantize(numbers, like.dtype), like.dtype, grid
        )

    def rearranged(self, x: Value, move: Callable[[Array], Array]) -> Value:
        """A constant whose elements are moved, with their scales."""
        grid, chain = x.quantization, self.scope.unpackers(x)
        if len(chain) == 1 and chain[0].name == "DEQUANTIZE" and _is_plain(stored := self.scope.stored(x)):
            y = self.op("DEQUANTIZE", self.rearranged(stored, move))  # so that the file doesn't grow
            self.scope.note(self.nodes[-1:])
            return y
        if x.data is None or not _is_plain(x):
            self.require(x.dtype == "float32", "its constant is packed")
            return self.constant(move(self.numbers(x)), x.dtype)
        if grid is not None and len(grid.scale) > 1:
            channels = np.arange(len(grid.scale)).reshape(grid.aligned(x.rank)[0].shape)
            grid = _moved_scales(grid, move(np.broadcast_to(channels, x.shape)))
        return self.constant(np.array(move(x.data), order="C"), x.dtype, grid)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if self.scope.is_constant(x):
            return x if tuple(shape) == x.shape else self.rearranged(x, lambda data: data.reshape(shape))
        x = next((n.operands[0] for n in self.nodes[-8:] if n.name == "RESHAPE" and x in n.outputs), x)
        if tuple(shape) == x.shape:
            return x
        y = self.op("RESHAPE", x, self.constant(shape, "int32"))
        if -1 in shape:
            self.nodes.pop()
            return self.reshape(x, y.shape)
        return y

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if self.scope.is_constant(x):
            return self.rearranged(x, lambda data: data.transpose(order))
        moving = [axis for axis in order if x.shape[axis] > 1]
        if moving == sorted(moving):
            return self.reshape(x, [x.shape[axis] for axis in order])
        return self.op("TRANSPOSE", x, list(order))

    def slice(self, x: Value, ranges: Mapping[int, range]) -> Value:
        """`ranges` are by axis, and rise."""
        parts = [ranges.get(axis, ranges.get(axis - x.rank, range(n))) for axis, n in enumerate(x.shape)]
        if tuple(map(len, parts)) == x.shape:
            return x
        begins, ends = [part[0] for part in parts], [part[-1] + 1 for part in parts]
        steps = [part.step if len(part) > 1 else 1 for part in parts]
        if self.scope.is_constant(x):
            return self.rearranged(x, lambda data: data[tuple(map(slice, begins, ends, steps))])
        if max(steps) == 1:
            return self.op("SLICE", x, begins, list(map(len, parts)))
        return self.op("STRIDED_SLICE", x, begins, ends, steps)

    def entry(self, x: Value, axis: int, index: int) -> Value:
        """The axis stays, with a length of 1."""
        return self.slice(x, {axis: range(index, index + 1)})

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.op("CONCATENATION", *parts, axis=axis % parts[0].rank)

    def pad(self, x: Value, amounts: Mapping[int, Sequence[int]]) -> Value:
        """With zeros. `amounts` has (before, after) by axis."""
        table = [list(amounts.get(axis, (0, 0))) for axis in range(x.rank)]
        return self.op("PAD", x, table) if np.any(table) else x

    def take(self, x: Value, axis: int, indices: Array) -> Value:
        if np.array_equal(indices, np.arange(x.shape[axis])):
            return x
        if self.scope.is_constant(x):
            return self.rearranged(x, lambda data: data.take(indices, axis))
        return self.op("GATHER", x, self.constant(indices, "int32"), axis=axis)

    def broadcast(self, x: Value, shape: Shape) -> Value:
        if self.scope.is_constant(x):
            return x if shape == x.shape else self.rearranged(x, lambda data: np.broadcast_to(data, shape))
        x = self.reshape(x, at_rank(x.shape, len(shape)))
        return x if x.shape == shape else self.op("TILE", x, np.floor_divide(shape, x.shape))

    def cast(self, x: Value, dtype: str, lossless: bool = False) -> Value:
        """A `lossless` one vanishes where its result is cast back."""
        if x.dtype == dtype:
            return x
        if self.scope.is_constant(x):
            return self.constant(self.numbers(x), dtype)
        y = self.op("CAST", x, dtype=dtype)
        if lossless:
            self.scope.undone.add(self.nodes[-1].op)
        return y

    def real(self, x: Value) -> Value:
        """A quantized tensor as floats."""
        if not is_quantized(x):
            return x
        return self.op("DEQUANTIZE", x) if x.data is None else self.constant(self.numbers(x))

    def stored_like(self, x: Value, like: Value) -> Value:
        if not is_quantized(like):
            return x
        return self.op("QUANTIZE", x, dtype=like.dtype, quantization=like.quantization)

    def clamp(self, x: Value, low: float, high: float) -> Value:
        return self.op("MINIMUM", self.op("MAXIMUM", x, low), high)

    def copy(self, x: Value) -> Value:
        """Another tensor with the same numbers. Delegates drop a RESHAPE or a factor of 1."""
        if self.scope.is_constant(x):
            return self.rearranged(x, np.copy)
        if is_quantized(x):
            return self.stored_like(self.copy(self.real(x)), x)
        name = "LOGICAL_NOT" if x.dtype == "bool" else "NEG"
        return self.op(name, self.op(name, x))

    def on_axes(
        self, x: Value, changes: Mapping[int, _Change], apply: Callable[[Value, dict[int, _Change]], Value]
    ) -> Value:
        """Does something along each of some axes, on views of rank 4 with a batch of 1."""
        if not changes:
            return x
        groups = grouped(x.shape, [axis if axis in changes else None for axis in range(x.rank)])
        if len(groups) >= GPU_RANK:
            *first, last = changes.items()
            return self.on_axes(self.on_axes(x, dict(first), apply), dict([last]), apply)
        places = {axis: place_of(axis, groups) for axis in changes}
        y = apply(self.reshape(x, merged(x.shape, groups)), {places[axis]: changes[axis] for axis in changes})
        shape = x.shape
        for axis, place in places.items():
            shape = with_axis(shape, axis, y.shape[place])
        return self.reshape(y, shape)


def _is_plain(constant: Value) -> bool:
    return constant.dtype in NUMERIC_TYPES and constant.sparsity is None and constant.blocks is None


def is_quantized(value: Value) -> bool:
    return "int" in value.dtype and (value.quantization is not None or value.blocks is not None)


def at_rank(shape: Shape, rank: int) -> Shape:
    return (*[1] * (rank - len(shape)), *shape)


def grouped(shape: Shape, roles: Sequence[Hashable], most: int = GPU_RANK - 1) -> list[list[int]]:
    """Merges neighbouring axes with the same role until `most` are left, or no more can be.

    An axis of length 1 without a role goes with any. Channels are merged last, since that moves data.
    """
    groups = [
        ([axis], role, n == 1 and role is None)
        for axis, (n, role) in enumerate(zip(shape, roles, strict=True))
    ]
    while len(groups) > most:
        pairs = list(enumerate(pairwise(groups)))
        free = [at for at, (a, b) in pairs if a[2] or b[2]]
        alike = [at for at, (a, b) in pairs if a[1] == b[1]]
        if not free and not alike:
            break
        at = (free or alike)[0]
        a, b = groups[at : at + 2]
        groups[at : at + 2] = [(a[0] + b[0], b[1] if a[2] else a[1], a[2] and b[2])]
    return [axes for axes, _, _ in groups]


def merged(shape: Shape, groups: Sequence[Sequence[int]]) -> Shape:
    return at_rank(tuple(math.prod(shape[axis] for axis in group) for group in groups), GPU_RANK)


def place_of(axis: int, groups: Sequence[Sequence[int]]) -> int:
    """Where an axis is in the merged shape."""
    return max(GPU_RANK - len(groups), 0) + next(at for at, group in enumerate(groups) if axis in group)


def _moved_scales(grid: Quantization, channels: Array) -> Quantization:
    """`channels` has the old channel of each element."""
    varying = [axis for axis in range(channels.ndim) if np.ptp(channels, axis).any()]
    if len(varying) > 1:
        raise Declined("its scales would no longer run along one axis")
    axis = varying[0] if varying else 0
    line = np.moveaxis(channels, axis, 0).reshape(channels.shape[axis], -1)[: None if varying else 1, 0]
    scales, zeros = (tuple(np.take(table, line).tolist()) for table in (grid.scale, grid.zero_point))
    return replace(grid, scale=scales, zero_point=zeros, axis=axis)
