"""Runs cases on backends."""

from __future__ import annotations

import queue
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, wait

from ..cases.case import Case, graph_traits
from ..device.agent import Stopped, Worker
from ..reports.result import Result
from .causes import assign_causes
from .check import Progress, Reference, RunOptions, check_target, worker_pool
from .subjects import InputOptions, Target
from .survey import describe_backend

SWEPT_BACKENDS = ("xnnpack", "gl", "cl", "webgpu")


def sweep(cases: Sequence[Case], specs: Sequence[str], run: RunOptions, progress: Progress) -> list[Result]:
    """Each job keeps one worker per backend, which is replaced only when a case brings it down."""
    jobs = range(min(run.threads, len(cases)))
    waiting: queue.SimpleQueue[Case] = queue.SimpleQueue()
    for case in cases:
        waiting.put(case)
    found: dict[tuple[str, str], Result] = {}
    traits: dict[str, list[str]] = {}
    with worker_pool([(job, spec) for job in jobs for spec in specs], run) as (pool, workers):
        missing = [stop for spec in specs if jobs and (stop := _probe(workers[0, spec], spec))]
        usable = [spec for spec in specs if spec not in {result.backend for result in missing}]

        def work(job: int) -> None:
            while usable and (case := _next(waiting)):
                model, ranges = case.make()
                target = Target(model, ranges=ranges)
                traits[case.id] = [case.op, *sorted({*case.traits, *graph_traits(model)})]
                with Reference(target, InputOptions(seed=case.seed), run.timeout) as reference:
                    for spec in usable:
                        result = check_target(workers[job, spec], target, spec, reference, run)
                        result.ops = [op.name for op in model.graph.ops]
                        found[case.id, spec] = _for_the_matrix(result)
                        progress(result)

        try:
            for future in wait([pool.submit(work, job) for job in jobs], return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            while _next(waiting):  # after Ctrl-C, the jobs must find nothing more to do
                pass
    for spec in usable:
        assign_causes([found[case.id, spec] for case in cases], traits)
    return [*missing, *(found[case.id, spec] for case in cases for spec in usable)]


def _next(waiting: queue.SimpleQueue[Case]) -> Case | None:
    try:
        return waiting.get_nowait()
    except queue.Empty:
        return None


def _probe(worker: Worker, spec: str) -> Result | None:
    """A backend that can't start gets one result, not one per case."""
    try:
        worker.call(describe_backend, spec)
    except Stopped as stop:
        return Result("ops", spec, stop.status, stop.reason, stderr=stop.stderr, ops=[])
    return None


def _for_the_matrix(result: Result) -> Result:
    if result.status == "pass" and result.delegated_ops < result.total_ops:
        # The op under test may be the one that the CPU ran.
        result.status = "unsupported"
        result.reason = f"only {result.delegated_ops} of the case's {result.total_ops} ops were delegated"
    # Thousands of start-up messages and histograms of right answers would only bloat the report.
    if result.status in ("pass", "unsupported"):
        result.stderr = None
        for output in result.outputs:
            output.histogram = None
    return result
