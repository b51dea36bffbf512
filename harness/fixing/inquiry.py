"""Rewrites a model and asks the backends about its new ops, in rounds, until their answers change nothing."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial

from ...lowlevel.model import Model
from ..backends import Backend
from ..device.agent import Agent
from ..jobs.runner import JobRunner
from ..rewrite.borders import is_8_bit
from ..rewrite.search import Search
from ..rewrite.troubles import Knowledge
from .asking import Asker
from .questions import Question
from .revisions import Revision, batch_of, can_be_asked

_log = logging.getLogger(__name__)
_MOST_ROUNDS = 200


class Inquiry:
    """`host` runs `cpu`, unless that is one of the user's backends."""

    def __init__(self, runner: JobRunner, host: Agent, source: Model, knowledge: Knowledge) -> None:
        self._runner, self._host, self._knowledge = runner, host, knowledge
        self._askers = {backend: Asker(Backend(backend), source) for backend in knowledge.everyone}
        self._borders_known: set[str] = set()

    def settle(self, base: Revision) -> Revision:
        """An op counts as fine until it has been asked about, so each answer may change the revision."""
        for _ in range(_MOST_ROUNDS):
            revision, is_news = base.rewritten(self._knowledge), False
            for number, search in revision.searches.items():
                questions = self._questions(search)
                has_8_bits = any(is_8_bit(value) for node in search.edit.nodes for value in node.values)
                ask = partial(self._ask, questions, batch_of(base.searches.get(number, search)), has_8_bits)
                if questions:
                    _log.info("trying %d kinds of op alone", len(questions))
                is_news |= any(self._runner.each(ask, self._knowledge.everyone))
            if not is_news:
                break
        return revision

    def _questions(self, search: Search) -> list[Question]:
        knowledge, scope = self._knowledge, search.scope
        alike = {scope.likeness(node): node for node in search.working_nodes() if can_be_asked(search, node)}
        return [
            Question.about(node, scope)
            for likeness, node in alike.items()
            if any((likeness, backend) not in knowledge.alone for backend in knowledge.everyone)
        ]

    def _ask(self, questions: Sequence[Question], batch: int, has_8_bits: bool, backend: str) -> bool:
        """Returns whether anything is in trouble that wasn't known to be."""
        knowledge, asker, is_news = self._knowledge, self._askers[backend], False
        with self._runner.agent_for(backend) as own:
            agent = own if backend in knowledge.backends else self._host
            if has_8_bits and backend not in self._borders_known:
                self._borders_known.add(backend)
                if trouble := asker.quantized_borders(agent, batch):
                    knowledge.quantized_borders, is_news = trouble, True
            fresh = [each for each in questions if (each.likeness, backend) not in knowledge.alone]
            answers = asker.ask(agent, fresh, batch) if fresh else {}
        for each in fresh:
            if trouble := answers[each.likeness]:
                _log.debug("%s: %s", each.node, trouble)
            knowledge.alone[each.likeness, backend] = trouble
        return is_news or any(answers.values())
