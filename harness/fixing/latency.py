"""How long a model takes on a backend that gets it right."""

from __future__ import annotations

import contextlib
import statistics

from ..agent.session import HOST
from ..device.agent import Stopped, read_times
from ..jobs.runner import JobRunner
from ..parity.check import CheckedSubject
from ..status import Status

_RUNS, _SECONDS = 50, 0.3


class Latencies:
    """Each is measured once, and one at a time, so that they don't disturb each other."""

    def __init__(self, runner: JobRunner) -> None:
        self._runner = runner
        self._known: dict[tuple[str, str], float | None] = {}

    def median_ms(self, checked: CheckedSubject) -> float | None:
        """None unless the model is right there."""
        key = checked.trial.model.sha256, checked.trial.spec
        if key not in self._known:
            self._known[key] = self._measure(checked) if checked.result.status == Status.PASS else None
        return self._known[key]

    def is_slower(self, checked: CheckedSubject, other: CheckedSubject) -> bool:
        """A software driver's time says nothing of a GPU's."""
        if checked.trial.info is None or checked.trial.info.software or other.result.status != Status.PASS:
            return False
        ours, theirs = self.median_ms(checked), self.median_ms(other)
        return ours is not None and theirs is not None and ours > theirs

    def _measure(self, checked: CheckedSubject) -> float | None:
        trial = checked.trial
        with self._runner.agent_for(trial.spec) as agent, contextlib.suppress(Stopped):
            agent.open(trial.model, trial.spec, checked.expectations.oracle().inputs(0))
            asked = {"route": HOST, "runs": _RUNS, "seconds": _SECONDS}
            agent.ask("time", "warming up", read_times, **{**asked, "runs": 5})
            return statistics.median(agent.ask("time", "timing the model", read_times, **asked)) * 1e3
        return None
