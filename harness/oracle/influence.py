"""Whether an op matters to a model's verdict: what the outputs would show if it wrote zeros.

The op's result is replaced, and the change is followed through the reference, op by op. Doing that to the end
for every op would cost a run of the model each. So once a model has used up its budget, a change that covers
a whole tensor stops there, and takes its share of what zeros in that tensor were found to do. Along a
recurrence few changes do cover a tensor, so there is a second limit, past which a change is given up after a
few ops. That op's figure is only a lower bound.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import ops
from ...lowlevel.model.calls import with_callees
from ...lowlevel.model.graph import Array
from ..progress import Stage
from ..reference.evaluator import Evaluator
from ..reference.numbers import step_of, to_real, to_stored
from ..reference.overflow import Limit
from .activations import Activations, numeric_ops
from .band import Band

# An op whose zeros exceed an allowance this many times is seen so clearly that a fault of a tenth of its
# range in one channel shows too. It is set from the planted faults.
CLEAR = 300.0

_EXACT_ELEMENTS = 2_000_000  # computed before any change is cut short
_DENSE = 0.99  # the share of a tensor's non-zero elements that a change must touch to stand for zeros in it
_NOISE = 2e-6  # of the largest element: what recomputing an op from stored operands moves its result by
_RUNS = 3  # of the whole model, spent on going past low estimates, after which even those are taken
_MOST_RUNS = 8  # of the whole model, spent in all, after which changes are given up
_LAST_OPS = 6  # that a change is followed through even then
_CALL_ELEMENTS = 5_000  # what running an op costs, beside its elements
_CEILING = 1e9  # an exact output would give infinity
MOST_SAMPLES = 4


class Influence:
    """`bands` gives a sample's allowances at one precision. Figures are errors over allowances."""

    def __init__(
        self, activations: Activations, bands: Callable[[int], list[Band]], samples: Sequence[int]
    ) -> None:
        self._activations, self._bands, self._samples = activations, bands, samples
        self._graph = activations.model.graph

    def of_each_op(self) -> tuple[dict[int, float], set[int]]:
        """At a cost in proportion to the model. Also gives the ops whose figures are only lower bounds."""
        return self._of_ops(numeric_ops(self._graph), {}, _MOST_RUNS)

    def of_these_ops(self, indices: Collection[int], others: Mapping[int, float]) -> dict[int, float]:
        """Whatever it costs. It may rest on the figures of `others`, of which none is a mere lower bound."""
        outputs = ((self._graph.ops[index].outputs, size) for index, size in others.items())
        of_value = {values[0]: _Figure(size, rough=True) for values, size in outputs if len(values) == 1}
        return self._of_ops(indices, of_value, math.inf)[0]

    def _of_ops(
        self, indices: Collection[int], of_value: dict[int, _Figure], runs: float
    ) -> tuple[dict[int, float], set[int]]:
        """Later samples are tried only for the ops that earlier ones don't exercise."""
        found, given_up = dict.fromkeys(indices, 0.0), set[int]()
        for sample in self._samples:
            walk = _Walk(self, sample, of_value, runs)
            order = sorted(self._activations.live.intersection(found) - given_up, reverse=True)
            for index in Stage("finding what the outputs would show", "ops", len(order)).through(order):
                if found[index] <= 1:
                    outputs = self._graph.ops[index].outputs
                    figure = walk.follow(walk.zeros(outputs), _CEILING)
                    figure.size = found[index] = max(found[index], figure.size)
                    if figure.given_up:
                        given_up.add(index)
                    if len(outputs) == 1:
                        of_value[outputs[0]] = figure
        return found, given_up

    def of_zeros_from(self, indices: Collection[int], enough: float) -> float:
        """From all of these ops at once. Each may matter, and yet their zeros cancel."""
        live = self._activations.live.intersection(indices)
        values, worst = [value for index in live for value in self._graph.ops[index].outputs], 0.0
        for sample in self._samples:
            walk = _Walk(self, sample, {})
            worst = max(worst, walk.follow(walk.zeros(values), enough).size)
            if worst >= enough:
                break
        return worst

    def of(self, results: Mapping[int, Array], sample: int, enough: float) -> float:
        """Of these values holding these stored numbers. It stops once it has found `enough`."""
        return _Walk(self, sample, {}).follow(results, enough).size


@dataclass
class _Figure:
    """What zeros in a tensor do to the outputs. A `rough` figure may be a long product of shares."""

    size: float = 0.0
    rough: bool = False
    given_up: bool = False  # the true figure may be any higher


class _Walk:
    """Follows changes through one sample. `of_value` has what zeros in some tensors are known to do."""

    def __init__(
        self, influence: Influence, sample: int, of_value: dict[int, _Figure], runs: float = math.inf
    ) -> None:
        self._activations, self._graph, self._sample = influence._activations, influence._graph, sample
        self._get_bands, self._of_value = influence._bands, of_value
        self._bands: list[Band] = []
        self._alone: dict[int, tuple[Sequence[int], Evaluator] | None] = {}
        self._peaks: dict[int, float] = {}
        self._spent = 0
        one_run = sum(self._graph.values[value].size + _CALL_ELEMENTS for value in self._graph.producers)
        self._budget = _RUNS * one_run  # what is left for going past low estimates
        self._limit = _EXACT_ELEMENTS + runs * one_run

    def zeros(self, values: Sequence[int]) -> dict[int, Array]:
        def filled(value: int) -> Array:
            tensor, before = self._graph.values[value], self._activations.get(self._sample, value)
            return to_stored(tensor, np.zeros(before.shape)) if step_of(tensor) else np.zeros_like(before)

        return {value: filled(value) for value in values}

    def follow(self, forced: Mapping[int, Array], enough: float, firmly: bool = False) -> _Figure:
        """`firmly` stops only at a fork that all of the change goes through, and whose figure isn't rough."""
        graph, worst, on_budget = self._graph, _Figure(), firmly
        changed: dict[int, Array] = {}
        pending: list[int] = []
        results, followed = dict(forced), 0
        while True:
            for value, stored in results.items():
                change = self._change(value, stored)
                if change is None:
                    continue
                worst.size = max(worst.size, self._at_outputs(value, change))
                known = self._spent > _EXACT_ELEMENTS and value in self._of_value and value not in forced
                at_fork = not pending and len(set(graph.consumers.get(value, ()))) > 1
                if known and firmly:
                    known = at_fork and not self._of_value[value].rough
                if known and (share := self._share(value, change)):
                    if at_fork and share * self._of_value[value].size < CLEAR:
                        self._firm_up(value)
                    estimate = share * self._of_value[value].size
                    if estimate >= CLEAR:
                        return _Figure(max(worst.size, estimate), rough=True)
                    if self._budget <= 0:
                        given_up = worst.given_up or self._of_value[value].given_up
                        worst = _Figure(max(worst.size, estimate), rough=True, given_up=given_up)
                        continue
                    on_budget = True
                changed[value] = stored
                for consumer in graph.consumers.get(value, ()):
                    if consumer in self._activations.live and consumer not in pending:
                        heapq.heappush(pending, consumer)
            if worst.size >= enough or not pending:
                return worst
            if followed >= _LAST_OPS and self._spent > self._limit and not firmly:
                return _Figure(worst.size, rough=True, given_up=True)
            followed += 1
            index, before = heapq.heappop(pending), self._spent
            results = {} if forced.keys() & set(graph.ops[index].outputs) else self._recompute(index, changed)
            if on_budget:
                self._budget -= self._spent - before
            for value in graph.ops[index].inputs:
                if value in changed and graph.consumers[value][-1] == index:
                    del changed[value]

    def _firm_up(self, value: int) -> None:
        """Shares of shares dwindle along a residual stream, until every op before looks faint.

        All the branches before a fork rest on its figure, so following that one further serves them all.
        """
        if self._of_value[value].rough and self._budget > 0:
            self._of_value[value] = _Figure(self.follow(self.zeros([value]), _CEILING, firmly=True).size)

    def _recompute(self, index: int, changed: Mapping[int, Array]) -> dict[int, Array]:
        """Nothing for an op that can't be run alone, so that what lies before it is never overrated."""
        graph, op = self._graph, self._graph.ops[index]
        if index not in self._alone:
            self._alone[index] = self._evaluator(index)
        if (alone := self._alone[index]) is None:
            return {}
        sources, evaluator = alone
        inputs = [changed[v] if v in changed else self._activations.get(self._sample, v) for v in sources]
        try:
            reals = evaluator.estimate(inputs) if self._spent > _EXACT_ELEMENTS else evaluator.run(inputs)
        except UnsupportedError:
            return {}
        self._spent += sum(real.size for real in reals) + _CALL_ELEMENTS
        return {
            value: to_stored(graph.values[value], real) for value, real in zip(op.outputs, reals, strict=True)
        }

    def _evaluator(self, index: int) -> tuple[Sequence[int], Evaluator] | None:
        """The values that the op reads, and what runs it on them."""
        op, cut = self._graph.ops[index], self._activations.cut(index, [self._sample])
        if cut is None or ops.definition(op).effect is not ops.Effect.NONE:
            return None
        return cut.sources, Evaluator(with_callees(self._activations.model.graphs, cut.graph))

    def _change(self, value: int, stored: Array) -> Array | None:
        """In real numbers, or None for none to speak of. Where a number became NaN, it is infinite."""
        tensor, before = self._graph.values[value], self._activations.get(self._sample, value)
        if before.shape != stored.shape or not before.size:
            return None
        with np.errstate(all="ignore"):
            if before.dtype.kind != "f":
                change = np.subtract(to_real(tensor, stored), to_real(tensor, before), dtype=np.float64)
                return change if change.any() else None
            change = np.asarray(stored - before)
            if not math.isfinite(largest := _peak(change)):
                change = np.where(np.isfinite(before), np.nan_to_num(change, nan=np.inf, posinf=np.inf), 0)
                largest = _peak(change)
            if value not in self._peaks:
                peak = _peak(before)
                self._peaks[value] = peak if math.isfinite(peak) else _peak(before, np.isfinite(before))
            return change if largest > _NOISE * self._peaks[value] else None

    def _at_outputs(self, value: int, change: Array) -> float:
        worst = 0.0
        for position in (i for i, output in enumerate(self._graph.outputs) if output == value):
            self._bands = self._bands or self._get_bands(self._sample)
            band = self._bands[position]
            with np.errstate(all="ignore"):
                ratios = band.ratios(band.expected + change)
            # Behind infinity anything can come out. A sum that wraps around only moves the numbers.
            if band.overflowed is not None and band.overflow_limit == Limit.FLOAT:
                ratios = np.where(band.overflowed, 0, ratios)
            worst = max(worst, float(ratios.max(initial=0)))
        return min(worst, _CEILING)

    def _share(self, value: int, change: Array) -> float:
        """How much of zeros in this tensor the change amounts to; 0 if it spares a part of the tensor."""
        tensor, before = self._graph.values[value], self._activations.get(self._sample, value)
        before = before if before.dtype == np.float32 else to_real(tensor, before)
        held = np.isfinite(before) & (before != 0)
        count = np.count_nonzero(held)
        if not count or np.count_nonzero(held & (change != 0)) < _DENSE * count:
            return 0.0
        with np.errstate(all="ignore"):
            share = float(np.linalg.norm(change * held) / np.linalg.norm(before))
            if not 0 < share < math.inf:  # perhaps only for the elements that don't count
                share = float(np.linalg.norm(change[held]) / np.linalg.norm(before[held]))
        return min(share, 1.0) if math.isfinite(share) else 1.0


def _peak(x: Array, where: Array | bool = True) -> float:
    """The largest size, or NaN if there is one."""
    return max(float(x.max(initial=0, where=where)), -float(x.min(initial=0, where=where)))
