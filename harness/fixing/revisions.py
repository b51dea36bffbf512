"""A model as it is rewritten, given all that the backends have shown so far."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from ...lowlevel.model import Graph, Model, Value, ops
from ...lowlevel.model.edit import Node
from ..delegation.forced import FIX_PREFIX
from ..rewrite.borders import cpu_at_the_ends, float_borders
from ..rewrite.search import Search
from ..rewrite.troubles import CPU, Knowledge, Step


class Revision:
    """`searches` are by subgraph: those of the signatures, and those that their remaining ops call."""

    def __init__(self, source: Model, graphs: list[Graph], searches: dict[int, Search]) -> None:
        self._source, self._graphs, self.searches = source, graphs, searches

    @classmethod
    def first(cls, source: Model, entries: Mapping[int, Graph], knowledge: Knowledge) -> Revision:
        graphs = [entries.get(number, graph) for number, graph in enumerate(source.graphs)]
        return cls(source, graphs, {number: Search(graphs[number], graphs, knowledge) for number in entries})

    def fork(self) -> Revision:
        graphs = list(self._graphs)
        return Revision(
            self._source, graphs, {number: each.fork(graphs) for number, each in self.searches.items()}
        )

    def rewritten(self, knowledge: Knowledge) -> Revision:
        revision, delegates = self.fork(), [backend for backend in knowledge.backends if backend != CPU]
        pending = list(revision.searches)
        for number in pending:  # grows as calls are found
            search = revision.searches[number]
            search.run()
            if knowledge.quantized_borders:
                float_borders(search, left_to_cpu(search), knowledge.quantized_borders)
            if delegates:
                cpu_at_the_ends(search, left_to_cpu(search), delegates[0])
            calls = [node for node in left_to_cpu(search) if node.name != "CALL_ONCE"]
            for callee in (callee for node in calls for callee in ops.callees(node.op)):
                if callee not in pending and not revision._graphs[callee].is_kept_from_delegates:
                    revision.searches[callee] = Search(revision._graphs[callee], revision._graphs, knowledge)
                    pending.append(callee)
        return revision

    @property
    def steps(self) -> list[tuple[int, Step]]:
        """With the subgraph of each."""
        return [(number, step) for number, search in self.searches.items() for step in search.steps]

    def model(self) -> Model:
        if not self.steps:
            return self._source
        graphs = list(self._graphs)
        for number, search in self.searches.items():
            if search.steps:
                graphs[number] = _named(search.edit.graph(), set(self._graphs[number].values))
        return self._source.with_graphs(graphs)


def batch_of(search: Search) -> int:
    """The GL delegate wants one first axis throughout: the one that all tensors have, or else 1."""
    tensors = (x for node in search.working_nodes() for x in node.values if not search.scope.is_constant(x))
    firsts = {x.shape[0] for x in tensors if x.shape}
    return firsts.pop() if len(firsts) == 1 else 1


def can_be_asked(search: Search, node: Node) -> bool:
    """An op on a resource or without a result means nothing apart from its neighbours."""
    stands_alone = bool(node.outputs) and all(value.dtype != "resource" for value in node.values)
    return stands_alone and node.op not in search.scope.on_cpu and search.shapes.allow(node)


def left_to_cpu(search: Search) -> list[Node]:
    return [
        node for node in search.working_nodes() if not can_be_asked(search, node) or search.troubles(node)
    ]


def _named(graph: Graph, own: Collection[Value]) -> Graph:
    """New tensors get short names that no other has."""
    blocks = [value.blocks for value in graph.values if value.blocks]
    kept = {*own, *(part for each in blocks for part in (each.scales, each.zero_points))}
    values = (
        x if x in kept else replace(x, name=f"{FIX_PREFIX}{n}", stored_name=None)
        for n, x in enumerate(graph.values)
    )
    return replace(graph, values=tuple(values))
