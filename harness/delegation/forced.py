"""The ops that no rewrite takes off the CPU."""

from __future__ import annotations

from collections.abc import Sequence

from ...lowlevel.model import Graph, Model, Op, ops
from ..result import LeftOp

FIX_PREFIX = "fix/"  # of the names of the tensors that `fix` adds
# Stock runtimes have loaded these since TensorFlow 2.7, and Google's GPU delegates take none of them.
LATE_VERSIONS = {"QUANTIZE": 3, "DEQUANTIZE": 5}
_GPU_RANK = 4
_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE", "CAST")


def are_forced(model: Model, left: Sequence[LeftOp]) -> bool:
    """An op that is only stranded by the others counts once `fix` has put the graph in order."""
    return all(
        _is_forced(model, model.graphs[each.subgraph], model.graphs[each.subgraph].ops[each.index])
        or (not each.refused and _is_from_fix(model))
        for each in left
    )


def is_all_forced(model: Model) -> bool:
    return all(_is_forced(model, model.graph, op) for op in model.graph.ops)


def _is_from_fix(model: Model) -> bool:
    return any(value.name.startswith(FIX_PREFIX) for graph in model.graphs for value in graph.values)


def _is_forced(model: Model, graph: Graph, op: Op) -> bool:
    if graph.is_kept_from_delegates or any(model.graphs[n].is_kept_from_delegates for n in ops.callees(op)):
        return True
    values = {index: graph.values[index] for index in (*op.inputs, *op.outputs) if index >= 0}
    if op.name == "CALL_ONCE" or any(value.dtype == "resource" for value in values.values()):
        return True
    ports = [value for index, value in values.items() if index in (*graph.inputs, *graph.outputs)]
    if op.name == "RESHAPE":
        return any(port.rank > _GPU_RANK for port in ports)
    if op.name not in _CONVERSIONS:
        return False
    is_held_back = op.version == LATE_VERSIONS.get(op.name)
    return (is_held_back or bool(ports)) and _is_from_fix(model)
