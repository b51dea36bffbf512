"""The op sweep: runs generated cases on backends."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..backends import Backend
from ..cases.case import Case, graph_traits
from ..device.agent import Agent
from ..inputs.subjects import Subject
from ..jobs.runner import Batch, JobRunner
from ..oracle.expectations import Expectations
from ..parity.check import check_case
from ..parity.decision import Partial, held_to_full_delegation
from ..parity.explain import with_known_fault
from ..result import Result
from ..status import FAILURES, Status
from .borders import BorderFault
from .causes import likely_causes


def sweep(runner: JobRunner, cases: Sequence[Case], backends: Sequence[Backend]) -> list[Result]:
    """Agents are used again, and replaced only when a case brings one down."""
    usable, missing = runner.present(backends, "ops") if cases else ([], [])
    whole_only = runner.options.require_full_delegation
    traits: dict[str, list[str]] = {}

    def expectations_of(case: Case) -> Expectations:
        model, ranges = case.make()
        options = replace(runner.options, seed=case.seed)
        return Expectations(Subject(model, ranges=ranges), options, runner.host_agent())

    border_fault = BorderFault(expectations_of)

    def work(case: Case, agent: Agent, backend: Backend, expectations: Expectations) -> Iterator[Result]:
        checked = check_case(
            agent, backend, expectations, Partial.PASSES if whole_only else Partial.IS_REFUSAL
        )
        ops = [op.name for op in checked.trial.model.graph.ops]
        checked = border_fault.looked_past(agent, checked)
        model, oracle = checked.trial.model, checked.trial.oracle
        result = replace(checked.result, ops=ops, number_type=case.type_name)
        if result.status in FAILURES:
            result = with_known_fault(result, model, oracle.inputs(0) if oracle else ())
        yield _trimmed(held_to_full_delegation(result) if whole_only else result)

    def batches() -> Iterator[Batch[Result]]:
        for case in cases if usable else ():
            expectations = expectations_of(case)
            model = expectations.subject.model
            traits[case.id] = [case.op, *sorted({case.type_name, *case.traits, *graph_traits(model)})]
            yield runner.batch(case.id, expectations, usable, partial(work, case))

    results = runner.run(batches(), abreast=runner.options.threads)
    runner.retire_agents()
    causes: dict[str, dict[str, str]] = {
        backend: likely_causes([r for r in results if r.backend == backend and not r.problem], traits)
        for backend in usable
    }
    return [*missing, *(replace(r, cause=causes[r.backend].get(r.model)) for r in results)]


def _trimmed(result: Result) -> Result:
    """Thousands of start-up messages and histograms of right answers would only bloat the report."""
    if result.status not in (Status.PASS, Status.UNSUPPORTED):
        return result
    return replace(
        result, stderr=None, log=None, outputs=[replace(o, histogram=None) for o in result.outputs]
    )
