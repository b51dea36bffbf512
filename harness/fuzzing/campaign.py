"""`fuzz`: rounds of random graphs on each backend.

The graphs of a round all start from what the earlier rounds have learned, and what they learn is added in
their own order. So a seed gives the same graphs, however many run at once.
"""

from __future__ import annotations

import math
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import partial

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Graph
from ..baseline.failure import worst_damage
from ..conformance.sweep import missing_backends
from ..inputs.subjects import InputOptions, Subject
from ..jobs.runner import Batch, Job, JobRunner
from ..oracle.expectations import Expectations
from ..parity.check import subject_result, try_subject
from ..parity.decision import Partial
from ..reduce import reproducer
from ..reduce.parts import Trials
from ..result import Result
from ..status import FAILURES, WRONG_NUMBERS, Status
from .experience import Experience, Fate
from .features import OpUse
from .growing import Grower
from .triage import TracedFault, triage

SUMMARY = "fuzz"  # the model of a backend's summary
# Rounds start small, since the first graphs have the most to teach.
_FIRST_ROUND, _LARGEST_ROUND = 2, 32
_MOST_FEATURES_NAMED = 3


@dataclass(frozen=True)
class FuzzOptions:
    """The run ends at whichever limit comes first. `cases` is the number of graphs for each backend."""

    seconds: float | None = None
    cases: int | None = None
    seed: int = 0
    out: str | None = None

    def __post_init__(self) -> None:
        if self.seconds is not None and not 0 < self.seconds < math.inf:
            raise UsageError(f"--seconds must be a positive number, not {self.seconds}")
        if self.cases is not None and self.cases < 1:
            raise UsageError(f"--cases must be at least 1, not {self.cases}")
        if self.seed < 0:
            raise UsageError(f"--seed must be 0 or more, not {self.seed}")


def fuzz(runner: JobRunner, specs: Sequence[str], options: FuzzOptions) -> list[Result]:
    """For each backend, a summary and then one result for each distinct fault."""
    deadline = time.monotonic() + (options.seconds or math.inf)
    runner.keep_journal(specs, "fuzz", options.seed, options.out)
    missing = missing_backends(runner, specs, SUMMARY)
    campaigns = {s: _Campaign(runner, s, options) for s in specs if s not in {r.backend for r in missing}}
    shown = runner.progress

    def batches(numbers: range) -> Iterator[Batch]:
        for number in numbers:
            for spec, campaign in campaigns.items():
                job = Job(f"{SUMMARY}/graph{number}", (spec,), partial(campaign.try_graph, number))
                yield Batch(f"graph {number} on {spec}", [job])
            if time.monotonic() > deadline:
                return

    runner.progress, start = lambda result: None, 0
    while (
        campaigns
        and runner.cause is None
        and start != options.cases
        and (not start or time.monotonic() < deadline)
    ):
        end = min(start + min(_FIRST_ROUND + start // 6, _LARGEST_ROUND), options.cases or 2**63)
        for result in runner.run(batches(range(start, end)), abreast=runner.options.threads):
            campaigns[result.backend].take(result)
        runner.tell("; ".join(f"{spec}: {campaign.news()}" for spec, campaign in campaigns.items()))
        start = end
    runner.progress = shown
    return [*missing, *(result for campaign in campaigns.values() for result in campaign.results())]


class _Campaign:
    """One backend. Only `try_graph` runs on the jobs' threads."""

    def __init__(self, runner: JobRunner, spec: str, options: FuzzOptions) -> None:
        self._runner, self._spec, self._options = runner, spec, options
        self._announce, self._experience = runner.progress, Experience()
        self._counts, self._pairs = Counter[str](), set[tuple[str, str]]()
        self._faults: dict[str, Result] = {}
        self._wrong_uses: dict[str, list[OpUse]] = {}
        self._problems: dict[str, Result] = {}
        self._device: tuple[str | None, str | None] = None, None
        self._writers: dict[str, int] = {}  # the graph whose reproducer is in each folder
        self._writing = threading.Lock()

    def try_graph(self, number: int) -> list[Result]:
        """What the graph has taught goes into its result, so that a resumed run learns it too."""
        runner, spec, seed = self._runner, self._spec, self._options.seed
        with runner.agent_for(spec) as agent:
            grower = Grower(agent, spec, self._experience.fork())
            grown = grower.grow([seed, number], f"graph {number} of seed {seed}")
            if grown is None:
                return [_lesson(Result("", spec, Status.UNSUPPORTED), Status.UNSUPPORTED, grower, None)]
            subject, options = Subject(grown.model, ranges=grown.ranges), InputOptions(seed=number)
            with Expectations(subject, options, runner.host_agent()) as expectations:
                trial = try_subject(agent, spec, expectations)
                result = subject_result(subject, trial, Partial.IS_REFUSAL)
                left = trial.info is not None and trial.info.delegated_ops < trial.info.total_ops
                # LiteRT gives an error where it leaves a custom op to a CPU that lacks it.
                status = Status.UNSUPPORTED if left and result.status == Status.ERROR else result.status
                if status == Status.PASS:
                    grower.observations += [(Fate.RIGHT, use) for use in grown.uses.values()]
                elif status == Status.UNSUPPORTED:
                    grower.learn_refusals(grown, trial.info.cpu_ops if trial.info else None)
                elif status in FAILURES:
                    trials = Trials(agent, expectations.cpu, spec, options, result, lambda news: None)
                    finding = triage(grown, expectations.oracle(), trials, self._experience.faults)
                    self._write(finding, number)
                    result = finding.result
                    result.extra["graph_number"] = number
                    if finding.use is not None:
                        grower.observations.append((Fate.WRONG, finding.use))
        return [_lesson(result, status, grower, grown.model.graph)]

    def _write(self, finding: TracedFault, number: int) -> None:
        """Several graphs of a round may find the same fault, and the first one's reproducer stays."""
        if self._options.out is None or finding.write is None:
            return
        name, column = finding.result.model, self._runner.options.device.target
        parts = " ".join(filter(None, (self._spec, column))), name.removeprefix("fuzz/")
        folder = os.path.join(self._options.out, *(re.sub(r"[^\w=,-]+", "-", part)[:100] for part in parts))
        with self._writing:
            if number < self._writers.get(name, number + 1):
                self._writers[name] = number
                try:
                    reproducer.check_folder(folder)
                except UsageError as error:
                    finding.result.notes.append(f"it has no reproducer: {error}")
                else:
                    finding.result.reproducer = finding.write(folder)

    def take(self, result: Result) -> None:
        if result.problem is not None:
            self._problems.setdefault(result.reason.partition(": ")[2], result)
            return
        lesson = result.extra.pop("lesson")
        status = Status(lesson["status"])
        self._counts[status] += 1
        self._device = max(
            self._device, (result.device, result.precision), key=lambda pair: pair[0] is not None
        )
        for outcome, (op, number_type, features) in lesson["observations"]:
            use = OpUse(op, number_type, tuple(features))
            self._experience.add(Fate(outcome), use)
            if outcome == Fate.WRONG:
                self._wrong_uses.setdefault(result.model, []).append(use)
        if status == Status.PASS:
            self._pairs.update((first, second) for first, second in lesson["pairs"])
        elif status in FAILURES:
            first = self._faults.setdefault(result.model, result)
            if first is result:
                self._announce(result)
            if first.status in WRONG_NUMBERS:  # a worse fault may hide behind the first one's name
                first.extra["damage"] = str(worst_damage([first, result]))
            first.extra["hits"] = first.extra.get("hits", 0) + 1
            self._experience.faults.add(result.model)

    def news(self) -> str:
        graphs = self._counts.total()
        share = (graphs - self._counts[Status.UNSUPPORTED]) / max(graphs, 1)
        return (
            f"{graphs:,} graphs, {share:.0%} ran, {len(self._pairs):,} op pairs, {len(self._faults)} faults"
        )

    def results(self) -> list[Result]:
        counts, on = self._counts, self._runner.options.device.target
        status = Status.PASS if counts[Status.PASS] else Status.INCONCLUSIVE
        summary = Result(
            SUMMARY, self._spec, status, self.news(), self._device[0], precision=self._device[1], on=on
        )
        summary.extra = {
            "seed": self._options.seed,
            "graphs": counts.total(),
            "statuses": {str(name): count for name, count in sorted(counts.items())},
            "op_pairs": len(self._pairs),
        }
        for name, result in self._faults.items():
            uses = self._wrong_uses.get(name, [])
            if result.known_fault:
                result.cause = f"the known fault {result.known_fault}"
            elif uses:
                features = result.extra["triggers"] = self._experience.never_right(uses)
                result.cause = ", ".join([uses[0].op, uses[0].number_type, *features[:_MOST_FEATURES_NAMED]])
        return [summary, *self._faults.values(), *self._problems.values()]


def _lesson(result: Result, status: Status, grower: Grower, graph: Graph | None) -> Result:
    if status not in FAILURES:  # the journal needn't keep more of it
        result = Result(
            result.model, result.backend, status, device=result.device, precision=result.precision
        )
    observations = [(outcome.value, astuple(use)) for outcome, use in grower.observations]
    result.extra["lesson"] = {"status": status.value, "observations": observations, "pairs": _pairs(graph)}
    return result


def _pairs(graph: Graph | None) -> list[tuple[str, str]]:
    """Each op with each op that reads its result."""
    if graph is None:
        return []
    return sorted(
        {
            (graph.ops[graph.producers[i]].name, op.name)
            for op in graph.ops
            for i in op.inputs
            if i in graph.producers
        }
    )
