"""The one place where a trial gets its status."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from ...lowlevel.runners.registry import parse_spec
from ...lowlevel.words import shortened
from ..catalogue.logs import first_complaint, read_refusal
from ..device.agent import Stopped
from ..oracle.cpu import CpuStopped
from ..reference.overflow import Limit
from ..result import Result
from ..status import FAILURES, WRONG_NUMBERS, Blame, Diagnosis, Doubt, Method, Source, Status
from ..verdict.judge import Verdict
from ..verdict.overflows import Ruin
from .coverage import Examination, FaultyOp, listed, resolution_of
from .trial import Trial

TFLITE_ALONE = ("cpu", "tflite-runtime")  # no delegate of the user's is involved
_SOFTWARE = "this verdict comes from a software driver, and says nothing of a GPU's"
_STUB = (
    "the model's decomposition gives the same result for every input, and the backend gives another, as its "
    "own kernel for the composite would. To mend it, export the model with a true decomposition"
)
_SUM_CURES = {
    Limit.INT16_SUM: "give that op an int64 bias, which makes its sum 64 bits wide",
    Limit.INT8_SUM: "quantize that op's weights with a larger scale, so that its bias and sum fit in int32",
}


class Partial(Enum):
    """What it means when right numbers came with some ops left on the CPU."""

    PASSES = auto()
    IS_REFUSAL = auto()  # a sweep's case: the op under test may be the one that the CPU ran


@dataclass(frozen=True)
class Decision:
    """`culprits` are the ops to blame, as far as they are known. A failure is the backend's by default."""

    status: Status
    reason: str
    blame: Blame | None = None
    culprits: list[int] = field(default_factory=list)


def result_of(
    trial: Trial, partial: Partial = Partial.PASSES, examination: Examination | None = None
) -> Result:
    """A sweep's cases have no `examination`, so an overflow there is not held against the model."""
    if examination is not None and examination.refutes_precision and trial.verdict is not None:
        trial = replace(trial, verdict=trial.verdict.without(Diagnosis.PRECISION))
    if examination is not None and trial.earlier_crash is None:
        trial = replace(trial, earlier_crash=examination.earlier_crash)
    decision = decide(trial, partial, examination)
    graph = trial.model.graph
    result = Result(trial.model.name, trial.spec, decision.status, decision.reason, blame=decision.blame)
    result.total_ops, result.stderr, result.seconds = (
        trial.model.total_ops,
        trial.stderr,
        round(trial.seconds, 3),
    )
    if result.status == Status.UNSUPPORTED and trial.stop is not None and result.reason != trial.stop.reason:
        refusal = read_refusal(trial.model, f"{trial.stop.reason}\n{trial.stop.stderr}")
        result.log, result.rewrite = trial.stop.reason, refusal.hint
    if (info := trial.info) is not None:
        result.device, result.precision, result.notes = info.device, info.precision, list(info.notes)
        result.delegated_ops, result.total_ops = info.delegated_ops, info.total_ops
        if info.software:
            result.notes.append(_SOFTWARE)
    if trial.verdict is not None and trial.oracle is not None:
        result.outputs, result.method = list(trial.verdict.outputs), trial.oracle.method
        result.notes += [*trial.oracle.notes, *trial.verdict.notes]
        result.resolution = result.whole_resolution = resolution_of([trial.verdict])
        result.pieces = 0
        _add_agreement(result, trial)
        if result.delegated_ops < result.total_ops:
            result.notes.append(_left_on_cpu(trial))
        if result.status not in FAILURES and (complaint := first_complaint(trial.stderr)):
            result.notes.append(f"the driver logged “{complaint}”")
    if examination is not None and trial.verdict is not None:
        result.resolution, result.pieces = examination.resolution, examination.pieces
        result.unproved_ops = [{"index": i, "op": graph.ops[i].name} for i in examination.unproved]
        result.notes += examination.notes
        result.seconds = round(trial.seconds + examination.seconds, 3)
        for ruin in trial.verdict.ruins:
            if (output := result.outputs[ruin.output]).status not in FAILURES:
                words = _ruined(ruin) if decision.blame == Blame.MODEL else ruin.seen
                result.outputs[ruin.output] = replace(output, status=Status.FAIL, reason=words)
    if decision.culprits:
        first, *others = decision.culprits
        result.culprit = {
            "index": first,
            "op": graph.ops[first].name,
            "shows_with": [],
            "others": others,
            "explains_all": None,
        }
    if trial.earlier_crash is not None and result.status != Status.CRASH:
        if _examined(trial, examination).status in FAILURES:
            result.notes.append(_only_after_others(trial.earlier_crash))
        else:
            result.stderr = trial.earlier_crash.stderr
    return result


def decide(trial: Trial, partial: Partial, examination: Examination | None) -> Decision:
    decision, info = _examined(trial, examination), trial.info
    is_partial_pass = decision.status == Status.PASS and info and info.delegated_ops < info.total_ops
    if trial.earlier_crash is not None and decision.status not in FAILURES:
        decision = Decision(Status.FLAKY, _only_after_others(trial.earlier_crash))
    elif is_partial_pass and partial is Partial.IS_REFUSAL:
        decision = Decision(Status.UNSUPPORTED, _only_some_of_a_case(trial))
    if decision.status not in FAILURES or decision.blame is not None:
        return decision
    if decision.status in WRONG_NUMBERS and (complaint := first_complaint(trial.stderr)):
        decision = replace(decision, reason=f"the driver logged “{complaint}”; {decision.reason}")
    return replace(decision, blame=_usual_blame(trial))


def add_late_crash(result: Result, trial: Trial, crash: Stopped) -> None:
    """For a crash that needed an earlier model, and came while the result was being explained."""
    if result.status in FAILURES:
        result.notes.append(_only_after_others(crash))
    else:
        result.status, result.reason, result.stderr = Status.FLAKY, _only_after_others(crash), crash.stderr
        result.blame = _usual_blame(trial)


def _usual_blame(trial: Trial) -> Blame:
    return Blame.RUNTIME if _backend(trial) in TFLITE_ALONE else Blame.BACKEND


def is_own_reference(trial: Trial) -> bool:
    """Whether the trial only showed that `cpu` agrees with itself."""
    return (
        trial.stop is None
        and trial.verdict is not None
        and trial.verdict.status not in FAILURES
        and trial.oracle is not None
        and trial.oracle.reference == Source.CPU
        and _backend(trial) == "cpu"
    )


def _whole(trial: Trial) -> Decision:
    """From the whole model alone."""
    verdict = trial.verdict
    if verdict is not None and verdict.status in WRONG_NUMBERS:  # they say more than a failed close
        return Decision(verdict.status, verdict.reason)
    if trial.cpu_crash is not None:
        reason = f"{trial.cpu_crash.reason}, as it does on cpu, without the delegate"
        return Decision(Status.CRASH, reason, Blame.RUNTIME)
    if trial.stop is not None:
        return Decision(trial.stop.status, _explained(trial, trial.stop))
    if isinstance(trial.no_reference, CpuStopped) and _backend(trial) == "cpu":
        return Decision(trial.no_reference.stop.status, trial.no_reference.stop.reason)
    if verdict is None:
        return Decision(Status.INCONCLUSIVE, str(trial.no_reference))
    if is_own_reference(trial):
        return Decision(Status.INCONCLUSIVE, "cpu is this model's reference, so comparing it proves nothing")
    return Decision(verdict.status, verdict.reason)


def _examined(trial: Trial, examination: Examination | None) -> Decision:
    whole, verdict = _whole(trial), trial.verdict
    if examination is None or verdict is None or is_own_reference(trial):
        return whole
    # Pieces show what a wrapped sum does to the outputs. If it does nothing, a fault did the damage.
    only_sums = all(ruin.limit in _SUM_CURES for ruin in verdict.ruins)
    refuted = only_sums and examination.faults and not examination.wraps
    if verdict.ruins and whole.status not in FAILURES and not refuted:
        ruin = verdict.ruins[0]
        reason = f"output {shortened(verdict.outputs[ruin.output].name)!r}: {_ruined(ruin)}"
        if cut_out := [fault.index for fault in examination.faults]:  # the whole model can't confirm these
            reason += f". Also, {listed(trial.model.graph, cut_out)} went wrong when cut out"
        return Decision(Status.FAIL, reason, Blame.MODEL, [] if ruin.op is None else [ruin.op])
    if real := [fault for fault in examination.faults if not fault.is_stub]:
        return _at_fault(trial, whole, real, "")
    if stubs := [fault.index for fault in examination.faults]:
        return Decision(Status.FAIL, f"{listed(trial.model.graph, stubs)}: {_STUB}", Blame.MODEL, stubs)
    if examination.wraps and not examination.runtime_faults:
        return _wrapped(trial, whole, examination.wraps)
    if examination.runtime_faults:
        where = ", which was left to TFLite's own CPU kernel,"
        return replace(_at_fault(trial, whole, examination.runtime_faults, where), blame=Blame.RUNTIME)
    if whole.status in FAILURES:
        return whole
    if examination.overflowed and not any(seen.proves for seen in verdict.evidence):
        ops = listed(trial.model.graph, examination.overflowed)
        words = f"{ops} overflowed when cut out, and no output is fine enough to show the damage"
        return Decision(Status.INCONCLUSIVE, words)
    if whole.status == Status.INCONCLUSIVE and not _is_proved_otherwise(trial, verdict, examination):
        return whole
    if not examination.mattered:
        ops = listed(trial.model.graph, examination.unproved) if examination.unproved else "the delegated ops"
        return Decision(
            Status.INCONCLUSIVE, f"zeros from the delegated part would pass too: nothing exercised {ops}"
        )
    if examination.too_coarse:
        return Decision(
            Status.INCONCLUSIVE, "no op is proved: every tolerance is as wide as its tensor's range"
        )
    if whole.status == Status.INCONCLUSIVE:
        how = "proved in pieces; " if examination.fresh_in_pieces else ""
        return Decision(Status.PASS, f"{how}not judged: {whole.reason}")
    return whole


def _is_proved_otherwise(trial: Trial, verdict: Verdict, examination: Examination) -> bool:
    """Whether a model passes though some or all of its outputs prove nothing."""
    if None in verdict.doubts:  # another output overflowed, but only on inputs that were added to wake it
        return True
    is_users = trial.oracle is not None and trial.oracle.method == Method.USER
    return examination.fresh_in_pieces and Doubt.UNKNOWABLE not in verdict.doubts and not is_users


def _at_fault(trial: Trial, whole: Decision, faults: list[FaultyOp], where: str) -> Decision:
    first, culprits = faults[0], [fault.index for fault in faults]
    graph = trial.model.graph
    reason = (
        f"{listed(graph, culprits[:1])}{where} is wrong on the reference's own inputs: {first.verdict.reason}"
    )
    if not first_complaint(trial.stderr) and (complaint := first_complaint(first.stderr)):
        reason = f"the driver logged “{complaint}”; {reason}"
    if len(faults) > 1:
        reason += f"; so {'is' if len(faults) == 2 else 'are'} {listed(graph, culprits[1:])}"
    if whole.status in WRONG_NUMBERS:
        return Decision(whole.status, f"{reason}. In the whole model, {whole.reason}", None, culprits)
    return Decision(first.verdict.status, reason, None, culprits)


def _wrapped(trial: Trial, whole: Decision, ruins: list[Ruin]) -> Decision:
    first, culprits = ruins[0], [ruin.op for ruin in ruins if ruin.op is not None]
    reason = (
        f"the 32-bit sum of {listed(trial.model.graph, culprits[:1])} overflows on the reference's own "
        f"inputs: {first.seen}, by up to {first.damage:.0%} of its range. "
        f"To mend it, {_SUM_CURES[first.limit]}"
    )
    if whole.status in WRONG_NUMBERS:
        reason += f". In the whole model, {whole.reason}"
    return Decision(Status.FAIL, reason, Blame.MODEL, culprits)


def _ruined(ruin: Ruin) -> str:
    if ruin.limit in _SUM_CURES:
        fix = _SUM_CURES[ruin.limit]
    elif ruin.op is None:
        fix = "use a number within that range, such as -1e4 for a mask, or run the model at fp32"
    else:
        fix = "scale the numbers down before that op, or run the model at fp32"
    return f"{ruin.seen}, from the model's own range: {ruin.overflow}. To mend it, {fix}"


def _add_agreement(result: Result, trial: Trial) -> None:
    if trial.agreement is None or trial.oracle is None:
        return
    trial.agreement.annotate(result.outputs)
    if files := trial.oracle.files:
        result.samples, result.worst_files = len(files), trial.agreement.worst_files()
        for output in result.outputs:
            if output.status in WRONG_NUMBERS and output.sample in files:
                result.notes.append(f"output {output.name!r} is most wrong for {files[output.sample]}")


def _backend(trial: Trial) -> str:
    return parse_spec(trial.spec).name


def _only_after_others(crash: Stopped) -> str:
    return f"{crash.reason}, after other models that may be to blame, but not in a fresh agent"


def _only_some_of_a_case(trial: Trial) -> str:
    assert trial.info is not None
    return f"only {trial.info.delegated_ops} of the case's {trial.info.total_ops} ops were delegated"


def _left_on_cpu(trial: Trial) -> str:
    assert trial.info is not None
    return f"{trial.info.total_ops - trial.info.delegated_ops} of {trial.info.total_ops} ops ran on the CPU"


def _explained(trial: Trial, stop: Stopped) -> str:
    if stop.status != Status.UNSUPPORTED:
        return stop.reason
    return read_refusal(trial.model, f"{stop.reason}\n{stop.stderr}").words or stop.reason
