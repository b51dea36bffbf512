"""Checks one subject on one backend. Every command that gives a verdict comes through here."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..device.agent import Agent, Stopped
from ..inputs.subjects import Subject
from ..oracle.expectations import Expectations
from ..oracle.oracle import NoReference
from ..result import Result
from ..status import Pieces, Status
from .borders import BetweenFloats
from .coverage import examine, examine_whole
from .decision import Partial, result_of, usual_blame
from .decoding import with_decoding
from .float_kernels import probe_kernels
from .trial import Trial, runs, try_confirmed


@dataclass(frozen=True)
class CheckedSubject:
    expectations: Expectations
    trial: Trial
    result: Result


def check_subject(
    agent: Agent, spec: str, expectations: Expectations, pieces: Pieces = Pieces.AUTO
) -> CheckedSubject:
    """Runs the whole model, proves in pieces what that leaves open, and decides. `explain` can add to it."""
    subject = expectations.subject
    if subject.precompiled is None:
        expectations.start()
        probe_kernels(agent, spec, subject.model)
    trial = _try(agent, spec, expectations)
    if subject.precompiled is not None:
        return CheckedSubject(expectations, trial, judge_trial(agent, subject, trial, pieces))
    trial = _with_cpu_crash(agent, trial)
    result = replace(
        judge_trial(agent, subject, trial, pieces), graph=[op.name for op in trial.model.graph.ops]
    )
    if expectations.decoding is not None and trial.verdict is not None and trial.stop is None:
        steps = expectations.options.steps
        result = with_decoding(result, agent, expectations.decoding, steps, usual_blame(trial))
    return CheckedSubject(expectations, trial, result)


def check_case(agent: Agent, spec: str, expectations: Expectations, partial: Partial) -> CheckedSubject:
    """For a generated graph, which is small enough to be judged as a whole."""
    trial = _try(agent, spec, expectations)
    return CheckedSubject(expectations, trial, result_of(trial, partial))


def between_floats(agent: Agent, checked: CheckedSubject) -> CheckedSubject | None:
    """A generated graph once more, with float borders. None if the backend doesn't take it whole then."""
    direct, oracle = checked.result, BetweenFloats(checked.expectations.oracle())
    trial = try_confirmed(agent, oracle.model, checked.trial.spec, lambda: oracle)
    result = result_of(trial, Partial.IS_REFUSAL)
    if result.status == Status.UNSUPPORTED or 0 < result.delegated_ops < result.total_ops:
        return None
    result = replace(result, model=direct.model, delegated_ops=direct.total_ops, total_ops=direct.total_ops)
    return CheckedSubject(checked.expectations, trial, result)


def judge_trial(agent: Agent, subject: Subject, trial: Trial, pieces: Pieces) -> Result:
    """The second half of `check_subject`, for a trial that has been run already."""
    compiled = subject.precompiled
    result = result_of(
        trial, examination=examine_whole(trial, compiled) if compiled else examine(agent, trial, pieces)
    )
    return replace(result, signature=subject.signature, notes=[*subject.notes, *result.notes])


def _try(agent: Agent, spec: str, expectations: Expectations) -> Trial:
    subject = expectations.subject
    expectations.start()
    trial = try_confirmed(agent, subject.model, spec, expectations.oracle, subject.precompiled)
    expectations.wait()
    return trial


def _with_cpu_crash(agent: Agent, trial: Trial) -> Trial:
    """Adds the crash of `cpu`, if that dies of the same signal at the same stage as the delegate did."""
    crash, info, traits = trial.stop, trial.info, trial.spec.traits
    if crash is None or crash.status != Status.CRASH or traits.is_tflite_alone or not traits.uses_tflite:
        return trial
    if info is not None and info.delegated_ops == info.total_ops:  # no kernel of TFLite's ran
        return trial
    try:  # only as far as the trial got
        agent.open(trial.model, "cpu")
        for _ in () if trial.oracle is None else runs(agent, trial.oracle):
            pass
        agent.release()
    except Stopped as stop:
        return replace(trial, cpu_crash=stop) if stop.event == crash.event else trial
    except NoReference:  # a later sample's inputs rest on the reference
        pass
    return trial
