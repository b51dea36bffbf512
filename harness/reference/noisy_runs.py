"""Computes an op on each noisy run of its operands, by the quickest way that the op allows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ...lowlevel.model.graph import Array
from ...lowlevel.model.ops import Trait
from .cell import Cell
from .matrix import Matrix
from .numbers import has_steps_by_channel
from .rule import Traced
from .tiles import FEW
from .trace import Trace

# One tensor in each noisy run, perhaps along the first axis of an array, or a single one for them all.
Runs: TypeAlias = list[Array] | Array

_TERMS_WORTH_NARROWING = 128  # with fewer, converting costs what the quicker product saves


@dataclass(frozen=True)
class NoisyRuns:
    trace: Trace
    runs: int

    def results(self, node: Traced, operands: list[Cell], raw: list[Array], dtype: DTypeLike) -> list[Runs]:
        """For each result, before the op's own noise."""
        varying = [cell.varies for cell in operands]
        if not any(varying):
            return [[part] for part in node.compute([narrowed(cell.copy(0), dtype) for cell in operands])]
        is_small = self.is_small(node.op.outputs[0])
        together = node.rule.stacks and True not in varying[1:]
        if together and (not is_small or len(operands) == 1):
            # A small result may be cut from a large operand, and a `Matrix` is unpacked once for all runs.
            together = (
                self.is_small(node.operands[0])
                if len(operands) == 1
                else isinstance(operands[1].truth, Matrix)
            )
        weights = self._weights_for_shifts(node, operands) if node.rule.sums and dtype == np.float64 else None
        if weights is not None and node.rule.sums and (shifted := node.rule.sums.shifted):
            data = operands[0]
            copies = [data.stacked()] if together else data.noisy
            moved = [shifted(node, raw[0], np.asarray(x - data.truth), weights) for x in copies]
            if len(found := [x for x in moved if x is not None]) == len(moved):
                return [found[0] if together else found]
        alike = {i: narrowed(cell.copy(0), dtype) for i, cell in enumerate(operands) if not varying[i]}
        if together:
            return [*node.compute([narrowed(operands[0].stacked(), dtype), *alike.values()])]
        if is_small and node.fact(_broadcasts):

            def aligned(cell: Cell) -> Array:
                stack, gap = narrowed(cell.stacked(), dtype), node.output.rank - cell.truth.ndim
                return stack.reshape(self.runs, *[1] * gap, *cell.truth.shape) if gap else stack

            return [
                *node.compute([alike[i] if i in alike else aligned(cell) for i, cell in enumerate(operands)])
            ]
        by_run = [
            node.compute(
                [alike[i] if i in alike else narrowed(c.noisy[run], dtype) for i, c in enumerate(operands)]
            )
            for run in range(self.runs)
        ]
        return [list(parts) for parts in zip(*by_run, strict=True)]

    def is_small(self, index: int) -> bool:
        """Whether its runs are best worked on as one array, since calling NumPy costs more than they do."""
        value = self.trace.values[index]
        return value.size * self.runs <= FEW // 2 and not has_steps_by_channel(value)

    def _weights_for_shifts(self, node: Traced, operands: list[Cell]) -> Array | None:
        """A product's constant float32 weights, if only its data has noise."""
        if (
            not node.rule.sums
            or not node.rule.sums.shifted
            or node.fact(node.rule.sums.terms) < _TERMS_WORTH_NARROWING
        ):
            return None
        if any(cell.noisy for cell in operands[1:]):
            return None
        if isinstance(operands[1].truth, Matrix):
            return operands[1].truth
        weights = self.trace.compact(node.operands[1]) if node.operands[1] in self.trace.constants else None
        return weights if weights is not None and weights.dtype == np.float32 else None


def _broadcasts(node: Traced) -> bool:
    """Whether the rule gives several runs at once, if each operand has them along a first axis."""
    return bool(node.definition.traits & Trait.ELEMENTWISE) and node.definition.name != "CAST"


def narrowed(x: Array, dtype: DTypeLike) -> Array:
    return x if isinstance(x, Matrix) or x.dtype.kind != "f" else np.asarray(x, dtype)
