"""The RNN, LSTM and SVDF families, unrolled in time.

Integer kernels are written in floats, with a QUANTIZE wherever the kernel rounds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ..graph import Quantization, Value
from ..ops.recurrent import BASIC_KERNEL
from .expansion import Decomposition, Expansion

_INPUT_GATE, _FORGET_GATE, _CELL_GATE, _OUTPUT_GATE = range(4)
_NORM_EPSILON = 1e-8
# What the integer LSTM holds a gate in, before and after its activation.
_Q3_12 = Value("", (), "int16", quantization=Quantization((2.0**-12,), (0,)))
_Q0_15 = Value("", (), "int16", quantization=Quantization((2.0**-15,), (0,)))


def _rounded(e: Expansion, x: int, like: Value | None) -> int:
    return x if like is None else e.real(e.stored(x, like))


def _times(e: Expansion, x: int, weights: int, bias: int | None = None) -> int:
    """Float rows keep their integer weights, since a kernel then rounds the rows too."""
    if e.site.data.quantization is not None and "int" in e.site.data.dtype:
        weights = e.real(weights)
    return e.op("FULLY_CONNECTED", x, weights, -1 if bias is None else e.real(bias), keep_num_dims=True)


def _sum(e: Expansion, terms: Sequence[int]) -> int:
    return reduce(partial(e.op, "ADD"), terms)


class _State:
    """A variable operand, as rows of floats."""

    def __init__(self, e: Expansion, position: int, *shape: int) -> None:
        self._e, self._index, self.like = e, e.operand(position), e.site.operand(position)
        self.now = e.real(e.reshaped(self._index, *shape))

    def set(self, x: int) -> None:
        stored = self._e.stored(x, self.like)
        self._e.updates[self._index] = self._e.reshaped(stored, *self.like.shape)
        self.now = self._e.real(stored)


@dataclass(frozen=True)
class _Direction:
    """One pass over a sequence. Positions are those of the op's operands."""

    x: int  # the value that it reads
    weights: int  # the position of its first weights
    state: int
    aux: int | None = None  # a second input
    aux_weights: int = 0
    backward: bool = False


def _time_axis(e: Expansion) -> int:
    return 0 if e.site.option("time_major") else 1


def _batch(e: Expansion) -> int:
    shape = e.site.shape(0)
    return shape[0] if len(shape) == 2 else shape[1 - _time_axis(e)]


def _unrolled(e: Expansion, way: _Direction, inputs: Sequence[int], step: Callable[..., int]) -> int:
    """`step` takes one time step of each of the `inputs`."""
    if len(e.site.shape(0)) == 2:
        return step(*inputs)
    axis, order = _time_axis(e), -1 if way.backward else 1
    count = e.site.shape(0)[axis]
    e.site.require(count, "its sequence is empty")
    times = list(zip(*(e.parts("UNPACK", x, num=count, axis=axis) for x in inputs), strict=False))
    outputs = [step(*now) for now in times[::order]][::order]
    return e.op("PACK", *outputs, values_count=count, axis=axis)


def _driven(e: Expansion, way: _Direction, gate: int, bias: int | None) -> int:
    """What the inputs add to a gate, for all time steps at once."""
    terms = [_times(e, e.real(way.x), e.operand(way.weights + gate), bias)]
    if way.aux is not None:
        terms.append(_times(e, way.aux, e.operand(way.aux_weights + gate)))
    return _sum(e, terms)


def _rnn(e: Expansion, way: _Direction) -> int:
    hidden = _State(e, way.state, _batch(e), -1)

    def step(driven: int) -> int:
        total = e.op("ADD", driven, _times(e, hidden.now, e.operand(way.weights + 1)))
        hidden.set(e.activated(total, e.site.op.activation))
        return hidden.now

    return _unrolled(e, way, [_driven(e, way, 0, e.operand(way.weights + 2))], step)


class _Lstm:
    """From `weights` on, the operands are: four weights for the input and four for the last output, three
    for the cell state, four biases, and the projection's weights and bias. Each four go by gate.
    """

    def __init__(self, e: Expansion, way: _Direction, norms: int | None = None) -> None:
        self.e, self.way = e, way
        self.hidden, self.cell = (_State(e, way.state + i, _batch(e), -1) for i in (0, 1))
        self.integer = "int" in e.site.data.dtype
        self.intermediates = [e.values[index] for index in e.site.op.intermediates]
        e.site.require(not self.integer or len(self.intermediates) == 5, "it has 8-bit gates")
        self.activation = "TANH" if self.integer else e.site.op.activation
        self.norms = [None if norms is None else e.optional(norms + gate) for gate in range(4)]
        # Without its own weights, the input gate is one minus the forget gate.
        self.gates = range(_FORGET_GATE if e.optional(way.weights) is None else _INPUT_GATE, 4)

    def unrolled(self) -> int:
        biases = [self._bias(gate) if self.norms[gate] is None else None for gate in self.gates]
        driven = [_driven(self.e, self.way, *pair) for pair in zip(self.gates, biases, strict=True)]
        if (joined := self._joined_weights()) is None:
            return _unrolled(self.e, self.way, driven, self._step)
        driven.append(driven.pop(_CELL_GATE))
        together = self.e.op("CONCATENATION", *driven, axis=-1)
        return _unrolled(self.e, self.way, [together], partial(self._joint_step, joined))

    def _joined_weights(self) -> int | None:
        """For the last output, with the cell gate's at the end, if one product can give all four gates."""
        e, first = self.e, self.way.weights
        extras = [*self.norms, *(e.optional(first + 8 + gate) for gate in range(3))]
        if not e.wide or self.integer or len(self.gates) < 4 or any(each is not None for each in extras):
            return None
        order = _INPUT_GATE, _FORGET_GATE, _OUTPUT_GATE, _CELL_GATE
        weights = [e.site.operand(first + 4 + gate) for gate in order]
        arrays = [w.data for w in weights if w.data is not None and w.dtype == "float32" and w.data.ndim == 2]
        if len(arrays) < 4 or len({array.shape for array in arrays}) > 1:
            return None
        return e.constant(np.concatenate(arrays))

    def _joint_step(self, weights: int, driven: int) -> int:
        e, units = self.e, self.e.shape(weights)[0] // 4
        total = e.op("ADD", driven, _times(e, self.hidden.now, weights))
        gates, fresh = e.parts("SPLIT_V", total, [3 * units, units], np.int32(-1), num_splits=2)
        admit, forget, show = e.parts("SPLIT", np.int32(-1), e.op("LOGISTIC", gates), num_splits=3)
        self._update_cell(forget, admit, e.activated(fresh, self.activation))
        return self._output(show)

    def _bias(self, gate: int) -> int:
        return self.e.operand(self.way.weights + 11 + gate)

    def _held(self, x: int, like: Value) -> int:
        return _rounded(self.e, x, like if self.integer else None)

    def _clipped(self, x: int, option: str) -> int:
        limit = self.e.site.option(option)
        return self.e.clipped(x, -limit, limit) if limit > 0 else x

    def _gate(self, gate: int, driven: int) -> int:
        e, norm = self.e, self.norms[gate]
        recurrent = e.operand(self.way.weights + 4 + gate)
        if len(e.shape(recurrent)) == 1:  # only a diagonal
            terms = [e.op("MUL", self.hidden.now, e.real(recurrent))]
        else:
            terms = [_times(e, self.hidden.now, recurrent)]
        peephole = None if gate == _CELL_GATE else e.optional(self.way.weights + 8 + min(gate, 2))
        if peephole is not None:
            terms.append(e.op("MUL", self.cell.now, e.real(peephole)))
        like = self.intermediates[gate] if self.integer and norm is not None else _Q3_12
        total = self._held(driven, like)
        for term in terms:
            total = self._held(e.op("ADD", total, term), like)
        if norm is not None:
            centred = e.op("SUB", total, e.op("MEAN", total, [-1], keep_dims=True))
            variance = e.op("MEAN", e.op("SQUARE", centred), [-1], keep_dims=True)
            normal = e.op("MUL", centred, e.op("RSQRT", e.op("ADD", variance, _NORM_EPSILON)))
            total = e.op("ADD", e.op("MUL", normal, e.real(norm)), e.real(self._bias(gate)))
            total = self._held(total, _Q3_12)
        return self._held(e.activated(total, self.activation if gate == _CELL_GATE else "LOGISTIC"), _Q0_15)

    def _step(self, *inputs: int) -> int:
        e, driven = self.e, dict(zip(self.gates, inputs, strict=True))
        forget, fresh = (self._gate(gate, driven[gate]) for gate in (_FORGET_GATE, _CELL_GATE))
        admit = (
            self._gate(_INPUT_GATE, driven[_INPUT_GATE])
            if _INPUT_GATE in driven
            else e.op("SUB", 1.0, forget)
        )
        self._update_cell(forget, admit, fresh)
        return self._output(self._gate(_OUTPUT_GATE, driven[_OUTPUT_GATE]))

    def _update_cell(self, forget: int, admit: int, fresh: int) -> None:
        e = self.e
        cell = e.op("ADD", e.op("MUL", forget, self.cell.now), e.op("MUL", admit, fresh))
        self.cell.set(self._clipped(cell, "cell_clip"))

    def _output(self, show: int) -> int:
        e = self.e
        hidden = e.op("MUL", show, e.activated(self.cell.now, self.activation))
        if (projection := e.optional(self.way.weights + 15)) is not None:
            hidden = _rounded(e, hidden, self.intermediates[4] if self.integer else None)
            hidden = self._clipped(
                _times(e, hidden, projection, e.optional(self.way.weights + 16)), "proj_clip"
            )
        self.hidden.set(hidden)
        return self.hidden.now


def _basic_lstm(e: Expansion) -> list[int]:
    """Takes the input, the last output, one matrix and one bias for all gates, and the cell state."""
    hidden, cell = (_State(e, position, *e.site.shape(position)) for position in (1, 4))
    joined = e.op("CONCATENATION", e.real(e.operand(0)), hidden.now, axis=-1)
    gates = _rounded(e, _times(e, joined, e.operand(2), e.operand(3)), e.values[e.site.op.outputs[3]])
    admit, fresh, forget, show = e.parts("SPLIT", np.int32(-1), gates, num_splits=4)
    kept = e.op("MUL", e.op("LOGISTIC", forget), cell.now)
    cell.set(e.op("ADD", e.op("MUL", e.op("LOGISTIC", admit), e.op("TANH", fresh)), kept))
    hidden.set(e.op("MUL", e.op("LOGISTIC", show), e.op("TANH", cell.now)))
    return [hidden.now, cell.now, joined, gates]


def _one_way_lstm(e: Expansion) -> list[int]:
    if e.site.option("kernel_type") == BASIC_KERNEL:
        return _basic_lstm(e)
    return [_Lstm(e, _Direction(e.operand(0), weights=1, state=18), norms=20).unrolled()]


def _both_ways(
    e: Expansion, run: Callable[[_Direction], int], aux: int, *positions: tuple[int, int, int]
) -> list[int]:
    """`positions` are each direction's weights, state and weights for the auxiliary input."""
    x, other = e.operand(0), e.optional(aux)
    # Without weights of its own, the auxiliary input takes the input's place in the backward pass.
    weighted = any(e.optional(position) is not None for position in range(aux + 1, len(e.site.op.inputs)))
    results = []
    for backward, (weights, state, aux_weights) in enumerate(positions):
        source = other if backward and other is not None and not weighted else x
        way = _Direction(source, weights, state, other if weighted else None, aux_weights, bool(backward))
        results.append(run(way))
    return [e.op("CONCATENATION", *results, axis=-1)] if e.site.option("merge_outputs") else results


def _svdf(e: Expansion) -> list[int]:
    """Each filter remembers its last few responses, and weighs them by age."""
    (batch, units), (filters, length) = e.site.output.shape, e.site.shape(2, 2)
    memory = _State(e, 4, batch, filters, length)
    newest = e.reshaped(_times(e, e.real(e.operand(0)), e.operand(1)), batch, filters, 1)
    memory.set(e.op("CONCATENATION", e.op("SLICE", memory.now, [0, 0, 1], [-1, -1, -1]), newest, axis=2))
    weighted = e.reshaped(e.op("MUL", memory.now, e.real(e.operand(2))), batch, units, -1)
    total = e.op("SUM", weighted, [2])
    if (bias := e.optional(3)) is not None:
        total = e.op("ADD", total, e.real(bias))
    # The integer kernel leaves the activation to its result's range.
    return [total if "int" in e.site.data.dtype else e.activated(total, e.site.op.activation)]


def _one_way_rnn(e: Expansion) -> list[int]:
    return [_rnn(e, _Direction(e.operand(0), weights=1, state=4))]


DECOMPOSITIONS: dict[str, Decomposition] = {
    "RNN": _one_way_rnn,
    "UNIDIRECTIONAL_SEQUENCE_RNN": _one_way_rnn,
    "BIDIRECTIONAL_SEQUENCE_RNN": lambda e: _both_ways(e, partial(_rnn, e), 9, (1, 4, 10), (5, 8, 11)),
    "LSTM": _one_way_lstm,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _one_way_lstm,
    "BIDIRECTIONAL_SEQUENCE_LSTM": lambda e: _both_ways(
        e, lambda way: _Lstm(e, way).unrolled(), 39, (1, 35, 40), (18, 37, 44)
    ),
    "SVDF": _svdf,
}
