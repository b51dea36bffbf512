"""Large weights that are multiplied a few rows at a time, so that they are never unpacked as a whole.

A strip of rows stays in the processor's cache between being unpacked and being used. That is also what makes
a language model's products about as quick as reading its file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from ...lowlevel.model import Value
from ...lowlevel.model.constants import real_numbers
from ...lowlevel.model.graph import NARROW_BITS, Array, Quantization, Shape
from .numbers import step_of

_FEWEST_WEIGHTS = 1 << 16
_STRIP_BYTES = 1 << 19
_FEW_ROWS = 4  # of data
_MOST_STRIP_ROWS = 512  # however many rows of data there are to make a higher strip pay
_LARGEST_WEIGHT = 1000.0  # far below the end of fp16, so that no weight overflows
_FLOATS = ("float32", "float16", "bfloat16")
_row_sums: WeakKeyDictionary[Value, dict[object, Array]] = WeakKeyDictionary()  # a piece has its model's


@dataclass(frozen=True, eq=False)
class Matrix:
    """The real numbers of a constant of rank 2, after `change`, which takes float32, and perhaps squared."""

    stored: Value
    change: Callable[[Array], Array] | None = None
    is_squared: bool = False
    ndim = 2

    @classmethod
    def of(cls, value: Value) -> Matrix | None:
        """None unless it `is_read_in_strips`, and fp16 surely holds its numbers."""
        if not is_read_in_strips(value):
            return None
        matrix = cls(value)
        strips = matrix._strips(1, np.float32)
        peak = step_of(value) * 2 ** _bits(value) or np.max([np.abs(strip).max() for _, strip in strips])
        return matrix if peak < _LARGEST_WEIGHT else None

    @property
    def shape(self) -> Shape:
        return self.stored.shape

    @cached_property
    def squared(self) -> Matrix:
        return replace(self, is_squared=True)

    @property
    def row_sums(self) -> Array:
        known = _row_sums.setdefault(self.stored, {})
        if (key := (self.change, self.is_squared)) not in known:
            known[key] = self.times(np.ones((1, self.shape[1]))).reshape(-1)
        return known[key]

    def times(self, x: Array) -> Array:
        """x @ self.T, in the type of `x`."""
        if len(x) <= _FEW_ROWS:  # one at a time, since BLAS would first lay the strip out again
            columns, by_row = (
                np.ascontiguousarray(x)[..., None],
                np.empty((len(x), self.shape[0], 1), x.dtype),
            )
            for rows, strip in self._strips(len(x), x.dtype):
                np.matmul(strip, columns, out=by_row[:, rows])
            product = by_row[..., 0].T
        else:
            columns, product = np.ascontiguousarray(x.T), np.empty((self.shape[0], len(x)), x.dtype)
            for rows, strip in self._strips(len(x), x.dtype):
                np.dot(strip, columns, out=product[rows])
        if self._scales is None:
            return np.ascontiguousarray(product.T)
        scales = np.square(self._scales) if self.is_squared else self._scales
        return np.multiply(product.T, scales, out=np.empty(product.T.shape, x.dtype), casting="unsafe")

    def rows(self, indices: Array) -> Array:
        """In float32. An index out of range takes the nearest row."""
        assert self.change is None
        return _real_rows(self.stored, np.clip(indices.ravel(), 0, self.shape[0] - 1))

    @cached_property
    def _scales(self) -> Array | None:
        """Of each row, where the stored integers can be multiplied as they are."""
        grid = self.stored.quantization
        if grid is None or self.stored.blocks or self.change or "int" not in self.stored.dtype:
            return None
        scales, zeros = grid.aligned(1)
        return None if zeros.any() else scales

    def _strips(self, uses: int, dtype: DTypeLike) -> Iterator[tuple[slice, Array]]:
        """Without `_scales`. `uses` is how often each weight will be read. One strip overwrites the last."""
        (count, width), stored = self.shape, self.stored
        height = max(_STRIP_BYTES // (width * np.dtype(dtype).itemsize), min(uses, _MOST_STRIP_ROWS), 4)
        room = np.empty((height, width), dtype)
        if self._scales is not None:
            stored = replace(stored, quantization=None)
        is_plain = stored.dtype not in NARROW_BITS and not step_of(stored)
        for start in range(0, count, height):
            rows = slice(start, min(start + height, count))
            numbers = stored.data[rows] if is_plain else _real_rows(stored, rows)  # type: ignore[index]
            if self.change is not None:
                numbers = self.change(np.asarray(numbers, np.float32))
            strip = room[: len(numbers)]
            if numbers.dtype == dtype and not self.is_squared:
                strip = numbers
            else:
                np.copyto(strip, numbers, "unsafe")
            yield rows, np.square(strip, out=strip) if self.is_squared else strip


def is_read_in_strips(value: Value) -> bool:
    """Whether it is a large constant matrix of real numbers, in which each row can be unpacked on its own."""
    grid, blocks = value.quantization, value.blocks
    if value.data is None or value.rank != 2 or value.size < _FEWEST_WEIGHTS or value.sparsity is not None:
        return False
    if not (step_of(value) or value.dtype in _FLOATS) or value.shape[1] * _bits(value) % 8:
        return False
    if blocks is None:
        return grid is None or len(grid.scale) == 1 or not grid.axis
    count = value.shape[0] * -(-value.shape[1] // max(blocks.size, 1))
    tables = [table for table in (blocks.scales, blocks.zero_points) if table is not None]
    return not blocks.shape and blocks.axes is None and all(_is_plain(table, count) for table in tables)


def _bits(value: Value) -> int:
    return NARROW_BITS.get(value.dtype) or 8 * np.dtype(value.dtype).itemsize


def _is_plain(table: Value, count: int) -> bool:
    """Whether a table has one whole number of bytes for each block."""
    return (
        table.data is not None
        and table.size == count
        and not table.quantization
        and (NARROW_BITS.get(table.dtype, 8) % 8 == 0)
    )


def _real_rows(value: Value, rows: slice | Array) -> Array:
    def part(whole: Value) -> Value:
        assert whole.data is not None
        width = whole.size // value.shape[0]
        data = whole.data if whole.dtype not in NARROW_BITS else whole.data[: whole.nbytes]
        data = data.reshape(value.shape[0], -1)[rows]
        return replace(whole, shape=(len(data), width), data=data)

    cut, grid, blocks = part(value), value.quantization, value.blocks
    if blocks is not None:
        zeros = None if blocks.zero_points is None else part(blocks.zero_points)
        cut = replace(cut, blocks=replace(blocks, scales=part(blocks.scales), zero_points=zeros))
    elif grid is not None and len(grid.scale) > 1:
        scales, zeros_by_row = (tuple(column[rows].tolist()) for column in grid.aligned(1))
        cut = replace(cut, quantization=Quantization(scales, zeros_by_row))
    numbers = real_numbers(cut)
    assert numbers is not None
    return numbers


def squares(x: Array, dtype: DTypeLike | None = None) -> Array:
    """Of an operand, which may be a `Matrix` in place of an array."""
    return as_operand(x.squared) if isinstance(x, Matrix) else np.square(x, dtype=dtype)


def as_operand(matrix: Matrix) -> Array:
    """For the rules that say that they take one."""
    return cast(Array, matrix)
