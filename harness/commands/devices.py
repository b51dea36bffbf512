"""`devices`: what a machine offers. Every driver is asked inside an agent, since asking can crash it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...lowlevel.model import GraphBuilder, Model
from ..agent.machine import SURVEYS
from ..device.agent import Stopped
from ..inputs.subjects import InputOptions, Subject
from ..jobs.runner import Batch, Job, JobRunner
from ..options import OPTIONAL_BACKENDS, USUAL_BACKENDS
from ..result import Report, Result
from ..status import Status
from .check import CheckOptions, check_subjects

_TRIAL = "built-in trial model"


def survey(runner: JobRunner, named: Sequence[str]) -> Report:
    """Libraries and devices go in the environment. Each backend's result is for a tiny model."""
    found: dict[str, Any] = {part: [] for part in SURVEYS}

    def ask() -> list[Result]:
        with runner.new_agent() as agent:
            for part in SURVEYS:
                try:
                    found[part] = agent.survey(part)
                except Stopped as stop:
                    found.setdefault("problems", {})[part] = stop.reason
        return []

    runner.run([Batch("survey", [Job(_TRIAL, (), ask)])])
    specs = tuple(named) or runner.options.beside(USUAL_BACKENDS, OPTIONAL_BACKENDS)
    subjects = [Subject(_trial_model())]
    results = check_subjects(runner, subjects, specs, InputOptions(), CheckOptions(), journaled=False).results
    if not named:
        on = runner.options.device.target
        results.append(
            Result(_TRIAL, "external", Status.UNAVAILABLE, "name a plugin with -b external:lib=PATH", on=on)
        )
    report = runner.report(results, tuple(named))
    report.environment |= found
    return report


def _trial_model() -> Model:
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    left, right = builder.input((1, 4, 4, 4)), builder.input((1, 4, 4, 4))
    total = builder.op("ADD", left, right)
    result = builder.op("CONV_2D", total, rng.uniform(-1, 1, (8, 3, 3, 4)), rng.uniform(-1, 1, 8))
    return builder.model(result, name=_TRIAL)
