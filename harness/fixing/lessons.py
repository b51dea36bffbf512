"""Turns what a check of the whole model has shown into knowledge of its ops."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Model
from ...lowlevel.model.edit import Node
from ...lowlevel.model.ops import Trait
from ..catalogue.entry import Entry, Kind
from ..catalogue.logs import ops_left
from ..catalogue.matching import fitting
from ..device.agent import Agent
from ..oracle.band import Band
from ..oracle.expectations import Expectations
from ..parity.check import CheckedSubject
from ..parity.coverage import examine
from ..parity.pieces import is_delegated
from ..parity.trial import Trial
from ..reduce.culprits import find_culprits
from ..reduce.parts import Trials
from ..reference.evaluator import Evaluator
from ..reference.overflow import Limit
from ..rewrite.borders import FLOAT_BORDERS
from ..rewrite.overflow import CURES
from ..rewrite.patch import is_quantized
from ..rewrite.rescale import Peaks, finite_peak
from ..rewrite.rule import named
from ..rewrite.search import Search
from ..rewrite.troubles import CPU, Harm, Knowledge, Trouble
from ..status import FAILURES, WRONG_NUMBERS, Blame, Doubt, Pieces, Status
from . import proof
from .revisions import can_be_asked, left_to_cpu

_log = logging.getLogger(__name__)
# Two forms of these can be equal in float64, and differ in fp32 on what was a tie.
_AT_TIES = (*named(Trait.COMPARES), "ARG_MAX", "ARG_MIN", "TOPK_V2", "FLOOR", "CEIL", "ROUND", "SIGN", "CAST")


def note_what_passed(checked: CheckedSubject, search: Search, knowledge: Knowledge) -> None:
    """An op that was right inside the model needn't be asked about, unless its tensors need converting."""
    trial = checked.trial
    if trial.info is not None and checked.result.status == Status.PASS:
        nodes = search.edit.nodes
        delegated = {node.op for at, node in enumerate(nodes) if is_delegated(trial.info, trial.model, at)}
        for node in nodes:
            unpackers = [each for x in node.operands for each in search.scope.unpackers(x)]
            is_plain = not node.site.definition.callees and not any(map(is_quantized, node.outputs))
            if is_plain and all(each.op in delegated for each in (node, *unpackers)):
                knowledge.alone[search.scope.likeness(node), trial.spec] = None


def overflows(checked: CheckedSubject) -> bool:
    verdict = checked.trial.verdict
    if verdict is None or checked.result.status == Status.PASS:
        return False
    return bool(verdict.ruins) or Doubt.OVERFLOW in verdict.doubts


def is_ruined(checked: CheckedSubject) -> bool:
    """Then the overflow comes first: a driver may spill an infinity into the ops around it."""
    verdict = checked.trial.verdict
    if verdict is None or checked.result.status not in FAILURES:
        return False
    return bool(verdict.ruins or (checked.result.culprit and _overflowing_bands(checked)))


def _overflowing_bands(checked: CheckedSubject) -> list[Band]:
    oracle, precision = checked.expectations.oracle(), checked.result.precision or "fp32"
    return [
        band for sample in range(len(oracle)) for band in oracle.bands(sample, precision) if band.overflow
    ]


def blame(agent: Agent, checked: CheckedSubject, search: Search, knowledge: Knowledge) -> bool:
    """Finds the ops that are at fault or refused only inside the model. Returns whether one is news."""
    result, left = checked.result, left_to_cpu(search)
    if result.status in FAILURES and result.blame != Blame.MODEL:
        harm = Harm.WRONG if result.status in WRONG_NUMBERS else Harm.CRASH
        examination = None if result.culprit else examine(agent, checked.trial, Pieces.ALWAYS)
        faults = examination.faults or examination.runtime_faults if examination else []
        if alone := result.culprit.ops if result.culprit else [fault.index for fault in faults]:
            # A fault that one op shows by itself may lie in wait in those like it.
            alike = {search.scope.likeness(search.edit.nodes[index]) for index in alone}
            same = [at for at, node in enumerate(search.edit.nodes) if search.scope.likeness(node) in alike]
            return _blame(checked, search, knowledge, [*alone, *same], harm)
    elif result.status == Status.UNSUPPORTED and len(left) < len(search.working_nodes()):
        harm = Harm.STOPS_BUILD
    elif (info := checked.trial.info) is not None and info.cpu_ops:
        unexplained = ops_left(checked.trial.model, info.log).keys() - {node.name for node in left}
        refused = [index for index in info.cpu_ops if search.edit.nodes[index].name in unexplained]
        return _blame(checked, search, knowledge, refused, Harm.REFUSED)
    else:
        return False
    found = find_culprits(Trials(agent, checked.expectations, result))
    helpers = found.result.culprit.shows_with if found.result.culprit and found.ops else []
    trails = [search.trails.get(search.edit.nodes[index].op, ()) for index in (*found.ops, *helpers)]
    is_repeat = any(map(knowledge.was_tried_for, trails))
    is_news = _blame(checked, search, knowledge, found.ops, harm)
    if is_repeat or not is_news:  # then the fault may as well be in the ops that it shows with
        is_news |= _blame(checked, search, knowledge, helpers, harm)
    return is_news


def _blame(
    checked: CheckedSubject, search: Search, knowledge: Knowledge, indices: Sequence[int], harm: Harm
) -> bool:
    backend = CPU if checked.result.blame == Blame.RUNTIME else checked.trial.spec
    trouble, is_news = Trouble(backend, harm), False
    for index in dict.fromkeys(indices):
        node = search.edit.nodes[index]
        if not trouble.cure and (known := _known_fault(checked.trial, index, backend, harm)):
            trouble = Trouble(backend, harm, known.description, known.rewrite)
        if can_be_asked(search, node):
            _log.debug("blaming %s", node)
            is_news |= knowledge.blame(node, search.trails.get(node.op, ()), trouble)
    return is_news


def _known_fault(trial: Trial, index: int, backend: str, harm: Harm) -> Entry | None:
    """Some faults show only in the numbers that the op gets. One at a border isn't the op's own."""
    if harm is Harm.REFUSED:
        return None
    known = fitting(trial.model.graph, index, backend, Kind.CRASH if harm is Harm.CRASH else Kind.WRONG)
    if harm is Harm.WRONG and trial.oracle and (piece := trial.oracle.interior.piece(index)):
        graph = piece.model.graph
        for sample in range(len(piece)):
            known += fitting(graph, len(graph.ops) - 1, backend, Kind.WRONG, piece.inputs(sample))
    return next((entry for entry in known if entry.rewrite != FLOAT_BORDERS.name), None)


def ban_unequal(search: Search, truth: Expectations, model: Model, sample: int, knowledge: Knowledge) -> bool:
    """Finds the first tensor that differs from the source's, and rules out a rewrite that led to it."""
    oracle, graph = truth.oracle(), model.graph
    numbers = {oracle.model.graph.values[index].name: index for index in oracle.model.graph.producers}
    computed = (index for index in graph.producers if graph.values[index].dtype != "resource")
    pairs = [(numbers[name], index) for index in computed if (name := graph.values[index].name) in numbers]
    try:
        index = proof.first_difference(oracle.model, model, pairs, oracle.steps_to(sample), truth.cpu)
    except UnsupportedError:
        index = None
    origins = set(search.edit.nodes[graph.producers[index]].origins) if index is not None else set()
    near = [step for step in search.steps if origins.intersection(step.ops)]
    suspects = [step for step in near if step.rewrite.condition] or near
    suspects = suspects or [step for step in search.steps if step.rewrite.condition]
    suspects = suspects or [step for step in search.steps if step.op in _AT_TIES]
    fresh = [step for step in suspects if (step.likeness, step.rewrite) not in knowledge.banned][-1:]
    knowledge.banned.update((step.likeness, step.rewrite) for step in fresh)
    return bool(fresh)


def cure_overflow(checked: CheckedSubject, search: Search, knowledge: Knowledge) -> bool:
    """Applies the first cure that changes anything."""
    oracle, trial = checked.expectations.oracle(), checked.trial
    nodes, bands = search.edit.nodes, _overflowing_bands(checked)
    culprits: list[Node] = [nodes[band.overflow_op] for band in bands if band.overflow_op >= 0]
    if any(band.overflow_limit != Limit.FLOAT for band in bands):
        trouble = Trouble(trial.spec, Harm.OVERFLOW, "its sum outgrows 32 bits", "int64-bias")
        news = [knowledge.blame(node, search.trails.get(node.op, ()), trouble) for node in culprits]
        return any(news)
    graph, evaluator = search.edit.graph(), Evaluator(trial.model, checked.expectations.cpu)
    wanted = [index for index in (*graph.inputs, *graph.producers) if graph.values[index].dtype == "float32"]
    sizes = dict.fromkeys((graph.values[index] for index in wanted), 0.0)
    for sample in range(len(oracle)):
        for value, numbers in zip(
            sizes, evaluator.run_steps(oracle.steps_to(sample), wanted)[-1], strict=True
        ):
            sizes[value] = max(sizes[value], finite_peak(numbers))
    peaks, count = Peaks(sizes, {node.op for node in culprits}), len(search.steps)
    for cure in CURES:
        cure(search, peaks, Trouble(trial.spec, Harm.OVERFLOW, "a number is beyond fp16's ±65,504"))
        if len(search.steps) > count:
            return True
    return False
