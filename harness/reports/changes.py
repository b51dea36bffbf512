"""Which differences between an earlier result and a later one matter."""

from __future__ import annotations

from dataclasses import dataclass

from .result import FAILURES

_WRONG_NUMBERS = ("fail", "flaky")


@dataclass(frozen=True)
class Outcome:
    status: str
    delegated_ops: int | None = None


def describe_change(before: Outcome, after: Outcome, reason: str) -> tuple[str, bool] | None:
    """The change in words and whether it is for the worse, or None where there is none."""
    old, new, because = before.status, after.status, f": {reason}" if reason else ""
    if old == new == "pass":
        if before.delegated_ops is None or after.delegated_ops in (None, before.delegated_ops):
            return None
        fewer = (after.delegated_ops or 0) < before.delegated_ops
        word = "fewer" if fewer else "more"
        return f"{word} delegated ops: {after.delegated_ops}, was {before.delegated_ops}", fewer
    if old == new or (old in _WRONG_NUMBERS and new in _WRONG_NUMBERS) or (old, new) == ("flaky", "pass"):
        return None
    if new == "pass":
        return f"unexpected pass, was {old}", False
    if new in FAILURES:
        return f"new failure: {new}, was {old}{because}", True
    return f"{new}, was {old}{because}", old == "pass" or new == "unavailable"
