"""Passes over a graph: what its outputs need, and cutting parts out of it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from .calls import with_callees
from .constants import is_constant, unpacks_constant
from .graph import Graph
from .model import Model


def working_ops(graph: Graph) -> list[int]:
    """The ops that the outputs need, less those that only unpack a weight."""
    return [i for i in ancestors(graph, graph.outputs) if not unpacks_constant(graph, graph.ops[i])]


def ancestors(graph: Graph, values: Iterable[int]) -> list[int]:
    """The ops that these values depend on, in order."""
    needed, found = set(values), []
    for index in reversed(range(len(graph.ops))):
        if needed.intersection(graph.ops[index].outputs):
            needed.update(graph.ops[index].inputs)
            found.append(index)
    return found[::-1]


def border(graph: Graph, kept: Collection[int]) -> tuple[list[int], list[int]]:
    """The values that enter and leave a set of ops.

    A value that one of them reads leaves only if it is an output of the whole graph: on some delegates,
    exposing a value that is also read is a fault of its own.
    """
    chosen = [graph.ops[index] for index in sorted(kept)]
    written = [value for op in chosen for value in op.outputs]
    read = dict.fromkeys(value for op in chosen for value in op.inputs if value >= 0)
    made = set(written)
    inputs = [v for v in read if v not in made and not is_constant(graph, v) and not graph.values[v].variable]
    return inputs, [value for value in written if value not in read or value in graph.outputs]


def cut(graph: Graph, kept: Collection[int], inputs: Sequence[int], outputs: Sequence[int]) -> Graph:
    """The `kept` ops as a graph of their own, with the weights that they need and nothing else."""
    weights = {value for i in kept for value in graph.ops[i].inputs if is_constant(graph, value)}
    ops = [graph.ops[index] for index in sorted({*kept, *ancestors(graph, weights)})]
    used = {*inputs, *outputs, *(v for op in ops for v in (*op.inputs, *op.outputs, *op.intermediates))}
    order = sorted(used - {-1})
    number = {old: new for new, old in enumerate(order)} | {-1: -1}

    def renumbered(indices: Iterable[int]) -> tuple[int, ...]:
        return tuple(number[index] for index in indices)

    return Graph(
        tuple(replace(graph.values[index], dynamic_axes=()) for index in order),
        tuple(
            replace(
                op,
                inputs=renumbered(op.inputs),
                outputs=renumbered(op.outputs),
                intermediates=renumbered(op.intermediates),
            )
            for op in ops
        ),
        renumbered(inputs),
        renumbered(outputs),
    )


def exposing(model: Model, values: Sequence[int]) -> Model:
    """The model with the same inputs, and these values as its outputs."""
    graph = model.graph
    return with_graph(model, cut(graph, ancestors(graph, values), graph.inputs, values))


def with_graph(model: Model, graph: Graph) -> Model:
    """A model of `graph`, with the subgraphs of `model` that it calls."""
    return Model.from_graphs(with_callees(model.graphs, graph), model.name)
