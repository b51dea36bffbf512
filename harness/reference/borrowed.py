"""The rule for an op that the reference can't know: `cpu` runs that op alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ...lowlevel.model import Graph, Model, Op, Value
from ...lowlevel.model.calls import with_callees
from ...lowlevel.model.edit import extract
from ...lowlevel.model.graph import Array
from .fixed import fixed_allowance
from .formats import FloatFormat
from .intervals import hull
from .numbers import is_exact, step_of, to_numbers, to_stored
from .rule import Interval, Rule, Traced

# Runs a model on `cpu` from a fresh state.
RunOnCpu: TypeAlias = Callable[[Model, Sequence[Array]], list[Array]]

# The fixed tolerance is a whole allowance, and a simulation allows 8 to 24 deviations.
_DEVIATIONS = 16
_CORNERS = 6  # of the operands' bounds, tried to see how far an integer result can move


class BorrowedOp:
    """One op as a model of its own. `fed` are its operands that aren't stored in that model."""

    def __init__(self, op: Op, values: Sequence[Value], graphs: Sequence[Graph], cpu: RunOnCpu) -> None:
        self.fed = [index for index in dict.fromkeys(op.inputs) if index >= 0 and values[index].data is None]
        graph = extract(Graph(tuple(values), (op,), (), ()), [0], self.fed, op.outputs)
        self._model, self._cpu = Model.from_graphs(with_callees(graphs, graph), op.name), cpu
        self._dynamic_range = any(value.data is not None and step_of(value) for value in graph.values)

    def run(self, operands: Sequence[Array]) -> list[Array]:
        stored = [to_stored(*pair) for pair in zip(self._model.inputs, operands, strict=True)]
        results = self._cpu(self._model, stored)
        return [to_numbers(*pair) for pair in zip(self._model.outputs, results, strict=True)]

    def rule(self) -> Rule:
        return Rule(self._result, self._error, self._bounds, opaque=True, tabulated=True)

    def _result(self, node: Traced, *operands: Array) -> list[Array]:
        """Nothing can be said of a run whose noise changes a shape, so it counts as far off."""
        results = []
        for index, result in zip(node.op.outputs, self.run(operands), strict=True):
            value = node.values[index]
            fits = result.shape == value.shape
            results.append(
                result if fits else np.full(value.shape, 0 if is_exact(value) else np.nan, result.dtype)
            )
        return results

    def _error(self, node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat) -> Array:
        precision = "fp16" if form.sums_in_half else "mixed" if form.is_half else "fp32"
        coarse = self._dynamic_range and not step_of(node.output)
        return fixed_allowance(result, precision, coarse) / _DEVIATIONS

    def _bounds(self, node: Traced, operands: Sequence[Interval]) -> list[Interval]:
        rng = np.random.default_rng(0)
        runs = [
            node.compute([np.where(rng.random(low.shape) < share, high, low) for low, high in operands])
            for share in (0, 1, *[0.5] * (_CORNERS - 2))
        ]
        return [hull(outcomes) for outcomes in zip(*runs, strict=True)]
