"""Recurrent layers. Their decompositions say what each operand is for."""

from __future__ import annotations

from ..parts import Shape
from .base import Definition, Role, ShapeRule, Site

BASIC_KERNEL = 1  # LSTMKernelType

_DATA, _WEIGHTS, _BIAS, _STATE = Role.DATA, Role.WEIGHTS, Role.BIAS, Role.STATE
_RNN_CELL = (_WEIGHTS, _WEIGHTS, _BIAS, _STATE)
# For the input, the last output and the cell state; the gates' biases; the projection.
_LSTM_CELL = (*[_WEIGHTS] * 11, *[_BIAS] * 4, _WEIGHTS, _BIAS)
_LSTM = (_DATA, *_LSTM_CELL, _STATE, _STATE, *[_WEIGHTS] * 4)


def _rnn_units(site: Site, first: int) -> int:
    return site.shape(first, 2)[0]


def _lstm_units(site: Site, first: int) -> int:
    """Those of the projection if there is one, or else of the output gate."""
    return site.shape(first + 15 if site.given(first + 15) else first + 3, 2)[0]


def _lstm(site: Site) -> list[Shape]:
    if site.option("kernel_type") == BASIC_KERNEL:
        (batch, _), (gates, depth) = site.shape(0, 2), site.shape(2, 2)
        return [site.shape(1), site.shape(4), (batch, depth), (batch, gates)]
    return [(site.shape(0, 2)[0], _lstm_units(site, 1))]


def _both_ways(site: Site, forward: int, backward: int) -> list[Shape]:
    steps = site.shape(0, 3)[:2]
    if site.option("merge_outputs"):
        return [(*steps, forward + backward)]
    return [(*steps, forward), (*steps, backward)]


def _svdf(site: Site) -> list[Shape]:
    filters, rank = site.shape(1, 2)[0], site.option("rank")
    site.require(rank > 0 and filters % rank == 0, f"{filters} filters don't make units of rank {rank}")
    return [(site.shape(0, 2)[0], filters // rank)]


def _layer(name: str, table: str, roles: tuple[Role, ...], shapes: ShapeRule) -> Definition:
    defaults = {"fused_activation_function": "TANH"}
    return Definition(name, roles, shapes, optional=len(roles) - 1, table=table, defaults=defaults)


DEFINITIONS = (
    _layer(
        "RNN", "RNNOptions", (_DATA, *_RNN_CELL), lambda site: [(site.shape(0, 2)[0], _rnn_units(site, 1))]
    ),
    _layer(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        "SequenceRNNOptions",
        (_DATA, *_RNN_CELL),
        lambda site: [(*site.shape(0, 3)[:2], _rnn_units(site, 1))],
    ),
    _layer(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        "BidirectionalSequenceRNNOptions",
        (_DATA, *_RNN_CELL, *_RNN_CELL, _DATA, _WEIGHTS, _WEIGHTS),
        lambda site: _both_ways(site, _rnn_units(site, 1), _rnn_units(site, 5)),
    ),
    _layer("LSTM", "LSTMOptions", _LSTM, _lstm),
    _layer(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        "UnidirectionalSequenceLSTMOptions",
        _LSTM,
        lambda site: [(*site.shape(0, 3)[:2], _lstm_units(site, 1))],
    ),
    _layer(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        "BidirectionalSequenceLSTMOptions",
        (_DATA, *_LSTM_CELL, *_LSTM_CELL, *[_STATE] * 4, _DATA, *[_WEIGHTS] * 8),
        lambda site: _both_ways(site, _lstm_units(site, 1), _lstm_units(site, 18)),
    ),
    _layer("SVDF", "SVDFOptions", (_DATA, *_RNN_CELL), _svdf),
)
