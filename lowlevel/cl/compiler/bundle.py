"""Puts chains that don't depend on each other into one launch, such as a model's heads or branches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .chain import MOST_NODES, Chain
from .nodes import Expr
from .places import Allocation, Place
from .plan import DeviceTraits
from .tiling import Steps, most_threads

_MOST_CHAINS = 4  # each one that runs early keeps its tensors alive for longer


def bundle(chains: Sequence[Chain], places: Mapping[Expr, Place], device: DeviceTraits) -> list[list[Chain]]:
    """Each chain joins the first launch that has room and comes after all that it reads."""
    launches: list[list[Chain]] = []
    written: dict[Allocation, int] = {}  # by the last launch to do so
    for chain in chains:
        nodes = chain.nodes
        read = [places[s].block for node in nodes for s in node.inputs if s in places and s not in nodes]
        ready = 1 + max((written.get(block, -1) for block in read), default=-1)
        at = next(
            (i for i in range(ready, len(launches)) if _fit([*launches[i], chain], device)), len(launches)
        )
        if at == len(launches):
            launches.append([])
        launches[at].append(chain)
        for group in chain.groups:
            block = places[group.root].block
            written[block] = max(at, written.get(block, -1))
    return launches


def _fit(chains: Sequence[Chain], device: DeviceTraits) -> bool:
    return (
        len(chains) <= _MOST_CHAINS
        and sum(len(chain.nodes) for chain in chains) <= MOST_NODES
        and not any(chain.groups[0].is_alone for chain in chains)
        and not any(_is_large_map(chain, device) for chain in chains)
    )


def _is_large_map(chain: Chain, device: DeviceTraits) -> bool:
    """One that fills the device does better alone, with a tuned work group and no local memory."""
    task, *others = chain.tasks
    fills = task.pixels * task.slices > device.compute_units * most_threads(device)
    return task.steps is Steps.MAP and fills and not others
