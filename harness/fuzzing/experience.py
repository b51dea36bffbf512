"""What a run has learned of one backend: which uses of ops it refuses, and which it gets wrong."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from ..status import Word
from .features import OpUse

# (number type, op, feature), where "" stands for any op or any feature.
_Kind: TypeAlias = tuple[str, str, str]

# Asking about a refused op costs little, so that is given up slowly. A fault costs a search each time.
_PATIENCE_WITH_REFUSALS, _PATIENCE_WITH_FAULTS = 8, 0.7
# Every new feature of an op is asked about at first, and for as long as this share of the answers surprises.
_FIRST_QUESTIONS, _SURPRISING_SHARE = 40, 0.02


class Fate(Word):
    ACCEPTED = "accepted"
    REFUSED = "refused"
    RIGHT = "right"
    WRONG = "wrong"


Observation: TypeAlias = tuple[Fate, OpUse]


def _of_the_op(use: OpUse) -> Iterator[_Kind]:
    return ((use.number_type, use.op, feature) for feature in ("", *use.features))


def _of_any_op(use: OpUse) -> Iterator[_Kind]:
    return ((use.number_type, "", feature) for feature in ("", *use.features))


@dataclass
class _Tally:
    patience: float
    good: Counter[_Kind] = field(default_factory=Counter)
    bad: Counter[_Kind] = field(default_factory=Counter)

    def add(self, use: OpUse, good: bool) -> None:
        if good or self.good[use.number_type, use.op, ""]:
            (self.good if good else self.bad).update((*_of_the_op(use), *_of_any_op(use)))
        else:  # an op that has never gone well says nothing of its features in other ops
            self.bad.update((*_of_the_op(use), (use.number_type, "", "")))

    def chance(self, kinds: Iterator[_Kind]) -> float:
        """Of trying again what has only ever gone badly. Never 0, since a feature may be innocent."""
        strikes = max((self.bad[kind] for kind in kinds if not self.good[kind]), default=0)
        return (self.patience / (self.patience + strikes)) ** 2


class Experience:
    def __init__(self) -> None:
        self.faults: set[str] = set()  # the names of those found
        self._support, self._results = _Tally(_PATIENCE_WITH_REFUSALS), _Tally(_PATIENCE_WITH_FAULTS)
        self._accepted: set[OpUse] = set()
        self._refused: dict[tuple[str, str], list[OpUse]] = {}
        self._answers = self._surprises = 0

    def fork(self) -> Experience:
        """A copy for one graph to go on learning in, whatever the graphs beside it learn."""
        twin = copy.copy(self)
        twin._support = _Tally(self._support.patience, self._support.good.copy(), self._support.bad.copy())
        twin._accepted, twin._refused = set(self._accepted), dict(self._refused)
        return twin

    def add(self, outcome: Fate, use: OpUse) -> None:
        if outcome in (Fate.ACCEPTED, Fate.REFUSED):
            self._answers += 1
        if outcome is Fate.REFUSED:
            good, key = self._support.good, (use.number_type, use.op)
            self._surprises += bool(good[use.number_type, use.op, ""]) and all(
                good[kind] for kind in _of_any_op(use)
            )
            self._refused[key] = [*self._refused.get(key, ()), use]
            self._support.add(use, good=False)
            return
        self._accepted.add(use)
        self._support.add(use, good=True)
        if outcome is not Fate.ACCEPTED:
            self._results.add(use, good=outcome is Fate.RIGHT)

    def chance_of_type(self, number_type: str) -> float:
        return self._support.chance(iter([(number_type, "", "")]))

    def chance_of_op(self, number_type: str, op: str) -> float:
        return self._support.chance(iter([(number_type, op, "")]))

    def chance_of_use(self, use: OpUse) -> float:
        """That it is worth trying, given that its op is."""
        whole_op = use.number_type, use.op, ""
        own = _of_the_op(use) if self._support.good[whole_op] else ()  # else no feature is to blame yet
        kinds = (kind for kind in (*own, *_of_any_op(use)) if kind[2])
        wrong, right = self._results.bad[whole_op], self._results.good[whole_op]
        # Where no feature tells the wrong uses from the right ones, the op is used less as a whole.
        by_rate = max((right + 1) / (right + 1 + wrong**2), 0.02)
        return self._support.chance(kinds) * min(self._results.chance(_of_the_op(use)), by_rate)

    def is_sure_of(self, use: OpUse) -> bool:
        """Whether the backend will take it, so that there is no need to ask."""
        good = self._support.good
        if use in self._accepted:
            return True
        if not good[use.number_type, use.op, ""] or not all(good[kind] for kind in _of_any_op(use)):
            return False
        refused = self._refused.get((use.number_type, use.op), ())
        if any(all(good[kind] for kind in _of_the_op(other)) for other in refused):
            return False  # no single feature explains that refusal
        choosy = self._answers < _FIRST_QUESTIONS or self._surprises > _SURPRISING_SHARE * self._answers
        return not choosy or all(good[kind] for kind in _of_the_op(use))

    def never_right(self, uses: list[OpUse]) -> list[str]:
        """The features that these wrong uses of one op share, and that no right use of it has."""
        if not self._results.good[uses[0].number_type, uses[0].op, ""]:
            return []
        shared = set.intersection(*(set(_of_the_op(use)) for use in uses))
        return sorted((kind[2] for kind in shared if not self._results.good[kind]), key=lambda f: (len(f), f))
