"""From a failing model to its culprit, in steps that each confirm the one before."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...lowlevel.model import analysis
from ..delegation.fallback import explain_fallback
from ..delegation.offers import Offers
from ..device.agent import Agent, Stopped
from ..inputs.subjects import InputOptions
from ..oracle.expectations import Expectations
from ..oracle.oracle import NoReference, Oracle
from ..parity.check import subject_result, try_subject
from ..parity.coverage import Pieces, examine
from ..parity.crashes import with_cpu_crash
from ..parity.explain import name_known_fault
from ..parity.trial import run_of
from ..result import Result
from ..status import FAILURES, Blame, Status
from . import refusal, reproducer, search
from .parts import Cutter, Part, Trials
from .shrink import shrunk

_MOST_FINDINGS = 3


@dataclass(frozen=True)
class _Finding:
    """The fewest ops that were seen to fail together."""

    piece: Part
    result: Result

    @cached_property
    def _wrong(self) -> list[int]:
        outputs = zip(self.piece.model.graph.outputs, self.result.outputs, strict=False)
        return [value for value, output in outputs if output.status in FAILURES]

    @cached_property
    def _originals(self) -> dict[int, int]:
        return dict(zip(analysis.working_ops(self.piece.model.graph), self.piece.ops, strict=False))

    @cached_property
    def lost(self) -> tuple[int, ...]:
        """The ops whose results are wrong only as outputs: what was computed from them is right."""
        graph, wrong = self.piece.model.graph, self._wrong
        if len(wrong) == len(graph.outputs) or not all(value in graph.consumers for value in wrong):
            return ()
        return tuple(self._originals[graph.producers[value]] for value in wrong)

    @property
    def blamed(self) -> tuple[int, ...]:
        """Unless a result was lost, the fault arises in the first op that leads to a wrong output."""
        upstream = analysis.ancestors(self.piece.model.graph, self._wrong)
        leading = tuple(self._originals[index] for index in upstream if index in self._originals)
        return self.lost or (leading or self.piece.ops)[:1]

    @property
    def index(self) -> int:
        return self.blamed[0]


def bisect_subject(
    agent: Agent,
    spec: str,
    expectations: Expectations,
    options: InputOptions,
    out: str | os.PathLike[str] | None,
    layers: bool,
    progress: Callable[[str], object],
) -> Iterator[Result]:
    """Yields the whole model's result at once, so that an interrupted search doesn't lose it.

    The search then adds `culprit` to it if it fails, and `reproducer` if `out` names a folder.
    """
    trial = with_cpu_crash(agent, try_subject(agent, spec, expectations))
    result = subject_result(expectations.subject, trial, examination=examine(agent, trial, Pieces.AUTO))
    result.graph = [op.name for op in trial.model.graph.ops]
    progress(f"the whole model: {result.status}")
    yield result
    trials = Trials(agent, expectations.cpu, spec, options, result, progress)
    if result.status == Status.UNSUPPORTED:
        _trace(expectations, trials, out)
    elif trial.info is not None:
        explain_fallback(result, agent, trial.model, trial.info)
    if result.status not in FAILURES and not (layers and result.outputs):
        return
    if result.blame == Blame.MODEL:
        result.notes.append("no backend is at fault, so there is nothing to search for")
        if not layers:
            return
    if result.blame == Blame.RUNTIME and result.delegated_ops < result.total_ops:
        trials.spec = "cpu"
    try:
        cutter = cutter_for(expectations.oracle(), trials)
        if result.status in FAILURES and result.blame != Blame.MODEL:
            _find(cutter, trials, out)
        if layers:
            result.layers = _layers(cutter, trials)
    except NoReference as error:
        result.notes.append(f"the search ended early: {error}")
    result.extra["builds"] = dict(trials.builds)


def _trace(expectations: Expectations, trials: Trials, out: str | os.PathLike[str] | None) -> None:
    ops = refusal.trace_refusal(Offers(trials.agent, expectations.subject.model, trials.spec), trials)
    if ops and out is not None:
        try:
            refusal.write_reproducer(out, ops, cutter_for(expectations.oracle(), trials), trials)
        except NoReference as error:
            trials.whole.notes.append(f"no reproducer: {error}")


def cutter_for(oracle: Oracle, trials: Trials) -> Cutter:
    """For the sample that went most wrong."""
    whole = trials.whole
    outputs = [output for output in whole.outputs if output.sample is not None]
    worst = max(outputs, key=lambda output: (output.status in FAILURES, output.ratio or 0), default=None)
    if worst is not None:
        return Cutter(oracle.model, oracle.steps_to(worst.sample or 0), trials.cpu)
    culprit = 0
    if whole.device is not None:  # it was built, so one of the inputs brought it down
        with contextlib.suppress(Stopped):
            trials.agent.open(oracle.model, trials.spec)
            for culprit in range(len(oracle)):
                trials.agent.run_batch([run_of(oracle, culprit)])
            culprit = 0
    return Cutter(oracle.model, oracle.steps_to(culprit), trials.cpu)


def _find(cutter: Cutter, trials: Trials, out: str | os.PathLike[str] | None) -> None:
    whole, graph = trials.whole, cutter.graph
    seen: dict[tuple[int, ...], Result | None] = {}

    def fails(ops: Sequence[int]) -> bool:
        if ops and tuple(ops) not in seen:
            seen[tuple(ops)] = trials.fault_in(cutter.piece(ops))
        return seen.get(tuple(ops)) is not None

    def without(findings: Sequence[_Finding]) -> list[int]:
        return [
            index for index in cutter.ops if index not in {i for finding in findings for i in finding.blamed}
        ]

    def named(index: int) -> str:
        return f"op {index} ({graph.ops[index].name})"

    findings: list[_Finding] = []
    # Where noise hides a fault in any longer part, the pieces of the check have named it already.
    suspects = [whole.culprit["index"], *whole.culprit["others"]] if whole.culprit else []
    explained = False
    while cutter.ops and not explained and len(findings) < (_MOST_FINDINGS if whole.outputs else 1):
        trials.stage = "search" if not findings else "confirm"
        if suspects and fails(suspects[:1]):
            window = [suspects.pop(0)]
        else:
            suspects, window = [], search.failing_window(without(findings), fails)
        trials.stage = "confirm"
        piece = cutter.piece(search.pruned(window, fails))
        trials.agent.restart()  # what an earlier build left behind must not be the cause
        if (result := trials.fault_in(piece)) is None:
            break
        findings.append(_Finding(piece, result))
        explained = not suspects and not fails(without(findings))
    if not findings:
        if whole.culprit is None:
            whole.notes.append("no culprit: the fault didn't show again in any part of the model")
        return
    if explained and len(findings) > 1:
        # A cut can create a fault. One that the model really has shows with only the others replaced.
        real = [f for f in findings if fails(without([other for other in findings if other is not f]))]
        findings = real or findings
    first, *others = findings
    if not trials.is_sound(first.piece):
        whole.notes.append(f"{trials.control} doesn't get {named(first.index)} right either")
    helpers = [index for index in first.piece.ops if index not in first.blamed]
    if first.lost:
        words = f"the output of {' and of '.join(map(named, first.lost))} is lost, though later ops get it"
    else:
        words = f"{named(first.index)} is at fault"
        if helpers:
            words += f", and shows it with {', '.join(map(named, helpers))}"
    whole.reason = f"{words}: {first.result.reason}"
    whole.culprit = {
        "index": first.index,
        "op": graph.ops[first.index].name,
        "shows_with": helpers,
        "others": [*first.blamed[1:], *(finding.index for finding in others)],
        "explains_all": explained,
    }
    whole.notes += [f"{named(finding.index)} is at fault too: {finding.result.reason}" for finding in others]
    whole.notes.append(
        f"with {'their' if whole.culprit['others'] else 'its'} result taken from the reference, "
        "the rest of the model "
        + ("shows no fault" if explained else "still goes wrong, so there is more to find")
    )
    name_known_fault(whole, first.piece.model.graph, first.result, first.piece.inputs)
    if out is not None:
        whole.reproducer = reproducer.write(out, *smallest(first.piece, first.result, trials), trials, words)


def smallest(found: Part, result: Result, trials: Trials) -> tuple[Part, Result]:
    """The failing piece with its tensors shrunk, and its result then."""
    trials.stage = "shrink"

    def still_fails(piece: Part) -> bool:
        try:
            return trials.fault_in(piece) is not None and trials.is_sound(piece)
        except NoReference:  # shrinking has made it invalid
            return False

    # Each hang costs the whole time limit.
    piece = found if trials.whole.status == Status.TIMEOUT else shrunk(found, still_fails)
    if piece is found:
        return found, result
    trials.agent.restart()  # a larger piece may have left the fault behind, and a driver logs a cause once
    confirmed = trials.fault_in(piece)
    return (found, result) if confirmed is None else (piece, confirmed)


def _layers(cutter: Cutter, trials: Trials) -> list[dict[str, Any]]:
    """Each op alone on its true inputs, so that no op inherits another's error."""
    trials.stage, layers = "layers", []
    cutter.prepare(value for index in cutter.ops for value in analysis.border(cutter.graph, [index])[0])
    for index in cutter.ops:
        result = trials.check(cutter.piece([index]))
        worst = max(result.outputs, key=lambda output: output.ratio or 0, default=None)
        layers.append(
            {
                "index": index,
                "op": cutter.graph.ops[index].name,
                "error": worst and worst.worst_error,
                "allowance": worst and worst.worst_allowance,
                "ratio": worst and worst.ratio,
                "status": result.status,
                "reason": result.reason,
            }
        )
    return layers
