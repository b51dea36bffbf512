"""The first release's entry points, as adapters to today's.

`bisect.py`, `driver.py`, `targets.py` and `worker.py` beside this file keep their import paths.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from ..lowlevel.model import Model
from ..lowlevel.model.graph import Array
from .device.agent import DEFAULT_TIMEOUT, Agent
from .oracle.computed import Sampling, compute_oracle
from .oracle.cpu import Cpu
from .oracle.generate import Range
from .oracle.oracle import Oracle
from .reports.result import Result
from .run.bisect import reproducer
from .run.bisect.bisection import bisect_subject
from .run.driver import planned, run_checks
from .run.expectations import Expectations
from .run.jobs import JobRunner
from .run.subjects import InputOptions, Subject


def make_oracle(
    model: Model,
    *,
    samples: int = 3,
    seed: int = 0,
    given: Mapping[int, Array] | None = None,
    ranges: Mapping[int, Range] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    run_cpu: Callable[[list[Array]], list[Array]] | None = None,
    worker: Agent | None = None,
) -> Oracle:
    """Samples for `model` and what each must give. `given` and `ranges` are by input position.

    Where the reference lacks an op, `run_cpu` runs the whole model on `cpu`. Whatever else has to run there
    does so in `worker`, by default one of the oracle's own.
    """
    with ExitStack() as stack:
        agent = worker or stack.enter_context(Agent())
        own = Cpu(agent)

        def cpu(part: Model, inputs: Sequence[Array]) -> list[Array]:
            if run_cpu is not None and part is model:
                return run_cpu(list(inputs))
            # The caller may have opened another model in their worker meanwhile.
            return own(part, inputs) if worker is None else Cpu(agent)(part, inputs)

        oracle = compute_oracle(
            model, Sampling(samples, seed, given or {}, ranges or {}, rtol, atol, steps=1), cpu
        )
        oracle.resources.enter_context(stack.pop_all())
    return oracle


def bisect(
    target: Subject,
    spec: str,
    out: str | os.PathLike[str] | None = None,
    *,
    options: InputOptions | None = None,
    layers: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Callable[[str], object] = lambda news: None,
    worker: Agent | None = None,
) -> Result:
    """The whole model's result, with `culprit` if it fails, and with `reproducer` if `out` names a folder."""
    options = options or InputOptions()
    if out is not None:
        reproducer.check_folder(out, target.model)
    with Agent(timeout) as own, Expectations(target, options, Agent(timeout)) as expectations:
        (result,) = bisect_subject(worker or own, spec, expectations, options, out, layers, progress)
    return result


def run_driver_suite(
    backends: Sequence[str] | None,
    select: Callable[[str], bool],
    worker: Agent,
    progress: Callable[[Result], None],
    quick: bool,
) -> list[Result]:
    """One result for each selected check and each backend that it applies to."""
    with JobRunner(progress=progress) as runner:
        results = run_checks(runner, worker, list(planned(backends, select)), quick)
    if runner.errors:
        raise runner.errors[0]
    return results
