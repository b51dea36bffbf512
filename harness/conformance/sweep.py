"""The op sweep: runs generated cases on backends."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..cases.case import Case, graph_traits
from ..device.agent import Stopped
from ..inputs.subjects import InputOptions, Subject
from ..jobs.runner import Batch, Job, JobRunner
from ..oracle.expectations import Expectations
from ..parity.check import subject_result, try_subject
from ..parity.decision import Partial
from ..parity.explain import name_known_fault
from ..parity.full_delegation import hold_to_full_delegation
from ..result import Result
from ..status import FAILURES, Status
from .causes import assign_causes

SWEPT_BACKENDS = ("xnnpack", "gl", "cl", "webgpu")


def sweep(
    runner: JobRunner, cases: Sequence[Case], specs: Sequence[str], given: InputOptions | None = None
) -> list[Result]:
    """Agents are used again, and replaced only when a case brings one down."""
    if not cases:
        return []
    missing = missing_backends(runner, specs, "ops")
    usable = [spec for spec in specs if spec not in {result.backend for result in missing}]
    traits: dict[str, list[str]] = {}

    def work(case: Case, expectations: Expectations, spec: str) -> Iterator[Result]:
        with runner.agent_for(spec) as agent:
            trial = try_subject(agent, spec, expectations)
        result = subject_result(expectations.subject, trial, case_rule)
        result.ops, result.number_type = [op.name for op in trial.model.graph.ops], case.type_name
        if result.status in FAILURES:
            name_known_fault(
                result, trial.model.graph, result, trial.oracle.inputs(0) if trial.oracle else ()
            )
        if whole_only:
            hold_to_full_delegation(result)
        yield _trimmed(result)

    def batches() -> Iterator[Batch]:
        for case in cases if usable else ():
            model, ranges = case.make()
            traits[case.id] = [case.op, *sorted({case.type_name, *case.traits, *graph_traits(model)})]
            subject, options = Subject(model, ranges=ranges), replace(given or InputOptions(), seed=case.seed)
            expectations = Expectations(subject, options, runner.host_agent())
            jobs = [Job(case.id, (spec,), partial(work, case, expectations, spec)) for spec in usable]
            yield Batch(case.id, jobs, expectations.close)

    whole_only = runner.options.require_full_delegation
    case_rule = Partial.PASSES if whole_only else Partial.IS_REFUSAL
    results = runner.run(batches(), abreast=runner.options.threads)
    runner.retire_agents()
    for spec in usable:
        assign_causes([result for result in results if result.backend == spec and not result.problem], traits)
    return [*missing, *results]


def missing_backends(runner: JobRunner, specs: Sequence[str], name: str) -> list[Result]:
    """A backend that can't start gets one result under `name`, not one per case."""

    def work(spec: str) -> Iterator[Result]:
        try:
            with runner.agent_for(spec) as agent:
                agent.describe(spec)
        except Stopped as stop:
            yield Result(name, spec, stop.status, stop.reason, stderr=stop.stderr, ops=[])

    return runner.run([Batch(name, [Job(name, (spec,), partial(work, spec)) for spec in specs])])


def _trimmed(result: Result) -> Result:
    """Thousands of start-up messages and histograms of right answers would only bloat the report."""
    if result.status in (Status.PASS, Status.UNSUPPORTED):
        result.stderr = result.log = None
        for output in result.outputs:
            output.histogram = None
    return result
