"""The support matrix and the groups of failures, for the terminal and the HTML report alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..result import Result
from ..status import FAILURES, Status

KINDS = ("right", "wrong", "refused", "unproven")
MARKS = {"right": "✓", "wrong": "✗", "refused": "–", "unproven": "?"}


def kind(result: Result) -> str:
    if result.status in FAILURES:
        return "wrong"
    return {Status.PASS: "right", Status.UNSUPPORTED: "refused"}.get(result.status, "unproven")


def is_case(result: Result) -> bool:
    return result.ops is not None and result.model.startswith("ops/")


@dataclass
class Support:
    """One backend's cases of each kind, by op and then by type."""

    rows: dict[str, dict[str, Counter[str]]] = field(default_factory=dict)
    total: Counter[str] = field(default_factory=Counter)

    @property
    def types(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows.values() for name in row))


def support_matrix(results: Sequence[Result]) -> dict[str, Support]:
    """By backend."""
    matrix: dict[str, Support] = {}
    for result in filter(is_case, results):
        support = matrix.setdefault(result.column, Support())
        row = support.rows.setdefault(result.model.split("/")[1], {})
        row.setdefault(result.number_type or "float", Counter())[kind(result)] += 1
        support.total[kind(result)] += 1
    return matrix


def failure_groups(results: Sequence[Result]) -> list[tuple[str, str, list[Result]]]:
    """(backend, likely cause, failures), the largest group of each backend first."""
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if result.cause is not None:
            groups.setdefault((result.column, result.cause), []).append(result)
    ordered = sorted(groups.items(), key=lambda item: (item[0][0], -len(item[1])))
    return [(backend, cause, members) for (backend, cause), members in ordered]
