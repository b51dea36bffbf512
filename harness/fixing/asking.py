"""Learns what one backend does with ops by running them: many side by side, and fewer where that fails."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate

from ...lowlevel.model import GraphEditor, Model, Quantization, Value
from ..backends import Backend
from ..catalogue.entry import Entry, Kind
from ..catalogue.logs import NEVER, ops_left, read_refusal
from ..catalogue.matching import fitting
from ..device.agent import Agent, Run, Stopped
from ..parity.packing import packs
from ..rewrite.scope import Scope
from ..rewrite.troubles import CPU, Harm, Trouble
from ..status import Status
from .questions import SAMPLES, Question, side_by_side

_MOST_AT_ONCE, _MOST_BYTES = 128, 96 << 20
_KINDS = {Harm.WRONG: Kind.WRONG, Harm.CRASH: Kind.CRASH}
Answers = dict[Hashable, Trouble | None]


class Asker:
    """`model` lends its metadata. A `batch` is the first axis that the GL delegate would want throughout."""

    def __init__(self, backend: Backend, model: Model) -> None:
        self._backend, self._model = backend, model
        self._crashes: dict[str, Trouble] = {}  # the known ones that this backend has shown, by id
        self._lacking: set[str] = set()  # kinds of op
        self._companions: dict[int, Question | None] = {}

    def ask(self, agent: Agent, questions: Sequence[Question], batch: int) -> Answers:
        answers, together = Answers(), list[Question]()
        companion = self._companion(agent, batch)
        for question in questions:
            crash = next(
                (entry.id for entry in fitting(question.graph, question.position, self._backend, Kind.CRASH)),
                None,
            )
            if question.node.name in self._lacking:
                answers[question.likeness] = self._trouble(question, Harm.REFUSED, NEVER)
            elif crash is None:
                together.append(question)
            elif crash in self._crashes:  # each crash costs a new process
                answers[question.likeness] = self._crashes[crash]
            else:
                answers |= self._ask(agent, [question], companion)
                if (trouble := answers[question.likeness]) and trouble.harm is Harm.CRASH:
                    self._crashes[crash] = trouble
        for pack in _packs(together):
            answers |= self._ask(agent, pack, companion)
        return answers

    def quantized_borders(self, agent: Agent, batch: int) -> Trouble | None:
        """What is wrong with handing the backend 8-bit tensors, and taking them back."""
        question = _addition(batch, "int8", Quantization((0.05,), (3,)))
        trouble = self._ask(agent, [question], None)[question.likeness]
        return trouble if trouble and trouble.harm is Harm.WRONG else None

    def _companion(self, agent: Agent, batch: int) -> Question | None:
        """An op that nearly every backend gets right. If that fails too, another has spoiled the whole."""
        if batch not in self._companions:
            question = _addition(batch, "float32")
            is_right = self._backend != CPU and not self._ask(agent, [question], None)[question.likeness]
            self._companions[batch] = question if is_right else None
        return self._companions[batch]

    def _ask(self, agent: Agent, questions: Sequence[Question], companion: Question | None) -> Answers:
        pack = [companion, *questions] if companion else list(questions)
        model = self._model.part(side_by_side(pack), max((each.graphs for each in pack), key=len))
        refused, wrong = set[Question](), set[Question]()
        try:
            info = agent.open(model, self._backend)
            starts = accumulate((len(each.graph.ops) for each in pack), initial=0)
            refused = {each for each, at in zip(pack, starts, strict=False) if each.is_left(info.cpu_ops, at)}
            if not refused.issuperset(questions):
                wrong = _wrong(agent, pack, refused, info.precision)
        except Stopped as stop:
            if len(questions) == 1:
                return {questions[0].likeness: self._stopped(questions[0], model, stop, bool(companion))}
            return self._in_halves(agent, questions, companion)
        # The delegate has taken a later partition, or one shader that doesn't compile spoils them all.
        if companion in refused | wrong and len(questions) > 1:
            return self._in_halves(agent, questions, companion)
        said, answers = ops_left(model, info.log), Answers.fromkeys(each.likeness for each in questions)
        self._lacking.update(name for name, words in said.items() if NEVER in words)
        for each in questions:
            if each in refused:
                words = said.get(each.node.name, [])
                answers[each.likeness] = self._trouble(
                    each, Harm.REFUSED, words[0] if len(words) == 1 else ""
                )
            elif each in wrong:
                answers[each.likeness] = self._trouble(each, Harm.WRONG)
        return answers

    def _in_halves(self, agent: Agent, questions: Sequence[Question], companion: Question | None) -> Answers:
        first, second = _divided(questions)
        return self._ask(agent, first, companion) | self._ask(agent, second, companion)

    def _stopped(self, question: Question, model: Model, stop: Stopped, had_companion: bool) -> Trouble:
        if stop.status != Status.UNSUPPORTED:
            return self._trouble(question, Harm.CRASH)
        refusal = read_refusal(model, f"{stop.reason}\n{stop.stderr}")
        stops = had_companion or refusal.whole or self._backend == CPU
        return self._trouble(question, Harm.STOPS_BUILD if stops else Harm.REFUSED, refusal.words)

    def _trouble(self, question: Question, harm: Harm, words: str = "") -> Trouble:
        def known(kind: Kind) -> list[Entry]:
            return fitting(question.graph, question.position, self._backend, kind)

        own = known(_KINDS.get(harm, Kind.REFUSAL))
        # A backend may refuse, beside a conversion, what it is known to get wrong without.
        cure = next((entry.rewrite for entry in (*own, *known(Kind.WRONG)) if entry.rewrite), None)
        words = re.sub(r' "\d+/\d+"', "", words)  # the name of a tensor that only the question has
        return Trouble(self._backend, harm, words or (own[0].description if own else ""), cure)


def _addition(batch: int, dtype: str, grid: Quantization | None = None) -> Question:
    edit = GraphEditor()
    operands = [edit.input(Value(name, (batch, 2, 2, 4), dtype, quantization=grid)) for name in "xy"]
    edit.outputs = [edit.op("ADD", *operands)]
    return Question.about(edit.nodes[0], Scope(edit, []), float_borders=False)


def _wrong(agent: Agent, pack: Sequence[Question], refused: set[Question], precision: str) -> set[Question]:
    if any(each.inputs is None for each in pack):
        return set()
    runs = agent.run_batch(
        [Run([x for each in pack for x in (each.inputs or [])[n]]) for n in range(SAMPLES)]
    )
    wrong, first = set(), 0
    for each in pack:
        outputs = slice(first, first + len(each.graph.outputs))
        if each not in refused and each.is_wrong([run[outputs] for run in runs], precision):
            wrong.add(each)
        first = outputs.stop
    return wrong


def _packs(questions: Sequence[Question]) -> Iterator[list[Question]]:
    def size(question: Question) -> int | None:
        if question.inputs is None or question.node.site.definition.callees:
            return None
        return sum(value.nbytes for value in question.graph.values)

    return packs(((each, size(each)) for each in questions), _MOST_AT_ONCE, _MOST_BYTES)


def _divided(questions: Sequence[Question]) -> tuple[list[Question], list[Question]]:
    """In two, with ops of one kind together: a backend that stops at one usually stops at them all."""
    kinds: dict[tuple[bool, str], list[Question]] = {}
    for each in questions:
        has_batch = any(x.data is None and x.shape[:1] > (1,) for x in each.node.values)
        kinds.setdefault((has_batch, each.node.name), []).append(each)
    groups = [kinds[key] for key in sorted(kinds)] if len(kinds) > 1 else [[each] for each in questions]
    first, second = groups[: len(groups) // 2], groups[len(groups) // 2 :]
    return [each for group in first for each in group], [each for group in second for each in group]
