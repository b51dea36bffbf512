"""All that is known of one refusal or fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Graph
from ...lowlevel.model.graph import Array
from ...lowlevel.runners.spec import split
from ..status import Status
from .releases import outcomes_of
from .suspect import Suspect

GL, WEBGPU = ("gl",), ("webgpu",)
LITERT = ("webgpu", "litert-gpu")  # two back ends of one accelerator
GPUS = (*GL, *LITERT)

Matcher = Callable[[Suspect], object]
_Decorator = Callable[[Matcher], Matcher]


class Kind(Enum):
    REFUSAL = "refusal"
    WRONG = "wrong"
    CRASH = "crash"


STATUS_OF = {Kind.REFUSAL: Status.UNSUPPORTED, Kind.WRONG: Status.FAIL, Kind.CRASH: Status.CRASH}


@dataclass(frozen=True)
class Entry:
    id: str
    kind: Kind
    backends: tuple[str, ...]
    releases: tuple[str, ...]  # of the pinned packages in which it was seen
    case: str  # of the sweep, after "ops/"
    description: str
    matcher: Matcher
    ops: tuple[str, ...]  # none stands for any
    gives_nan: bool = False
    log: str | None = None  # of a refusal: a pattern in the delegate's own words
    rewrite: str | None = None  # the rule of `fix` that cures it

    @property
    def by_release(self) -> dict[str, Status]:
        """What its case gives on each stock release of LiteRT that was tried."""
        return outcomes_of(self.id, STATUS_OF[self.kind])

    def applies_to(self, spec: str) -> bool:
        """Not on a release that gets its case right, or refuses what was a fault."""
        name, pairs = split(spec)
        outcome = self.by_release.get(pairs.get("release", "")) if name in WEBGPU else None
        is_gone = outcome in (Status.PASS, Status.UNSUPPORTED) and outcome != STATUS_OF[self.kind]
        return name in self.backends and not is_gone

    def fits(self, graph: Graph, index: int, inputs: Sequence[Array] = ()) -> bool:
        op = graph.ops[index]
        if not op.outputs or (self.ops and op.name not in self.ops):
            return False
        try:
            return bool(self.matcher(Suspect(graph, op, inputs)))
        except UnsupportedError:  # an operand of another rank, or one that is computed at run time
            return False

    def fitting_ops(self, graph: Graph, inputs: Sequence[Array] = ()) -> list[int]:
        return [index for index in range(len(graph.ops)) if self.fits(graph, index, inputs)]


@dataclass
class Section:
    """The entries of one kind. It decorates a matcher, whose docstring is the entry's description."""

    kind: Kind
    entries: list[Entry] = field(default_factory=list)

    def __call__(self, id: str, backends: tuple[str, ...], case: str, *ops: str, **rest: Any) -> _Decorator:
        packages = ("mediapipe 0.10.35" if name == "gl" else "litert-lm-api 0.18.1" for name in backends)
        releases = rest.pop("releases", tuple(dict.fromkeys(packages)))

        def add(matcher: Matcher) -> Matcher:
            words = " ".join((matcher.__doc__ or "").split()).rstrip(".")
            self.entries.append(Entry(id, self.kind, backends, releases, case, words, matcher, ops, **rest))
            return matcher

        return add
