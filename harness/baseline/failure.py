"""What is wrong with a result, coarsely enough that rounding from run to run doesn't change it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context

from ..result import Result
from ..status import WRONG_NUMBERS, Blame, Diagnosis
from ..verdict.output import OutputResult

ANY_GRAPH = "worst"  # stands for the outputs of all the graphs in which `fuzz` met a fault

_GARBAGE = 10.0  # a relative error past which one isn't worse than another; NaN counts as this
_ROUNDING = 1e-6
_MUCH_WORSE, _MUCH_WORSE_IN_ANY_GRAPH = 2, 10
_MARGINAL = 2  # times the tolerance: rounding moves elements across the limit
# Rounding can neither make nor unmake these patterns.
_GROSS = {
    Diagnosis.WRONG_FORM: "wrong-form",
    Diagnosis.UNWRITTEN: "unwritten",
    Diagnosis.STALE: "stale",
    Diagnosis.ZEROS: "zeros",
    Diagnosis.NOT_FINITE: "not-finite",
    Diagnosis.LAYOUT: "wrong-order",
    Diagnosis.BATCH: "first-batch-only",
}
_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_DAMAGE = re.compile(rf"({_NUMBER})(?:,({_NUMBER})%)?((?:,(?:{'|'.join(_GROSS.values())}))*)")


@dataclass(frozen=True)
class Damage:
    """To one output. `error` is its relative L2 error, and `share` the part of its elements that is wrong."""

    error: float
    share: float | None = None
    patterns: frozenset[str] = frozenset()
    marginal: bool = False

    @classmethod
    def of(cls, output: OutputResult) -> Damage:
        error = output.relative_l2
        return cls(
            _GARBAGE if error is None or math.isnan(error) else min(error, _GARBAGE),
            output.bad_fraction,
            frozenset(word for pattern, word in _GROSS.items() if pattern == output.diagnosis),
            output.ratio is not None and 1 < output.ratio <= _MARGINAL,
        )

    @classmethod
    def parse(cls, text: str) -> Damage:
        if (found := _DAMAGE.fullmatch(text)) is None:
            raise ValueError(f"write an output's damage as ERROR[,SHARE%][,PATTERN], not {text[:40]!r}")
        share = float(found[2]) / 100 if found[2] else None
        return cls(float(found[1]), share, frozenset(found[3].split(",")[1:]))

    def __str__(self) -> str:
        share = [] if self.share is None else [f"{_rounded_up(100 * self.share)}%"]
        return ",".join([_rounded_up(self.error), *share, *sorted(self.patterns)])

    def exceeds(self, known: Damage, factor: float) -> bool:
        if self.marginal:
            return False
        if self.patterns - known.patterns or self.error > factor * max(known.error, _ROUNDING):
            return True
        if self.share is None or known.share is None:
            return False
        return self.share > min(factor * known.share + 0.02, known.share + 0.25)


@dataclass(frozen=True)
class Failure:
    """`outputs` has the wrong ones, as out0, out1 and so on. `triggers` are what `fuzz` saw a fault need."""

    outputs: Mapping[str, Damage] = field(default_factory=dict)
    culprits: frozenset[int] = frozenset()
    blame: Blame = Blame.BACKEND
    triggers: frozenset[str] = frozenset()

    @classmethod
    def of(cls, result: Result) -> Failure:
        if (damage := result.fuzz.damage) is not None:
            return cls({ANY_GRAPH: Damage.parse(damage)}, triggers=frozenset(result.fuzz.triggers or ()))
        wrong = [(i, output) for i, output in enumerate(result.outputs) if output.status in WRONG_NUMBERS]
        return cls(
            {f"out{position}": Damage.of(output) for position, output in wrong},
            frozenset(result.culprit.ops if result.culprit and not result.culprit.by_search else ()),
            # Whether it can be traced to the driver depends on which others are installed.
            Blame.BACKEND if result.blame in (None, Blame.DRIVER) else result.blame,
        )

    @classmethod
    def take(cls, words: dict[str, str]) -> Failure | None:
        """Removes its own from a line's KEY=VALUE words. None if there are none, as before format 3."""
        count = len(words)
        if words.get("out") == "none":
            del words["out"]
        names = [key for key in words if re.fullmatch(rf"out\d+|{ANY_GRAPH}", key)]
        outputs = {name: Damage.parse(words.pop(name)) for name in names}
        culprits, blame = words.pop("culprits", ""), words.pop("blame", Blame.BACKEND)
        if not re.fullmatch(r"(\d+(,\d+)*)?", culprits):
            raise ValueError(f"write culprits as the numbers of ops, such as 3,7, not {culprits[:40]!r}")
        if blame not in list(Blame):
            raise ValueError(f"blame is one of {', '.join(Blame)}, not {blame[:40]!r}")
        triggers = frozenset(filter(None, words.pop("with", "").split(";")))
        ops = frozenset(map(int, filter(None, culprits.split(","))))
        return cls(outputs, ops, Blame(blame), triggers) if len(words) < count else None

    def words(self) -> dict[str, str]:
        words = {name: str(damage) for name, damage in self.outputs.items()} or {"out": "none"}
        words["culprits"] = ",".join(map(str, sorted(self.culprits)))
        words["blame"] = "" if self.blame == Blame.BACKEND else self.blame
        words["with"] = ";".join(sorted(self.triggers))
        return {key: value for key, value in words.items() if value}

    def beyond(self, known: Failure, steady: bool = True) -> Iterator[str]:
        """What is wrong here that `known` doesn't cover. A `steady` failure keeps its pattern."""
        if self.blame != known.blame:
            yield f"the {self.blame} is to blame, was the {known.blame}"
        if others := sorted(self.culprits - known.culprits):
            yield f"op {', '.join(map(str, others))} is newly at fault"
        if known.triggers and known.triggers.isdisjoint(self.triggers):
            yield f"it shows without {' or '.join(sorted(known.triggers))}"
        for name, damage in self.outputs.items():
            before = known.outputs.get(name)
            if before is None:
                if not (damage.marginal and known.outputs):
                    yield f"{name}={damage}, was right"
            elif name == ANY_GRAPH:
                if damage.exceeds(before, _MUCH_WORSE_IN_ANY_GRAPH):
                    yield f"{name}={damage}, was {before}"
            elif damage.exceeds(before, _MUCH_WORSE) or (steady and before.patterns - damage.patterns):
                yield f"{name}={damage}, was {before}"


def worst_damage(results: Iterable[Result]) -> Damage:
    """Of one fault in several graphs."""
    found = [damage for result in results for damage in Failure.of(result).outputs.values()]
    patterns = frozenset(pattern for damage in found for pattern in damage.patterns)
    return Damage(max((damage.error for damage in found), default=0), patterns=patterns)


def _rounded_up(value: float) -> str:
    """To one digit, so that many cases share a line."""
    return f"{float(Context(prec=1, rounding=ROUND_CEILING).create_decimal(f'{value:.3g}')):g}"
