"""One model on one backend: running it gives data, and `decision` turns that into a status."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ...lowlevel.runners import RunnerInfo
from ..agent.session import HOST
from ..backends import Backend
from ..catalogue.logs import Refusal, read_refusal
from ..device.agent import Agent, Run, Stopped
from ..hazards import SanitizerFinding
from ..oracle.oracle import NoReference, Oracle
from ..progress import Stage
from ..status import Status
from ..verdict.agreement import Agreement
from ..verdict.judge import Verdict
from ..verdict.rounding import DeviceJudge
from .float_kernels import keeps_floats

_BATCH_BYTES, _BATCH_RUNS = 32 << 20, 64  # what one request carries, so that memory stays flat


@dataclass
class Trial:
    """What happened, as far as it got."""

    model: Model
    spec: Backend
    info: RunnerInfo | None = None
    oracle: Oracle | None = None
    verdict: Verdict | None = None
    agreement: Agreement | None = None
    no_reference: NoReference | None = None
    stop: Stopped | None = None
    earlier_crash: Stopped | None = None  # in an agent that had run other models
    cpu_crash: Stopped | None = None  # like `stop`, but without the delegate
    findings: list[SanitizerFinding] | None = None
    stderr: str = ""
    seconds: float = 0.0

    @property
    def refusal(self) -> Refusal:
        """What the log says of why the backend stopped."""
        return read_refusal(self.model, f"{self.stop.reason}\n{self.stop.stderr}" if self.stop else "")


def try_model(
    agent: Agent, model: Model, spec: str, oracle: Callable[[], Oracle], precompiled: Model | None = None
) -> Trial:
    """Builds, runs, judges and closes. Nothing that the backend does makes this raise."""
    started, trial = time.monotonic(), Trial(model, Backend(spec))
    try:
        trial = try_open_model(agent, model, spec, agent.open(precompiled or model, spec), oracle)
        agent.release()
    except Stopped as stop:
        if trial.stop is None:
            trial.stop, trial.stderr = stop, stop.stderr
    trial.seconds = time.monotonic() - started
    return trial


def try_confirmed(
    agent: Agent, model: Model, spec: str, oracle: Callable[[], Oracle], precompiled: Model | None = None
) -> Trial:
    """Tries a crash again in a fresh process, if an earlier model may have corrupted the first."""
    reused = agent.models_opened > 0
    trial = try_model(agent, model, spec, oracle, precompiled)
    if reused and trial.stop is not None and trial.stop.status == Status.CRASH:
        crash, trial = trial.stop, try_model(agent, model, spec, oracle, precompiled)
        trial.earlier_crash = crash
    return trial


def try_open_model(
    agent: Agent, model: Model, spec: str, info: RunnerInfo, oracle: Callable[[], Oracle], route: str = HOST
) -> Trial:
    trial = Trial(model, Backend(spec), info)
    try:
        trial.oracle = oracle()
        judge = DeviceJudge(trial.oracle, info, in_floats=keeps_floats(agent, spec, model, info))
        trial.agreement = Agreement(trial.oracle, judge.precision)
        kind = "files" if trial.oracle.files else "samples"
        stage = Stage(f"{os.path.basename(model.name)} on {spec}", kind, len(trial.oracle))
        for sample, outputs in stage.through(runs(agent, trial.oracle, route)):
            judge.add(sample, outputs)
            trial.agreement.add(sample, outputs)
        trial.verdict = judge.verdict()
    except NoReference as error:
        trial.no_reference = error
    except Stopped as stop:
        trial.stop = stop
    trial.findings = agent.findings
    trial.stderr = agent.stderr if trial.stop is None else trial.stop.stderr
    return trial


def run_of(oracle: Oracle, sample: int) -> Run:
    return Run(oracle.inputs(sample), fresh=sample % oracle.steps == 0)


def runs(agent: Agent, oracle: Oracle, route: str = HOST) -> Iterator[tuple[int, list[Array]]]:
    """Each sample with the open model's outputs for it, and then the first again."""
    order = [*range(len(oracle)), 0]
    size = sum(value.nbytes for value in (*oracle.model.inputs, *oracle.model.outputs))
    count = max(min(_BATCH_BYTES // max(size, 1), _BATCH_RUNS), 1)
    for start in range(0, len(order), count):
        samples = order[start : start + count]
        batch = [run_of(oracle, sample) for sample in samples]
        yield from zip(samples, agent.run_batch(batch, route), strict=True)
