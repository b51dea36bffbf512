"""From a model that fails or is refused to its culprits, in steps that each confirm the one before."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from msgspec import structs

from ...lowlevel.model import analysis
from ..catalogue.matching import QUANTIZED_BORDER
from ..oracle.oracle import NoReference
from ..result import Culprit, Layer, Result
from ..status import FAILURES, Blame, Status
from ..text import listed
from . import refusal, reproducer, search
from .naming import with_names
from .parts import OutOfTime, Part, Trials
from .shrink import smallest

_MOST_FINDINGS = 3
_MOST_BORDER_OPS = 3  # to try, since one may have a fault of its own


@dataclass(frozen=True)
class Culprits:
    """`result` is the whole model's, with the findings in `culprit`, `refused_ops`, `reason` and `notes`."""

    result: Result
    reproduce: Callable[[str], Result] | None = None  # writes a reproducer into a folder, and names it
    words: str = ""  # what is at fault, where the search has found it

    @property
    def ops(self) -> list[int]:
        """Those that are at fault, or that stop the build."""
        if self.result.status == Status.UNSUPPORTED:
            return [op.index for op in self.result.refused_ops or () if op.stops_build]
        return self.result.culprit.ops if self.result.culprit else []


@dataclass(frozen=True)
class _Finding:
    """The fewest ops that were seen to fail together."""

    part: Part
    result: Result

    @cached_property
    def _wrong(self) -> list[int]:
        outputs = zip(self.part.model.graph.outputs, self.result.outputs, strict=False)
        return [value for value, output in outputs if output.status in FAILURES]

    @cached_property
    def _originals(self) -> dict[int, int]:
        return dict(zip(analysis.working_ops(self.part.model.graph), self.part.ops, strict=False))

    @cached_property
    def lost(self) -> tuple[int, ...]:
        """The ops whose results are wrong only as outputs: what was computed from them is right."""
        graph, wrong = self.part.model.graph, self._wrong
        if len(wrong) == len(graph.outputs) or not all(value in graph.consumers for value in wrong):
            return ()
        return tuple(self._originals[graph.producers[value]] for value in wrong)

    @property
    def blamed(self) -> tuple[int, ...]:
        """Unless a result was lost, the fault arises in the first op that leads to a wrong output."""
        upstream = analysis.ancestors(self.part.model.graph, self._wrong)
        leading = tuple(self._originals[index] for index in upstream if index in self._originals)
        return self.lost or (leading or self.part.ops)[:1]

    @property
    def index(self) -> int:
        return self.blamed[0]


def find_culprits(trials: Trials) -> Culprits:
    """Runs parts of the model. A result that is neither a failure nor a refusal stays as it is."""
    whole = trials.whole
    if whole.status == Status.UNSUPPORTED:
        traced = refusal.trace_refusal(trials)
        return Culprits(traced, partial(refusal.with_reproducer, traced, trials) if traced.culprit else None)
    if whole.status not in FAILURES:
        return Culprits(whole)
    if whole.blame == Blame.MODEL:
        return Culprits(whole.noting("no backend is at fault, so there is nothing to search for"))
    trials.aim()
    try:
        border = _at_the_border(trials)
        findings, explained = _search(trials, border is not None)
        if border is not None:
            return _described_with_border(border, findings, explained, trials)
        if findings:
            return _described(findings, explained, trials)
    except (NoReference, OutOfTime) as error:
        return Culprits(whole.noting(f"the search ended early: {error}"))
    note = "no culprit: the fault didn't show again in any part of the model"
    return Culprits(whole if whole.culprit else whole.noting(note))


def _at_the_border(trials: Trials) -> _Finding | None:
    """An op that is wrong on the 8-bit numbers that the model hands over there, and right between floats."""
    for index in trials.border_ops[:_MOST_BORDER_OPS]:
        part = trials.cutter.part([index])
        with trials.without_floats():
            result = trials.fault_in(part)
        if result is not None and not trials.fails([index]):
            return _Finding(part, result)
    return None


def _search(trials: Trials, border_is_at_fault: bool) -> tuple[list[_Finding], bool | None]:
    """What goes wrong, and whether the rest of the model is sound without it, if there was time to tell."""
    whole, cutter, fails = trials.whole, trials.cutter, trials.fails
    # Beside ops that it refuses, a delegate may take another share of a part than it took of the model.
    among = sorted(set(cutter.ops) - trials.left_on_cpu)

    def without(findings: Sequence[_Finding]) -> list[int]:
        blamed = {index for finding in findings for index in finding.blamed}
        return [index for index in among if index not in blamed]

    findings: list[_Finding] = []
    # Where noise hides a fault in any longer part, the pieces of the check have named it already.
    suspects = whole.culprit.ops if whole.culprit and not border_is_at_fault else []
    explained = False
    try:
        if border_is_at_fault:
            explained = not fails(among)
        elif among != cutter.ops and (trials.spec != whole.backend or not fails(among)):
            among = cutter.ops
        while among and not explained and len(findings) < (_MOST_FINDINGS if whole.outputs else 1):
            trials.stage = "search" if not findings else "confirm"
            if suspects and fails(suspects[:1]):
                window = [suspects.pop(0)]
            else:
                suspects, window = [], search.failing_window(without(findings), fails)
            trials.stage = "confirm"
            part = cutter.part(search.pruned(window, fails))
            if (result := trials.confirmed(part)) is None:
                break
            findings.append(_Finding(part, result))
            explained = not suspects and not fails(without(findings))
        if explained and len(findings) > 1:
            # A cut can create a fault. One that the model really has shows with only the others replaced.
            real = [f for f in findings if fails(without([other for other in findings if other is not f]))]
            findings = real or findings
    except OutOfTime:
        if not findings and not border_is_at_fault:
            raise
        return findings, None
    return findings, explained


def _described(findings: Sequence[_Finding], explained: bool | None, trials: Trials) -> Culprits:
    (first, *others), graph, whole = findings, trials.cutter.graph, trials.whole

    def named(index: int) -> str:
        return listed(graph, [index])

    if not trials.is_sound(first.part):
        whole = whole.noting(f"{trials.control} doesn't get {named(first.index)} right either")
    helpers = [index for index in first.part.ops if index not in first.blamed]
    if first.lost:
        words = f"the output of {' and of '.join(map(named, first.lost))} is lost, though later ops get it"
    else:
        words = f"{named(first.index)} is at fault"
        if helpers:
            words += f", and shows it with {', '.join(map(named, helpers))}"
    culprit = Culprit.of(graph, [*first.blamed, *(finding.index for finding in others)], helpers, explained)
    culprit = structs.replace(culprit, by_search=True)
    whole = replace(whole, reason=f"{words}: {first.result.reason}", culprit=culprit).noting(
        *(f"{named(finding.index)} is at fault too: {finding.result.reason}" for finding in others),
        *_of_the_rest(
            f"with {'their' if culprit.others else 'its'} result taken from the reference", explained
        ),
    )
    whole = with_names(whole, [(finding.part, finding.result) for finding in findings], trials)

    def reproduce(out: str) -> Result:
        path = reproducer.write(out, *smallest(first.part, first.result, trials), trials, words)
        return replace(whole, reproducer=path)

    also = f"; so {'are' if others[1:] else 'is'} {listed(graph, [other.index for other in others])}"
    return Culprits(whole, reproduce, words + also * bool(others))


def _described_with_border(
    border: _Finding, findings: Sequence[_Finding], explained: bool | None, trials: Trials
) -> Culprits:
    """No op is to blame for the border, so `culprit` holds only those that are wrong between floats too."""
    fault, words = QUANTIZED_BORDER, "the 8-bit tensors that enter or leave the delegate are at fault"
    note = f"its 8-bit border fits the known fault {fault.id}: {fault.description}"
    whole = replace(trials.whole, culprit=None)
    if findings:
        inner = _described(findings, explained, trials)
        whole = inner.result.noting(f"between floats, {inner.result.reason}")
    else:
        whole = whole.noting(*_of_the_rest("with floats there", explained))
    whole = replace(whole.noting(note), reason=f"{words}: {border.result.reason}", known_fault=fault.id)

    def reproduce(out: str) -> Result:
        with trials.without_floats():
            path = reproducer.write(out, *smallest(border.part, border.result, trials), trials, words)
        return replace(whole, reproducer=path)

    return Culprits(whole, reproduce, words)


def _of_the_rest(how: str, explained: bool | None) -> list[str]:
    rest = "shows no fault" if explained else "still goes wrong, so there is more to find"
    return [] if explained is None else [f"{how}, the rest of the model {rest}"]


def each_layer(trials: Trials) -> list[Layer]:
    """Each op alone on its true inputs, so that no op inherits another's error."""
    trials.stage, cutter, layers = "layers", trials.cutter, []
    cutter.prepare(value for index in cutter.ops for value in analysis.border(cutter.graph, [index])[0])
    for index in cutter.ops:
        result = trials.check(cutter.part([index]))
        worst = max(result.outputs, key=lambda output: output.ratio or 0, default=None)
        figures = (worst.worst_error, worst.worst_allowance, worst.ratio) if worst else (None, None, None)
        layers.append(Layer(index, cutter.graph.ops[index].name, result.status, result.reason, *figures))
    return layers
