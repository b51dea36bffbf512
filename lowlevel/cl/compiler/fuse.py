"""Decides which nodes are stored. Every other node is computed inside the kernel that reads it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from .nodes import AXES, Expr, NodeKind, in_order
from .places import Place, intermediate
from .plan import DeviceTraits

_MAX_NODES = 40  # keeps a kernel within the 128 arguments that every device allows, and quick to compile
_MAX_COPIES = 4  # of one node's code in a kernel


@dataclass(eq=False)
class Group:
    """Nodes computed together. Only `root` is stored: an elementwise function of `anchor`, if any."""

    root: Expr
    anchor: Expr | None = None
    nodes: list[Expr] = field(default_factory=list)

    @property
    def is_alone(self) -> bool:
        return self.anchor is not None and self.anchor.alone

    def loads(self, node: Expr) -> int:
        """Roughly how many loads one slice of `node` takes here, without those that go into the anchor."""
        if node is self.anchor:
            return 0
        if node not in self.nodes:
            return 1
        each = [self.loads(s) * node.reads(i) * s.size / node.size for i, s in enumerate(node.inputs)]
        return max(1, round(sum(each)))


@dataclass(frozen=True)
class _Use:
    """How a kernel asks for a node."""

    group: Group
    reads: float = 1  # of each element
    copies: int = 1
    in_step: bool = True  # only at the very position that is being written


def fuse(
    outputs: list[Expr], ports: Mapping[Expr, Place], device: DeviceTraits
) -> tuple[list[Group], dict[Expr, Place]]:
    """The groups in order, and the place of each stored node.

    This works back from the outputs, so that every use of a node is known when its turn comes.
    """
    ordered = in_order(outputs)
    tails = _anchor_tails(ordered)
    places, groups = dict(ports), list[Group]()
    uses: defaultdict[Expr, list[_Use]] = defaultdict(list)
    for node in reversed(ordered):
        if not node.inputs or _hand_down_place(node, places, device):
            continue
        contexts = _merged(uses.pop(node, []))
        if node in places or not _can_inline(node, contexts, node in tails):
            if node not in places:
                places[node] = intermediate(node, device)
            groups.append(Group(node))
            contexts = [_Use(groups[-1])]
        for use in contexts:
            use.group.nodes.insert(0, node)
            if node.kind is NodeKind.ANCHOR:
                use.group.anchor = node
            copies = use.copies * (4 if node.by_lane else 1)
            for position, source in enumerate(node.inputs):
                in_step = use.in_step and _follows(node, source)
                uses[source].append(_Use(use.group, use.reads * node.reads(position), copies, in_step))
    return groups[::-1], places


def _follows(node: Expr, source: Expr) -> bool:
    return node.kind is NodeKind.ELEMENTWISE and node.shape == source.shape


def _anchor_tails(ordered: list[Expr]) -> set[Expr]:
    """Anchors and the elementwise chains after them, which belong with the producer and not the consumer."""
    stored_anyway = {source for node in ordered for source in node.inputs if not _follows(node, source)}
    tails: set[Expr] = set()
    for node in ordered:
        if node.kind is NodeKind.ANCHOR or any(s in tails and s not in stored_anyway for s in node.inputs):
            tails.add(node)
    return tails


def _merged(uses: list[_Use]) -> list[_Use]:
    """One use for each kernel."""
    merged: dict[Group, _Use] = {}
    for use in uses:
        if earlier := merged.get(use.group):
            in_step = use.in_step and earlier.in_step
            reads = 1 if in_step else use.reads + earlier.reads  # compilers merge identical calls
            use = _Use(use.group, reads, use.copies + earlier.copies, in_step)
        merged[use.group] = use
    return list(merged.values())


def _can_inline(node: Expr, uses: list[_Use], is_tail: bool) -> bool:
    if node.inlined:
        return True
    if any(len(use.group.nodes) >= _MAX_NODES or use.copies > _MAX_COPIES for use in uses):
        return False
    if node.kind is NodeKind.VIEW:
        return True
    if len(uses) > 1:
        return False
    if is_tail:
        return uses[0].in_step and uses[0].group.anchor is None
    return uses[0].reads <= 1


def _hand_down_place(node: Expr, places: dict[Expr, Place], device: DeviceTraits) -> bool:
    """Has the inputs of a reshape or a concatenation written straight into its memory, if they can be."""
    if not node.shares_memory or node.inlined:
        return False
    if len(set(node.inputs)) < len(node.inputs) or any(s in places or not s.inputs for s in node.inputs):
        return False
    if node.section == "RESHAPE":
        if node not in places or not places[node].contiguous:
            return False
        places[node.inputs[0]] = places[node].reshaped(node.inputs[0].shape)
        return True
    place = places.get(node) or intermediate(node, device)
    if place.padded or not all(map(_is_computed, node.inputs)):
        return False
    first, second = node.inputs
    axis = AXES.index(node.params["along"])
    places[node] = place
    places[first] = place.part(first.shape, axis, 0)
    places[second] = place.part(second.shape, axis, first.shape[axis])
    return True


def _is_computed(node: Expr) -> bool:
    """Whether some kernel has to produce these elements anyway."""
    if node.shares_memory:
        return all(map(_is_computed, node.inputs))
    return bool(node.inputs) and node.kind is not NodeKind.VIEW
