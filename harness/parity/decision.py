"""The one place where a trial gets its status."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from ...lowlevel.model import Graph
from ...lowlevel.words import shortened
from ..catalogue.logs import first_complaint
from ..device.agent import EmulationFailed, Stopped
from ..device.device import presented_as
from ..oracle.cpu import CpuStopped
from ..oracle.oracle import Oracle
from ..reference.overflow import Limit
from ..result import Culprit, Result, UnprovedOp, left_on_cpu
from ..status import FAILURES, WRONG_NUMBERS, Blame, Diagnosis, Doubt, Method, Problem, Source, Status
from ..text import listed
from ..verdict.judge import Verdict
from ..verdict.overflows import Ruin
from .coverage import Examination, FaultyOp, resolution_of
from .trial import Trial

_SOFTWARE = "this verdict comes from a software driver, and says nothing of a GPU's"
_STUB = (
    "the model's decomposition gives the same result for every input, and the backend gives another, as its "
    "own kernel for the composite would. To fix it, export the model with a true decomposition"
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
    decision, model = _decide(trial, partial, examination), trial.model
    result = Result(
        model.name,
        str(trial.spec),
        decision.status,
        decision.reason,
        total_ops=model.total_ops,
        blame=decision.blame,
        culprit=Culprit.of(model.graph, decision.culprits) if decision.culprits else None,
        sanitizer=trial.findings,
        stderr=trial.stderr,
        seconds=round(trial.seconds + (examination.seconds if examination else 0), 3),
    )
    if identity := presented_as(result.backend):
        result = replace(result, presented_as=str(identity))
    if isinstance(trial.stop, EmulationFailed):
        return replace(result, problem=Problem.INTERNAL, blame=None)
    if result.status == Status.UNSUPPORTED and trial.stop is not None and result.reason != trial.stop.reason:
        result = replace(result, log=trial.stop.reason, rewrite=trial.refusal.rewrite)
    if (info := trial.info) is not None:
        notes = [*info.notes, *[_SOFTWARE] * info.software]
        result = replace(result, device=info.device, precision=info.precision, notes=notes)
        result = replace(result, delegated_ops=info.delegated_ops, total_ops=info.total_ops)
    if trial.verdict is not None and trial.oracle is not None:
        result = _with_verdict(result, trial, trial.verdict, trial.oracle)
    if examination is not None and trial.verdict is not None:
        result = _with_examination(result, model.graph, trial.verdict, examination)
    if trial.earlier_crash is None or result.status == Status.CRASH:
        return result
    if _examined(trial, examination).status in FAILURES:
        return result.noting(_only_after_others(trial.earlier_crash))
    return replace(result, stderr=trial.earlier_crash.stderr)


def _with_verdict(result: Result, trial: Trial, verdict: Verdict, oracle: Oracle) -> Result:
    outputs, files, resolution = list(verdict.outputs), oracle.files, resolution_of([verdict])
    notes = [*oracle.notes, *verdict.notes]
    if trial.agreement is not None:
        trial.agreement.annotate(outputs)
    if trial.agreement is not None and files:
        result = replace(result, samples=len(files), worst_files=trial.agreement.worst_files())
        for output in outputs:
            if output.status in WRONG_NUMBERS and output.sample in files:
                notes.append(f"output {output.name!r} is most wrong for {files[output.sample]}")
    if result.delegated_ops < result.total_ops:
        notes.append(left_on_cpu(result))
    if result.status not in FAILURES and (complaint := first_complaint(trial.stderr)):
        notes.append(f"the driver logged “{complaint}”")
    result = replace(result.noting(*notes), outputs=outputs, method=oracle.method)
    return replace(result, resolution=resolution, whole_resolution=resolution, pieces=0)


def _with_examination(result: Result, graph: Graph, verdict: Verdict, found: Examination) -> Result:
    outputs = list(result.outputs)
    for ruin in verdict.ruins:
        if outputs[ruin.output].status not in FAILURES:
            words = _ruined(ruin) if result.blame == Blame.MODEL else ruin.seen
            outputs[ruin.output] = replace(outputs[ruin.output], status=Status.FAIL, reason=words)
    unproved = [UnprovedOp(index, graph.ops[index].name, cause) for index, cause in found.unproved.items()]
    result = replace(result.noting(*found.notes), outputs=outputs, unproved_ops=unproved)
    return replace(result, resolution=found.resolution, pieces=found.pieces)


def _decide(trial: Trial, partial: Partial, examination: Examination | None) -> Decision:
    decision, info = _examined(trial, examination), trial.info
    is_refusal = decision.status == Status.PASS and partial is Partial.IS_REFUSAL
    if trial.earlier_crash is not None and decision.status not in FAILURES:
        decision = Decision(Status.FLAKY, _only_after_others(trial.earlier_crash))
    elif is_refusal and info and info.delegated_ops < info.total_ops:
        reason = f"only {info.delegated_ops} of the case's {info.total_ops} ops were delegated"
        decision = Decision(Status.UNSUPPORTED, reason)
    if decision.status not in FAILURES or decision.blame is not None:
        return decision
    if decision.status in WRONG_NUMBERS and (complaint := first_complaint(trial.stderr)):
        decision = replace(decision, reason=f"the driver logged “{complaint}”; {decision.reason}")
    return replace(decision, blame=usual_blame(trial))


def with_late_crash(result: Result, trial: Trial, crash: Stopped) -> Result:
    """For a crash that needed an earlier model, and came while the result was being explained."""
    words = _only_after_others(crash)
    if result.status in FAILURES:
        return result.noting(words)
    return replace(result, status=Status.FLAKY, reason=words, stderr=crash.stderr, blame=usual_blame(trial))


def held_to_full_delegation(result: Result) -> Result:
    """Fails a result that has any op off the backend, as a refused model has all. Other failures stay."""
    if result.status == Status.UNSUPPORTED:
        why = f"the model was refused: {result.reason}"
    elif result.status in (Status.PASS, Status.INCONCLUSIVE) and 0 < result.delegated_ops < result.total_ops:
        why = left_on_cpu(result)
    else:
        return result
    reason = f"full delegation is required, but {why}"
    return replace(result, status=Status.FAIL, blame=Blame.BACKEND, reason=reason)


def usual_blame(trial: Trial) -> Blame:
    return Blame.RUNTIME if trial.spec.traits.is_tflite_alone else Blame.BACKEND


def is_own_reference(trial: Trial) -> bool:
    """Whether the trial only showed that `cpu` agrees with itself."""
    return (
        trial.stop is None
        and trial.verdict is not None
        and trial.verdict.status not in FAILURES
        and trial.oracle is not None
        and trial.oracle.reference == Source.CPU
        and trial.spec.name == "cpu"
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
        words = trial.refusal.words if trial.stop.status == Status.UNSUPPORTED else ""
        return Decision(trial.stop.status, words or trial.stop.reason)
    if isinstance(trial.no_reference, CpuStopped) and trial.spec.name == "cpu":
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
        ops = (
            listed(trial.model.graph, [*examination.unproved])
            if examination.unproved
            else "the delegated ops"
        )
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
        f"To fix it, {_SUM_CURES[first.limit]}"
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
    return f"{ruin.seen}, from the model's own range: {ruin.overflow}. To fix it, {fix}"


def _only_after_others(crash: Stopped) -> str:
    return f"{crash.reason}, after other models that may be to blame, but not in a fresh agent"
