"""Groups small models, so that many share one build."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from ...lowlevel.model import Graph, GraphEditor

_Item = TypeVar("_Item")


def packs(sized: Iterable[tuple[_Item, int | None]], most: int, most_bytes: int) -> Iterator[list[_Item]]:
    """Each item comes with its bytes, or with None if it must be built alone."""
    pack: list[_Item] = []
    size = 0
    for item, own in sized:
        if own is None:
            yield [item]
            continue
        if pack and (len(pack) == most or size + own > most_bytes):
            yield pack
            pack, size = [], 0
        pack.append(item)
        size += own
    if pack:
        yield pack


def side_by_side(graphs: Sequence[Graph]) -> Graph:
    """One graph in which these have nothing in common. Its inputs and outputs are theirs, in order."""
    edit = GraphEditor()
    for number, graph in enumerate(graphs):
        values = list(graph.values)
        for index in graph.inputs:  # an input has the name of another piece's output
            values[index] = replace(graph.values[index], name=f"{graph.values[index].name}@{number}")
        edit.join(replace(graph, values=tuple(values)))
    return edit.graph()
