"""`bisect`: checks one model, and names the op at fault."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..delegation.fallback import with_fallback
from ..device.agent import Agent
from ..inputs.subjects import Subject
from ..jobs.runner import JobRunner
from ..oracle.expectations import Expectations
from ..oracle.oracle import NoReference
from ..parity.check import check_subject
from ..reduce.blame import with_second_opinions
from ..reduce.culprits import each_layer, find_culprits
from ..reduce.parts import Trials
from ..result import Report, Result
from ..status import FAILURES, Blame, Status


def bisect(runner: JobRunner, subject: Subject, out: str | None, layers: bool) -> Report:
    work = partial(stages, out=out, layers=layers)
    found = runner.run([runner.batch("bisect", runner.expectations(subject), runner.options.backends, work)])
    latest = [result for result in found if not result.problem][-1:]
    return runner.report([*latest, *(result for result in found if result.problem)])


def stages(
    agent: Agent, spec: str, expectations: Expectations, out: str | None, layers: bool
) -> Iterator[Result]:
    """The whole model's result after each stage, so that an interrupted search loses only the last."""
    checked = check_subject(agent, spec, expectations)
    result, trial = checked.result, checked.trial
    logging.getLogger(__name__).info("the whole model: %s", result.status)
    yield result
    if result.status != Status.UNSUPPORTED and trial.info is not None:
        yield (result := with_fallback(result, agent, trial.model, trial.info)[0])
    trials = Trials(agent, expectations, result)
    culprits = find_culprits(trials)
    yield (result := culprits.result)
    layers = layers and (result.status in FAILURES or bool(result.outputs))
    try:
        if out is not None and culprits.reproduce is not None:
            yield (result := culprits.reproduce(out))
        yield (result := with_second_opinions(result, trials))
        if layers:
            result = replace(result, layers=each_layer(trials))
    except NoReference as error:
        result = result.noting(f"the search ended early: {error}")
    if layers or (result.status in FAILURES and result.blame != Blame.MODEL):
        yield replace(result, builds=dict(trials.builds))
