"""What `check` does about a failure: `bisect`'s search, within a time limit."""

from __future__ import annotations

import time
from dataclasses import replace

from ...lowlevel.errors import UnsupportedError
from ..catalogue.entry import Kind
from ..catalogue.matching import fitting
from ..device.agent import Agent
from ..parity.check import CheckedSubject
from ..result import Result
from ..status import FAILURES, WRONG_NUMBERS, Blame, Status
from .blame import with_second_opinions
from .culprits import find_culprits
from .naming import with_names
from .parts import OutOfTime, Part, Trials

# The search may take so many times as long as the model's own run, and at least so many seconds.
_TIMES_THE_RUN, _LEAST_SECONDS = 5, 30.0
_MOST_NAMED = 3


def with_culprit(agent: Agent, checked: CheckedSubject, result: Result, may_cut: bool) -> Result:
    """`result` is that of `checked`, explained. Without `may_cut`, only the pieces' findings are used."""
    if not _can_be_traced(checked, result):
        return result
    seconds, timeout = max(_LEAST_SECONDS, _TIMES_THE_RUN * checked.trial.seconds), agent.timeout
    trials = Trials(agent, checked.expectations, result, time.monotonic() + seconds)
    trials.aim()
    agent.timeout = min(timeout, seconds)  # a part can hang where the whole didn't
    try:
        result = _searched(checked, result, trials, may_cut)
        is_settled = result.known_fault or result.status == Status.ERROR  # no opinion would change the blame
        return result if is_settled else with_second_opinions(result, trials)
    except (UnsupportedError, OutOfTime) as error:
        return result.noting(f"the search ended early: {error}")
    finally:
        agent.timeout = timeout


def _searched(checked: CheckedSubject, result: Result, trials: Trials, may_cut: bool) -> Result:
    if result.culprit is not None and not trials.border_ops:
        return with_names(result, _failing_pieces(checked, result.culprit.ops, trials), trials)
    if not may_cut:
        return result
    if len(trials.cutter.ops) == 1 and not trials.border_ops:
        return with_names(result, [(trials.cutter.part(trials.cutter.ops), result)], trials)
    found = find_culprits(trials)
    lead = f"{found.words}. In the whole model, " if found.words else ""
    return replace(found.result, reason=lead + result.reason)


def _can_be_traced(checked: CheckedSubject, result: Result) -> bool:
    """Each try of a hang takes the whole time limit, and a crash after other models needs those."""
    if result.status not in FAILURES or result.status == Status.TIMEOUT or result.problem:
        return False
    if result.blame == Blame.MODEL or checked.expectations.subject.precompiled is not None:
        return False
    verdict = checked.trial.verdict
    is_wrong = verdict is not None and verdict.status in WRONG_NUMBERS
    return result.status != Status.FLAKY or is_wrong or result.culprit is not None


def _failing_pieces(
    checked: CheckedSubject, culprits: list[int], trials: Trials
) -> list[tuple[Part, Result]]:
    """Those that there is more to say of, each with inputs that it fails on: some faults depend on them."""
    found = []
    for index in culprits[:_MOST_NAMED]:
        piece = checked.expectations.oracle().interior.piece(index)
        assert piece is not None
        for sample in range(len(piece)):
            part = Part(piece.model, piece.inputs(sample), (index,))
            graph = piece.model.graph
            may_fit = fitting(graph, len(graph.ops) - 1, trials.spec, Kind.WRONG, part.inputs)
            if (may_fit or piece.model.graphs[1:]) and (result := trials.fault_in(part)) is not None:
                found.append((part, result))
                break
    return found
