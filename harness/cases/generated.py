"""A case for each op, in each type and at each rank that its generator takes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from .case import Case
from .generator import GENERATORS, Generator
from .number_types import NumberType

_USUAL_RANK = 4
_DRAWS_AT_USUAL_RANK = 3


def generated_case(generator: Generator, number_type: NumberType, rank: int, draw: int = 0) -> Case:
    """Each `draw` has other shapes and options."""
    return Case(
        generator.op,
        f"{number_type.name}/rank{rank}" + (f".{draw}" if draw else ""),
        lambda draft: generator.fresh(draft, rank)[0],
        number_type=number_type,
    )


def drawn_cases(generator: Generator, number_type: NumberType, count: int) -> list[Case]:
    """Goes round the ranks, the usual one first."""
    ranks = _ranks(generator)
    return [
        generated_case(generator, number_type, ranks[i % len(ranks)], i // len(ranks)) for i in range(count)
    ]


def _ranks(generator: Generator) -> list[int]:
    return sorted(generator.ranks, key=lambda rank: abs(rank - _USUAL_RANK))


def cases(already_quick: Collection[str]) -> Iterator[Case]:
    """One case of each op is in the quick set, unless the op is `already_quick`."""
    for op, generator in sorted(GENERATORS.items()):
        usual = _ranks(generator)[0]
        for number_type in generator.types:
            for rank in generator.ranks:
                for draw in range(_DRAWS_AT_USUAL_RANK if rank == usual else 1):
                    first = (number_type, rank, draw) == (generator.types[0], usual, 0)
                    case = generated_case(generator, number_type, rank, draw)
                    yield replace(case, quick=first and op not in already_quick)
