"""Random graphs, grown from the generators."""

from __future__ import annotations

from collections.abc import Sequence

from .draft import Draft, Tensor, need
from .generator import GENERATORS

_MOST_ELEMENTS = 20_000  # of one tensor, so that the reference stays quick
_ATTEMPTS_PER_OP = 10


def grow(draft: Draft, ops: Sequence[str], length: int) -> list[Tensor]:
    """Adds about `length` ops, with forks and joins. Returns the outputs, some of which ops read too."""
    made = draft.reusable
    made.append(draft.input(draft.image()))
    for _ in range(_ATTEMPTS_PER_OP * length):
        if len(draft.builder.ops) >= length:
            break
        x = made[-1] if draft.chance(0.7) else draft.pick(*made)
        with draft.attempt():
            results = GENERATORS[draft.pick(*ops)].apply(draft, x)
            need(all(result.size <= _MOST_ELEMENTS for result in results))
            made += results
    graph = draft.graph()
    computed = [x for x in made if x.index in graph.producers]
    return [x for x in computed if x.index not in graph.consumers or draft.chance(0.1)]
