"""Groups small models, so that many share one build."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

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
