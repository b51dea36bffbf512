"""Matrix products."""

from __future__ import annotations

import math

from ....lowlevel.model.graph import Shape
from ..draft import Draft, Wire
from ..generator import WITH_AN_AXIS, Weights, generates
from ..number_types import FLOAT, INT8, INT16
from .windows import WEIGHTED


def sometimes_long(d: Draft, rank: int) -> Shape:
    """A long last axis is split among work items."""
    return (*d.shape(rank)[:-1], d.pick(d.channels(), d.channels(), 301, 1001))


@generates("FULLY_CONNECTED", types=WEIGHTED, ranks=WITH_AN_AXIS, shape=sometimes_long, weights=Weights())
def fully_connected(d: Draft, op: str, x: Wire) -> Wire:
    keep, units = d.chance(), d.channels()
    depth = x.shape[-1] if keep else math.prod(x.shape[d.pick(-1, -2) :])
    kernel = d.parameter(units, depth, terms=depth)
    bias = d.parameter(units) if d.chance(0.7) else None
    return d.op(op, x, kernel, bias, keep_num_dims=keep, version=6, **d.activation())


@generates("BATCH_MATMUL", types=(FLOAT, INT8, INT16), ranks=range(2, 6))
def batch_matmul(d: Draft, op: str, x: Wire) -> Wire:
    adj_x, adj_y = d.chance(), d.chance()
    depth, units = x.shape[-2 if adj_x else -1], d.channels()
    batches = [d.pick(1, max(extent, 2)) for extent in x.shape[d.between(0, 2) : -2]]
    reach = (3 / depth) ** 0.5
    y = d.operand((*batches, *((units, depth) if adj_y else (depth, units))), (-reach, reach))
    return d.op(op, x, y, adj_x=adj_x, adj_y=adj_y)
