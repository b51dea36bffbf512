"""All cases, and choosing among them."""

from __future__ import annotations

import fnmatch
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from ...lowlevel.errors import UsageError
from . import generated, picked
from .case import Case


@cache
def all_cases() -> tuple[Case, ...]:
    """The picked cases, then generated ones for the ops that have none."""
    chosen = tuple(picked.cases())
    covered = {case.op for case in chosen}
    return (*chosen, *(case for case in generated.cases() if case.op not in covered))


@dataclass(frozen=True)
class Selection:
    """A filter is a part of an id, with `*` for anything. A shard is (i, n), with i from 1."""

    filters: Sequence[str] = ()
    quick: bool = False
    shard: tuple[int, int] = (1, 1)

    def matches(self, identifier: str) -> bool:
        text = f"{identifier.lower()}$"
        return not self.filters or any(
            fnmatch.fnmatchcase(text, f"*{part.lower()}*") for part in self.filters
        )

    def __call__(self, identifier: str) -> bool:
        """Shards go by a hash of the id, so that a new case moves no other."""
        number, count = self.shard
        return self.matches(identifier) and zlib.crc32(identifier.encode()) % count == number - 1

    def cases(self) -> list[Case]:
        return [case for case in all_cases() if (case.quick or not self.quick) and self(case.id)]


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"write --shard as I/N with I from 1 to N, not {text!r}")
    return int(found[1]), int(found[2])
