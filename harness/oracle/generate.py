"""Seeded inputs that are valid for their type and for what the model does with them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Graph, Model, Value, ops
from ...lowlevel.model.graph import NUMERIC_TYPES, Array, Shape

Range: TypeAlias = tuple[float, float]
Style: TypeAlias = Literal["noise", "smooth", "shapes"]

DEFAULT_RANGE: Range = (-1.0, 1.0)
_SMALL_INTEGERS = (0, 16)


@dataclass(frozen=True)
class Recipe:
    """All that is needed to make one sample again."""

    seed: int
    number: int
    style: Style = "noise"
    range: Range | None = None  # for the float inputs that the user gave no range

    def rng(self, position: int) -> np.random.Generator:
        return np.random.default_rng([self.seed % 2**64, self.number, position])

    def __str__(self) -> str:
        low, high = self.range or DEFAULT_RANGE
        return f"{self.style} in [{low:g}, {high:g})"


def generate(model: Model, recipe: Recipe, ranges: Mapping[int, Range] | None = None) -> list[Array]:
    """One array per input. `ranges` holds [low, high) by position, in real units for a quantized input."""
    return [generate_one(model, i, recipe, (ranges or {}).get(i)) for i in range(len(model.inputs))]


def generate_one(model: Model, position: int, recipe: Recipe, span: Range | None = None) -> Array:
    value, rng = model.inputs[position], recipe.rng(position)
    if value.dtype not in NUMERIC_TYPES:
        raise UsageError(f"input {value.name!r} is a {value.dtype} tensor; only numeric inputs are handled")
    dtype = np.dtype(value.dtype)
    if span is not None and not (math.isfinite(span[1] - span[0]) and span[0] <= span[1]):
        raise UsageError(f"the range of input {value.name!r} must be finite, with the lower end first")
    unit = _pattern(value.shape, recipe.style, rng)
    if dtype.kind == "b":
        return np.asarray(unit < 0.5)
    if dtype.kind in "fc":
        low, high = span or recipe.range or DEFAULT_RANGE
        if max(-low, high) > float(np.finfo(dtype).max):
            raise UsageError(f"the range of input {value.name!r} doesn't fit {dtype}")
        real = low + unit * (high - low)
        if dtype.kind == "c":
            return np.asarray(real + 1j * rng.uniform(low, high, value.shape), dtype)
        # Rounding to the input's type must not reach the open end.
        return np.asarray(np.minimum(real, np.nextafter(dtype.type(high), dtype.type(low))), dtype)
    if value.quantization is not None and span is not None:
        return value.quantization.quantize(np.asarray(span[0] + unit * (span[1] - span[0])), value.dtype)
    if span is None and (fixed := _geometry(model.graph, model.graph.inputs[position])) is not None:
        return fixed
    first, stop = _integer_range(model.graph, model.graph.inputs[position], span)
    return np.asarray(first + np.floor(unit * (stop - first)), dtype)


def vary(model: Model, position: int, given: Array, recipe: Recipe) -> Array:
    """Another input like the user's: shifted, and a little fainter unless it holds plain integers."""
    index, rng = model.graph.inputs[position], recipe.rng(position)
    if not given.size or _geometry(model.graph, index) is not None:
        return given
    # Channels differ in meaning, so they stay in place where there is another axis to move along.
    axes = [axis for axis, n in enumerate(given.shape) if n > 1]
    axes = axes[:-1] or axes
    shifts = [int(rng.integers(1, given.shape[axis])) for axis in axes]
    moved = np.roll(given, shifts, axes) if axes else given
    # The same numbers in another order would have the same mean and maximum.
    gain, quantization = rng.uniform(0.6, 0.9), model.inputs[position].quantization
    if given.dtype.kind == "f":
        moved = np.asarray(moved * gain, given.dtype)
    elif quantization is not None and given.dtype.kind in "iu":
        moved = quantization.quantize(np.asarray(quantization.dequantize(moved) * gain), given.dtype.name)
    elif given.size == 1 and len(model.inputs) > 1:
        return given  # a count or an axis, for which few other values are valid
    return generate_one(model, position, recipe) if np.array_equal(moved, given) else moved


def is_image(value: Value) -> bool:
    return len(value.shape) == 4 and min(value.shape[1:3]) >= 16 and value.shape[3] in (1, 3, 4)


def _pattern(shape: Shape, style: Style, rng: np.random.Generator) -> Array:
    """Numbers in [0, 1)."""
    grain = np.asarray(rng.random(shape))
    if style == "noise" or len(shape) < 3 or not grain.size:
        return grain
    picture = _smooth(shape, rng)
    if style == "shapes":
        rows, columns = (np.linspace(0, 1, n) for n in shape[-3:-1])
        for _ in range(6):
            (y, x), (height, width) = rng.uniform(0.2, 0.9, 2), rng.uniform(0.1, 0.4, 2)
            inside = np.hypot((rows[:, None] - y) / height, (columns - x) / width) < 1
            colour = 0.6 * rng.random() + 0.4 * rng.random(shape[-1])
            picture = np.where(inside[..., None], 0.8 * colour + 0.2 * _smooth(shape, rng), picture)
    # Some grain stays, or a kernel that reads the neighbouring pixel would go unnoticed.
    return np.asarray(0.96 * picture + 0.04 * grain)


def _smooth(shape: Shape, rng: np.random.Generator) -> Array:
    """A coarse random grid, interpolated. Channels are alike, as in a photograph."""
    *batch, height, width, channels = shape
    knots = int(rng.integers(3, 9))
    grid = 0.7 * rng.random((*batch, knots, knots, 1)) + 0.3 * rng.random((*batch, knots, knots, channels))
    down, across = (
        np.maximum(1 - np.abs(np.linspace(0, knots - 1, n)[:, None] - np.arange(knots)), 0)
        for n in (height, width)
    )
    return np.asarray(across @ np.einsum("hi,...ijc->...hjc", down, grid))


def _uses(graph: Graph, index: int) -> list[tuple[ops.Site, int, ops.Role]]:
    """Each op that finally reads a value's numbers, with the operand's position and role."""
    uses, pending, seen = [], [index], {index}
    while pending:
        value = pending.pop()
        for op in (graph.ops[i] for i in graph.consumers.get(value, ())):
            site = ops.site(graph.values, op)
            for position, (read, role) in enumerate(site.definition.operands(op)):
                if read != value:
                    continue
                if role is ops.Role.DATA and ops.has(op, ops.Trait.MOVES | ops.Trait.KEEPS_ORDER):
                    pending += [output for output in op.outputs if output not in seen]
                    seen.update(op.outputs)
                else:
                    uses.append((site, position, role))
    return uses


def _geometry(graph: Graph, index: int) -> Array | None:
    """The one valid content of an input that states a shape."""
    value = graph.values[index]
    for site, _, role in _uses(graph, index):
        if role is ops.Role.SIZE and site.op.outputs:
            size = site.definition.size_from(site.output.shape)
            if len(size) == value.size:
                return np.array(size, value.dtype).reshape(value.shape)
    return None


def _integer_range(graph: Graph, index: int, span: Range | None) -> tuple[int, int]:
    value = graph.values[index]
    limits = np.iinfo(value.dtype)
    if span is not None:
        first = math.ceil(span[0])
        stop = max(math.ceil(span[1]), first + 1)
        if first < limits.min or stop > limits.max + 1:
            raise UsageError(f"the range of input {value.name!r} doesn't fit {value.dtype}")
        return first, stop
    uses = _uses(graph, index)
    if extents := [n for site, _, role in uses for n in _extents(site, role)]:
        return 0, max(min(*extents, limits.max + 1), 1)
    if any(ops.has(site.op, ops.Trait.DIVIDES) and operand == 1 for site, operand, _ in uses):
        return 1, _SMALL_INTEGERS[1]
    if value.quantization is not None or limits.bits == 8:
        return max(limits.min, -(2**15)), min(limits.max + 1, 2**15)
    return _SMALL_INTEGERS


def _extents(site: ops.Site, role: ops.Role) -> Shape:
    """How many entries there are to choose from, if the operand is an index."""
    if role is ops.Role.GEOMETRY:  # zero is a valid axis, start and padding
        return (1,)
    if role is ops.Role.INDEX and site.definition.extents:
        with contextlib.suppress(ops.OperandError, ops.UnknownShapeError):
            return site.definition.extents(site)
    return ()
