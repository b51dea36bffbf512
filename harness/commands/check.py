"""`check`: runs models on backends and judges what comes back."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...lowlevel.errors import UsageError
from ..conversion.outputs import EXPECTED, expected_results, load_expected
from ..device.agent import DEFAULT_TIMEOUT
from ..device.remote import Remote, remotes
from ..inputs.datasets import Pairs
from ..inputs.models import ModelSource
from ..inputs.subjects import InputOptions, Subject, as_numbers, as_pairs
from ..jobs.fleet import Fleet
from ..jobs.runner import Batch, Job, JobRunner
from ..options import (
    OPTIONAL_BACKENDS,
    USUAL_BACKENDS,
    RunOptions,
    named_backends,
    require_switch,
    require_type,
)
from ..oracle.computed import check_memory
from ..oracle.cpu import CpuReference
from ..oracle.expectations import Expectations
from ..oracle.golden import load_golden
from ..parity.check import subject_result, try_subject
from ..parity.coverage import Pieces, examine
from ..parity.crashes import with_cpu_crash
from ..parity.decision import is_own_reference
from ..parity.explain import explain
from ..parity.full_delegation import hold_to_full_delegation
from ..parity.precompiled import examine_whole, load_with_reference, name_precompiled
from ..result import Report, Result
from ..status import Status


@dataclass(frozen=True)
class CheckOptions:
    golden: str | os.PathLike[str] | None = None
    expected: Pairs = ()  # the source framework's outputs
    pieces: str = Pieces.AUTO
    strict: bool = False

    def __post_init__(self) -> None:
        require_switch("strict", self.strict)
        if self.pieces not in list(Pieces):
            raise UsageError(f"pieces must be one of {', '.join(Pieces)}, not {self.pieces!r:.40}")
        require_type("golden", self.golden, str | os.PathLike | None, "a path")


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
    resume: bool = False,
    on: str | Sequence[str | Remote] | None = None,
    agent: str = "auto",
    expected: Any = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    pieces: str = "auto",
    strict: bool = False,
    reference: ModelSource | None = None,
    steps: int | None = None,
) -> Report:
    """Checks one or more models (paths, folders, bytes) on `backends`, or on all that are available.

    `inputs` is an array, a file or a folder, a list of them, or a mapping from input names, and `expected`
    is the same for outputs. `ranges` is (low, high) and `shapes` a shape, or each a mapping. Bad arguments
    and files raise `UsageError`; whatever a backend does becomes a result. So does a problem that shows late
    in one of several models.
    """
    options = InputOptions(
        as_pairs(inputs, not isinstance(inputs, list | tuple)),
        as_pairs(ranges, True),
        as_pairs(shapes, True),
        signature,
        samples,
        seed,
        rtol,
        atol,
        mean=as_numbers(mean),
        std=as_numbers(std),
        steps=steps,
    )
    named = named_backends(backends)
    settings = CheckOptions(
        golden,
        pieces=pieces,
        strict=strict,
        expected=as_pairs(expected, not isinstance(expected, list | tuple)),
    )
    run = RunOptions(timeout, jobs, require_full_delegation, resume, remotes=remotes(on, agent, {}))
    with Fleet(run) as fleet:
        subjects = load_with_reference(model, reference, options)
        report = fleet.run(lambda runner: check_subjects(runner, subjects, named, options, settings), named)
    if fleet.errors and len(subjects) == 1:
        raise fleet.errors[0]
    return report


def check_subjects(
    runner: JobRunner,
    subjects: Sequence[Subject],
    named: tuple[str, ...],
    options: InputOptions,
    settings: CheckOptions,
    is_expected: Callable[[str, str | None], bool] = lambda spec, on: False,
    journaled: bool = True,
) -> Report:
    """`is_expected` tells whether the absence of an optional backend is news, as a baseline does."""
    golden = None
    if settings.golden is None:
        for subject in subjects:
            check_memory(subject.model)
    elif len(subjects) > 1 or options.inputs or options.ranges:
        raise UsageError("a golden holds the inputs of one model and signature: give it no others")
    elif (options.rtol, options.atol) != (None, None):
        raise UsageError("a golden holds its tolerances: give --rtol and --atol to `record`")
    else:
        with runner.host_agent() as host:
            golden = load_golden(settings.golden, subjects[0].model, CpuReference(host))
    specs = list(named or runner.options.beside(USUAL_BACKENDS, OPTIONAL_BACKENDS))
    if settings.expected and (len(subjects) > 1 or golden):
        raise UsageError("--expected holds the outputs of one model and signature, for the files of --input")
    expected = load_expected(subjects[0], settings.expected) if settings.expected else None
    if journaled:
        runner.keep_journal(
            specs, "check", [(s.model.name, s) for s in subjects], options, settings, expected
        )

    def work(expectations: Expectations, spec: str) -> Iterator[Result]:
        with runner.agent_for(spec) as agent:
            trial = try_subject(agent, spec, expectations)
            if (compiled := expectations.subject.precompiled) is not None:
                result = subject_result(
                    expectations.subject, trial, examination=examine_whole(trial, compiled)
                )
            else:
                trial = with_cpu_crash(agent, trial)
                examination = examine(agent, trial, Pieces(settings.pieces))
                result = subject_result(expectations.subject, trial, examination=examination)
                explain(result, trial, agent)
                name_precompiled(result, trial.model)
        if runner.options.require_full_delegation:
            hold_to_full_delegation(result)
        if named:
            yield result
        elif (
            spec in OPTIONAL_BACKENDS
            and result.status == Status.UNAVAILABLE
            and not is_expected(spec, runner.options.device.target)
        ):
            specs.remove(spec)
        elif not is_own_reference(trial):
            yield result

    def batches() -> Iterator[Batch]:
        for number, subject in enumerate(subjects):
            expectations = Expectations(subject, options, runner.host_agent(), golden)
            expectations.tell = runner.tell
            expectations.foresee(specs)
            name, signature = subject.model.name, subject.signature
            jobs = [Job(name, (spec,), partial(work, expectations, spec), signature) for spec in specs]
            if expected is not None:
                jobs.append(
                    Job(name, (EXPECTED,), partial(expected_results, expectations, expected), signature)
                )
            yield Batch(str(number), jobs, expectations.close)

    report = runner.report(runner.run(batches()), named)
    report.strict = settings.strict
    return report
