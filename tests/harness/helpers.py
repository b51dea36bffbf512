"""Runs parts of the harness with an agent that the test has chosen, and often spoiled."""

from contextlib import ExitStack

from liteprobe.harness.backends import named_backends
from liteprobe.harness.commands.bisect import stages
from liteprobe.harness.conformance.driver_suite import check_ids, planned, run_checks
from liteprobe.harness.device.agent import DEFAULT_TIMEOUT, Agent
from liteprobe.harness.inputs.subjects import InputOptions
from liteprobe.harness.jobs.runner import JobRunner
from liteprobe.harness.oracle.computed import Sampling, compute_oracle
from liteprobe.harness.oracle.cpu import CpuReference
from liteprobe.harness.oracle.expectations import Expectations
from liteprobe.harness.reduce import reproducer


def make_oracle(model, *, samples=3, seed=0, given=None, ranges=None, rtol=None, atol=None, run_cpu=None):
    """`given` and `ranges` are by input position. `run_cpu` stands in for `cpu` on the whole model."""
    with ExitStack() as stack:
        own = CpuReference(stack.enter_context(Agent()))

        def cpu(part, inputs):
            return run_cpu(list(inputs)) if run_cpu and part is model else own(part, inputs)

        oracle = compute_oracle(
            model, Sampling(samples, seed, given or {}, ranges or {}, rtol, atol, steps=1), cpu
        )
        oracle.resources.enter_context(stack.pop_all())
    return oracle


def bisect(
    target,
    spec,
    out=None,
    *,
    options=None,
    layers=False,
    timeout=DEFAULT_TIMEOUT,
    worker=None,
):
    """The whole model's result, with `culprit` if it fails, and with `reproducer` if `out` names a folder."""
    options = options or InputOptions()
    if out is not None:
        reproducer.check_folder(out, target.model)
    with Agent(timeout) as own, Expectations(target, options, Agent(timeout)) as expectations:
        *_, result = stages(worker or own, spec, expectations, out, layers)
    return result


def run_driver_suite(backends, part, worker):
    """One result for each check with `part` in its id, on each backend that it applies to."""
    plan = list(planned(named_backends(backends), [name for name in check_ids() if part in name]))
    with JobRunner() as runner:
        results = run_checks(runner, worker, plan, True)
    assert runner.errors == {}
    return results
