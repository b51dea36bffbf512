"""Ops written in terms of others, once for the reference and for `cl`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .. import ops
from ..graph import Graph, Op, Value
from . import arithmetic, recurrent, stablehlo, windows
from .expansion import Decomposition, Expansion

__all__ = ["DECOMPOSITIONS", "Expansion", "decompose"]

DECOMPOSITIONS: Mapping[str, Decomposition] = {
    **arithmetic.DECOMPOSITIONS,
    **stablehlo.DECOMPOSITIONS,
    **windows.DECOMPOSITIONS,
    **recurrent.DECOMPOSITIONS,
}


def decompose(
    values: Sequence[Value], op: Op, graphs: Sequence[Graph] = (), wide: bool = False
) -> Expansion | None:
    """None if the op is as simple as it gets. Raises `OperandError` if its operands don't fit."""
    if (decomposition := DECOMPOSITIONS.get(ops.definition(op).name)) is None:
        return None
    expansion = Expansion(values, op, graphs, wide)
    if (results := decomposition(expansion)) is None:
        return None
    expansion.finish(results)
    return expansion
