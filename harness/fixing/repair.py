"""Checks, rewrites what is refused or wrong, and checks again, until nothing is left or no rule helps."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from ...lowlevel.model import Model
from ..delegation.arithmetic import arithmetic
from ..jobs.runner import JobRunner
from ..oracle.expectations import Expectations
from ..oracle.oracle import NoReference
from ..parity.check import CheckedSubject, check_subject
from ..rewrite.rule import Rewrite
from ..rewrite.troubles import CPU, Harm, Knowledge, Step, Trouble
from ..status import FAILURES, Pieces, Status
from . import lessons, proof
from .entries import EntryPoint
from .inquiry import Inquiry
from .revisions import Revision

_log = logging.getLogger(__name__)
_MOST_CHECKS, _LAST_CHECKS = 14, 4  # in the last ones, what is still wrong goes to the CPU
FIXED_SHAPE = Rewrite("fixed-shape", "The dynamic axes get the lengths that --shape gives.")


@dataclass(frozen=True)
class Attempt:
    """A model that is proved equal to the source, and how it fared: by entry point, and then by backend."""

    revision: Revision
    model: Model
    checks: dict[tuple[EntryPoint, str], CheckedSubject]
    skipped: int = 0  # elements for which the source has no number

    @property
    def failures(self) -> set[tuple[EntryPoint, str]]:
        return {key for key, checked in self.checks.items() if checked.result.status in FAILURES}

    @property
    def cost(self) -> tuple[int, int, float, int]:
        """Right comes before whole."""
        shares, counts = zip(*map(_left_to_cpu, self.checks.values()), strict=True)
        unproved = sum(checked.result.status != Status.PASS for checked in self.checks.values())
        return len(self.failures), unproved, sum(shares), sum(counts)

    @property
    def is_done(self) -> bool:
        failures, _, _, ops_left = self.cost
        return not (failures or ops_left or any(map(lessons.overflows, self.checks.values())))


class Repair(ExitStack):
    """Closing it frees the oracles."""

    def __init__(self, runner: JobRunner, source: Model, entries: Sequence[EntryPoint]) -> None:
        super().__init__()
        self._runner, self._source, self._entries = runner, source, entries
        self._knowledge = Knowledge(runner.options.backends)
        self._host = self.enter_context(runner.host_agent())
        self.unequal = ""  # why the last rewritten model was thrown away, unless a later one was kept

    def check_source(self) -> Attempt:
        _log.info("checking %s", self._source.name)
        checks = self._check([entry.truth for entry in self._entries], self._knowledge.backends)
        graphs = {entry.subgraph: entry.graph(self._source) for entry in self._entries}
        return Attempt(Revision.first(self._source, graphs, self._knowledge), self._source, checks)

    def improve(self, first: Attempt) -> Attempt:
        """The best that was found, which may be the source."""
        base, best = first.revision, first
        for entry in filter(lambda entry: entry.fixes_shape, self._entries):
            trouble = Trouble("a delegate", Harm.REFUSED, "an axis is dynamic")
            base.searches[entry.subgraph].record(Step(FIXED_SHAPE, trouble, ()), [])
            best = first = replace(first, model=base.model())
        if first.is_done:
            return first
        for (entry, _), checked in first.checks.items():
            lessons.note_what_passed(checked, base.searches[entry.subgraph], self._knowledge)
        inquiry, last = Inquiry(self._runner, self._host, self._source, self._knowledge), first
        for count in range(_MOST_CHECKS):
            revision = inquiry.settle(base)
            if (model := revision.model()).sha256 == last.model.sha256:
                last = replace(last, revision=revision)
            elif isinstance(attempt := self._attempt(revision, model), Attempt):
                last = attempt
                best = last if last.failures <= first.failures and last.cost < best.cost else best
            elif attempt:
                base = first.revision if self._is_banned_in(base) else base
                continue
            else:
                break
            self._knowledge.is_out_of_checks = count >= _MOST_CHECKS - _LAST_CHECKS
            if last.is_done or (learnt := self._learn(last, base)) is None:
                break
            base = learnt
        return best

    def _is_banned_in(self, revision: Revision) -> bool:
        return any((step.likeness, step.rewrite) in self._knowledge.banned for _, step in revision.steps)

    def _check(
        self, expected: Sequence[Expectations], backends: Sequence[str]
    ) -> dict[tuple[EntryPoint, str], CheckedSubject]:
        by_entry = dict(zip(self._entries, expected, strict=True))

        def check(job: tuple[EntryPoint, str]) -> CheckedSubject:
            entry, backend = job
            with self._runner.agent_for(backend) as agent:
                checked = check_subject(agent, backend, by_entry[entry], Pieces(self._runner.options.pieces))
            result = checked.result
            _log.info(
                "%s: %s, %d of %d ops delegated",
                backend,
                result.status,
                result.delegated_ops,
                result.total_ops,
            )
            _log.debug("%s", result.reason)
            return checked

        jobs = [(entry, backend) for entry in self._entries for backend in backends]
        return dict(zip(jobs, self._runner.each(check, jobs), strict=True))

    def _attempt(self, revision: Revision, model: Model) -> Attempt | bool:
        """If the model can't be proved equal: whether something was learnt from that."""
        _log.info("checking a rewritten model of %d ops", model.total_ops)
        expected = [
            self.enter_context(self._runner.expectations(e.subject_for(model))) for e in self._entries
        ]
        skipped = 0
        for entry, each in zip(self._entries, expected, strict=True):
            search, candidate = revision.searches[entry.subgraph], each.subject.model
            try:
                oracle = entry.truth.oracle()
            except NoReference as error:
                self.unequal = f"nothing says what the source gives: {error}"
                return False
            each.start()
            exact = proof.in_float64(candidate, oracle, entry.truth.cpu)
            found = exact if exact.problem else proof.on_tflite(candidate, oracle, self._host)
            if found.problem:
                self.unequal = found.problem
                _log.info("it isn't equal to the source: %s", found.problem)
                on_cpu = None if exact.problem else check_subject(self._host, CPU, each)
                if on_cpu and lessons.overflows(on_cpu):
                    return lessons.cure_overflow(on_cpu, search, self._knowledge)
                if on_cpu and lessons.blame(self._host, on_cpu, search, self._knowledge):
                    return True
                return lessons.ban_unequal(search, entry.truth, candidate, found.sample, self._knowledge)
            skipped += found.skipped
        self.unequal = ""
        return Attempt(revision, model, self._check(expected, self._knowledge.backends), skipped)

    def _learn(self, attempt: Attempt, base: Revision) -> Revision | None:
        """The revision to go on from, or None if the checks have shown nothing new."""

        def blame(key: tuple[EntryPoint, str]) -> bool:
            with self._runner.agent_for(key[1]) as agent:
                search = attempt.revision.searches[key[0].subgraph]
                return lessons.blame(agent, attempt.checks[key], search, self._knowledge)

        if cured := self._without_overflows(attempt, lessons.is_ruined):
            return cured
        if any(self._runner.each(blame, attempt.checks)):
            return base
        return self._without_overflows(attempt, lessons.overflows)

    def _without_overflows(
        self, attempt: Attempt, needs_it: Callable[[CheckedSubject], bool]
    ) -> Revision | None:
        cured = attempt.revision.fork()
        spoiled = {entry: checked for (entry, _), checked in attempt.checks.items() if needs_it(checked)}
        news = [
            lessons.cure_overflow(checked, cured.searches[entry.subgraph], self._knowledge)
            for entry, checked in spoiled.items()
        ]
        return cured if any(news) else None


def _left_to_cpu(checked: CheckedSubject) -> tuple[float, int]:
    """The share of the main graph's work, and the number of ops."""
    model, info = checked.trial.model, checked.trial.info
    if info is None:
        return 1.0, model.total_ops + 1
    work = [arithmetic(model.graph, op) + 1 for op in model.graph.ops]
    share = sum(work[index] for index in info.cpu_ops or () if index < len(work)) / (sum(work) or 1)
    return round(share, 2), info.total_ops - info.delegated_ops
