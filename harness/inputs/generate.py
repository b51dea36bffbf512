"""Seeded inputs that are valid for their type and for what the model does with them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model, Value, ops
from ...lowlevel.model.graph import NUMERIC_TYPES, Array, Shape
from .metadata import stated
from .uses import Uses

Range: TypeAlias = tuple[float, float]
Style: TypeAlias = Literal["noise", "smooth", "shapes"]

DEFAULT_RANGE: Range = (-1.0, 1.0)
_POSITIVE_RANGE: Range = (0.1, 2.0)
_SMALL_INTEGERS = (0, 16)


@dataclass(frozen=True)
class Recipe:
    """All that is needed to make one sample again."""

    seed: int
    number: int
    style: Style = "noise"
    range: Range | None = None  # for the float inputs that the user gave no range
    step: int = 0  # within a sequence
    strays: bool = False  # whether floats may leave the domain of a root, to show what a backend does there

    def rng(self, position: int) -> np.random.Generator:
        key = [self.seed % 2**64, self.number, position]
        return np.random.default_rng([*key, self.step] if self.step else key)

    def __str__(self) -> str:
        where = "the usual range" if self.range is None else "[{:g}, {:g})".format(*self.range)
        return f"{self.style} in {where}"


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
    uses = Uses(model, position)
    if span is None and (geometry := uses.geometry()) is not None:
        return geometry
    if span is None and uses.is_mask():
        # Padding hides the last positions, so every third sample has none.
        return np.ones(value.shape, dtype) if recipe.number % 3 == 2 else _mask(value, rng)
    if dtype.kind == "b":
        return np.asarray(unit < uses.share_of_true())
    if dtype.kind in "fc":
        positive = not recipe.strays and (uses.needs_positive() or uses.divides())
        low, high = span or recipe.range or _usual_range(model, position, positive, recipe.strays)
        if max(-low, high) > float(np.finfo(dtype).max):
            raise UsageError(f"the range of input {value.name!r} doesn't fit {dtype}")
        real = low + unit * (high - low)
        if dtype.kind == "c":
            return np.asarray(real + 1j * rng.uniform(low, high, value.shape), dtype)
        # Rounding to the input's type must not reach the open end.
        return np.asarray(np.minimum(real, np.nextafter(dtype.type(high), dtype.type(low))), dtype)
    if value.quantization is not None and span is not None:
        return value.quantization.quantize(np.asarray(span[0] + unit * (span[1] - span[0])), value.dtype)
    first, stop = _integer_range(uses, span)
    numbers = np.asarray(first + np.floor(unit * (stop - first)), dtype)
    if span is None and any(
        ops.has(use.site.op, ops.Trait.SORTED_INDEX) and use.position for use in uses.all
    ):
        return np.sort(numbers, axis=None).reshape(value.shape)
    return numbers


def _usual_range(model: Model, position: int, positive: bool, strays: bool) -> Range:
    said = stated(model, position)
    if said.range is None or (positive and said.range[1] <= 0):
        return _POSITIVE_RANGE if positive else DEFAULT_RANGE
    low, high = said.range
    if strays and said.quantized_range is not None:  # a QUANTIZE must also clip
        return low - (high - low) / 10, high + (high - low) / 10
    return max(low, high / 20) if positive else low, high


def vary(model: Model, position: int, given: Array, recipe: Recipe) -> Array:
    """Another input like the user's: shifted, and a little fainter unless it holds plain integers."""
    uses, rng = Uses(model, position), recipe.rng(position)
    if not given.size or any(use.role in (ops.Role.GEOMETRY, ops.Role.SIZE) for use in uses.all):
        return given
    if uses.is_mask() and np.isin(given, (0, 1)).all():
        return _mask(model.inputs[position], rng)
    # Channels differ in meaning, so they stay in place where there is another axis to move along.
    axes = [axis for axis, n in enumerate(given.shape) if n > 1]
    axes = axes[:-1] or axes
    shifts = [int(rng.integers(1, given.shape[axis])) for axis in axes]
    moved = np.roll(given, shifts, axes) if axes else given
    if (extents := uses.extents()) is not None and np.ndim(extents) and np.any(moved >= extents):
        return generate_one(model, position, recipe)  # each of its columns indexes another axis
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
            down, across = (rows - y) / height, (columns - x) / width
            box = [slice(*np.searchsorted(offsets, (-1, 1))) for offsets in (down, across)]
            inside = np.hypot(down[box[0], None], across[box[1]]) < 1
            colour = 0.6 * rng.random() + 0.4 * rng.random(shape[-1])
            shaded = 0.8 * colour + 0.2 * _smooth(shape, rng, box)
            np.copyto(picture[..., box[0], box[1], :], shaded, where=inside[..., None])
    # Some grain stays, or a kernel that reads the neighbouring pixel would go unnoticed.
    picture *= 0.96
    grain *= 0.04
    return np.asarray(np.add(picture, grain, out=grain))


def _smooth(shape: Shape, rng: np.random.Generator, box: Sequence[slice] = (slice(None),) * 2) -> Array:
    """These rows and columns of a coarse random grid, interpolated. Channels are alike, as in a photo."""
    *batch, height, width, channels = shape
    knots = int(rng.integers(3, 9))
    grid = 0.7 * rng.random((*batch, knots, knots, 1)) + 0.3 * rng.random((*batch, knots, knots, channels))
    down, across = (
        np.maximum(1 - np.abs(np.linspace(0, knots - 1, n)[part, None] - np.arange(knots)), 0)
        for n, part in zip((height, width), box, strict=True)
    )
    return np.asarray(across @ np.einsum("hi,...ijc->...hjc", down, grid))


def _mask(value: Value, rng: np.random.Generator) -> Array:
    """Ones, and then some padding at the end of each row."""
    length = value.shape[-1]
    if length == 1:
        return np.asarray(rng.random(value.shape) < 0.5, value.dtype)
    real = rng.integers((length + 1) // 2, max(length, 1), (*value.shape[:-1], 1))
    return np.asarray(np.arange(length) < real, value.dtype)


def _integer_range(uses: Uses, span: Range | None) -> tuple[int, Array | int]:
    """The first number, and the one past the last."""
    value = uses.value
    limits = np.iinfo(value.dtype)
    if span is not None:
        first = math.ceil(span[0])
        stop = max(math.ceil(span[1]), first + 1)
        if first < limits.min or stop > limits.max + 1:
            raise UsageError(f"the range of input {value.name!r} doesn't fit {value.dtype}")
        return first, stop
    if (extents := uses.extents()) is not None:
        return 0, np.minimum(extents, limits.max + 1.0)
    first, stop = max(limits.min, -(2**15)), min(limits.max + 1, 2**15)
    if value.quantization is not None:
        positive = uses.needs_positive() or uses.divides()
        return min(max(value.quantization.zero_point) + 1, stop - 1) if positive else first, stop
    if any(use.role is ops.Role.GEOMETRY for use in uses.all):
        return 0, 1  # zero is a valid axis, start and padding
    if uses.divides():
        return 1, _SMALL_INTEGERS[1]
    return (first, stop) if limits.bits == 8 else _SMALL_INTEGERS
