"""The small graph that stands for one op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from .. import ops
from ..builder import GraphBuilder
from ..graph import Graph, Op, Value


class Expansion(GraphBuilder):
    """Its first values are the op's own tensors, and `outer` gives the number that each has outside.

    `results` are the values that take the place of the op's. `updates` maps each variable that the op
    overwrites to its new content. A `wide` one prefers few large ops to many small ones.
    """

    def __init__(self, values: Sequence[Value], op: Op, graphs: Sequence[Graph], wide: bool = False) -> None:
        super().__init__()
        self.outer, self.wide = self.tensors_of(op), wide
        self.values, self.graphs = [values[index] for index in self.outer], graphs
        inner = {index: number for number, index in enumerate(self.outer)} | {-1: -1}
        sides = {
            side: tuple(inner[index] for index in getattr(op, side))
            for side in ("inputs", "outputs", "intermediates")
        }
        self.site = ops.site(self.values, replace(op, **sides))  # type: ignore[arg-type]
        self.results: list[int] = []
        self.updates: dict[int, int] = {}

    @staticmethod
    def tensors_of(op: Op) -> list[int]:
        return list(dict.fromkeys(i for i in (*op.inputs, *op.outputs, *op.intermediates) if i >= 0))

    def operand(self, position: int) -> int:
        self.site.operand(position)
        return self.site.op.inputs[position]

    def optional(self, position: int) -> int | None:
        """Old converters gave an omitted operand as an empty tensor."""
        return (
            self.operand(position) if self.site.given(position) and self.site.operand(position).size else None
        )

    def shape(self, index: int) -> tuple[int, ...]:
        return self.values[index].shape

    def real(self, index: int) -> int:
        """The value as floats."""
        return self.op("DEQUANTIZE", index) if _is_quantized(self.values[index]) else index

    def stored(self, index: int, like: Value) -> int:
        """The value on the steps of `like`, if that has any and it isn't on them yet."""
        if not _is_quantized(like) or self.values[index].quantization == like.quantization:
            return index
        return self.op("QUANTIZE", index, dtype=like.dtype, quantization=like.quantization)

    def activated(self, index: int, activation: Any) -> int:
        """Each fused activation is also an op of the same name."""
        self.site.require(activation in ("NONE", *ops.DEFINITIONS), f"it has the activation {activation}")
        return index if activation == "NONE" else self.op(activation, index)

    def clipped(self, index: int, low: float, high: float) -> int:
        return self.op("MINIMUM", self.op("MAXIMUM", index, float(low)), float(high))

    def reshaped(self, index: int, *shape: int) -> int:
        return self.op("RESHAPE", index, np.array(shape, np.int32))

    def parts(self, name: str, *operands: Any, **options: Any) -> list[int]:
        """Like `op`, with all of the results."""
        self.op(name, *operands, **options)
        return list(self.ops[-1].outputs)

    def finish(self, results: Sequence[int]) -> None:
        declared = [self.values[index] for index in self.site.op.outputs]
        self.site.require(
            len(results) == len(declared), f"it has {len(declared)} results and gives {len(results)}"
        )
        self.results = [self.stored(index, like) for index, like in zip(results, declared, strict=True)]


def _is_quantized(value: Value) -> bool:
    return "int" in value.dtype and (value.quantization is not None or value.blocks is not None)


# Adds the ops and returns the results, or None where this use of the op needs no decomposing.
Decomposition: TypeAlias = Callable[[Expansion], list[int] | None]
