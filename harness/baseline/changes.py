"""Which differences between an earlier result and a later one matter."""

from __future__ import annotations

from dataclasses import dataclass

from ..result import Result
from ..status import FAILURES, WRONG_NUMBERS, Status
from .failure import ANY_GRAPH, Failure


@dataclass(frozen=True)
class Outcome:
    """None stands for what isn't known, and isn't compared."""

    status: Status
    delegated_ops: int | None = None
    failure: Failure | None = None
    unproved_ops: int | None = None

    @classmethod
    def of(cls, result: Result, strict: bool = False) -> Outcome:
        """Unproved ops count only when `strict`."""
        status = Status(result.status)
        failure = Failure.of(result) if status in WRONG_NUMBERS else None
        unproved = len(result.unproved_ops or ()) if strict and status == Status.PASS else None
        is_of_many_graphs = failure is not None and ANY_GRAPH in failure.outputs
        return cls(status, None if is_of_many_graphs else result.delegated_ops, failure, unproved)


def describe_change(before: Outcome, after: Outcome, reason: str) -> tuple[str, bool] | None:
    """The change in words and whether it is for the worse, or None where there is none."""
    old, new, because = before.status, after.status, f": {reason}" if reason else ""
    if old == new == Status.PASS:
        return _worst(_delegation(before, after), _proof(before, after))
    if old in WRONG_NUMBERS and new in WRONG_NUMBERS:
        return _worst(_failure(before, after, because), _delegation(before, after))
    if old == new or (old, new) == (Status.FLAKY, Status.PASS):
        return _delegation(before, after) if new == Status.PASS else None
    if new == Status.PASS:
        return f"unexpected pass, was {old}", False
    if new in FAILURES:
        return f"new failure: {new}, was {old}{because}", True
    return f"{new}, was {old}{because}", old == Status.PASS or new == Status.UNAVAILABLE


def _worst(*changes: tuple[str, bool] | None) -> tuple[str, bool] | None:
    return max(filter(None, changes), key=lambda change: change[1], default=None)


def _delegation(before: Outcome, after: Outcome) -> tuple[str, bool] | None:
    if before.delegated_ops is None or after.delegated_ops in (None, before.delegated_ops):
        return None
    fewer = (after.delegated_ops or 0) < before.delegated_ops
    word = "fewer" if fewer else "more"
    return f"{word} delegated ops: {after.delegated_ops}, was {before.delegated_ops}", fewer


def _proof(before: Outcome, after: Outcome) -> tuple[str, bool] | None:
    known = before.unproved_ops or 0
    if after.unproved_ops is None or after.unproved_ops == known:
        return None
    more = after.unproved_ops > known
    return f"{'more' if more else 'fewer'} unproved ops: {after.unproved_ops}, was {known}", more


def _failure(before: Outcome, after: Outcome, because: str) -> tuple[str, bool] | None:
    if before.failure is None or after.failure is None:
        return None
    if (ANY_GRAPH in before.failure.outputs) != (ANY_GRAPH in after.failure.outputs):
        return None  # one is from a release whose `fuzz` measured only the first graph
    steady = before.status == after.status == Status.FAIL
    if news := "; ".join(after.failure.beyond(before.failure, steady)):
        return f"a different or worse failure ({news}){because}", True
    if steady and ANY_GRAPH not in after.failure.outputs and any(before.failure.beyond(after.failure)):
        return "it still fails, but less badly", False
    return None
