"""Simulates an op on a large tensor a few rows at a time, so that only its results take their full size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...lowlevel.model.graph import Array, Value
from ...lowlevel.model.ops import Trait, Window
from ...lowlevel.model.ops.base import with_axis
from .cell import Cell
from .images import rows_read
from .numbers import has_steps_by_channel, is_exact
from .ops.products import is_dynamic_range
from .rule import Traced

# Elements of a result. A spread is estimated within a strip, as it would be in an image of that size.
LARGE, _STRIP = 1 << 22, 1 << 20
_WINDOWED = ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D")
_OVERLAP = 3  # rows, across which Winograd's transforms spread an error


@dataclass(frozen=True, eq=False)
class _Strip(Traced):
    """The op for some rows of its result. In a plan, it is the whole op."""

    whole: Traced | None = None
    own_window: Window | None = None

    @property
    def window(self) -> Window:
        assert self.own_window is not None
        return self.own_window

    def __hash__(self) -> int:
        return hash(self.whole)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.whole


def has_strips(node: Traced) -> bool:
    """Whether it is large, and each of its results needs only the operands' numbers around it."""
    rule, values = node.rule, [node.values[index] for index in (*node.operands, *node.op.outputs)]
    if node.output.size < LARGE or rule.jumps or rule.opaque or rule.leeway or any(map(is_exact, values)):
        return False
    if has_steps_by_channel(node.output):
        return False
    if node.definition.name in _WINDOWED:
        return not is_dynamic_range(node)  # its step comes from the whole image
    return bool(node.definition.traits & Trait.ELEMENTWISE) and len(node.op.outputs) == 1


def in_strips(node: Traced, operands: list[Cell], step: Callable[[Traced, list[Cell]], Cell]) -> Cell:
    """What `step` would give for the whole op."""
    shape, axis = node.output.shape, node.fact(_axis)
    whole = Cell(np.empty(shape, operands[0].truth.dtype), sure=True)
    for strip, cells, own, rows in _strips(node, operands, axis):
        _fill(whole, _along(axis, rows), _cut(step(strip, cells), _along(axis, own)))
    return whole


def _axis(node: Traced) -> int:
    return 1 if node.definition.name in _WINDOWED else int(np.argmax(node.output.shape[:-1] or [0]))


def _strips(
    node: Traced, operands: list[Cell], axis: int
) -> Iterator[tuple[Traced, list[Cell], slice, slice]]:
    """Each with its operands, the rows of its result that count, and where those go."""
    shape, is_windowed = node.output.shape, node.definition.name in _WINDOWED
    extra, height = _OVERLAP * (node.op.name == "CONV_2D"), shape[axis]
    count = max(min(node.output.size // _STRIP, height // (8 * extra or 1)), 1)
    for first, end in ((height * n // count, height * (n + 1) // count) for n in range(count)):
        rows = read = slice(max(first - extra, 0), min(end + extra, height))
        window, values, cells = None, list(node.values), list(operands)
        if is_windowed:
            read, window = rows_read(node.window, rows.start, rows.stop)
        for position, index in enumerate(node.operands[:1] if is_windowed else node.operands):
            own_axis = axis - len(shape) + node.values[index].rank
            if is_windowed or (own_axis >= 0 and node.values[index].shape[own_axis] > 1):
                cells[position] = _cut(operands[position], _along(own_axis, read))
                values[index] = _shaped(node.values[index], own_axis, cells[position].truth.shape[own_axis])
        values[node.op.outputs[0]] = _shaped(node.output, axis, rows.stop - rows.start)
        strip = _Strip(node.definition, node.op, values, node.rule, node.origin, node, window)
        yield strip, cells, slice(first - rows.start, end - rows.start), slice(first, end)


def _shaped(value: Value, axis: int, extent: int) -> Value:
    return replace(value, shape=with_axis(value.shape, axis, extent))


def _along(axis: int, rows: slice) -> tuple[slice, ...]:
    return *[slice(None)] * axis, rows


def _cut(cell: Cell, place: tuple[slice, ...]) -> Cell:
    """Arrays that are one and the same stay so."""
    views: dict[int, Array] = {}

    def cut(x: Array) -> Array:
        return views.setdefault(id(x), x[place])

    return replace(
        cell,
        truth=cut(cell.truth),
        noisy=list(map(cut, cell.noisy)),
        stack=None,
        biased=None if cell.biased is None else cut(cell.biased),
        bounds=cell.bounds and (cut(cell.bounds[0]), cut(cell.bounds[1])),
        spoiled=None if cell.spoiled is None else cut(cell.spoiled),
    )


def _fill(whole: Cell, place: tuple[slice, ...], part: Cell) -> None:
    """A strip that lacks noisy runs or bounds, where another has them, holds its truth in them."""

    def begun(like: Array) -> Array:
        array, before = np.empty(whole.truth.shape, like.dtype), (*place[:-1], slice(place[-1].start))
        array[before] = whole.truth[before]
        return array

    whole.truth[place] = part.truth
    whole.noisy = whole.noisy or list(map(begun, part.noisy))
    for number, run in enumerate(whole.noisy):
        run[place] = part.copy(number)
    if whole.biased is None and part.biased is not None:
        whole.biased = begun(part.biased)
    if whole.biased is not None:
        whole.biased[place] = part.truth if part.biased is None else part.biased
    if whole.bounds is None and part.bounds is not None:
        whole.bounds = begun(part.bounds[0]), begun(part.bounds[1])
    for end, own in zip(whole.bounds or (), part.interval, strict=False):
        end[place] = own
    if part.spoiled is not None and part.overflow is not None and part.spoiled.any():
        beyond = np.zeros(whole.truth.shape, bool)
        beyond[place] = part.spoiled
        whole.spoil(beyond, part.overflow)
    whole.sure, whole.at_pole = whole.sure and part.sure, whole.at_pole or part.at_pole
    whole.simulated, whole.gated, whole.tipped = part.simulated, part.gated, part.tipped
    whole.open_share = part.open_share
