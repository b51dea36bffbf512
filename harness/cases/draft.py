"""A graph under construction, with seeded choices and the range of each tensor's numbers."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from flatbuffers import flexbuffers

from ...lowlevel.model import Graph, GraphBuilder, Quantization, Value
from ...lowlevel.model.graph import Array, Shape
from ..inputs.generate import DEFAULT_RANGE, Range
from ..reference.evaluator import Evaluator
from .number_types import FLOAT, NumberType

_Choice = TypeVar("_Choice")

POSITIVE: Range = (0.25, 2.0)
# Past the bends of the activations, RELU6's among them.
WIDE: Range = (-8.0, 8.0)
# Around the slice of four channels that GPU kernels work in.
_CHANNELS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 17, 35)
_SAMPLES = 6


class Unfit(Exception):
    """A generator can't use the tensor that it was given."""


@dataclass(frozen=True)
class Wire:
    """A handle to one value of a draft."""

    index: int
    shape: Shape
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def need(condition: object) -> None:
    """For a generator to turn down a tensor."""
    if not condition:
        raise Unfit


class Draft:
    """Holds real numbers, plain integers or booleans. A quantized case is a draft, quantized afterwards."""

    def __init__(self, seed: int | Sequence[int], number_type: NumberType = FLOAT) -> None:
        self.rng, self.number_type = np.random.default_rng(seed), number_type
        self.builder = GraphBuilder()
        self.ranges: dict[int, Range] = {}  # by the input's position
        self.callees: list[Graph] = []  # the further subgraphs, numbered from 1
        self.reusable: list[Wire] = []  # what `operand` may take in place of a new tensor

    # Choices

    def pick(self, *choices: _Choice) -> _Choice:
        return choices[self.rng.integers(len(choices))]

    def between(self, low: int, high: int) -> int:
        """Both ends are included."""
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability: float = 0.5) -> bool:
        return bool(self.rng.random() < probability)

    def channels(self) -> int:
        return self.pick(*_CHANNELS)

    def shape(self, rank: int) -> Shape:
        """Small and mostly odd. The batch is often 1, since GPU delegates take little else."""
        extents = [self.pick(1, 2, 3, 5) if rank <= 4 else self.pick(1, 2, 3) for _ in range(rank - 1)]
        if extents and self.chance():
            extents[0] = 1
        return (*extents, self.channels()) if rank else ()

    def image(self, rank: int = 4) -> Shape:
        """Large enough for a window to slide over."""
        return self.pick(1, 1, 1, 2, 3), *(self.between(5, 13) for _ in range(rank - 2)), self.channels()

    def axis(self, x: Wire) -> int:
        return self.between(0, x.rank - 1)

    def signed(self, axis: Any, rank: int) -> Any:
        """The same axis or axes, counted from either end."""
        return axis - self.pick(0, rank)

    def broadcastable(self, shape: Shape) -> Shape:
        """`shape` with some leading axes dropped and some extents made 1."""
        return tuple(self.pick(extent, extent, 1) for extent in shape[self.between(0, len(shape)) :])

    def activation(self) -> dict[str, Any]:
        return {"fused_activation_function": self.pick("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")}

    def numbers(self, shape: Shape | int, span: Range = DEFAULT_RANGE, dtype: str = "float32") -> Array:
        return _numbers(self.rng, shape, span, dtype)

    def weights(self, *shape: int, terms: int = 1) -> Array:
        """Scaled so that a sum of `terms` products stays near the size of one of them."""
        return np.asarray(self.rng.uniform(-1, 1, shape) * (3 / terms) ** 0.5)

    # Tensors

    def tensor(self, index: int) -> Wire:
        value = self.builder.values[index]
        return Wire(index, value.shape, value.dtype)

    def value(self, x: Wire) -> Value:
        return self.builder.values[x.index]

    def like(self, shape: Shape, dtype: str = "float32", **fields: Any) -> Value:
        """A result to declare, for an op whose definition can't work it out."""
        return Value(f"result{len(self.builder.values)}", shape, dtype, **fields)

    def add(self, value: Value) -> Wire:
        return self.tensor(self.builder.add(value))

    def input(self, shape: Shape, span: Range | None = DEFAULT_RANGE, dtype: str = "", **fields: Any) -> Wire:
        """Its numbers lie in [low, high). With no span, they are whatever `check` would generate."""
        if span is not None:
            self.ranges[len(self.builder.inputs)] = span
        return self.tensor(self.builder.input(shape, dtype or self.number_type.dtype, **fields))

    def constant(self, data: Any, dtype: str = "", quantization: Quantization | None = None) -> Wire:
        return self.tensor(self.builder.constant(data, dtype, quantization))

    def source(
        self, shape: Shape, span: Range = DEFAULT_RANGE, constant: bool = False, dtype: str = ""
    ) -> Wire:
        """A new input, or a constant with such numbers."""
        dtype = dtype or self.number_type.dtype
        if constant:
            return self.constant(self.numbers(shape, span, dtype), dtype)
        return self.input(shape, span, dtype)

    def operand(self, shape: Shape, span: Range = WIDE, dtype: str = "") -> Wire:
        """A further operand: a constant, a new input, or a tensor that the graph has already."""
        dtype = dtype or self.number_type.dtype
        known = [x for x in self.reusable if (x.shape, x.dtype) == (tuple(shape), dtype)]
        if known and self.chance(0.7):
            with contextlib.suppress(Unfit):
                return self.within(self.pick(*known), span)
        return self.source(shape, span, self.chance(), dtype)

    def parameter(self, *shape: int, terms: int = 1) -> Wire:
        """Weights or a bias. Only in a float case are they sometimes an input."""
        if self.number_type == FLOAT and self.chance(0.15):
            reach = (3 / terms) ** 0.5
            return self.input(shape, (-reach, reach))
        return self.constant(self.weights(*shape, terms=terms))

    def op(self, name: str, *operands: Any, **options: Any) -> Wire:
        """Returns the first result. An operand is a tensor, None if it is omitted, or else a constant's data.

        `options` are those of `GraphBuilder.op`.
        """
        indices = []
        for operand in operands:
            if operand is None:
                indices.append(-1)
            else:
                indices.append((operand if isinstance(operand, Wire) else self.constant(operand)).index)
        return self.tensor(self.builder.op(name, *indices, **options))

    def conv(self, x: Wire, units: int, size: int = 1, **options: Any) -> Wire:
        kernel = self.weights(units, size, size, x.shape[3], terms=size * size * x.shape[3])
        return self.op("CONV_2D", x, kernel, self.weights(units, terms=9), **options)

    def results(self, x: Wire) -> list[Wire]:
        """All results of the op that made `x`."""
        return next([*map(self.tensor, op.outputs)] for op in self.builder.ops if x.index in op.outputs)

    def graph(self, *outputs: Wire) -> Graph:
        return self.builder.graph(*(x.index for x in outputs))

    def callee(self, operands: Sequence[Wire], build: Callable[..., Sequence[Wire]]) -> int:
        """Adds a subgraph and returns its number. `build` takes its draft, and an input like each operand."""
        inner = Draft(int(self.rng.integers(2**32)), self.number_type)
        outputs = build(inner, *(inner.input(x.shape, dtype=x.dtype) for x in operands))
        self.callees.append(inner.graph(*outputs))
        return len(self.callees)

    def composite(
        self,
        name: str,
        operands: Sequence[Wire],
        result: Value,
        decomposition: Callable[..., Sequence[Wire]],
        **attributes: Any,
    ) -> Wire:
        """An op that a backend may know by `name`. `decomposition` is as `build` is for `callee`."""
        x = self.op(
            "STABLEHLO_COMPOSITE",
            *operands,
            outputs=[result],
            composite_attributes=list(flexbuffers.Dumps(attributes)),
            decomposition_subgraph_index=self.callee(operands, decomposition),
        )
        made = self.builder.ops[-1]  # the builder takes `name` for the op's own
        self.builder.ops[-1] = replace(made, options={**made.options, "name": name})
        return x

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Takes back whatever was added inside, if that ends in `Unfit`."""
        lists: list[list[Any]] = [self.builder.values, self.builder.ops, self.builder.inputs, self.callees]
        lengths, ranges = [len(items) for items in lists], dict(self.ranges)
        try:
            yield
        except Unfit:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            self.ranges = ranges

    # Ranges

    def sample(self, number: int = 0) -> list[Array]:
        """One array for each input. It stays the same as further inputs are added."""
        arrays = []
        for position, index in enumerate(self.builder.inputs):
            value, rng = self.builder.values[index], np.random.default_rng([number, position])
            span = self.ranges.get(position, DEFAULT_RANGE)
            if value.quantization is None:
                arrays.append(_numbers(rng, value.shape, span, value.dtype))
            else:
                arrays.append(value.quantization.quantize(_numbers(rng, value.shape, span), value.dtype))
        return arrays

    def spans(self, tensors: Sequence[Wire]) -> list[Range]:
        """An input's range, or else the finite extremes that the reference finds on a few samples."""
        given = {self.builder.inputs[position]: span for position, span in self.ranges.items()}
        computed = [x for x in tensors if x.index not in given]
        if computed:
            evaluator = Evaluator([self.graph(*computed), *self.callees])
            runs = [evaluator.run(self.sample(number)) for number in range(_SAMPLES)]
            for x, arrays in zip(computed, zip(*runs, strict=True), strict=True):
                seen = np.concatenate([np.ravel(array.real) for array in arrays]).astype(np.float64)
                finite = seen[np.isfinite(seen)]
                given[x.index] = (_short(finite.min()), _short(finite.max())) if finite.size else (0.0, 0.0)
        return [given[x.index] for x in tensors]

    def within(self, x: Wire, span: Range) -> Wire:
        """`x` if its numbers lie in `span`; else floats are scaled and shifted into it."""
        if x.dtype == "bool":
            return x
        [(low, high)] = self.spans([x])
        if x.index not in self.builder.inputs and x.dtype == "float32":
            margin = (high - low) / 8  # other inputs reach further than the samples did
            low, high = low - margin, high + margin
        if span[0] <= low and high <= span[1]:
            return x
        need(x.dtype == "float32")
        if high - low > span[1] - span[0]:
            factor = _short(0.9 * (span[1] - span[0]) / (high - low))
            x, low, high = self.op("MUL", x, [factor] if x.rank else factor), low * factor, high * factor
        if low < span[0] or high > span[1]:
            shift = _short((span[0] + span[1] - low - high) / 2)
            x = self.op("ADD", x, [shift] if x.rank else shift)
        return x


def _numbers(rng: np.random.Generator, shape: Shape | int, span: Range, dtype: str = "float32") -> Array:
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if kind in "iu":
        return np.asarray(rng.integers(math.ceil(span[0]), math.ceil(span[1]), shape), dtype)
    real = rng.uniform(*span, shape)
    return np.asarray(real + 1j * rng.uniform(*span, shape) if kind == "c" else real, dtype)


def _short(number: float) -> float:
    """Three digits, so that a case's bytes don't depend on the last bits of a machine's arithmetic."""
    return float(f"{number:.3g}")
