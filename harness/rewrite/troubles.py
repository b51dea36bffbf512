"""What is wrong with an op on a backend, and what was done about it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum
from typing import TypeAlias

from ...lowlevel.model.edit import Node
from .rule import Rewrite

CPU = "cpu"


class Harm(Enum):
    REFUSED = "refuses it"
    STOPS_BUILD = "refuses the whole model for it"
    WRONG = "gets it wrong"
    CRASH = "crashes on it"
    OVERFLOW = "overflows in it"
    SLOWER = "ran the rewritten model slower than its source"


@dataclass(frozen=True)
class Trouble:
    backend: str
    harm: Harm
    words: str = ""  # the backend's own, or the catalogue's
    cure: str | None = None  # the rule that is known to help, which is tried first

    @property
    def is_harmless(self) -> bool:
        """Whether the op then runs on the CPU, and is right there."""
        return self.harm is Harm.REFUSED

    def __str__(self) -> str:
        return f"{self.backend} {self.harm.value}{': ' if self.words else ''}{self.words}"


@dataclass(frozen=True)
class Step:
    """One use of a rule. `ops` are the source's, for which the rewritten op stood."""

    rewrite: Rewrite
    trouble: Trouble
    ops: tuple[int, ...]
    op: str = ""  # the name of the rewritten op
    likeness: Hashable = None
    place: Hashable = None


# The steps that led to an op, the first one first. An op of the source has none.
Trail: TypeAlias = tuple[Step, ...]


def place_of(node: Node, trail: Trail) -> Hashable:
    """What tells one op from all others, in whichever revision of the model it turns up."""
    rules = tuple(step.rewrite.name for step in trail)
    return node.origins, rules, node.name, tuple((value.name, value.shape) for value in node.outputs)


@dataclass
class Knowledge:
    """All that the backends have shown so far. An op that is in neither table is taken to be fine."""

    backends: tuple[str, ...]  # the user's. `cpu` has to get every op right too
    # By an op's likeness and a backend: what it did with the op alone. None stands for no trouble.
    alone: dict[tuple[Hashable, str], Trouble | None] = field(default_factory=dict)
    # By an op's place: what showed only inside the model.
    inside: dict[Hashable, list[Trouble]] = field(default_factory=dict)
    # By a likeness, the rules that gave other numbers. By a place, those that didn't help.
    banned: set[tuple[Hashable, Rewrite]] = field(default_factory=set)
    quantized_borders: Trouble | None = None  # of a backend that can't be handed 8-bit tensors
    is_out_of_checks: bool = False  # then no more forms are tried for what went wrong inside

    @property
    def everyone(self) -> list[str]:
        return list(dict.fromkeys((*self.backends, CPU)))

    def troubles(self, likeness: Hashable, place: Hashable) -> list[Trouble]:
        found = [trouble for backend in self.everyone if (trouble := self.alone.get((likeness, backend)))]
        return [*self.inside.get(place, ()), *found]

    def blame(self, node: Node, trail: Trail, trouble: Trouble) -> bool:
        """Returns whether that is news. Each form costs a whole check, so one that fails isn't refined."""
        if attempt := next((step for step in trail if step.place in self.inside), None):
            is_news = (attempt.place, attempt.rewrite) not in self.banned
            self.banned.add((attempt.place, attempt.rewrite))
            return is_news
        known = self.inside.setdefault(place_of(node, trail), [])
        is_news = all(other.backend != trouble.backend for other in known)
        known += [trouble] if is_news else []
        return is_news

    def was_tried_for(self, trail: Trail) -> bool:
        """Whether these steps are an attempt to cure what went wrong inside."""
        return any(step.place in self.inside for step in trail)
