"""Ops that make numbers from a shape or a range. Their results join the operand, so that they change."""

from __future__ import annotations

from ..draft import Draft, Wire
from ..generator import WITH_AN_AXIS, generates
from ..number_types import FLOAT, INTEGERS

_PLAIN = (FLOAT, *INTEGERS)


@generates("SHAPE", "RANK", types=_PLAIN, ranks=WITH_AN_AXIS)
def measure(d: Draft, op: str, x: Wire) -> Wire:
    numbers = d.op("CAST", d.op("RESHAPE", d.op(op, x), [-1]), dtype=x.dtype)
    return d.op("CONCATENATION", d.op("RESHAPE", x, [-1]), numbers, axis=0)


@generates("ZEROS_LIKE", types=_PLAIN)
def zeros_like(d: Draft, op: str, x: Wire) -> Wire:
    return d.op("MAXIMUM", x, d.op(op, x))


@generates("FILL", types=_PLAIN, ranks=WITH_AN_AXIS)
def fill(d: Draft, op: str, x: Wire) -> Wire:
    """With a shape that is only known at run time."""
    filled = d.op(op, d.op("SHAPE", x), d.operand((), dtype=x.dtype), outputs=[d.like(x.shape, x.dtype)])
    return d.op("ADD", x, filled)


@generates("RANGE", types=_PLAIN, ranks=WITH_AN_AXIS)
def arange(d: Draft, op: str, x: Wire) -> Wire:
    start, step = d.between(-3, 3), d.pick(0.3, -1.7) if "float" in x.dtype else d.pick(1, 3, -2)
    limit = start + step * (x.shape[-1] - (0.5 if "float" in x.dtype else 0))
    return d.op("ADD", x, d.op(op, *(d.constant(number, x.dtype) for number in (start, limit, step))))


@generates("BROADCAST_ARGS", types=(FLOAT,), ranks=range(1, 5))
def broadcast_args(d: Draft, op: str, x: Wire) -> Wire:
    shape = d.op(op, x.shape, [2, *[1] * x.rank], version=1)
    return d.op("BROADCAST_TO", x, shape, outputs=[d.like((2, *x.shape))], version=2)
