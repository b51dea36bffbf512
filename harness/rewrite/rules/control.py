"""Calls, loops, and the ops that are defined in terms of others."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ....lowlevel.model import GraphEditor, Value, ops
from ....lowlevel.model.calls import called
from ....lowlevel.model.decompositions import DECOMPOSITIONS, decompose
from ....lowlevel.model.flatten import flatten
from ....lowlevel.model.graph import UNDELEGATED, Graph
from ..patch import Declined, Patch
from ..rule import Types, rewrites
from ..scope import evaluated

CALLS = ("WHILE", "IF", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE")


def _spliced(edit: Patch, graph: Graph, given: dict[int, Value]) -> list[Value]:
    """Adds a graph's ops, with `given` in place of some of its tensors. Returns its outputs."""
    part = GraphEditor(graph)
    part.substitute({graph.values[index]: value for index, value in given.items()})
    edit.nodes += part.nodes
    return part.outputs


@rewrites(*CALLS, types=Types.ANY, opens=True)
def inline_calls(edit: Patch, *operands: Value | None) -> list[Value]:
    """The ops that it calls take its place, and a loop is unrolled."""
    graphs = edit.scope.graphs
    inside = [graphs[number] for number in called(graphs, [edit.node.op])]
    edit.require(not any(graph.is_kept_from_delegates for graph in inside), "it is meant for the CPU")
    effects = {ops.definition(op).effect for graph in inside for op in graph.ops}
    stateful = any(value.variable for graph in inside for value in graph.values)
    edit.require(effects <= {ops.Effect.NONE} and not stateful, "what it calls has state")
    alone = edit.scope.alone(edit.node)
    edit.require(0 not in ops.callees(edit.node.op), "it calls the main graph")
    flat = flatten([alone.graph(), *graphs[1:]], evaluated).graph
    return _spliced(edit, flat, dict(zip(flat.inputs, alone.inputs, strict=True)))


def _expanded(edit: Patch, states: Mapping[Value, Value]) -> tuple[list[Value], dict[Value, Value]]:
    """The op's results by its decomposition, and the new content of each variable. `states` has the old."""
    expansion = decompose(edit.site.values, edit.site.op, edit.scope.graphs)
    if expansion is None:
        raise Declined("it is as simple as it gets")
    outer = [edit.site.values[index] for index in expansion.outer]
    given = {inner: states.get(x, x) for inner, x in enumerate(outer) if x not in edit.node.outputs}
    graph = expansion.graph(*expansion.results, *expansion.updates.values())
    outputs = _spliced(edit, replace(graph, values=tuple(map(replace, graph.values))), given)
    count = len(expansion.results)
    return outputs[:count], {
        outer[inner]: y for inner, y in zip(expansion.updates, outputs[count:], strict=True)
    }


@rewrites(*DECOMPOSITIONS, types=Types.ANY)
def by_definition(edit: Patch, *operands: Value | None) -> list[Value]:
    """The op is written as the simpler ones that define it."""
    edit.require(not any(x.variable for x in edit.node.operands), "it has state")
    return _expanded(edit, {})[0]


@rewrites(
    *DECOMPOSITIONS,
    types=Types.ANY,
    condition="the program clears the state by making a new interpreter, not with reset_all_variables",
)
def unroll_recurrence(edit: Patch, *operands: Value | None) -> list[Value]:
    """The layer is unrolled in time, and keeps its state in resource variables.

    LiteRT loads no model that has a variable tensor.
    """
    variables = [x for x in edit.node.operands if x.variable]
    edit.require(
        variables and all(len(edit.scope.readers[x]) == 1 for x in variables), "it has no state of its own"
    )
    number, first = len(edit.scope.graphs), GraphEditor()
    edit.results("CALL_ONCE", init_subgraph_index=number)
    handles, states = {}, {}
    for position, x in enumerate(variables):
        name = f"state/{number}/{position}".encode()
        first.results("ASSIGN_VARIABLE", first.op("VAR_HANDLE", shared_name=name), np.zeros(x.shape))
        handles[x] = edit.op("VAR_HANDLE", shared_name=name)
        states[x] = edit.stored_like(
            edit.op("READ_VARIABLE", handles[x], outputs=[Value("state", x.shape)]), x
        )
    edit.scope.graphs.append(first.graph())
    results, updates = _expanded(edit, states)
    for x in filter(updates.__contains__, variables):
        edit.results("ASSIGN_VARIABLE", handles[x], edit.real(updates[x]))
    return results


@rewrites(types=Types.ANY)
def keep_on_the_cpu(edit: Patch, *operands: Value | None) -> list[Value]:
    """The op moves into a subgraph that TFLite offers to no delegate."""
    alone = edit.scope.alone(edit.node)
    edit.require(edit.node.outputs and not any(x.variable for x in edit.node.operands), "it has state")
    edit.require(alone.inputs, "TFLite loses the result of a subgraph that has only constants")
    number = len(edit.scope.graphs)
    for at, y in enumerate(alone.outputs):
        if not y.shape:  # TFLite takes a scalar from an IF for a tensor of dynamic shape
            alone.outputs[at] = alone.op("RESHAPE", y, alone.constant([1]))
    edit.scope.graphs.append(replace(alone.graph(), name=UNDELEGATED + b"cpu"))
    outputs = [replace(y) for y in alone.outputs]
    branches: dict[str, Any] = {"then_subgraph_index": number, "else_subgraph_index": number}
    results = edit.results("IF", edit.constant([True]), *alone.inputs, outputs=outputs, **branches)
    edit.scope.on_cpu.add(edit.nodes[-1].op)
    return results
