"""Recurrent layers. They quantize their own weights, since each has many."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ....lowlevel.model import Quantization, Value
from ....lowlevel.model.graph import Shape
from ..draft import Draft, Wire, need
from ..generator import generates
from ..number_types import DYNAMIC_RANGE, FLOAT, INT8
from ..quantize import spanning, symmetric
from .elementwise import SIGNED_UNIT_SCALE

_SPAN = (-1.0, 1.0)
_HYBRID = (FLOAT, DYNAMIC_RANGE)
_UNIT = SIGNED_UNIT_SCALE["int8"]


def _sequence(d: Draft, rank: int) -> Shape:
    return *(d.between(1, 4) for _ in range(rank - 1)), d.between(2, 9)


def _scale(step: float) -> Quantization:
    return Quantization((float(np.float32(step)),), (0,))


def _step(d: Draft, x: Wire) -> float:
    grid = d.value(x).quantization
    return grid.scale[0] if grid else 0.0


def _weights(d: Draft, *shape: int, dtype: str = "int8") -> Wire:
    data = d.weights(*shape, terms=shape[-1] if len(shape) > 1 else 3)
    if d.number_type.weights is None or not dtype:
        return d.constant(data)
    grid = symmetric(data, None) if dtype == "int8" else _scale(np.abs(data).max() / 32767)
    return d.constant(grid.quantize(data, dtype), dtype, grid)


def _bias(d: Draft, units: int, step: float = 0.0) -> Wire:
    """`step` is that of the sum which it joins in an integer kernel."""
    data = d.weights(units, terms=9)
    if d.number_type != INT8:
        return d.constant(data)
    return d.constant(_scale(step).quantize(data, "int32"), "int32", _scale(step))


def _state(d: Draft, shape: Shape, dtype: str = "int8", grid: Quantization = _UNIT) -> Wire:
    stored: dict[str, Any] = {"dtype": dtype, "quantization": grid} if d.number_type == INT8 else {}
    return d.add(Value(f"state{len(d.builder.values)}", shape, variable=True, **stored))


def _input_step(d: Draft, x: Wire) -> float:
    """An integer kernel's biases depend on it, and only an input's is known beforehand."""
    need(x.shape[-1] <= 64 and x.size <= 1000)
    if d.number_type == INT8:
        need(x.index in d.builder.inputs)
    return spanning(d.spans([x])[0], "int8").scale[0]


def _timing(d: Draft, x: Wire, time_major: bool) -> tuple[int, dict[str, Any]]:
    """The batch, and the options that say where it is."""
    options: dict[str, Any] = {"asymmetric_quantize_inputs": d.chance()}
    if x.rank == 3:
        need(max(x.shape[:2]) <= 16)
        options["time_major"] = time_major
    return x.shape[int(options.get("time_major", 0))], options


def _rnn_cell(d: Draft, x: Wire, batch: int, units: int) -> list[Wire]:
    return [
        _weights(d, units, x.shape[-1]),
        _weights(d, units, units),
        _bias(d, units),
        _state(d, (batch, units)),
    ]


@generates("RNN", types=_HYBRID, ranks=(2,), shape=_sequence, span=_SPAN)
@generates("UNIDIRECTIONAL_SEQUENCE_RNN", types=_HYBRID, ranks=(3,), shape=_sequence, span=_SPAN)
def rnn(d: Draft, op: str, x: Wire) -> Wire:
    batch, options = _timing(d, x, d.chance())
    activation = d.pick("TANH", "RELU", "RELU6")
    return d.op(
        op, x, *_rnn_cell(d, x, batch, d.between(2, 9)), fused_activation_function=activation, **options
    )


@generates("BIDIRECTIONAL_SEQUENCE_RNN", types=_HYBRID, ranks=(3,), shape=_sequence, span=_SPAN)
def bidirectional_rnn(d: Draft, op: str, x: Wire) -> Wire:
    # Time-major, the dynamic-range kernel runs the whole sequence once for each of its steps.
    batch, options = _timing(d, x, d.number_type == FLOAT and d.chance())
    units = d.between(2, 6), d.between(2, 6)
    cells = [operand for count in units for operand in _rnn_cell(d, x, batch, count)]
    other = d.operand(x.shape, _SPAN) if d.number_type == FLOAT and d.chance() else None
    # Batch-major, the kernel forgets to give the backward pass an auxiliary input that has no weights.
    weighted = other is not None and (d.chance() or not options["time_major"])
    extra = [_weights(d, count, x.shape[-1]) if weighted else None for count in units]
    return d.op(op, x, *cells, other, *extra, merge_outputs=d.chance(), **options)


def _lstm_cell(
    d: Draft, x: Wire, units: int, width: int, norms: list[Wire | None] | None = None
) -> list[Wire | None]:
    """The 17 weights and biases. `width` is that of its output, which a projection makes differ."""
    step, coupled = _input_step(d, x), d.chance(0.3)
    # Beside a projection, the integer kernel applies only as many peepholes as the projection is wide.
    peepholes = d.chance(0.3) and (d.number_type != INT8 or width == units)

    def by_gate(make: Any, gates: int = 4) -> list[Wire | None]:
        return [None if coupled and not gate else make(gate) for gate in range(gates)]

    kernels = by_gate(lambda gate: _weights(d, units, x.shape[-1]))
    fine = "int16" if d.number_type == INT8 else "int8"
    if norms is not None:
        norms += by_gate(lambda gate: _weights(d, units, dtype="int16" if d.number_type == INT8 else ""))

    def bias(gate: int) -> Wire:
        source = (norms or kernels)[gate]
        assert source is not None
        return _bias(d, units, _step(d, source) * (2**-10 if norms else step))

    projection = _weights(d, width, units) if width != units else None
    return [
        *kernels,
        *by_gate(lambda gate: _weights(d, units, width)),
        *by_gate(lambda gate: _weights(d, units, dtype=fine) if peepholes else None, 3),
        *by_gate(bias),
        projection,
        _bias(d, width, _step(d, projection) * _UNIT.scale[0]) if projection and d.chance() else None,
    ]


def _lstm_states(d: Draft, batch: int, units: int, width: int) -> list[Wire]:
    return [_state(d, (batch, width)), _state(d, (batch, units), "int16", _scale(2**-11))]


_LSTM: dict[str, Any] = {
    "types": (*_HYBRID, INT8),
    "shape": _sequence,
    "span": _SPAN,
    "fixed_scale": {"int8": _UNIT},
}


@generates("LSTM", ranks=(2,), **_LSTM)
@generates("UNIDIRECTIONAL_SEQUENCE_LSTM", ranks=(3,), **_LSTM)
def lstm(d: Draft, op: str, x: Wire) -> Wire:
    (batch, options), units = _timing(d, x, d.chance()), d.pick(4, 8, 16)
    width = d.pick(units, units, 3)
    norms: list[Wire | None] | None = [] if d.chance(0.3) else None
    cell = _lstm_cell(d, x, units, width, norms)
    clips = {"cell_clip": d.pick(0.0, 0.5), "proj_clip": d.pick(0.0, 0.25)}
    result = d.op(
        op, x, *cell, *_lstm_states(d, batch, units, width), *norms or [None] * 4, **clips, **options
    )
    if d.number_type == INT8:  # the scales of the four gates, and of the output before its projection
        grids = [("int16", _scale(2**-12))] * 4 + [("int8", _UNIT)]
        inner = tuple(d.add(d.like((0,), dtype, quantization=grid)).index for dtype, grid in grids)
        d.builder.ops[-1] = replace(d.builder.ops[-1], intermediates=inner)
    return result


@generates("BIDIRECTIONAL_SEQUENCE_LSTM", types=_HYBRID, ranks=(3,), shape=_sequence, span=_SPAN)
def bidirectional_lstm(d: Draft, op: str, x: Wire) -> Wire:
    (batch, options), units = _timing(d, x, d.chance()), d.between(2, 6)
    cells = [operand for _ in range(2) for operand in _lstm_cell(d, x, units, units)]
    states = [state for _ in range(2) for state in _lstm_states(d, batch, units, units)]
    other = d.operand(x.shape, _SPAN) if d.number_type == FLOAT and d.chance() else None
    merged = options["time_major"] and d.chance()  # batch-major, the kernel then overruns its state
    return d.op(op, x, *cells, *states, other, *[None] * 8, merge_outputs=merged, version=3, **options)


@generates("SVDF", types=(*_HYBRID, INT8), ranks=(2,), shape=_sequence, span=_SPAN)
def svdf(d: Draft, op: str, x: Wire) -> Wire:
    _input_step(d, x)
    rank, units, length, memory = d.pick(1, 2), d.between(2, 5), d.between(2, 4), _scale(2**-12)
    filters = _weights(d, rank * units, x.shape[1])
    ages = _weights(d, rank * units, length, dtype="int16" if d.number_type == INT8 else "int8")
    bias = _bias(d, units, memory.scale[0] * _step(d, ages))
    state = _state(d, (x.shape[0], rank * units * length), "int16", memory)
    activation = "RELU" if d.number_type == INT8 else d.pick("NONE", "RELU")
    return d.op(op, x, filters, ages, bias, state, rank=rank, fused_activation_function=activation)
