"""A rough count of each op's arithmetic."""

from __future__ import annotations

import math

from ...lowlevel.model import Graph, Op, ops
from ...lowlevel.model.constants import unpacks_constant
from ...lowlevel.model.ops import Role, Trait


def arithmetic(graph: Graph, op: Op) -> float:
    """Multiply-adds for an op with weights, none for one that only moves data, and else one an element."""
    if unpacks_constant(graph, op) or ops.has(op, Trait.MOVES) or not op.outputs:
        return 0
    site = ops.site(graph.values, op)
    data = [graph.values[index] for index in site.having(Role.DATA)]
    weights = [graph.values[index] for index in site.having(Role.WEIGHTS)]
    if not weights or not data:
        return max(value.size for value in (*data, site.output))
    # A transposed convolution, whose size is an operand, applies its weights once for each input pixel.
    rows = math.prod((data[0] if site.having(Role.SIZE) else site.output).shape[:-1])
    if ops.has(op, Trait.SPATIAL):
        return rows * weights[0].size
    return rows * sum(math.prod(value.shape[-2:]) for value in weights)
