"""Checks, rewrites what is refused or wrong, and checks again, until nothing is left or no rule helps."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Model
from ..delegation.arithmetic import arithmetic
from ..jobs.runner import JobRunner
from ..oracle.expectations import Expectations
from ..oracle.oracle import NoReference
from ..parity.check import CheckedSubject, check_subject
from ..rewrite.launches import fewer_launches
from ..rewrite.rule import Rewrite
from ..rewrite.search import Search
from ..rewrite.troubles import CPU, Harm, Knowledge, Step, Trouble
from ..status import FAILURES, Pieces, Status
from . import lessons, proof
from .entries import EntryPoint
from .inquiry import Inquiry
from .latency import Latencies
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
    proofs: Sequence[proof.Proof] = ()  # by entry point; the source needs none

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


@dataclass(frozen=True)
class _Unequal:
    """Why a model can't be proved equal to the source, and whether something was learnt from that."""

    problem: str
    is_news: bool


class Repair(ExitStack):
    """Closing it frees the oracles."""

    def __init__(self, runner: JobRunner, source: Model, entries: Sequence[EntryPoint]) -> None:
        super().__init__()
        self._runner, self._source, self._entries = runner, source, entries
        self._knowledge = Knowledge(runner.options.backends)
        self._host = self.enter_context(runner.host_agent())
        self._inquiry = Inquiry(runner, self._host, source, self._knowledge)
        self.latencies = Latencies(runner)

    def check_source(self) -> Attempt:
        _log.info("checking %s", self._source.name)
        checks = self._check([entry.truth for entry in self._entries], self._knowledge.backends)
        graphs = {entry.subgraph: entry.graph(self._source) for entry in self._entries}
        return Attempt(Revision.first(self._source, graphs, self._knowledge), self._source, checks)

    def improve(self, first: Attempt) -> Attempt:
        """The best that was found, perhaps the source. Raises `UsageError` if no other is equal to it."""
        shaped = [entry for entry in self._entries if entry.fixes_shape]
        for entry in shaped:
            trouble = Trouble("a delegate", Harm.REFUSED, "an axis is dynamic")
            first.revision.searches[entry.subgraph].record(Step(FIXED_SHAPE, trouble, ()), [])
        best, unequal = (first, "") if first.is_done else self._search(first)
        if best is first and shaped:  # the user has asked for that change, whether it helps or not
            found = self._attempt(first.revision, first.revision.model())
            best, unequal = (found, "") if isinstance(found, Attempt) else (first, found.problem)
        if best is first and unequal:
            raise UsageError(f"no rewritten model is equal to it, so none was written: {unequal}")
        return best if best is first or first.is_done else self._no_slower(best, first)

    def _search(self, first: Attempt) -> tuple[Attempt, str]:
        """Also says why the last rewritten model was thrown away, unless a later one was kept."""
        for (entry, _), checked in first.checks.items():
            lessons.note_what_passed(checked, first.revision.searches[entry.subgraph], self._knowledge)
        base, best, last, unequal = first.revision, first, first, ""
        for count in range(_MOST_CHECKS):
            revision = self._inquiry.settle(base)
            if (model := revision.model()).sha256 == last.model.sha256:
                last = replace(last, revision=revision)
            elif isinstance(found := self._attempt(revision, model), Attempt):
                last, unequal = found, ""
                best = last if last.failures <= first.failures and last.cost < best.cost else best
            else:
                unequal = found.problem
                if not found.is_news:
                    break
                base = first.revision if self._is_banned_in(base) else base
                continue
            self._knowledge.is_out_of_checks = count >= _MOST_CHECKS - _LAST_CHECKS
            if last.is_done or (learnt := self._learn(last, base)) is None:
                break
            base = learnt
        return best, unequal

    def _no_slower(self, best: Attempt, first: Attempt) -> Attempt:
        """Small ops that have moved to a GPU cost a launch each, so others have to go."""
        slower = [key for key, own in best.checks.items() if self.latencies.is_slower(own, first.checks[key])]
        revision = best.revision.fork()
        saved = [
            fewer_launches(revision.searches[entry.subgraph], Trouble(backend, Harm.SLOWER))
            for entry, backend in dict(slower).items()
        ]
        if not any(saved):
            return best
        revision = self._inquiry.settle(revision)
        lean = self._attempt(revision, revision.model())
        if not isinstance(lean, Attempt) or lean.failures - best.failures or lean.cost > best.cost:
            return best
        is_gain = all(self.latencies.is_slower(best.checks[key], lean.checks[key]) for key in slower)
        return lean if is_gain else best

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

    def _attempt(self, revision: Revision, model: Model) -> Attempt | _Unequal:
        _log.info("checking a rewritten model of %d ops", model.total_ops)
        expected = [
            self.enter_context(self._runner.expectations(e.subject_for(model))) for e in self._entries
        ]
        proofs = []
        for entry, each in zip(self._entries, expected, strict=True):
            found = self._prove(entry, each, revision.searches[entry.subgraph])
            if isinstance(found, _Unequal):
                _log.info("it isn't equal to the source: %s", found.problem)
                return found
            proofs.append(found)
        return Attempt(revision, model, self._check(expected, self._knowledge.backends), proofs)

    def _prove(self, entry: EntryPoint, expected: Expectations, search: Search) -> proof.Proof | _Unequal:
        model, knowledge = expected.subject.model, self._knowledge
        try:
            oracle = entry.truth.oracle()
        except NoReference as error:
            return _Unequal(f"nothing says what the source gives: {error}", is_news=False)
        expected.start()
        exact = proof.in_float64(model, oracle, entry.truth.cpu)
        found = exact if exact.problem else proof.on_tflite(model, oracle, self._host)
        if not found.problem:
            return replace(found, in_float64=exact.in_float64)
        on_cpu = None if exact.problem else check_subject(self._host, CPU, expected)
        if on_cpu and lessons.overflows(on_cpu):
            return _Unequal(found.problem, lessons.cure_overflow(on_cpu, search, knowledge))
        if on_cpu and lessons.blame(self._host, on_cpu, search, knowledge):
            return _Unequal(found.problem, is_news=True)
        return _Unequal(
            found.problem, lessons.ban_unequal(search, entry.truth, model, found.sample, knowledge)
        )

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
