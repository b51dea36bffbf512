"""`--require-full-delegation`."""

from __future__ import annotations

from ..reports.wording import left_on_cpu
from ..result import Result
from ..status import Blame, Status


def hold_to_full_delegation(result: Result) -> None:
    """Fails a result that has any op off the backend, as a refused model has all. Other failures stay."""
    if result.status == Status.UNSUPPORTED:
        why = f"the model was refused: {result.reason}"
    elif result.status in (Status.PASS, Status.INCONCLUSIVE) and 0 < result.delegated_ops < result.total_ops:
        why = left_on_cpu(result)
    else:
        return
    result.status, result.blame = Status.FAIL, Blame.BACKEND
    result.reason = f"full delegation is required, but {why}"
