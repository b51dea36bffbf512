"""What a conformance case is, and the variants that every op gets."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...lowlevel.model import GraphBuilder, Model
from ...lowlevel.model.graph import Array, Shape
from ..oracle.generate import DEFAULT_RANGE, Range

POSITIVE: Range = (0.25, 2.0)
ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1")
# Around the slice of four channels that GPU kernels work in.
CHANNELS = (1, 2, 3, 4, 5, 8, 9)
RANKS: tuple[Shape, ...] = ((7,), (1, 9), (3, 5), (1, 6, 5), (3, 4, 6))
BATCHES: tuple[Shape, ...] = ((2, 3, 5, 4), (3, 4, 2, 5))


class Draft(GraphBuilder):
    """A builder with the case's own random numbers, which remembers each input's range."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.rng, self.ranges = np.random.default_rng(seed), dict[int, Range]()

    def source(self, shape: Shape, span: Range = DEFAULT_RANGE, constant: bool = False) -> int:
        if constant:
            return self.constant(self.rng.uniform(*span, shape))
        self.ranges[len(self.inputs)] = span
        return self.input(shape)

    def weights(self, *shape: int, terms: int = 1) -> Array:
        """Scaled so that a sum of `terms` products stays near 1."""
        return np.asarray(self.rng.uniform(-1, 1, shape) * (3 / terms) ** 0.5)

    def conv(self, value: int, units: int, size: int = 1, **options: Any) -> int:
        depth = self.values[value].shape[3]
        kernel = self.weights(units, size, size, depth, terms=size * size * depth)
        return self.op("CONV_2D", value, kernel, self.weights(units, terms=9), **options)


Build = Callable[[Draft], int]


@dataclass(frozen=True)
class Case:
    """`traits` are what might set it apart in a kernel, beside those that its graph shows."""

    op: str
    variant: str
    build: Build = field(repr=False)
    traits: tuple[str, ...] = ()
    quick: bool = False
    also_output: bool = False

    @property
    def id(self) -> str:
        """Stable across releases: baselines refer to it, and it seeds the case."""
        return f"ops/{self.op}/{self.variant}"

    @property
    def seed(self) -> int:
        return zlib.crc32(self.id.encode())

    def make(self) -> tuple[Model, dict[int, Range]]:
        draft = Draft(self.seed)
        result = self.build(draft)
        outputs = draft.ops[draft.graph().producers[result]].outputs
        if self.also_output:
            outputs = (*outputs, draft.op("TANH", result))
        return draft.model(*outputs, name=self.id), draft.ranges


def spelled(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def in_context(base: Case) -> Iterator[Case]:
    """`base`, whose result has rank 4 and 3 or 5 channels, then the same among other ops.

    A convolution multiplies the padding lanes by zero, so it shows a NaN left there.
    """
    yield replace(base, quick=True)
    yield replace(
        base,
        variant=f"{base.variant}-then-conv",
        build=lambda draft: draft.conv(base.build(draft), 4),
        traits=(*base.traits, "followed by a convolution"),
    )
    yield replace(
        base,
        variant=f"{base.variant}-reused",
        traits=(*base.traits, "an output that is also consumed"),
        also_output=True,
    )


def graph_traits(model: Model) -> set[str]:
    shapes = [value.shape for value in (*model.inputs, *model.outputs)]
    first = shapes[0]
    traits = {f"rank {len(first)}"}
    if any(len(shape) > 1 and shape[0] > 1 for shape in shapes):
        traits.add("batch > 1")
    if any(shape and shape[-1] % 4 for shape in shapes):
        traits.add("channels not a multiple of 4")
    return traits | {f"fused {op.activation}" for op in model.graph.ops if op.activation != "NONE"}
