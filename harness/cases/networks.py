"""Random graphs, grown from the generators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...lowlevel.model.ops import DEFINITIONS, Trait
from .draft import Draft, Wire, need
from .generator import GENERATORS, Generator

_MOST_ELEMENTS = 20_000  # of one tensor, so that the reference stays quick
_ATTEMPTS_PER_OP = 12
# A kernel that starts a maximum from too high a number, or holds data in too small a type, shows on these.
_EXTREMES = ((-3e4, -1.1e4), (1.1e4, 3e4))


def grow(
    draft: Draft,
    ops: Sequence[str],
    length: int,
    weights: Sequence[float] | None = None,
    admits: Callable[[int, list[Wire]], bool] = lambda first, results: True,
) -> list[Wire]:
    """Adds about `length` ops, with forks and joins. Returns the outputs, some of which ops read too.

    `weights` says how often each of `ops` is tried. `admits` may turn a step down, and is given the
    position of its first op and its results.
    """
    made, chances = draft.reusable, None if weights is None else np.divide(weights, sum(weights))
    for _ in range(_ATTEMPTS_PER_OP * length):
        first = len(draft.builder.ops)
        if first >= length:
            break
        generator = GENERATORS[ops[draft.rng.choice(len(ops), p=chances)]]
        with draft.attempt():
            if made:
                source = made[-1] if draft.chance(0.6) else draft.pick(*made)
                results = generator.apply(draft, source)
            else:
                source, results = _begin(draft, generator)
            need(all(0 < result.size <= _MOST_ELEMENTS for result in results) and admits(first, results))
            made += results if made else [source, *results]
    graph = draft.graph()
    computed = [x for x in made if x.index in graph.producers]
    return [x for x in computed if x.index not in graph.consumers or draft.chance(0.1)]


def _begin(draft: Draft, generator: Generator) -> tuple[Wire, list[Wire]]:
    """The first input suits the first op. Half of them are images, where it takes those."""
    rank = 4 if 4 in generator.ranks and draft.chance() else draft.pick(*generator.ranks)
    shape = draft.image() if rank == 4 and generator.shape is Draft.shape and draft.chance() else None
    only_picks = DEFINITIONS[generator.op].traits & (Trait.MOVES | Trait.PICKS)
    extreme = only_picks and not draft.number_type.integer and draft.chance(0.3)
    if extreme:
        generator = replace(generator, span=draft.pick(*_EXTREMES))
    x = draft.input(shape or generator.shape(draft, rank), generator.span)
    return x, generator.apply(draft, x)
