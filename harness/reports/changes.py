"""Which differences between an earlier result and a later one matter."""

from __future__ import annotations

from dataclasses import dataclass

from ..verdict.status import FAILURES, WRONG_NUMBERS, Status
from .result import Result


@dataclass(frozen=True)
class Outcome:
    status: Status
    delegated_ops: int | None = None

    @classmethod
    def of(cls, result: Result) -> Outcome:
        return cls(Status(result.status), result.delegated_ops)


def describe_change(before: Outcome, after: Outcome, reason: str) -> tuple[str, bool] | None:
    """The change in words and whether it is for the worse, or None where there is none."""
    old, new, because = before.status, after.status, f": {reason}" if reason else ""
    if old == new == Status.PASS:
        if before.delegated_ops is None or after.delegated_ops in (None, before.delegated_ops):
            return None
        fewer = (after.delegated_ops or 0) < before.delegated_ops
        word = "fewer" if fewer else "more"
        return f"{word} delegated ops: {after.delegated_ops}, was {before.delegated_ops}", fewer
    if (
        old == new
        or (old in WRONG_NUMBERS and new in WRONG_NUMBERS)
        or (old, new) == (Status.FLAKY, Status.PASS)
    ):
        return None
    if new == Status.PASS:
        return f"unexpected pass, was {old}", False
    if new in FAILURES:
        return f"new failure: {new}, was {old}{because}", True
    return f"{new}, was {old}{because}", old == Status.PASS or new == Status.UNAVAILABLE
