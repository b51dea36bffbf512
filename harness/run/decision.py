"""The one place where a trial gets its status."""

from __future__ import annotations

from enum import Enum, auto

from ...lowlevel.runners.registry import parse_spec
from ..device.agent import Stopped
from ..oracle.cpu import CpuStopped
from ..reports.result import Result
from ..verdict.status import FAILURES, WRONG_NUMBERS, Source, Status
from .explain.words import read_refusal, rewrite_for
from .trial import Trial


class Partial(Enum):
    """What it means when right numbers came with some ops left on the CPU."""

    PASSES = auto()
    FAILS = auto()  # --require-full-delegation
    IS_REFUSAL = auto()  # a sweep's case: the op under test may be the one that the CPU ran


def result_of(trial: Trial, partial: Partial = Partial.PASSES) -> Result:
    status, reason = decide(trial, partial)
    result = Result(trial.model.name, trial.spec, status, reason, total_ops=trial.model.total_ops)
    result.stderr, result.seconds = trial.stderr, round(trial.seconds, 3)
    if status == Status.UNSUPPORTED and trial.stop is not None and reason != trial.stop.reason:
        result.log, result.rewrite = trial.stop.reason, rewrite_for(reason)
    if (info := trial.info) is not None:
        result.device, result.precision, result.notes = info.device, info.precision, list(info.notes)
        result.delegated_ops, result.total_ops = info.delegated_ops, info.total_ops
    if trial.verdict is not None and trial.oracle is not None:
        result.outputs, result.method = trial.verdict.outputs, trial.oracle.method
        result.notes += trial.oracle.notes
        _add_agreement(result, trial)
        if result.delegated_ops < result.total_ops:
            result.notes.append(_left_on_cpu(trial))
    if trial.earlier_crash is not None and status != Status.CRASH:
        if _own_status(trial)[0] in FAILURES:
            result.notes.append(_only_after_others(trial.earlier_crash))
        else:
            result.stderr = trial.earlier_crash.stderr
    return result


def decide(trial: Trial, partial: Partial) -> tuple[Status, str]:
    status, reason = _own_status(trial)
    if trial.earlier_crash is not None and status not in FAILURES:
        return Status.FLAKY, _only_after_others(trial.earlier_crash)
    info = trial.info
    if status == Status.PASS and info is not None and info.delegated_ops < info.total_ops:
        if partial is Partial.FAILS:
            return Status.FAIL, f"full delegation is required, but {_left_on_cpu(trial)}"
        if partial is Partial.IS_REFUSAL:
            return (
                Status.UNSUPPORTED,
                f"only {info.delegated_ops} of the case's {info.total_ops} ops were delegated",
            )
    return status, reason


def is_own_reference(trial: Trial) -> bool:
    """Whether the trial only showed that `cpu` agrees with itself."""
    return (
        trial.stop is None
        and trial.verdict is not None
        and trial.verdict.status == Status.PASS
        and trial.oracle is not None
        and trial.oracle.reference == Source.CPU
        and _is_cpu(trial)
    )


def _own_status(trial: Trial) -> tuple[Status, str]:
    verdict = trial.verdict
    if verdict is not None and verdict.status in WRONG_NUMBERS:  # they say more than a failed close
        return verdict.status, verdict.reason
    if trial.stop is not None:
        return trial.stop.status, _explained(trial, trial.stop)
    if isinstance(trial.no_reference, CpuStopped) and _is_cpu(trial):
        return trial.no_reference.stop.status, trial.no_reference.stop.reason
    if verdict is None:
        return Status.INCONCLUSIVE, str(trial.no_reference)
    if is_own_reference(trial):
        return Status.INCONCLUSIVE, "cpu is this model's reference, so comparing it proves nothing"
    return verdict.status, verdict.reason


def _add_agreement(result: Result, trial: Trial) -> None:
    if trial.agreement is None or trial.oracle is None:
        return
    trial.agreement.annotate(result.outputs)
    if files := trial.oracle.files:
        result.samples, result.worst_files = len(files), trial.agreement.worst_files()
        for output in result.outputs:
            if output.status in WRONG_NUMBERS and output.sample in files:
                result.notes.append(f"output {output.name!r} is most wrong for {files[output.sample]}")


def _is_cpu(trial: Trial) -> bool:
    return parse_spec(trial.spec).name == "cpu"


def _only_after_others(crash: Stopped) -> str:
    return f"{crash.reason}, after other models that may be to blame, but not in a fresh agent"


def _left_on_cpu(trial: Trial) -> str:
    assert trial.info is not None
    return f"{trial.info.total_ops - trial.info.delegated_ops} of {trial.info.total_ops} ops ran on the CPU"


def _explained(trial: Trial, stop: Stopped) -> str:
    if stop.status != Status.UNSUPPORTED:
        return stop.reason
    return read_refusal(trial.model, f"{stop.reason}\n{stop.stderr}").words or stop.reason
