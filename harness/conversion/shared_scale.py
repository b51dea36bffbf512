"""Finds the channels of a quantized output that are lost because they share a scale with far larger ones.

A detector's head does it when it joins boxes in pixels to scores in [0, 1]. No figure over the whole tensor
shows it, since the boxes hold all of its energy.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from ...lowlevel.model import Graph, Op
from ...lowlevel.model.constants import constant
from ...lowlevel.model.graph import Array
from ..reference.numbers import step_of

_SAME_ORDER = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_MERGES = ("CONCATENATION", "PACK")
_LINEAR = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "BATCH_MATMUL")
_LOST_STEPS = 4  # numbers that stay within so many steps of zero have two bits left
_LARGE_STEPS = 32  # and others that reach so many are why the step is coarse
_LOST_ERROR = 0.1  # as a share of the numbers' own size
_FEWEST = 16  # fewer numbers may be small by chance
_PROBABILITY_STEP = 1 / 64  # scores that are this finely divided are on their own scale, however low they are


@dataclass(frozen=True)
class Loss:
    """`op` is the one that puts the channels on one scale."""

    op: int
    where: str
    step: float
    low: float
    high: float


@dataclass(frozen=True)
class _Part:
    """A tensor that reaches the output unchanged, but for rounding."""

    value: int
    places: Array  # of its shape: where each element lands in the flattened output
    step: float = 0.0  # the coarsest on the way
    merge: int | None = None


class ScaleWatch:
    """Takes the source's and the model's numbers for one output, sample by sample."""

    def __init__(self, graph: Graph, position: int) -> None:
        self._graph, self._output = graph, graph.outputs[position]
        self._shape, size = graph.values[self._output].shape, graph.values[self._output].size
        self._low, self._high = np.full(size, np.inf), np.full(size, -np.inf)
        self._energy, self._error, self._samples = np.zeros(size), np.zeros(size), 0

    def add(self, source: Array, converted: Array) -> None:
        if source.shape == converted.shape == self._shape:
            numbers = np.ravel(source).astype(np.float64)
            self._low, self._high = np.minimum(self._low, numbers), np.maximum(self._high, numbers)
            self._energy += np.square(numbers)
            self._error += np.square(np.nan_to_num(np.ravel(converted) - numbers, posinf=0, neginf=0))
            self._samples += 1

    def loss(self) -> Loss | None:
        if not self._samples or not self._low.size:
            return None
        lost, first = np.zeros(self._low.size, bool), None
        for part in _parts(self._graph, _Part(self._output, np.arange(lost.size).reshape(self._shape))):
            for places, op in self._lost_in(part):
                lost[places], first = True, first or (op, part.step)
        if first is None:
            return None
        low, high = float(self._low[lost].min()), float(self._high[lost].max())
        return Loss(first[0], _named(lost.reshape(self._shape)), first[1], low, high)

    def _lost_in(self, part: _Part) -> Iterator[tuple[Array, int]]:
        graph = self._graph
        if not part.step or not part.places.size or self._peak(slice(None)) < _LARGE_STEPS * part.step:
            return
        # A tensor's own scale may show that all it can hold is lost. Then no sample is small by chance.
        is_certain = 0 < 255 * step_of(graph.values[part.value]) < _LOST_STEPS * part.step
        if part.merge is not None and self._is_lost(part.places, part.step, 1 if is_certain else _FEWEST):
            yield part.places, part.merge
        elif part.places.ndim and (op := graph.producers.get(part.value)) is not None:
            # After an activation, a faint channel is one that this data doesn't excite.
            for places in np.moveaxis(part.places, -1, 0) if _scales_channels(graph, graph.ops[op]) else ():
                is_dead = self._peak(places) < part.step / 1000 or not self._low[places].any()
                if not is_dead and self._is_lost(places, part.step / _LOST_STEPS, _FEWEST):
                    yield places, op

    def _peak(self, places: Array | slice) -> float:
        return float(max(-np.min(self._low[places]), np.max(self._high[places])))

    def _is_lost(self, places: Array, step: float, fewest: int) -> bool:
        return bool(
            np.size(places) * self._samples >= fewest
            and self._peak(places) < _LOST_STEPS * step
            and np.sum(self._error[places]) > _LOST_ERROR**2 * np.sum(self._energy[places])
            and not (1 / 512 < step <= _PROBABILITY_STEP and np.min(self._low[places]) >= 0)
        )


def _scales_channels(graph: Graph, op: Op) -> bool:
    if op.name == "MUL":
        return any(
            factor is not None and np.ptp(factor) > 0 for factor in (constant(graph, i) for i in op.inputs)
        )
    return op.name in _LINEAR and op.options.get("fused_activation_function", "NONE") == "NONE"


def _parts(graph: Graph, whole: _Part) -> Iterator[_Part]:
    pending = [whole]
    while pending:
        part = pending.pop()
        part = replace(part, step=max(part.step, step_of(graph.values[part.value])))
        index = graph.producers.get(part.value)
        if index is None or (operands := _operands(graph, graph.ops[index], part.places)) is None:
            yield part
            continue
        merge = index if graph.ops[index].name in _MERGES and part.merge is None else part.merge
        pending += [_Part(value, places, part.step, merge) for value, places in reversed(operands)]


def _operands(graph: Graph, op: Op, places: Array) -> list[tuple[int, Array]] | None:
    """Where the elements of each land, given those of the result. None if the op makes new numbers."""
    inputs = op.inputs if op.name in _MERGES else op.inputs[:1]
    values = [graph.values[index] for index in inputs]
    if sum(value.size for value in values) != places.size:
        return None
    if op.name in _SAME_ORDER:
        pieces = [places]
    elif op.name == "TRANSPOSE" and (order := constant(graph, op.inputs[1])) is not None:
        pieces = [places.transpose(np.argsort(order % places.ndim))]
    elif op.name in _MERGES:
        axis = op.options.get("axis", 0)
        extents = [1 if op.name == "PACK" else value.shape[axis] for value in values]
        pieces = np.split(places, np.cumsum(extents)[:-1], axis)
    else:
        return None
    return [(i, piece.reshape(value.shape)) for i, value, piece in zip(inputs, values, pieces, strict=True)]


def _named(lost: Array) -> str:
    for axis in reversed(range(lost.ndim)):
        rows = np.moveaxis(lost, axis, 0).reshape(lost.shape[axis], -1)
        if np.array_equal(rows.any(1), rows.all(1)):
            channels = np.flatnonzero(rows.all(1))
            runs = [
                [n for _, n in run] for _, run in groupby(enumerate(channels), lambda pair: pair[1] - pair[0])
            ]
            spans = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
            listed = ", ".join(spans[:6]) + ", ..." * (len(spans) > 6)
            return f"channel{'s' * (len(channels) > 1)} {listed}" + f" of axis {axis}" * (
                axis < lost.ndim - 1
            )
    return f"{int(lost.sum()):,} of {lost.size:,} elements"
