"""Groups failures by what the failing cases have in common and the passing ones lack."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from ..result import Result
from ..status import FAILURES, Status

_LEAST_SHARE = 0.75  # of the cases that fit a cause, how many must fail
_CHATTER = re.compile(r"\s*@ |\*\*\* |INFO: |WARNING: |[IW]\d{4} ")
_LOG_PREFIX = re.compile(r"^[EF]\d{4} \S+ +\d+ ")
_Cause = tuple[str, ...]


def likely_causes(results: Sequence[Result], traits: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """For each failure of one backend. Like `traits`, which start with the op's name, by case id."""
    found = {}
    for result in results:
        if result.known_fault:
            found[result.model] = f"the known fault {result.known_fault}"
        elif result.status == Status.CRASH and (words := last_words(result.stderr or "")):
            found[result.model] = f"a crash after “{words}”"  # they say more than any pattern
    failed = [result for result in results if result.status in FAILURES and result.model not in found]
    fits = {result.model: set(_causes(traits[result.model])) for result in failed}
    failing = Counter(cause for causes in fits.values() for cause in causes)
    passing = Counter(
        cause for result in results if result.status == Status.PASS for cause in _causes(traits[result.model])
    )
    likely = {cause for cause, count in failing.items() if count >= _LEAST_SHARE * (count + passing[cause])}
    ops = {names[0] for names in traits.values()}

    def rank(cause: _Cause, count: int) -> tuple[float, int, bool, _Cause]:
        """Most failures explained and fewest passes denied; then the simplest; then one with an op."""
        return count - passing[cause], -len(cause), cause[0] in ops, cause

    while failed:
        left = Counter(cause for result in failed for cause in fits[result.model] & likely)
        if not left:
            break
        best = max(left, key=lambda cause: rank(cause, left[cause]))
        members = [result for result in failed if best in fits[result.model]]
        subjects = {traits[result.model][0] for result in members}
        for result in members:
            found[result.model] = ", ".join(dict.fromkeys((*subjects, *best) if len(subjects) == 1 else best))
        failed = [result for result in failed if result.model not in found]
    return found | {result.model: f"{traits[result.model][0]}, no clear pattern" for result in failed}


def last_words(stderr: str) -> str:
    """The last line that is neither chatter nor a stack frame, without the numbers that differ by run."""
    lines = [line for line in stderr.splitlines() if line.strip() and not _CHATTER.match(line)]
    return " ".join(_LOG_PREFIX.sub("", lines[-1]).split())[:80] if lines else ""


def _causes(traits: Sequence[str]) -> Iterator[_Cause]:
    for size in (1, 2, 3):
        yield from combinations(traits, size)
