"""`check`: runs models on backends and judges what comes back."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from ...lowlevel.errors import UnsupportedError, UsageError
from ...lowlevel.model import Model
from ...lowlevel.model.graph import NUMERIC_TYPES, Array
from ...lowlevel.runners.registry import parse_spec
from ..device.agent import DEFAULT_TIMEOUT, Stopped, Worker
from ..oracle.oracle import check_memory
from ..reports.result import FAILURES, Report, Result
from ..verdict import Judge, Oracle, load_golden, make_oracle
from .subjects import InputOptions, ModelSource, Target, as_pairs, load_targets

# What runs when no backend is named. Few machines have the optional ones, so their absence goes unsaid.
USUAL_BACKENDS = ("cpu", "xnnpack", "gl", "gl:io=ssbo", "cl", "webgpu", "tflite-runtime")
OPTIONAL_BACKENDS = ("gpu", "nnapi")

Progress = Callable[[Result], object]


class NoReference(UnsupportedError):
    """Neither the float64 reference nor `cpu` can say what the model should give."""


@dataclass(frozen=True)
class RunOptions:
    timeout: float = DEFAULT_TIMEOUT
    jobs: int | None = None
    require_full_delegation: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.timeout < math.inf:
            raise UsageError(f"timeout must be a positive number of seconds, not {self.timeout}")
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"jobs must be at least 1, not {self.jobs}")

    @property
    def threads(self) -> int:
        return self.jobs or len(os.sched_getaffinity(0))


def check(
    model: ModelSource | Sequence[ModelSource],
    backends: str | Sequence[str] | None = None,
    *,
    inputs: Any = None,
    ranges: Sequence[float] | Mapping[str | int, Sequence[float]] | None = None,
    shapes: Sequence[int] | Mapping[str | int, Sequence[int]] | None = None,
    signature: str | None = None,
    samples: int = 3,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    golden: str | os.PathLike[str] | None = None,
    require_full_delegation: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    jobs: int | None = None,
) -> Report:
    """Checks one or more models (paths, folders, bytes) on `backends`, or on all that are available.

    `inputs` is an array or a file, a list of them, or a mapping from input names. `ranges` is (low, high)
    and `shapes` a shape, or each a mapping. Bad arguments and files raise `UsageError`; whatever a backend
    does becomes a result.
    """
    options = InputOptions(
        as_pairs(inputs, not isinstance(inputs, list | tuple)),
        [(key, (span[0], span[1])) for key, span in as_pairs(ranges, True)],
        as_pairs(shapes, True),
        signature,
        samples,
        seed,
        rtol,
        atol,
    )
    specs = named_backends(backends)
    run = RunOptions(timeout, jobs, require_full_delegation)
    return check_targets(load_targets(model, options), specs, options, run, golden)


def named_backends(backends: str | Sequence[str] | None) -> tuple[str, ...]:
    """Checks the specs and drops repeats."""
    specs = tuple(dict.fromkeys([backends] if isinstance(backends, str) else backends or ()))
    for spec in specs:
        parse_spec(spec)
    return specs


def check_targets(
    targets: Sequence[Target],
    named: tuple[str, ...],
    options: InputOptions,
    run: RunOptions,
    golden: str | os.PathLike[str] | None = None,
    progress: Progress = lambda result: None,
) -> Report:
    if golden is not None and (len(targets) > 1 or options.inputs or options.ranges):
        raise UsageError("a golden holds the inputs of one model and signature: give it no others")
    if golden is not None and (options.rtol, options.atol) != (None, None):
        raise UsageError("a golden holds its tolerances: give --rtol and --atol to `record`")
    for target in targets if golden is None else ():
        check_memory(target.model)
    specs = named or (*USUAL_BACKENDS, *OPTIONAL_BACKENDS)
    results: list[Result] = []
    with worker_pool(specs, run) as (pool, workers):
        for target in targets:
            with Reference(target, options, run.timeout, golden) as reference:

                def one(spec: str, target: Target = target, reference: Reference = reference) -> Result:
                    result = check_target(workers[spec], target, spec, reference, run)
                    progress(result)
                    return result

                pending = [pool.submit(one, spec) for spec in workers]
                with contextlib.suppress(NoReference):
                    reference.oracle()  # while the backends compile
                for result in (future.result() for future in pending):
                    if not named and result.backend in OPTIONAL_BACKENDS and result.status == "unavailable":
                        workers.pop(result.backend).close()
                    elif named or not (result.backend == "cpu" and result.reason == _OWN_REFERENCE):
                        results.append(result)
    return Report(results, named)


@contextlib.contextmanager
def worker_pool(
    keys: Sequence[Any], run: RunOptions
) -> Iterator[tuple[ThreadPoolExecutor, dict[Any, Worker]]]:
    """Threads, and a worker per key. Leaving it, by Ctrl-C too, ends the workers and so frees the threads."""
    pool = ThreadPoolExecutor(min(run.threads, len(keys)) or 1)
    with contextlib.ExitStack() as stack:
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        yield pool, {key: stack.enter_context(Worker(run.timeout)) for key in keys}


class Reference:
    """A target's oracle, made on first use, and the worker that runs `cpu` for it if need be."""

    def __init__(
        self,
        target: Target,
        options: InputOptions,
        timeout: float = DEFAULT_TIMEOUT,
        golden: str | os.PathLike[str] | None = None,
    ) -> None:
        self._target, self._options = target, options
        self._stack = contextlib.ExitStack()
        self._making, self._running = threading.Lock(), threading.Lock()
        self._oracle: Oracle | None = None
        self._failure: str | None = None
        self._cpu_open = False
        if golden is not None:
            self._oracle = self._stack.enter_context(load_golden(golden, target.model))
        self._cpu = self._stack.enter_context(Worker(timeout))

    def oracle(self) -> Oracle:
        target, options = self._target, self._options
        with self._making:
            if self._oracle is None:
                for value in (*target.model.inputs, *target.model.outputs):
                    if value.dtype not in NUMERIC_TYPES:
                        raise NoReference(f"{value.name!r} is a {value.dtype} tensor")
                oracle = make_oracle(
                    target.model,
                    samples=options.samples,
                    seed=options.seed,
                    given=target.given,
                    ranges=target.ranges,
                    rtol=options.rtol,
                    atol=options.atol,
                    run_cpu=self.run_cpu,
                )
                self._oracle = self._stack.enter_context(oracle)
            return self._oracle

    def run_cpu(self, inputs: list[Array]) -> list[Array]:
        with self._running:
            if self._failure is None:
                try:
                    if not self._cpu_open:
                        self._cpu.open(self._target.model, "cpu")
                        self._cpu_open = True
                    return self._cpu.run(inputs)
                except Stopped as stop:
                    self._failure = f"cpu, the reference, can't run the model: {stop.reason}"
            raise NoReference(self._failure)

    def __enter__(self) -> Reference:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()


def check_target(worker: Worker, target: Target, spec: str, reference: Reference, run: RunOptions) -> Result:
    reused = worker.models_opened > 0
    result = check_backend(worker, target.model, spec, reference.oracle)
    if reused and result.status == "crash":  # an earlier model may have corrupted the process
        crash, result = result, check_backend(worker, target.model, spec, reference.oracle)
        if result.status != "crash":
            remark = f"{crash.reason}, after other models that may be to blame, but not in a fresh worker"
            if result.status in FAILURES:
                result.notes.append(remark)
            else:
                result.status, result.reason, result.stderr = "flaky", remark, crash.stderr
    result.signature = target.signature
    result.notes = [*target.notes, *result.notes]
    if run.require_full_delegation and result.status == "pass" and result.delegated_ops < result.total_ops:
        result.status = "fail"
        result.reason = f"full delegation is required, but {_left_on_cpu(result)}"
    return result


_OWN_REFERENCE = "cpu is this model's reference, so comparing it proves nothing"


def check_backend(worker: Worker, model: Model, spec: str, oracle: Oracle | Callable[[], Oracle]) -> Result:
    """Runs every sample and then the first again. Nothing that the backend does makes this raise."""
    started = time.monotonic()
    result = Result(model.name, spec, "error", total_ops=model.total_ops)
    try:
        info = worker.open(model, spec)
        result.device, result.precision, result.notes = info.device, info.precision, list(info.notes)
        result.delegated_ops, result.total_ops = info.delegated_ops, info.total_ops
        try:
            _judge(worker, oracle() if callable(oracle) else oracle, info.precision, result)
        except NoReference as error:
            result.status, result.reason = "inconclusive", str(error)
        result.stderr = worker.stderr
        worker.release()
    except Stopped as stop:
        if not (result.status in FAILURES and result.reason):  # wrong numbers say more than a failed close
            result.status, result.reason = stop.status, _explain(stop)
        result.stderr = stop.stderr
    result.seconds = round(time.monotonic() - started, 3)
    return result


def _judge(worker: Worker, oracle: Oracle, precision: str, result: Result) -> None:
    judge = Judge(oracle, precision)
    for sample in (*range(len(oracle)), 0):
        judge.add(sample, worker.run(oracle.inputs(sample)))
    verdict = judge.verdict()
    result.status, result.reason, result.outputs = verdict.status, verdict.reason, verdict.outputs
    result.method = oracle.method
    result.notes += oracle.notes
    if result.status == "pass" and oracle.reference == "cpu" == parse_spec(result.backend).name:
        result.status, result.reason = "inconclusive", _OWN_REFERENCE
    elif result.delegated_ops < result.total_ops:
        result.notes.append(_left_on_cpu(result))


def _left_on_cpu(result: Result) -> str:
    return f"{result.total_ops - result.delegated_ops} of {result.total_ops} ops ran on the CPU"


def _explain(stop: Stopped) -> str:
    """Some libraries give their reason for a refusal only on stderr."""
    if stop.status != "unsupported" or "failed with kLiteRt" not in stop.reason:
        return stop.reason
    errors = (line.removeprefix("ERROR: ") for line in stop.stderr.splitlines() if line.startswith("ERROR: "))
    return f"{stop.reason} ({first})" if (first := next(errors, "")) else stop.reason
