"""All cases, and choosing among them."""

from __future__ import annotations

import fnmatch
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from ...lowlevel.errors import UsageError
from . import generated, patterns, picked
from .case import Case

_BY_TYPE = "type="


@cache
def all_cases() -> tuple[Case, ...]:
    """The picked cases, then the generated ones, then the patterns."""
    chosen = tuple(picked.cases())
    return (*chosen, *generated.cases({case.op for case in chosen}), *patterns.cases())


@cache
def _types_by_id() -> dict[str, str]:
    return {case.id: case.type_name for case in all_cases()}


@dataclass(frozen=True)
class Selection:
    """A filter is a part of an id, with `*` for anything, or `type=NAME`. A shard is (i, n), with i from 1.

    A case must match one of the filters of each kind.
    """

    filters: Sequence[str] = ()
    quick: bool = False
    shard: tuple[int, int] = (1, 1)

    def matches(self, identifier: str) -> bool:
        filters = [part.lower() for part in self.filters]
        types = [part.removeprefix(_BY_TYPE) for part in filters if part.startswith(_BY_TYPE)]
        parts = [part for part in filters if not part.startswith(_BY_TYPE)]
        if types and _types_by_id().get(identifier) not in types:
            return False
        return not parts or any(fnmatch.fnmatchcase(f"{identifier.lower()}$", f"*{part}*") for part in parts)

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
