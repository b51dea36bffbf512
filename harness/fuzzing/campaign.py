"""The graphs that one backend is tried on, and the faults that they show."""

from __future__ import annotations

import math
import os
import re
import threading
from collections import Counter
from dataclasses import dataclass, replace

from msgspec import structs

from ...lowlevel.errors import UsageError
from ...lowlevel.model import Graph
from ..baseline.failure import worst_damage
from ..catalogue.matching import QUANTIZED_BORDER
from ..conformance.borders import is_in_the_way
from ..inputs.subjects import InputOptions, Subject
from ..jobs.runner import JobRunner
from ..oracle.expectations import Expectations
from ..parity.check import between_floats, check_case
from ..parity.decision import Partial
from ..reduce import reproducer
from ..reduce.parts import Trials
from ..result import FuzzFigures, Result
from ..status import FAILURES, WRONG_NUMBERS, Status
from .experience import Experience, Fate, Observation
from .features import OpUse
from .growing import Grower
from .triage import TracedFault, triage

SUMMARY = "fuzz"  # the model of a backend's summary
_MOST_FEATURES_NAMED = 3
_BORDER_FAULT = f"fuzz/{QUANTIZED_BORDER.id}"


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


@dataclass(frozen=True)
class Lesson:
    """What one graph has taught. The journal keeps it, so that a resumed run learns it too."""

    result: Result  # of a failure, that of the fault it was traced to
    status: Status  # the graph's own
    observations: list[Observation]
    pairs: list[tuple[str, str]]  # each op with each op that reads its result


class Campaign:
    """One backend. Only `try_graph` runs on the jobs' threads."""

    def __init__(self, runner: JobRunner, spec: str, options: FuzzOptions) -> None:
        self._runner, self._spec, self._options, self._experience = runner, str(spec), options, Experience()
        self._counts, self._pairs = Counter[str](), set[tuple[str, str]]()
        self._faults: dict[str, Result] = {}
        self._wrong_uses: dict[str, list[OpUse]] = {}
        self._problems: dict[str, Result] = {}
        self._summary = Result(SUMMARY, self._spec, Status.INCONCLUSIVE, on=runner.options.device.target)
        self._writers: dict[str, int] = {}  # the graph whose reproducer is in each folder
        self._writing = threading.Lock()

    def try_graph(self, number: int) -> list[Lesson]:
        runner, spec, seed = self._runner, self._spec, self._options.seed
        with runner.agent_for(spec) as agent:
            grower = Grower(agent, spec, self._experience.fork())
            grown = grower.grow([seed, number], f"graph {number} of seed {seed}")
            if grown is None:
                return [
                    Lesson(Result("", spec, Status.UNSUPPORTED), Status.UNSUPPORTED, grower.observations, [])
                ]
            subject, options = Subject(grown.model, ranges=grown.ranges), InputOptions(seed=number)
            with Expectations(subject, options, runner.host_agent()) as expectations:
                checked = check_case(agent, spec, expectations, Partial.IS_REFUSAL)
                # Once it has been found, that fault would only hide what the 8-bit ops do.
                is_hidden = _BORDER_FAULT in self._experience.faults and is_in_the_way(checked)
                again = between_floats(agent, checked) if is_hidden else None
                result, info = (again or checked).result, checked.trial.info
                left = info is not None and info.delegated_ops < info.total_ops
                # LiteRT gives an error where it leaves a custom op to a CPU that lacks it.
                status = Status.UNSUPPORTED if left and result.status == Status.ERROR else result.status
                if status == Status.PASS:
                    grower.observations += [(Fate.RIGHT, use) for use in grown.uses.values()]
                elif status == Status.UNSUPPORTED:
                    grower.learn_refusals(grown, info.cpu_ops if info else None)
                if status in FAILURES:
                    trials = Trials(agent, expectations, result, between_floats=again is not None)
                    fault = triage(grown, trials, self._experience.faults)
                    result = replace(
                        self._with_reproducer(fault, number), fuzz=FuzzFigures(graph_number=number)
                    )
                    if fault.use is not None and result.model != _BORDER_FAULT:
                        grower.observations.append((Fate.WRONG, fault.use))
                else:  # the journal needn't keep more of it
                    result = Result(
                        result.model, spec, status, device=result.device, precision=result.precision
                    )
        return [Lesson(result, status, grower.observations, _pairs(grown.model.graph))]

    def _with_reproducer(self, fault: TracedFault, number: int) -> Result:
        """Several graphs of a round may find the same fault, and the first one's reproducer stays."""
        result, name = fault.result, fault.result.model
        if self._options.out is None or fault.write is None:
            return result
        parts = " ".join(filter(None, (self._spec, self._summary.on))), name.removeprefix("fuzz/")
        folder = os.path.join(self._options.out, *(re.sub(r"[^\w=,-]+", "-", part)[:100] for part in parts))
        with self._writing:
            if number >= self._writers.get(name, number + 1):
                return result
            self._writers[name] = number
            try:
                reproducer.check_folder(folder)
            except UsageError as error:
                return result.noting(f"it has no reproducer: {error}")
            return replace(result, reproducer=fault.write(folder))

    def take(self, lesson: Lesson | Result) -> None:
        if isinstance(lesson, Result):  # the job itself went wrong
            self._problems.setdefault(repr(self._runner.errors[lesson.model, lesson.backend]), lesson)
            return
        result = replace(lesson.result, on=self._summary.on)
        self._counts[lesson.status] += 1
        if self._summary.device is None:
            self._summary = replace(self._summary, device=result.device, precision=result.precision)
        for fate, use in lesson.observations:
            self._experience.add(fate, use)
            if fate == Fate.WRONG:
                self._wrong_uses.setdefault(result.model, []).append(use)
        if lesson.status == Status.PASS:
            self._pairs.update(lesson.pairs)
        elif lesson.status in FAILURES:
            if (first := self._faults.get(result.model, result)) is result:
                self._runner.progress(result)
            # A worse fault may hide behind the first one's name.
            damage = str(worst_damage([first, result])) if first.status in WRONG_NUMBERS else None
            figures = structs.replace(first.fuzz, hits=first.fuzz.hits + 1, damage=damage)
            self._faults[result.model] = replace(first, fuzz=figures)
            self._experience.faults.add(result.model)

    def news(self) -> str:
        graphs = self._counts.total()
        share = (graphs - self._counts[Status.UNSUPPORTED]) / max(graphs, 1)
        return (
            f"{graphs:,} graphs, {share:.0%} ran, {len(self._pairs):,} op pairs, {len(self._faults)} faults"
        )

    def results(self) -> list[Result]:
        """A summary, and then one for each distinct fault."""
        counts, seed = self._counts, self._options.seed
        statuses = {str(name): count for name, count in sorted(counts.items())}
        figures = FuzzFigures(seed=seed, graphs=counts.total(), statuses=statuses, op_pairs=len(self._pairs))
        status = Status.PASS if counts[Status.PASS] else Status.INCONCLUSIVE
        summary = replace(self._summary, status=status, reason=self.news(), fuzz=figures)
        return [summary, *map(self._with_cause, self._faults.values()), *self._problems.values()]

    def _with_cause(self, fault: Result) -> Result:
        if fault.known_fault:
            return replace(fault, cause=f"the known fault {fault.known_fault}")
        if not (uses := self._wrong_uses.get(fault.model)):
            return fault
        features = self._experience.never_right(uses)
        cause = ", ".join([uses[0].op, uses[0].number_type, *features[:_MOST_FEATURES_NAMED]])
        return replace(fault, cause=cause, fuzz=structs.replace(fault.fuzz, triggers=features))


def _pairs(graph: Graph) -> list[tuple[str, str]]:
    made_by = {value: graph.ops[index].name for value, index in graph.producers.items()}
    return sorted({(made_by[value], op.name) for op in graph.ops for value in op.inputs if value in made_by})
