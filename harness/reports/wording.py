"""The phrases that the terminal, the HTML page and the Markdown summary share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from ..result import Result
from ..verdict.output import OutputResult
from .proof import proof

REFUSED_HEADINGS = {True: "Ops that stop the build", False: "Ops that would run on the CPU"}


@dataclass(frozen=True)
class OpGroup:
    """Ops with the same reason."""

    ops: str
    places: str
    why: str


def ops_count(result: Result) -> str:
    return f"{result.delegated_ops}/{result.total_ops}" if result.total_ops else "-"


def remarks(result: Result) -> list[str]:
    """What there is to say beside the reason."""
    return list(filter(None, (proof(result), *caveats(result))))


def caveats(result: Result) -> list[str]:
    notes = [note for note in result.notes if note != left_on_cpu(result)]
    rewrite = f"what helps: {result.rewrite}" if result.rewrite else ""
    return [remark for remark in (*notes, rewrite) if remark]


def left_on_cpu(result: Result) -> str:
    return f"{result.total_ops - result.delegated_ops} of {result.total_ops} ops ran on the CPU"


def fallback(result: Result) -> str:
    words = left_on_cpu(result)
    if result.cpu_share is not None:
        words += f", with {percent(result.cpu_share)} of the arithmetic"
    if result.partitions:
        words += f"; the rest ran in {result.partitions} partition{'' if result.partitions == 1 else 's'}"
    return words


def percent(share: float) -> str:
    """Never rounded to all or nothing."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 1 else f"{100 * share:.3g}%"


def op_groups(entries: Sequence[dict[str, Any]], most_places: int | None = None) -> list[OpGroup]:
    """Of `cpu_ops` or `refused_ops`. The ops that were refused come first, since they strand the others."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for entry in sorted(entries, key=lambda entry: not entry["refused"]):
        why = f"{entry['why']}. What helps: {entry['rewrite']}" if "rewrite" in entry else entry["why"]
        groups.setdefault(why, []).append(entry)
    return [OpGroup(_counted(group), _places(group, most_places), why) for why, group in groups.items()]


def _counted(entries: Sequence[dict[str, Any]]) -> str:
    counts = Counter(entry["op"] for entry in entries)
    return ", ".join(op if count == 1 else f"{op} ×{count}" for op, count in counts.most_common())


def _places(entries: Sequence[dict[str, Any]], most: int | None) -> str:
    """Runs of indices. One in a called subgraph has that subgraph's number and a colon in front."""
    places, runs = sorted((entry.get("subgraph", 0), entry["index"]) for entry in entries), []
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
