"""Joins groups into chains, which pass their results on through a work group's local memory.

That is all there is to a fused norm, attention or squeeze-and-excite. None is recognized as such: a group
joins the chain that it reads whenever tiling.py's model says that this costs less than a launch.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter

from .division import Division, StageLink, divide
from .fuse import Group
from .nodes import Expr, patch_slices
from .places import Place
from .plan import DeviceTraits
from .rows import independent_rows
from .tiling import Steps, Task

# What a chain may cost beyond its stages' own launches, for each launch that it saves. An estimate of the
# gap between two kernels on a busy GPU: under a third of the 6 µs that a launch takes from Python on an H100.
_LAUNCH_CYCLES = 3000
_MOST_STAGES = 8  # each adds barriers, and code to compile
MOST_NODES = 80  # in a kernel. As in fuse.py, this bounds its arguments


@dataclass(frozen=True, eq=False)
class Chain:
    """Groups that one work group computes in turn, each for its own share of the pixels."""

    groups: tuple[Group, ...]
    tasks: tuple[Task, ...]
    links: tuple[StageLink, ...] = ()
    unstored: frozenset[Expr] = frozenset()  # results that nothing outside the chain reads

    @property
    def nodes(self) -> list[Expr]:
        return [node for group in self.groups for node in group.nodes]

    def division(self, device: DeviceTraits) -> Division:
        found = divide(self.tasks, self.links, device)
        assert found is not None
        return found


def alone(group: Group) -> Chain:
    return Chain((group,), (_task(group),))


def _task(group: Group) -> Task:
    root, anchor = group.root, group.anchor
    task = Task(Steps.MAP, root.pixels, root.slices, later_loads=group.loads(root))
    if anchor is None or anchor.alone:
        return task
    task = replace(task, loads=group.loads(anchor.inputs[0]))
    if anchor.section == "SOFTMAX":
        return replace(task, steps=Steps.SOFTMAX, depth=anchor.slices)
    if anchor.section == "REDUCE_TOGETHER":
        return replace(task, steps=Steps.REDUCE, depth=anchor.params["terms"])
    if anchor.data is not None:
        # Left out, since the costs of a convolution were tuned on a GPU without them.
        return replace(task, steps=Steps.PRODUCT, depth=patch_slices(anchor.data), later_loads=0)
    depth, matrices = anchor.inputs[0].slices, math.prod(anchor.shape[:2])
    return replace(
        task, steps=Steps.PRODUCT, depth=depth, matrices=matrices, scattered=anchor.params["transposed"]
    )


class Chaining:
    def __init__(
        self,
        groups: Sequence[Group],
        outputs: Sequence[Expr],
        places: Mapping[Expr, Place],
        device: DeviceTraits,
    ) -> None:
        self.groups, self.device = groups, device
        self.by_root = {group.root: group for group in groups}
        self.returned = {writer for node in outputs for writer in self.writers(node)}
        self.operands = {g: [s for node in g.nodes for s in node.inputs if s in places] for g in groups}
        self.sources = {g: {w for node in self.operands[g] for w in self.writers(node)} for g in groups}
        self.readers: defaultdict[Group, list[Group]] = defaultdict(list)
        self.depth: dict[Group, int] = {}  # the longest way from an input
        self.height: dict[Group, int] = {}  # and to an output
        for group in groups:
            self.depth[group] = 1 + max((self.depth[source] for source in self.sources[group]), default=0)
            for source in self.sources[group]:
                self.readers[source].append(group)
        for group in reversed(groups):
            self.height[group] = 1 + max((self.height[reader] for reader in self.readers[group]), default=0)
        self.taken: set[Group] = set()

    def writers(self, node: Expr) -> list[Group]:
        """Of a stored node. A reshape or a concatenation may be written by the groups of its inputs."""
        if node in self.by_root:
            return [self.by_root[node]]
        return [writer for source in node.inputs for writer in self.writers(source)]

    def chains(self) -> list[Chain]:
        """Every group in one chain, and each chain after those that it reads."""
        found = []
        # By depth, so that a later stage's other operands, such as attention's values, are there in time.
        for group in sorted(self.groups, key=self.depth.__getitem__):
            if group in self.taken:
                continue
            longer: Chain | None = alone(group)
            while longer is not None:
                current = longer
                self.taken.update(current.groups)
                longer = self.extended(current)
            inner = [g for g in current.groups if set(self.readers[g]) <= set(current.groups)]
            found.append(
                replace(current, unstored=frozenset(g.root for g in inner if g not in self.returned))
            )
        return self.in_model_order(found)

    def followers(self, chain: Chain) -> list[Group]:
        """The groups that the next launch would have to run. No launch is saved unless all of them join."""
        readers = dict.fromkeys(reader for group in chain.groups for reader in self.readers[group])
        ready = [group for group in readers if group not in self.taken and self.sources[group] <= self.taken]
        tallest = max((self.height[group] for group in ready), default=0)
        return [group for group in ready if self.height[group] > tallest - _MOST_STAGES]

    def extended(self, chain: Chain) -> Chain | None:
        followers = self.followers(chain)
        groups, links = (*chain.groups, *followers), list(chain.links)
        if not followers or len(groups) > _MOST_STAGES or sum(len(g.nodes) for g in groups) > MOST_NODES:
            return None
        if any(group.is_alone for group in groups):
            return None
        for group in followers:
            for node in dict.fromkeys(self.operands[group]):
                if node in self.by_root and self.by_root[node] in groups:
                    links.append(StageLink(groups.index(self.by_root[node]), independent_rows(group, node)))
                elif any(writer in groups for writer in self.writers(node)):
                    return None  # it is read under another shape, which only global memory offers
        apart = [chain, *map(alone, followers)]
        longer = Chain(groups, tuple(task for part in apart for task in part.tasks), tuple(links))
        division = divide(longer.tasks, longer.links, self.device)
        allowed = sum(part.division(self.device).cycles for part in apart) + _LAUNCH_CYCLES
        return longer if division and division.cycles <= allowed else None

    def in_model_order(self, chains: Sequence[Chain]) -> list[Chain]:
        """As far as they can be. That order finishes one branch before the next, so few tensors are alive."""
        position = {group: i for i, group in enumerate(self.groups)}
        numbered = {position[chain.groups[0]]: chain for chain in chains}
        number = {group: i for i, chain in numbered.items() for group in chain.groups}
        sorter = TopologicalSorter(
            {
                i: {number[s] for g in chain.groups for s in self.sources[g]} - {i}
                for i, chain in numbered.items()
            }
        )
        sorter.prepare()
        ready: list[int] = []
        ordered = []
        while sorter.is_active():
            for i in sorter.get_ready():
                heapq.heappush(ready, i)
            first = heapq.heappop(ready)
            ordered.append(numbered[first])
            sorter.done(first)
        return ordered
