"""A short summary in GitHub's Markdown, for a CI job's page."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..baseline.upgrades import upgrades
from ..result import Change, Report, Result
from ..status import FAILURES, Status
from ..text import printable
from . import wording
from .kinds import SUMMARY_END
from .matrix import KINDS, failure_groups, is_case, support_matrix
from .overview import cell

# GitHub drops a summary of over 1 MiB.
_MOST_ROWS, _LONGEST_CELL, _MOST_FALLBACKS = 100, 300, 10
_MARKS = {0: "✅", 1: "❌"}


def markdown(report: Report) -> str:
    parts = [f"## {_MARKS.get(report.exit_code, '⚠️')} liteprobe: {report.summary()}", *_sections(report)]
    return "\n\n".join([*parts, SUMMARY_END])


def _changes(changes: Sequence[Change]) -> str:
    ordered = sorted(changes, key=lambda change: not change.regression)
    rows = [("worse" if c.regression else "changed", c.model, c.column, c.description) for c in ordered]
    return _table(("change", "model", "backend", "what"), rows) if rows else "None."


def _sections(report: Report) -> Iterator[str]:
    if report.changes is not None:
        yield "### Changes against the baseline"
        yield _changes(report.changes)
    for upgrade in upgrades(report.results):
        yield f"### {_text(upgrade.summary)}"
        yield _changes(upgrade.changes)
    yield from map(_text, report.notes)
    models = [result for result in report.results if not is_case(result)]
    if models:
        models.sort(key=lambda result: (result.status not in FAILURES, result.status == Status.PASS))
        yield "### Results"
        yield _table(("model", "backend", "status", "ops", "reason"), list(map(_row, models)))
    if report.rewrites:
        yield "### Changes to the model"
        changed = [
            (each.rule, wording.rewritten_ops(each), each.why, wording.condition(each))
            for each in report.rewrites
        ]
        yield _table(("rule", "where", "why", "condition"), changed)
    if rows_of_data := list(_agreements(models)):
        yield "### On your data"
        yield _table(("model", "backend", "output", "top-1 agreement", "PSNR", "worst file"), rows_of_data)
    for result in [result for result in models if result.fallback.cpu_ops][:_MOST_FALLBACKS]:
        yield f"### {_text(result.label)} on {_text(result.column)}"
        yield f"{wording.fallback(result)}."
        groups = wording.op_groups(result.fallback.cpu_ops, 6)[:_MOST_FALLBACKS]
        yield _table(("ops", "at", "why"), [(group.ops, group.places, group.why) for group in groups])
    yield from _sweep(report.results)


def _row(result: Result) -> Sequence[str]:
    reason = "; ".join(filter(None, (result.reason, result.rewrite and wording.cure(result.rewrite))))
    return result.label, result.column, cell(result), wording.ops_count(result), reason


def _agreements(results: Sequence[Result]) -> Iterator[Sequence[str]]:
    for result in results:
        worst = result.worst_files[0]["file"] if result.worst_files else "-"
        for output in result.outputs if result.samples else ():
            yield result.label, result.column, output.name, *wording.agreement(output), worst


def _sweep(results: Sequence[Result]) -> Iterator[str]:
    if matrix := support_matrix(results):
        yield "### The op sweep"
        rows = [(backend, *(str(found.total[name]) for name in KINDS)) for backend, found in matrix.items()]
        yield _table(("backend", *KINDS), rows)
    if groups := failure_groups(results):
        yield "### Failures by likely cause"
        causes = [(backend, cause, str(len(found)), found[0].model) for backend, cause, found in groups]
        yield _table(("backend", "cause", "cases", "for example"), causes)


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *(list(map(_text, row)) for row in rows[:_MOST_ROWS])]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return table if len(rows) <= _MOST_ROWS else f"{table}\n\nAnd {len(rows) - _MOST_ROWS:,} more."


def _text(text: str) -> str:
    """Names and drivers' words stay text: no markup, link, emoji or new cell."""
    line = " ".join(printable(text).split())
    line = line if len(line) <= _LONGEST_CELL else f"{line[:_LONGEST_CELL]}…"
    return re.sub(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", r"\\\g<0>", line)
