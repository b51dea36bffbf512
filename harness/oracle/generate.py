"""Seeded inputs that are valid for their type and for what the model does with them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Graph, Model, Op, Value
from ...lowlevel.model.graph import NUMERIC_TYPES, Array, Shape

Range: TypeAlias = tuple[float, float]
Style: TypeAlias = Literal["noise", "smooth", "shapes"]

DEFAULT_RANGE: Range = (-1.0, 1.0)
_SMALL_INTEGERS = (0, 16)
# Ops that hand their first operand's numbers on unchanged, so that an index stays an index.
_CARRIERS = frozenset(
    {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "TILE", "UNPACK"}
)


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


def _uses(graph: Graph, index: int) -> list[tuple[Op, int]]:
    """Each op that finally reads a value's numbers, with the operand's position."""
    uses, pending, seen = [], [index], {index}
    while pending:
        value = pending.pop()
        for op in (graph.ops[i] for i in graph.consumers.get(value, ())):
            if op.name in _CARRIERS and op.inputs[0] == value:
                pending += [output for output in op.outputs if output not in seen]
                seen.update(op.outputs)
            else:
                uses += [(op, operand) for operand, read in enumerate(op.inputs) if read == value]
    return uses


def _geometry(graph: Graph, index: int) -> Array | None:
    """The one valid content of an input that states a shape."""
    value = graph.values[index]
    for op, operand in _uses(graph, index):
        shape = graph.values[op.outputs[0]].shape if op.outputs else ()
        if (op.name, operand) in (("RESIZE_BILINEAR", 1), ("RESIZE_NEAREST_NEIGHBOR", 1)):
            shape = shape[1:3]
        elif (op.name, operand) not in (("RESHAPE", 1), ("BROADCAST_TO", 1), ("TRANSPOSE_CONV", 0)):
            continue
        if len(shape) == value.size:
            return np.array(shape, value.dtype).reshape(value.shape)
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
    if extents := [n for op, operand in uses if (n := _indexed_extent(graph, op, operand)) is not None]:
        return 0, max(min(*extents, limits.max + 1), 1)
    if any(op.name in ("DIV", "FLOOR_DIV", "FLOOR_MOD") and operand == 1 for op, operand in uses):
        return 1, _SMALL_INTEGERS[1]
    if value.quantization is not None or limits.bits == 8:
        return max(limits.min, -(2**15)), min(limits.max + 1, 2**15)
    return _SMALL_INTEGERS


def _indexed_extent(graph: Graph, op: Op, operand: int) -> int | None:
    """How many entries there are to choose from, if this operand is an index."""
    operands = [graph.values[index] for index in op.inputs]
    match op.name, operand:
        case "GATHER", 1 if operands[0].shape:
            return operands[0].shape[int(op.options.get("axis", 0)) % len(operands[0].shape)]
        case "GATHER_ND", 1 if operands[1].shape:
            return min(operands[0].shape[: operands[1].shape[-1]], default=1)
        case "EMBEDDING_LOOKUP", 0 if len(operands) > 1 and operands[1].shape:
            return operands[1].shape[0]
        case "ONE_HOT", 0 if len(operands) > 1 and operands[1].data is not None:
            return int(operands[1].data.flat[0])
        case "SCATTER_ND", 0 if operands[0].shape:
            return min(graph.values[op.outputs[0]].shape[: operands[0].shape[-1]], default=1)
        case ("SLICE", 1) | ("DYNAMIC_UPDATE_SLICE", 2):
            return 1
    return None
