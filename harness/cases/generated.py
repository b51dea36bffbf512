"""A case for each op, in each type and at each rank that its generator takes."""

from __future__ import annotations

from collections.abc import Iterator

from .case import Case
from .generator import GENERATORS, Generator
from .number_types import NumberType


def generated_case(generator: Generator, number_type: NumberType, rank: int, draw: int = 0) -> Case:
    """Each `draw` has other shapes and options."""
    return Case(
        generator.op,
        f"{number_type.name}-rank{rank}-{draw}",
        lambda draft: generator.fresh(draft, rank)[0],
        (number_type.name,),
        quick=(number_type, rank, draw) == (generator.types[0], _ranks(generator)[0], 0),
        number_type=number_type,
    )


def drawn_cases(generator: Generator, number_type: NumberType, count: int) -> list[Case]:
    """Goes round the ranks, the usual one first."""
    ranks = _ranks(generator)
    return [
        generated_case(generator, number_type, ranks[i % len(ranks)], i // len(ranks)) for i in range(count)
    ]


def _ranks(generator: Generator) -> list[int]:
    return sorted(generator.ranks, key=lambda rank: abs(rank - 4))


def cases() -> Iterator[Case]:
    for _, generator in sorted(GENERATORS.items()):
        for number_type in generator.types:
            for rank in generator.ranks:
                yield generated_case(generator, number_type, rank)
