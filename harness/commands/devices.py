"""`devices`: what a machine offers. Every driver is asked inside an agent, since asking can crash it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...lowlevel.model import GraphBuilder, Model
from ..agent.machine import SURVEYS
from ..backends import RARE, USUAL, Backend
from ..device.agent import Agent, Stopped
from ..inputs.subjects import Subject
from ..jobs.runner import Batch, Job, JobRunner
from ..oracle.expectations import Expectations
from ..parity.check import check_subject
from ..parity.explain import explain
from ..result import Report, Result
from ..status import Status

_TRIAL = "built-in trial model"


def survey(runner: JobRunner) -> Report:
    """Libraries and devices go in the environment. Each backend's result is for a tiny model."""
    options = runner.options
    found: dict[str, Any] = {part: [] for part in SURVEYS}

    def ask() -> list[Result]:
        with runner.new_agent() as agent:
            for part in SURVEYS:
                try:
                    found[part] = agent.survey(part)
                except Stopped as stop:
                    found.setdefault("problems", {})[part] = stop.reason
        return []

    def work(agent: Agent, backend: Backend, expectations: Expectations) -> list[Result]:
        return [explain(agent, check_subject(agent, backend, expectations))]

    def batches() -> Iterator[Batch[Result]]:
        yield Batch("survey", [Job(_TRIAL, (), ask)])
        expectations = runner.expectations(Subject(_trial_model()))
        yield runner.batch("trial", expectations, options.backends_or(USUAL, RARE), work)

    results = runner.run(batches())
    if not options.backends:
        reason = "name a plugin with -b external:lib=PATH"
        results.append(Result(_TRIAL, "external", Status.UNAVAILABLE, reason, on=options.device.target))
    report = runner.report(results)
    report.environment |= found
    return report


def _trial_model() -> Model:
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    left, right = builder.input((1, 4, 4, 4)), builder.input((1, 4, 4, 4))
    total = builder.op("ADD", left, right)
    result = builder.op("CONV_2D", total, rng.uniform(-1, 1, (8, 3, 3, 4)), rng.uniform(-1, 1, 8))
    return builder.model(result, name=_TRIAL)
