"""Runs parts of the harness with an agent that the test has chosen, and often spoiled."""

from contextlib import ExitStack

from liteprobe.harness.conformance.driver_suite import planned, run_checks
from liteprobe.harness.device.agent import DEFAULT_TIMEOUT, Agent
from liteprobe.harness.inputs.subjects import InputOptions
from liteprobe.harness.jobs.runner import JobRunner
from liteprobe.harness.oracle.computed import Sampling, compute_oracle
from liteprobe.harness.oracle.cpu import CpuReference
from liteprobe.harness.oracle.expectations import Expectations
from liteprobe.harness.reduce import reproducer
from liteprobe.harness.reduce.culprits import bisect_subject


def make_oracle(
    model,
    *,
    samples=3,
    seed=0,
    given=None,
    ranges=None,
    rtol=None,
    atol=None,
    run_cpu=None,
    worker=None,
):
    """Samples for `model` and what each must give. `given` and `ranges` are by input position.

    Where the reference lacks an op, `run_cpu` runs the whole model on `cpu`. Whatever else has to run there
    does so in `worker`, by default one of the oracle's own.
    """
    with ExitStack() as stack:
        agent = worker or stack.enter_context(Agent())
        own = CpuReference(agent)

        def cpu(part, inputs):
            if run_cpu is not None and part is model:
                return run_cpu(list(inputs))
            # The caller may have opened another model in their worker meanwhile.
            return own(part, inputs) if worker is None else CpuReference(agent)(part, inputs)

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
    progress=lambda news: None,
    worker=None,
):
    """The whole model's result, with `culprit` if it fails, and with `reproducer` if `out` names a folder."""
    options = options or InputOptions()
    if out is not None:
        reproducer.check_folder(out, target.model)
    with Agent(timeout) as own, Expectations(target, options, Agent(timeout)) as expectations:
        (result,) = bisect_subject(worker or own, spec, expectations, options, out, layers, progress)
    return result


def run_driver_suite(
    backends,
    select,
    worker,
    progress,
    quick,
):
    """One result for each selected check and each backend that it applies to."""
    with JobRunner(progress=progress) as runner:
        results = run_checks(runner, worker, list(planned(backends, select)), quick)
    if runner.errors:
        raise runner.errors[0]
    return results
