"""Finds out what a trial of a whole model has proved, and proves the rest in pieces."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...lowlevel.model import Graph, Model, analysis, ops
from ...lowlevel.model.constants import is_constant
from ...lowlevel.model.graph import Array
from ...lowlevel.runners import RunnerInfo
from ...lowlevel.words import shortened
from ..backends import Backend
from ..catalogue.logs import first_complaint
from ..catalogue.matching import QUANTIZED_BORDER
from ..device.agent import Agent, Stopped
from ..oracle.activations import numeric_ops
from ..oracle.influence import CLEAR
from ..oracle.oracle import SURELY, Oracle
from ..reference.formats import IN_FLOATS, TOWARD_ZERO
from ..reference.numbers import fits_single, has_degenerate_scale, step_of
from ..reference.overflow import SERIOUS_DAMAGE, Limit
from ..status import WRONG_NUMBERS, Diagnosis, Doubt, Method, Pieces, Status, Unproved
from ..text import listed
from ..verdict.evidence import Evidence
from ..verdict.judge import Verdict
from ..verdict.overflows import Ruin
from .borders import at_8_bit_border, has_quantized_border
from .pieces import PieceRuns, is_delegated, run_pieces
from .trial import Trial, try_confirmed, try_model
from .visibility import partly_hidden

# An output whose resolution is above this can hide a fault of a tenth of an op's range. It is set from the
# planted faults.
COARSE = 0.003

_MOST_CONFIRMATIONS = 6  # each is a build


@dataclass(frozen=True)
class FaultyOp:
    """An op that went wrong among other pieces, and again alone."""

    index: int
    verdict: Verdict
    stderr: str
    is_stub: bool = False  # a composite whose decomposition ignores its inputs


@dataclass
class Examination:
    """Ops are positions in the main graph."""

    resolution: float
    pieces: int = 0
    unproved: dict[int, Unproved] = field(default_factory=dict)
    mattered: bool = True  # whether zeros from the delegated part would have failed
    too_coarse: bool = False  # whether they would, but no op has a tolerance narrower than its range
    fresh_in_pieces: bool = False  # whether a piece proved its op, and would have shown a stale result
    faults: list[FaultyOp] = field(default_factory=list)  # of the backend's
    runtime_faults: list[FaultyOp] = field(default_factory=list)  # in ops that were left on the CPU
    wraps: list[Ruin] = field(default_factory=list)  # integer sums that overflowed in their pieces
    overflowed: list[int] = field(default_factory=list)  # ops whose pieces left the precision's range
    earlier_crash: Stopped | None = None  # on pieces, in an agent that had run other models
    refutes_precision: bool = False  # whether ops went wrong, and none as from a lower precision
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0


def examine(agent: Agent, trial: Trial, mode: Pieces) -> Examination | None:
    """None unless the trial came to a verdict. With `Pieces.NEVER`, the agent is left alone."""
    if trial.stop is not None or trial.verdict is None or trial.oracle is None or trial.info is None:
        return None
    started = time.monotonic()
    found = _Examiner(agent, trial.spec, trial.info, trial.oracle, trial.verdict, trial.stderr).examine(mode)
    found.seconds = time.monotonic() - started
    return found


def examine_whole(trial: Trial, compiled: Model) -> Examination | None:
    """A precompiled model can't be cut. Its delegated part counts if it feeds a fine enough output."""
    if trial.stop is not None or trial.verdict is None or trial.info is None:
        return None
    graph, on_cpu = compiled.graph, set(trial.info.cpu_ops or ())
    telling = [
        seen
        for output, seen in zip(graph.outputs, trial.verdict.evidence, strict=True)
        if seen.rejects_zeros and not on_cpu.issuperset(analysis.ancestors(graph, [output]))
    ]
    fine = [seen.resolution for seen in telling if seen.proves]
    resolution = max(fine, default=resolution_of([trial.verdict]))
    return Examination(resolution, mattered=bool(telling), too_coarse=bool(telling) and not fine)


def resolution_of(verdicts: Iterable[Verdict]) -> float:
    return max((evidence.resolution for verdict in verdicts for evidence in verdict.evidence), default=0.0)


def pieces_to_record(oracle: Oracle, mode: Pieces) -> list[int]:
    """The ops that a golden keeps as pieces. `auto` takes those that a backend at fp32 would need."""
    everyone = numeric_ops(oracle.model.graph)
    if mode is not Pieces.AUTO or oracle.method == Method.USER:
        return everyone if mode is Pieces.ALWAYS else []
    evidence = [Evidence(value) for value in oracle.model.outputs]
    for sample in range(len(oracle)):
        for seen, band in zip(evidence, oracle.bands(sample, "fp32"), strict=False):
            if not band.doubt:
                seen.add(sample, band)
    sharp = [position for position, seen in enumerate(evidence) if _is_sharp(seen)]
    return _ops_needing_pieces(oracle, "fp32", sharp, everyone)


def _is_sharp(evidence: Evidence) -> bool:
    return evidence.rejects_zeros and evidence.resolution <= COARSE and not evidence.has_poles


def _ops_needing_pieces(
    oracle: Oracle, precision: str, sharp: Sequence[int], among: Sequence[int]
) -> list[int]:
    """Those that no `sharp` output shows clearly and in full. The outputs are given by position."""
    graph = oracle.model.graph
    if _has_integer_products(graph):  # little shows through their noise, and finding that out costs more
        return list(among)
    outputs = [graph.outputs[position] for position in sharp]
    shown = set(analysis.ancestors(graph, outputs)) - partly_hidden(graph, outputs)
    influence = oracle.interior.influence(precision) if shown.intersection(among) else None
    return [index for index in among if index not in shown or (influence and influence[index] < CLEAR)]


def _has_integer_products(graph: Graph) -> bool:
    sites = (ops.site(graph.values, op) for op in graph.ops if op.outputs)
    return any(site.having(ops.Role.WEIGHTS) and fits_single(site.output) for site in sites)


class _Examiner:
    def __init__(
        self, agent: Agent, spec: Backend, info: RunnerInfo, oracle: Oracle, verdict: Verdict, log: str
    ) -> None:
        self._agent, self._spec, self._info, self._oracle, self._verdict = agent, spec, info, oracle, verdict
        self._graph = oracle.model.graph
        self._precision = info.precision + IN_FLOATS * verdict.in_floats + TOWARD_ZERO * verdict.toward_zero
        self._numeric = numeric_ops(self._graph)
        self._delegated = [index for index in self._numeric if is_delegated(info, oracle.model, index)]
        self._whole = info.delegated_ops == info.total_ops
        self._wrong = verdict.status in WRONG_NUMBERS
        self._untroubled = not (self._wrong or first_complaint(log))
        ruined = {ruin.output for ruin in verdict.ruins}
        self._sharp = [i for i, seen in enumerate(verdict.evidence) if _is_sharp(seen) and i not in ruined]
        outputs = zip(self._graph.outputs, verdict.evidence, strict=True)
        self._proving = [value for value, seen in outputs if seen.proves]
        self._found = Examination(resolution_of([verdict]))

    def examine(self, mode: Pieces) -> Examination:
        found, delegated = self._found, self._delegated
        # A piece with the user's tolerances could fail what the user has allowed for the whole.
        cuts = mode is Pieces.ALWAYS or (mode is Pieces.AUTO and self._oracle.method != Method.USER)
        # `cpu` itself may pass: its kernels can swallow a NaN that the delegate's pass on.
        shared = self._wrong and not self._whole and mode is not Pieces.NEVER
        runtime_faults = self._faults_left_on_cpu() if shared and (cuts or self._cpu_is_wrong()) else []
        sharp = self._sharp
        # Later ops can spread one op's small fault until it looks like rounding everywhere.
        looks_rounded = self._verdict.has(Diagnosis.PRECISION)
        if mode is Pieces.AUTO and self._wrong and self._meets_border_fault():
            chosen = []  # it would fail every piece
        elif mode is Pieces.ALWAYS or runtime_faults or (cuts and (looks_rounded or not sharp)):
            chosen = delegated
        elif cuts and not self._wrong:
            chosen = _ops_needing_pieces(self._oracle, self._precision, sharp, delegated)
            if not chosen and not self._zeros_show_in_whole():
                chosen = delegated
        else:
            chosen = []
        proved, doubted = self._in_pieces(chosen)
        found.resolution = max(proved.values(), default=found.resolution)
        if not found.faults:
            found.runtime_faults = runtime_faults
        if self._wrong or found.faults:
            return found
        if self._spec.name == "cpu":  # it agrees with the results that it supplied itself
            doubted |= dict.fromkeys(self._oracle.borrowed_ops.intersection(delegated), Unproved.NO_REFERENCE)
            proved = {index: figure for index, figure in proved.items() if index not in doubted}
        rest = [index for index in delegated if index not in proved]
        unproved = sorted({*self._unexercised(rest), *doubted})
        found.mattered = bool(proved) or self._zeros_show_in_whole()
        found.too_coarse = bool(found.mattered and delegated and not proved and not self._proving)
        if not found.mattered or found.too_coarse:
            unproved = delegated
        unseen = self._why_unseen()
        found.unproved = {i: doubted.get(i) or unseen.get(i, Unproved.UNEXERCISED) for i in unproved}
        # An op that got no piece, though it needed one, rests on the coarse outputs too.
        in_whole = set(rest).difference(found.unproved)
        by_sharp = cuts and bool(sharp) and in_whole.isdisjoint(chosen)
        outputs = [
            seen.resolution
            for position, seen in enumerate(self._verdict.evidence)
            if in_whole and (position in sharp if by_sharp else seen.proves)
        ]
        found.resolution = max([*proved.values(), *outputs], default=found.resolution)
        if not found.pieces and not sharp and self._oracle.method != Method.USER:
            whole_only = mode is Pieces.NEVER
            why = "the model was run only as a whole" if whole_only else self._oracle.interior.why_no_pieces
            found.notes.append(f"the resolution is coarse, so a fault in one op may not show: {why}")
        return found

    def _in_pieces(self, chosen: Sequence[int]) -> tuple[dict[int, float], dict[int, Unproved]]:
        """Returns the resolution of each op that a piece has proved, and the ops that nothing else can."""
        found, runs = self._found, self._run(self._spec, chosen)
        self._retry_between_floats(runs)
        found.pieces = len(runs.verdicts)
        harmless = self._drop_harmless(runs)
        shown = {index: _resolution_shown(verdict) for index, verdict in runs.verdicts.items()}
        proved = {index: figure for index, figure in shown.items() if figure is not None and figure < 1}
        swamped = [index for index, figure in shown.items() if figure is not None and figure >= 1]
        found.faults, doubted, refuted = self._confirmed(self._spec, runs)
        self._weigh_wraps(runs)
        found.overflowed = [
            index
            for index, verdict in runs.verdicts.items()
            if any(ruin.limit is Limit.FLOAT and ruin.op is not None for ruin in verdict.ruins)
        ]
        found.refutes_precision = bool(found.faults) and not any(
            verdict.has(Diagnosis.PRECISION) for verdict in runs.verdicts.values()
        )
        passed = (self._oracle.interior.piece(i) for i in proved if runs.verdicts[i].status == Status.PASS)
        found.fresh_in_pieces = any(piece is not None and piece.model.inputs for piece in passed)
        for why in dict.fromkeys(runs.left.values()):
            left = [index for index, reason in runs.left.items() if reason == why]
            self._note(left, f"no piece was judged for {{}}: {why}")
        self._note([] if found.faults else doubted, "{} failed among other pieces, but not when built alone")
        ruled_out = "in a way that the whole model would have shown, so the cut made that fault"
        self._note(refuted, f"{{}} went wrong when cut out, {ruled_out}")
        self._note(swamped, "the tolerance is as wide as the range for {}")
        causes = {
            Unproved.UNCONFIRMED: doubted,
            Unproved.WRONG_WHEN_CUT: refuted + harmless,
            Unproved.WIDE_TOLERANCE: swamped,
            Unproved.PIECE_CRASHED: list(runs.broken),
        }
        return proved, {index: cause for cause, indices in causes.items() for index in indices}

    def _note(self, indices: Sequence[int], sentence: str) -> None:
        if indices:
            self._found.notes.append(sentence.format(listed(self._graph, indices)))

    def _drop_harmless(self, runs: PieceRuns) -> list[int]:
        """Takes out the failures that come with a degenerate scale and reach no output."""
        graph, harmless = self._graph, []
        for index, verdict in runs.verdicts.items():
            if verdict.status not in WRONG_NUMBERS:
                continue
            op = graph.ops[index]
            tensors = [
                graph.values[i] for i in (*op.outputs, *op.inputs) if i >= 0 and not is_constant(graph, i)
            ]
            odd = next(filter(has_degenerate_scale, tensors), None)
            if odd is not None and self._effect(index, runs) == 0:
                harmless.append(index)
                self._found.notes.append(
                    f"{listed(graph, [index])} is wrong in a way that reaches no output: "
                    f"{shortened(odd.name)!r} has the degenerate scale {step_of(odd):.2g}"
                )
        for index in harmless:
            del runs.verdicts[index]
        return harmless

    def _weigh_wraps(self, runs: PieceRuns) -> None:
        """A quantized model's own noise can cover the damage from a sum that wraps around."""
        slight = []
        for index, verdict in runs.verdicts.items():
            for ruin in (ruin for ruin in verdict.ruins if ruin.limit is not Limit.FLOAT):
                effect, is_serious = self._effect(index, runs), ruin.damage >= SERIOUS_DAMAGE
                if (is_serious and effect != 0) or (effect or 0) > 1:
                    self._found.wraps.append(replace(ruin, op=index))
                else:
                    slight.append(index)
        self._note(
            slight, "a 32-bit sum wraps around in {}, which moves no output by more than rounding does"
        )

    def _effect(self, index: int, runs: PieceRuns) -> float | None:
        """By how many allowances the outputs would move, had the op done in the model as it did alone."""
        interior, worst = self._oracle.interior, 0.0
        for sample, results in enumerate(runs.results[index]):
            if (effect := interior.effect({index: results}, sample, self._precision)) is None:
                influence = interior.influence(self._precision)  # all that a golden knows
                return 0.0 if influence and not influence[index] else None
            worst = max(worst, effect)
        return worst

    def _taken(self) -> set[int]:
        return {i for i in range(len(self._graph.ops)) if is_delegated(self._info, self._oracle.model, i)}

    def _meets_border_fault(self) -> bool:
        return QUANTIZED_BORDER.applies_to(self._spec) and bool(at_8_bit_border(self._graph, self._taken()))

    def _retry_between_floats(self, runs: PieceRuns) -> None:
        """A delegate needn't take integers from outside, if the whole model never gives it any."""
        graph = self._graph
        failed = [
            index
            for index, verdict in runs.verdicts.items()
            if verdict.status in WRONG_NUMBERS and has_quantized_border(graph, {index})
        ]
        if not failed or has_quantized_border(graph, self._taken()):
            return
        again = self._run(self._spec, failed, float_borders=True)
        runs.verdicts.update(again.verdicts)
        runs.results.update(again.results)
        right = [index for index, verdict in again.verdicts.items() if verdict.status not in WRONG_NUMBERS]
        integers = "quantized inputs and outputs, which this model never gives the backend"
        self._note(right, f"{{}} went wrong with {integers}, and right between floats")

    def _run(self, spec: str, indices: Sequence[int], float_borders: bool = False) -> PieceRuns:
        pieces = {index: self._oracle.interior.piece(index) for index in indices}
        cut = {index: piece for index, piece in pieces.items() if piece is not None}
        runs = run_pieces(self._agent, spec, self._oracle.model, cut, float_borders)
        self._found.earlier_crash = self._found.earlier_crash or runs.earlier_crash
        return runs

    def _confirmed(self, spec: Backend, runs: PieceRuns) -> tuple[list[FaultyOp], list[int], list[int]]:
        """The failures that recur alone, those that don't, and those that the whole model rules out."""
        faults: list[FaultyOp] = []
        doubted, refuted, builds = [], [], 0
        failed = [index for index, verdict in runs.verdicts.items() if verdict.status in WRONG_NUMBERS]
        # A cut can make a delegate give NaN, but not `cpu`, whose later kernels can swallow a real one.
        on_cpu = spec.name == "cpu"
        unsure = [i for i in failed if not (on_cpu and runs.verdicts[i].has(Diagnosis.NOT_FINITE))]
        contradicted = bool(unsure) and self._ruled_out(unsure, runs)  # together, since faults can cancel
        for index in failed:
            if contradicted and index in unsure and self._ruled_out([index], runs):
                refuted.append(index)
                continue
            fault = None if builds >= _MOST_CONFIRMATIONS and faults else self._alone(spec, index)
            builds += 1
            if fault is None:
                doubted.append(index)
            elif self._untroubled and first_complaint(fault.stderr):  # the whole would have logged it too
                refuted.append(index)
            else:
                faults.append(fault)
        return faults, doubted, refuted

    def _alone(self, spec: str, index: int) -> FaultyOp | None:
        piece = self._oracle.interior.piece(index)
        assert piece is not None
        trial = try_confirmed(self._agent, piece.model, spec, lambda: piece)
        if trial.stop is None:
            self._found.earlier_crash = self._found.earlier_crash or trial.earlier_crash
        if trial.info is None or trial.verdict is None or trial.verdict.status not in WRONG_NUMBERS:
            return None
        if not is_delegated(trial.info, piece.model, len(piece.model.graph.ops) - 1):
            return None
        is_composite = self._graph.ops[index].name == "STABLEHLO_COMPOSITE"
        is_stub = is_composite and _ignores_inputs(piece, trial.info.precision)
        return FaultyOp(index, trial.verdict, trial.stderr, is_stub)

    def _ruled_out(self, indices: Sequence[int], runs: PieceRuns) -> bool:
        """Whether the whole model passed, and would surely have failed had the ops done this inside it."""
        if self._wrong or self._verdict.ruins:
            return False
        by_sample = zip(*(runs.results[index] for index in indices), strict=True)
        effects = (
            self._oracle.interior.effect(dict(zip(indices, results, strict=True)), sample, self._precision)
            for sample, results in enumerate(by_sample)
        )
        return any(effect is not None and effect >= SURELY for effect in effects)

    def _faults_left_on_cpu(self) -> list[FaultyOp]:
        left = [index for index in self._numeric if index not in self._delegated]
        runs = self._run("cpu", left)
        self._drop_harmless(runs)
        self._weigh_wraps(runs)
        return self._confirmed(Backend("cpu"), runs)[0]

    def _cpu_is_wrong(self) -> bool:
        verdict = try_model(self._agent, self._oracle.model, "cpu", lambda: self._oracle).verdict
        return verdict is not None and verdict.status in WRONG_NUMBERS

    def _unexercised(self, indices: Sequence[int]) -> list[int]:
        """Of these ops, those whose zeros no output would have shown that is fine enough to prove them."""
        graph, telling = self._graph, self._proving
        hidden = [index for index in indices if not set(graph.ops[index].outputs) & set(telling)]
        reached = set(analysis.ancestors(graph, telling))
        asked = reached.intersection(hidden)
        influence = self._oracle.interior.settled_influence(asked, self._precision) if asked else None
        return [i for i in hidden if i not in reached or (influence is not None and influence[i] <= 1)]

    def _why_unseen(self) -> dict[int, Unproved]:
        """For the ops that reach no output that proves anything, unless that is for want of inputs."""
        graph, verdict, causes = self._graph, self._verdict, dict[int, Unproved]()
        for value, seen, doubt in zip(graph.outputs, verdict.evidence, verdict.doubts, strict=True):
            if doubt is Doubt.UNKNOWABLE:
                causes |= dict.fromkeys(analysis.ancestors(graph, [value]), Unproved.NO_REFERENCE)
            elif doubt is Doubt.LOOSE or (seen.rejects_zeros and not seen.proves):
                causes |= dict.fromkeys(analysis.ancestors(graph, [value]), Unproved.WIDE_TOLERANCE)
        reached = set(analysis.ancestors(graph, self._proving))
        return {index: cause for index, cause in causes.items() if index not in reached}

    def _zeros_show_in_whole(self) -> bool:
        """Whether zeros from all the delegated ops at once would have failed the whole model."""
        graph, evidence = self._graph, self._verdict.evidence
        telling = {value for value, seen in zip(graph.outputs, evidence, strict=True) if seen.rejects_zeros}
        if self._whole and not self._delegated:  # a model whose outputs are its inputs or constants
            return bool(telling)
        if any(telling.intersection(graph.ops[index].outputs) for index in self._delegated):
            return True
        shown = self._oracle.interior.zeros_would_show(self._delegated, self._precision)
        return len(self._unexercised(self._delegated)) < len(self._delegated) if shown is None else shown


def _resolution_shown(verdict: Verdict) -> float | None:
    """That of a piece that was right, where zeros would have been wrong."""
    telling = [seen.resolution for seen in verdict.evidence if seen.rejects_zeros]
    return max(telling) if telling and verdict.status not in WRONG_NUMBERS else None


def _ignores_inputs(piece: Oracle, precision: str) -> bool:
    """Whether the samples differ, and the reference gives the very same numbers for them all."""

    def differ(by_sample: list[list[Array]]) -> bool:
        return not all(all(map(np.array_equal, by_sample[0], arrays)) for arrays in by_sample)

    samples = range(len(piece))
    expected = [[band.expected for band in piece.bands(sample, precision)] for sample in samples]
    return differ([piece.inputs(sample) for sample in samples]) and not differ(expected)
