"""A run at a glance: each result in a few words, and each caveat once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from ..result import Result, file_name
from ..status import WRONG_NUMBERS, Blame, Diagnosis, Status
from .wording import percent

_GARBAGE = 0.5  # as a relative error
_SMALL_EXCESS = 10  # times the tolerance
_MOST_MODELS_NAMED = 2

_FAULTS = {Blame.MODEL: "the model's fault", Blame.DRIVER: "the driver's fault", None: ""}


def cell(result: Result) -> str:
    """The status, and whatever the status alone would hide."""
    return ", ".join([result.status, *qualifiers(result)])


def qualifiers(result: Result) -> list[str]:
    if result.status == Status.PASS:
        count = len(result.unproved_ops or ())
        words = [_on_cpu(result), f"{count} op{'s' * (count > 1)} unproved" if count else ""]
    elif result.status in WRONG_NUMBERS:
        words = [_how_wrong(result) or _on_cpu(result), _FAULTS.get(result.blame, "")]
    else:
        words = ["advisory" * result.advisory]
    return list(filter(None, words))


def _on_cpu(result: Result) -> str:
    if result.delegated_ops >= result.total_ops:
        return ""
    if not result.fallback.cpu_share:  # unknown, or they do no arithmetic
        return f"{result.total_ops - result.delegated_ops}/{result.total_ops} ops on CPU"
    return f"{percent(result.fallback.cpu_share)} on CPU"


def _how_wrong(result: Result) -> str:
    wrong = [output for output in result.outputs if output.status in WRONG_NUMBERS]
    if not wrong:
        return f"op {result.culprit.index} alone" if result.culprit else ""
    if any(output.diagnosis == Diagnosis.NOT_FINITE for output in wrong):
        return "NaN or inf"
    errors = [math.inf if output.relative_l2 is None else output.relative_l2 for output in wrong]
    if not all(error < _GARBAGE for error in errors):
        return "garbage"
    ratio = max(output.ratio or 0 for output in wrong)
    if 1 < ratio <= _SMALL_EXCESS:
        return f"{math.ceil(10 * ratio) / 10:g}× tolerance"
    return f"{percent(max(errors))} off" if max(errors) else "partly wrong"


def short_names(results: Sequence[Result]) -> dict[str, str]:
    """By label. A model keeps its folder only if another has the same name."""
    names = {result.label: file_name(result.label) for result in results}
    counts = Counter(names.values())
    return {label: name if counts[name] == 1 else label for label, name in names.items()}


def subjects(some: Sequence[Result], everyone: Sequence[Result], names: dict[str, str]) -> str:
    """Which results a caveat is about, such as "gl, cl (3 models)". Empty if it is about all."""
    columns, labels = (list(dict.fromkeys(getattr(r, key) for r in some)) for key in ("column", "label"))
    on_all = len(columns) == len({result.column for result in everyone})
    backends = "" if on_all else ", ".join(columns)
    if len(labels) == len(names):
        return backends
    few = len(labels) <= _MOST_MODELS_NAMED
    models = ", ".join(names[label] for label in labels) if few else f"{len(labels)} models"
    return f"{models} on {backends}" if backends else models
