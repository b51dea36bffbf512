"""What changes from one runtime to the next, where a run had one backend on several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..backends import Backend
from ..result import Change, Result
from ..status import Status
from .changes import Outcome, describe_change

_RUNTIME_KEYS = ("release", "lib")


@dataclass(frozen=True)
class Upgrade:
    before: str
    after: str
    compared: int
    changes: list[Change]

    @property
    def summary(self) -> str:
        worse = sum(change.regression for change in self.changes)
        counts = f"{worse} worse, {len(self.changes) - worse} otherwise changed"
        return f"From {self.before} to {self.after}: {counts}, {self.compared - len(self.changes)} the same."


def upgrades(results: Sequence[Result]) -> Iterator[Upgrade]:
    """Specs that differ only in their runtime are compared in the order in which they were named."""
    families: dict[object, dict[str, dict[str, Result]]] = {}
    for result in results:
        backend = Backend(result.backend)
        rest = frozenset(pair for pair in backend.pairs.items() if pair[0] not in _RUNTIME_KEYS)
        if result.status != Status.UNAVAILABLE and not (result.fuzz.graphs or result.fuzz.hits):
            columns = families.setdefault((backend.name, rest, result.on), {})
            columns.setdefault(result.column, {})[result.label] = result
    for columns in families.values():
        for (before, old), (after, new) in pairwise(columns.items()):
            pairs = [(old[label], result) for label, result in new.items() if label in old]
            found = ((b, describe_change(Outcome.of(a), Outcome.of(b), b.reason)) for a, b in pairs)
            changes = [Change.of(result, *words) for result, words in found if words]
            yield Upgrade(before, after, len(pairs), changes)
