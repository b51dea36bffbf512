"""A conformance case: a small model under a stable id."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

from ...lowlevel.model import Model
from ..inputs.generate import Range
from .draft import Draft, Wire
from .number_types import FLOAT, NumberType
from .quantize import finished


@dataclass(frozen=True)
class Case:
    """`traits` are what might set it apart in a kernel, beside those that its graph shows."""

    op: str
    variant: str
    build: Callable[[Draft], Wire | list[Wire]] = field(repr=False)
    traits: tuple[str, ...] = ()
    quick: bool = False
    also_output: bool = False
    number_type: NumberType = FLOAT
    stored_as: NumberType | None = None  # for a float draft that `build` quantizes by itself

    @property
    def type_name(self) -> str:
        return (self.stored_as or self.number_type).name

    @property
    def id(self) -> str:
        """Stable across releases: baselines refer to it, and it seeds the case."""
        return f"ops/{self.op}/{self.variant}"

    @property
    def seed(self) -> int:
        return zlib.crc32(self.id.encode())

    def make(self) -> tuple[Model, dict[int, Range]]:
        """The model, and the ranges of its inputs by position."""
        draft = Draft(self.seed, self.number_type)
        result = self.build(draft)
        outputs = result if isinstance(result, list) else draft.results(result)
        if self.also_output:
            outputs.append(draft.op("TANH", outputs[0]))
        return finished(draft, *outputs, name=self.id), draft.ranges


def graph_traits(model: Model) -> set[str]:
    shapes = [value.shape for value in (*model.inputs, *model.outputs)]
    first = shapes[0]
    traits = {f"rank {len(first)}"}
    if any(len(shape) > 1 and shape[0] > 1 for shape in shapes):
        traits.add("batch > 1")
    if any(shape and shape[-1] % 4 for shape in shapes):
        traits.add("channels not a multiple of 4")
    return traits | {f"fused {op.activation}" for op in model.graph.ops if op.activation != "NONE"}
