"""What a result has proved, in a few words."""

from __future__ import annotations

import math

from ..result import Result
from ..status import Status

_MOST_OPS = 4


def proof(result: Result) -> str:
    """Nothing for a result that is no pass: its reason says why."""
    if result.status != Status.PASS or result.resolution is None or result.unproved_ops is None:
        return ""
    words = f"resolution {_share(result.resolution)}"
    if result.pieces:
        count = f"{result.pieces} {'piece' if result.pieces == 1 else 'pieces'}"
        words += f" in {count} ({_share(result.whole_resolution)} as a whole)"
    if unproved := result.unproved_ops:
        named = ", ".join(f"{entry['index']} ({entry['op']})" for entry in unproved[:_MOST_OPS])
        more = f" and {len(unproved) - _MOST_OPS} more" if len(unproved) > _MOST_OPS else ""
        words += f"; nothing exercised {'op' if len(unproved) == 1 else 'ops'} {named}{more}"
    return words


def _share(resolution: float | None) -> str:
    if resolution is None or not math.isfinite(resolution):
        return "none"
    return f"{float(f'{100 * resolution:.2g}'):g}% of the range" if resolution else "exact"
