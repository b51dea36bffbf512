"""The phrases that the terminal, the HTML page and the Markdown summary share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from ..result import AppliedRewrite, LeftOp, Result, left_on_cpu
from ..status import Status, Unproved
from ..text import listed_ops
from ..verdict.output import OutputResult

_MOST_OPS = 4
UNPROVED = {
    Unproved.UNEXERCISED: "nothing exercised {}",
    Unproved.WIDE_TOLERANCE: "the tolerance is too wide to prove {}",
    Unproved.NO_REFERENCE: "there is no independent reference for {}",
    Unproved.PIECE_CRASHED: "the backend broke down on {} alone",
    Unproved.UNCONFIRMED: "{} failed among other pieces, which wasn't confirmed",
    Unproved.WRONG_WHEN_CUT: "{} went wrong only when cut out",
}
REFUSED_HEADINGS = {True: "Ops that stop the build", False: "Ops that would run on the CPU"}


@dataclass(frozen=True)
class OpGroup:
    """Ops with the same reason."""

    ops: str
    places: str
    why: str


def ops_count(result: Result) -> str:
    return f"{result.delegated_ops}/{result.total_ops}" if result.total_ops else "-"


def proof(result: Result) -> str:
    """What a pass has proved. Nothing for another result: its reason says why."""
    if result.status != Status.PASS or result.resolution is None or result.unproved_ops is None:
        return ""
    words = f"resolution {_share(result.resolution)}"
    if result.pieces:
        count = f"{result.pieces} {'piece' if result.pieces == 1 else 'pieces'}"
        words += f" in {count} ({_share(result.whole_resolution)} as a whole)"
    for cause, sentence in UNPROVED.items():
        if ops := [(op.index, op.op) for op in result.unproved_ops if op.cause == cause]:
            words += f"; {sentence.format(listed_ops(ops, _MOST_OPS))}"
    return words


def _share(resolution: float | None) -> str:
    if resolution is None or not math.isfinite(resolution):
        return "none"
    return f"{float(f'{100 * resolution:.2g}'):g}% of the range" if resolution else "exact"


def remarks(result: Result) -> list[str]:
    """What there is to say beside the reason."""
    return list(filter(None, (proof(result), *caveats(result))))


def caveats(result: Result) -> list[str]:
    notes = [note for note in result.notes if note != left_on_cpu(result)]
    rewrite = cure(result.rewrite) if result.rewrite else ""
    return [remark for remark in (*notes, rewrite) if remark]


def cure(rule: str) -> str:
    return f"`liteprobe fix` has the rule {rule} for that"


def rewritten_ops(rewrite: AppliedRewrite) -> str:
    shown, more = rewrite.ops[:_MOST_OPS], len(rewrite.ops) - _MOST_OPS
    words = f"op{'s' * (len(rewrite.ops) > 1)} {', '.join(map(str, shown))}" if shown else "the inputs"
    words += f" and {more} more" if more > 0 else ""
    words += f" of subgraph {rewrite.subgraph}" if rewrite.subgraph else ""
    return f"{words} in {rewrite.model}" if rewrite.model else words


def condition(rewrite: AppliedRewrite) -> str:
    if rewrite.condition is None:
        return ""
    tried = rewrite.stress or {}
    same = ", ".join(kind for kind, count in tried.items() if not count)
    other = ", ".join(f"{kind} ({count:,} elements)" for kind, count in tried.items() if count)
    sentences = (
        f"It is equal only if {rewrite.condition}.",
        same and f"The model stayed equal on these inputs: {same}.",
        other and f"It differed on these: {other}.",
    )
    return " ".join(filter(None, sentences))


def before_and_after(result: Result) -> tuple[str, str]:
    def words(status: Status, delegated: int, total: int, median_ms: float | None) -> str:
        latency = "" if median_ms is None else f", {median_ms:.3g} ms"
        return f"{status}, {delegated} of {total} ops{latency}"

    old, median_ms = result.before, result.timing.median_ms if result.timing else None
    before = words(old.status, old.delegated_ops, old.total_ops, old.median_ms) if old else "-"
    return before, words(result.status, result.delegated_ops, result.total_ops, median_ms)


def fallback(result: Result) -> str:
    words = left_on_cpu(result)
    if (share := result.fallback.cpu_share) is not None:
        words += f", with {percent(share)} of the arithmetic"
    if count := result.fallback.partitions:
        words += f"; the rest ran in {count} partition{'' if count == 1 else 's'}"
    return words


def percent(share: float) -> str:
    """Never rounded to all or nothing."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 1 else f"{100 * share:.3g}%"


def op_groups(entries: Sequence[LeftOp], most_places: int | None = None) -> list[OpGroup]:
    """Of `cpu_ops` or `refused_ops`. The ops that were refused come first, since they strand the others."""
    groups: dict[str, list[LeftOp]] = {}
    for entry in sorted(entries, key=lambda entry: not entry.refused):
        why = f"{entry.why}; {cure(entry.rewrite)}" if entry.rewrite else entry.why
        groups.setdefault(why, []).append(entry)
    return [OpGroup(_counted(group), _places(group, most_places), why) for why, group in groups.items()]


def _counted(entries: Sequence[LeftOp]) -> str:
    counts = Counter(entry.op for entry in entries)
    return ", ".join(op if count == 1 else f"{op} ×{count}" for op, count in counts.most_common())


def _places(entries: Sequence[LeftOp], most: int | None) -> str:
    """Runs of indices. One in a called subgraph has that subgraph's number and a colon in front."""
    places, runs = sorted((entry.subgraph, entry.index) for entry in entries), []
    for (subgraph, _), run in groupby(enumerate(places), lambda item: (item[1][0], item[1][1] - item[0])):
        indices = [index for _, (_, index) in run]
        span = f"{indices[0]}–{indices[-1]}" if len(indices) > 1 else str(indices[0])
        runs.append(f"{subgraph}:{span}" if subgraph else span)
    return ", ".join(runs if most is None or len(runs) <= most else [*runs[:most], "…"])


def decibels(psnr: float | None) -> str:
    if psnr is None:
        return "-"
    if math.isinf(psnr):
        return "exact" if psnr > 0 else "not finite"
    return f"{psnr:.1f} dB"


def agreement(output: OutputResult) -> tuple[str, str]:
    return "-" if output.top1_agreement is None else percent(output.top1_agreement), decibels(output.psnr)


def file_figures(entry: dict[str, Any]) -> str:
    return decibels(entry["psnr"]) + (", and another top class" if entry["top1_changed"] else "")
