"""Which subgraphs call which."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from . import ops
from .graph import Graph, Op


def called(graphs: Sequence[Graph], callers: Iterable[Op]) -> list[int]:
    """The subgraphs that these ops call, directly or through others, in the order in which they are met."""
    pending, found = list(callers), dict[int, None]()
    for op in pending:  # grows as calls are found
        for callee in ops.callees(op):
            if callee not in found and 0 <= callee < len(graphs):
                found[callee] = None
                pending += graphs[callee].ops
    return list(found)


def with_callees(graphs: Sequence[Graph], graph: Graph) -> list[Graph]:
    """`graph`, and then those of `graphs` that it calls, as the subgraphs of a new model."""
    callees = called(graphs, graph.ops)
    numbers = {old: new for new, old in enumerate(callees, 1)}
    kept = graph, *(graphs[index] for index in callees)
    return [replace(each, ops=tuple(_relinked(op, numbers) for op in each.ops)) for each in kept]


def without(graphs: Sequence[Graph], dropped: Collection[int]) -> tuple[list[Graph], dict[int, int]]:
    """The other subgraphs, which must not call these, and the new number of each."""
    numbers = {old: new for new, old in enumerate(n for n in range(len(graphs)) if n not in dropped)}
    kept = (graphs[old] for old in numbers)
    return [replace(each, ops=tuple(_relinked(op, numbers) for op in each.ops)) for each in kept], numbers


def _relinked(op: Op, numbers: dict[int, int]) -> Op:
    options: dict[str, Any] = {}
    for key in ops.definition(op).callees:
        if isinstance(named := op.options.get(key), int):
            options[key] = numbers.get(named, named)
        elif named:
            options[key] = [numbers.get(callee, callee) for callee in named]
    return replace(op, options={**op.options, **options}) if options else op
