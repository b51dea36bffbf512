"""Computes the ops whose operands are all constant once, at build time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..model import constants
from ..model.graph import Array, Graph


def fold_constants(graph: Graph, evaluate: Callable[[Graph], list[Array]]) -> Graph:
    """`evaluate` runs a graph without inputs. The kernels do the work, so that no op is written twice."""
    known: set[int] = set()
    folded, kept, unpacking = [], [], []
    for op in graph.ops:
        if constants.unpacks_constant(graph, op):
            unpacking.append(op)
        elif all(index < 0 or index in known or constants.is_constant(graph, index) for index in op.inputs):
            folded.append(op)
            known.update(op.outputs)
        else:
            kept.append(op)
    if not folded:
        return graph
    needed = sorted(known & {*graph.outputs, *(index for op in kept for index in op.inputs)})
    values = list(graph.values)
    if needed:
        results = evaluate(Graph(graph.values, (*unpacking, *folded), (), tuple(needed)))
        for index, data in zip(needed, results, strict=True):
            values[index] = replace(values[index], data=data)
    return replace(graph, values=tuple(values), ops=(*unpacking, *kept))
