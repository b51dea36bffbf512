"""Tells a crash of TFLite's own from a delegate's."""

from __future__ import annotations

from dataclasses import replace

from ...lowlevel.runners.spec import split
from ..device.agent import Agent, Stopped
from ..oracle.oracle import NoReference
from ..status import Status
from .decision import TFLITE_ALONE
from .trial import Trial, runs

_WITHOUT_DELEGATE = (*TFLITE_ALONE, "cl")


def with_cpu_crash(agent: Agent, trial: Trial) -> Trial:
    """Adds the crash of `cpu`, if that dies of the same signal at the same stage as the delegate did."""
    crash, info = trial.stop, trial.info
    if crash is None or crash.status != Status.CRASH or split(trial.spec)[0] in _WITHOUT_DELEGATE:
        return trial
    if info is not None and info.delegated_ops == info.total_ops:  # no kernel of TFLite's ran
        return trial
    stop = _stop_on_cpu(agent, trial)
    if stop is not None and crash.reason.startswith(stop.reason):  # a plugin's reason ends in a hint
        return replace(trial, cpu_crash=stop)
    return trial


def _stop_on_cpu(agent: Agent, trial: Trial) -> Stopped | None:
    """Takes the model only as far as the trial got."""
    try:
        agent.open(trial.model, "cpu")
        if trial.oracle is not None:
            for _ in runs(agent, trial.oracle):
                pass
        agent.release()
    except Stopped as stop:
        return stop
    except NoReference:  # a later sample's inputs rest on the reference
        pass
    return None
