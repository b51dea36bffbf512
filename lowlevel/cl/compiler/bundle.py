"""Puts convolutions that don't depend on each other into one launch, such as a model's heads or branches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .fuse import Group
from .nodes import Expr
from .places import Block, Place

_MAX_GROUPS = 4  # each one that runs early keeps its tensors alive for longer
_MAX_NODES = 80  # as in fuse.py, this bounds the kernel's arguments


def bundle(groups: Sequence[Group], places: Mapping[Expr, Place]) -> list[list[Group]]:
    """Each convolution joins the first launch that has room and comes after all that it reads."""
    launches: list[list[Group]] = []
    written: dict[Block, int] = {}  # by the last launch to do so
    for group in groups:
        read = [places[s].block for node in group.nodes for s in node.inputs if s in places]
        ready = 1 + max((written.get(block, -1) for block in read), default=-1)
        at = next((i for i in range(ready, len(launches)) if _fit([*launches[i], group])), len(launches))
        if at == len(launches):
            launches.append([])
        launches[at].append(group)
        block = places[group.root].block
        written[block] = max(at, written.get(block, -1))
    return launches


def _fit(groups: Sequence[Group]) -> bool:
    return (
        len(groups) <= _MAX_GROUPS
        and sum(len(group.nodes) for group in groups) <= _MAX_NODES
        and all(group.anchor is not None and group.anchor.section == "CONV_2D" for group in groups)
    )
