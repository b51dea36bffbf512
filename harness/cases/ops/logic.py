"""Comparisons, selections, and ops on booleans and bits."""

from __future__ import annotations

from ..draft import Draft, Wire
from ..generator import WITH_AN_AXIS, generates
from ..number_types import ANY, BOOL, FLOAT, INT8, INT32, INTEGERS, NUMBERS, UINT8
from .elementwise import either_way, partner, unary

_UP_TO_4 = range(5)


# The int16 kernels ignore the scales.
@generates("LESS", "GREATER_EQUAL", types=NUMBERS, ranks=_UP_TO_4, same_scale=True)
@generates("LESS_EQUAL", "GREATER", types=(FLOAT, INT8, UINT8, *INTEGERS), ranks=_UP_TO_4)
@generates("LOGICAL_AND", "LOGICAL_OR", types=(BOOL,), ranks=_UP_TO_4)
@generates("BITWISE_XOR", types=(INT32,), ranks=_UP_TO_4)
def binary(d: Draft, op: str, x: Wire) -> Wire:
    return either_way(d, op, x, partner(d, x))


@generates(
    "EQUAL",
    "NOT_EQUAL",
    types=(FLOAT, INT8, UINT8, *INTEGERS, BOOL),
    ranks=_UP_TO_4,
    span=(-2, 2),
    same_scale=True,
)
def equality(d: Draft, op: str, x: Wire) -> Wire:
    """Random floats are never equal, so they meet their own maximum with others."""
    y = partner(d, x, (-2, 2))
    return either_way(d, op, x, d.op("MAXIMUM", x, y) if "float" in x.dtype else y)


generates("LOGICAL_NOT", types=(BOOL,))(unary)


@generates(
    "RIGHT_SHIFT",
    "STABLEHLO_SHIFT_LEFT",
    "STABLEHLO_AND",
    types=(INT32,),
    ranks=range(1, 5),
    span=(-100, 100),
)
def on_bits(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, d.operand(x.shape, (0, 7), x.dtype))


@generates("SELECT", types=ANY, ranks=range(1, 6), same_scale=True)
def select(d: Draft, op: str, x: Wire) -> Wire:
    condition = d.input(d.pick(x.shape, x.shape, x.shape[:1]), None, "bool")
    return d.op(op, condition, x, d.operand(x.shape, dtype=x.dtype))


@generates("SELECT_V2", types=ANY, ranks=range(6), same_scale=True)
def select_v2(d: Draft, op: str, x: Wire) -> Wire:
    condition = d.input(d.pick(x.shape, d.broadcastable(x.shape)), None, "bool")
    return d.op(op, condition, *d.pick((x, y := partner(d, x)), (y, x)))


@generates("BUCKETIZE", types=(FLOAT, *INTEGERS), ranks=WITH_AN_AXIS)
def bucketize(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, boundaries=[-5.0, -0.5, 0.0, 2.0, 3.25][d.between(0, 2) :])
