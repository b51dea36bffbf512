"""Checks one subject on one backend."""

from __future__ import annotations

from ..device.agent import Agent
from ..inputs.subjects import Subject
from ..oracle.expectations import Expectations
from ..result import Result
from .coverage import Examination
from .decision import Partial, result_of
from .trial import Trial, try_confirmed


def try_subject(agent: Agent, spec: str, expectations: Expectations) -> Trial:
    expectations.start()
    trial = try_confirmed(
        agent, expectations.subject.model, spec, expectations.oracle, expectations.subject.precompiled
    )
    expectations.wait()
    return trial


def subject_result(
    subject: Subject, trial: Trial, rule: Partial = Partial.PASSES, examination: Examination | None = None
) -> Result:
    result = result_of(trial, rule, examination)
    result.signature, result.notes = subject.signature, [*subject.notes, *result.notes]
    return result
