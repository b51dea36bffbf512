"""Finds the ops of which the outputs can show only a part, however clearly zeros from them would show."""

from __future__ import annotations

from collections.abc import Collection

from ...lowlevel.model import Graph, Op, ops
from ...lowlevel.model.constants import constant
from ...lowlevel.model.ops import Role, Trait
from ..reference.numbers import is_exact


def partly_hidden(graph: Graph, outputs: Collection[int]) -> set[int]:
    """The ops whose results lose their sign, their size or some elements on every way to these values."""
    signed, whole = set(outputs), set(outputs)
    hidden = set()
    for index, op in reversed(list(enumerate(graph.ops))):
        leaves_state = ops.definition(op).effect is ops.Effect.WRITES_STATE
        sign_shows = leaves_state or not signed.isdisjoint(op.outputs)
        all_shows = leaves_state or whole.issuperset(op.outputs)
        if not (sign_shows and all_shows):
            hidden.add(index)
        operands = [value for value, role in ops.definition(op).operands(op) if role is not Role.TEMPLATE]
        if sign_shows and not (_drops_sign(graph, op) or _keeps_only_a_choice(graph, op)):
            signed.update(operands)
        # Any other op spreads each element over many, so that some of them are likely to show.
        spreads = not ops.has(op, Trait.ELEMENTWISE | Trait.MOVES)
        if spreads or (all_shows and not _crops(graph, op)):
            whole.update(operands)
    return hidden


def _drops_sign(graph: Graph, op: Op) -> bool:
    if op.name == "MUL":
        return len(set(op.inputs)) == 1
    if op.name == "POW" and len(op.inputs) == 2:
        exponent = constant(graph, op.inputs[1])
        return exponent is not None and not (exponent % 2).any()
    return ops.has(op, Trait.EVEN)


def _keeps_only_a_choice(graph: Graph, op: Op) -> bool:
    """A label or a comparison is exact, and yet stays the same through most errors in its scores."""
    data = ops.site(graph.values, op).having(Role.DATA)
    chooses = bool(op.outputs) and all(is_exact(graph.values[value]) for value in op.outputs)
    return chooses and not all(is_exact(graph.values[value]) for value in data)


def _crops(graph: Graph, op: Op) -> bool:
    data = ops.site(graph.values, op).having(Role.DATA)
    kept = sum(graph.values[value].size for value in op.outputs)
    return any(graph.values[value].size > kept for value in data)
