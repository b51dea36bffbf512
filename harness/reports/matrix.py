"""The support matrix and the groups of failures, for the terminal and the HTML report alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..verdict.status import FAILURES, Status
from .result import Result

KINDS = ("right", "wrong", "refused", "unproven")


def kind(result: Result) -> str:
    if result.status in FAILURES:
        return "wrong"
    return {Status.PASS: "right", Status.UNSUPPORTED: "refused"}.get(result.status, "unproven")


def is_case(result: Result) -> bool:
    return result.ops is not None and result.model.startswith("ops/")


def support_matrix(results: Sequence[Result]) -> dict[str, dict[str, Counter[str]]]:
    """How many cases of each kind, by op and backend."""
    matrix: dict[str, dict[str, Counter[str]]] = {}
    for result in filter(is_case, results):
        matrix.setdefault(result.model.split("/")[1], {}).setdefault(result.column, Counter())[
            kind(result)
        ] += 1
    columns = dict.fromkeys(
        column for row in matrix.values() for column in row
    )  # a device may be lost midway
    return {op: {column: row.get(column, Counter()) for column in columns} for op, row in matrix.items()}


def failure_groups(results: Sequence[Result]) -> list[tuple[str, str, list[Result]]]:
    """(backend, likely cause, failures), the largest group of each backend first."""
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if result.cause is not None:
            groups.setdefault((result.column, result.cause), []).append(result)
    ordered = sorted(groups.items(), key=lambda item: (item[0][0], -len(item[1])))
    return [(backend, cause, members) for (backend, cause), members in ordered]
