"""What the outputs of a graph need, and what a part of it needs to stand alone."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from . import ops
from .constants import is_constant, unpacks_constant
from .graph import Graph, Op


def working_ops(graph: Graph) -> list[int]:
    """The ops that the outputs need, less those that only unpack a weight or set variables up."""
    needed = ((index, graph.ops[index]) for index in ancestors(graph, graph.outputs))
    return [index for index, op in needed if not unpacks_constant(graph, op) and not _sets_up(graph, op)]


def ancestors(graph: Graph, values: Iterable[int], effects: bool = False) -> list[int]:
    """The ops that these values depend on, in order. Through state, that can include later ops.

    With `effects`, also every op that may write a resource variable, and what that depends on.
    """
    needed, found = set(values), _resource_writers(graph) if effects else set()
    while True:
        for index in reversed(range(len(graph.ops))):
            if index in found or needed.intersection(graph.ops[index].outputs):
                needed.update(graph.ops[index].inputs)
                found.add(index)
        writers = _state_writers(graph, found, needed)
        if writers <= found:
            return sorted(found)
        found |= writers


def _state_writers(graph: Graph, readers: Collection[int], read: Collection[int]) -> set[int]:
    variables = {index for index in read if index >= 0 and graph.values[index].variable}
    writers = {index for variable in variables for index in graph.consumers.get(variable, ())}
    # Handles can be passed around and made anew, so any such op may reach any resource variable.
    if any(_may_touch_resources(graph.ops[i]) for i in readers) and any(
        _sets_up(graph, op) for op in graph.ops
    ):
        writers |= _resource_writers(graph)
    return writers


def _resource_writers(graph: Graph) -> set[int]:
    touching = (index for index, op in enumerate(graph.ops) if _may_touch_resources(op))
    return {
        index for index in touching if ops.definition(graph.ops[index]).effect is not ops.Effect.READS_STATE
    }


def _may_touch_resources(op: Op) -> bool:
    definition = ops.definition(op)
    return bool(definition.callees) or ops.Role.HANDLE in definition.roles


def _sets_up(graph: Graph, op: Op) -> bool:
    """Whether the op only makes a handle or calls an initializer."""
    return not op.inputs and all(graph.values[index].dtype == "resource" for index in op.outputs)


def border(graph: Graph, kept: Collection[int]) -> tuple[list[int], list[int]]:
    """The values that enter and leave a set of ops.

    A value that one of them reads leaves only if it is an output of the whole graph: on some delegates,
    exposing a value that is also read is a fault of its own.
    """
    chosen = [graph.ops[index] for index in sorted(kept)]
    written = [value for op in chosen for value in op.outputs]
    read = dict.fromkeys(value for op in chosen for value in op.inputs if value >= 0)
    made = set(written)
    inputs = [value for value in read if value not in made and not comes_along(graph, value)]
    outputs = [value for value in written if value not in read or value in graph.outputs]
    return inputs, [value for value in outputs if graph.values[value].dtype != "resource"]


def comes_along(graph: Graph, index: int) -> bool:
    """Whether a value is part of every piece that reads it, and never an input."""
    return (
        is_constant(graph, index) or graph.values[index].variable or graph.values[index].dtype == "resource"
    )


def with_support(graph: Graph, kept: Collection[int]) -> list[int]:
    """These ops, with those that unpack their weights and set their variables up."""
    chosen = set(kept)
    pending = [value for index in kept for value in graph.ops[index].inputs]
    for value in pending:  # grows along a chain of unpacking ops
        if value in graph.producers and comes_along(graph, value) and graph.producers[value] not in chosen:
            chosen.add(graph.producers[value])
            pending += graph.ops[graph.producers[value]].inputs
    if any(_may_touch_resources(graph.ops[index]) for index in kept):
        chosen |= {index for index, op in enumerate(graph.ops) if not op.outputs and _sets_up(graph, op)}
    return sorted(chosen)
