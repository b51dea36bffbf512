"""`check`: runs models on backends and judges what comes back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ...lowlevel.errors import UsageError
from ...lowlevel.model.format.bundles import SEPARATOR
from ..backends import RARE, USUAL, Backend
from ..conversion.outputs import expected_result, load_expected
from ..device.agent import Agent
from ..inputs.subjects import Subject
from ..jobs.runner import Batch, Job, JobRunner
from ..oracle.cpu import CpuReference
from ..oracle.expectations import Expectations
from ..oracle.golden import load_golden
from ..oracle.memory import check_memory
from ..oracle.oracle import Oracle
from ..parity.check import check_subject
from ..parity.decision import held_to_full_delegation, is_own_reference
from ..parity.explain import explain
from ..reduce.bounded import with_culprit
from ..result import EXPECTED, Report, Result
from ..status import Pieces, Status


def check_subjects(
    runner: JobRunner, subjects: Sequence[Subject], is_listed: Callable[[str, str | None], bool] | None = None
) -> Report:
    """`is_listed` tells whether a baseline has a rare backend, whose absence is then news."""
    options, golden = runner.options, _golden(runner, subjects)
    if options.expected and (len(subjects) > 1 or golden):
        raise UsageError("--expected holds the outputs of one model and signature, for the files of --input")
    expected = load_expected(subjects[0], options.expected) if options.expected else None
    backends = list(options.backends_or(USUAL, RARE))
    runner.keep_journal(backends, "check", [(s.model.name, s) for s in subjects], expected)

    def work(agent: Agent, backend: Backend, expectations: Expectations) -> Iterator[Result]:
        if golden is None:
            check_memory(expectations.subject.model)
        checked = check_subject(agent, backend, expectations, Pieces(options.pieces))
        result = explain(agent, checked)
        if options.pieces != Pieces.NEVER:
            # A golden may be there because the reference doesn't fit in memory.
            result = with_culprit(agent, checked, result, may_cut=golden is None)
        if options.require_full_delegation:
            result = held_to_full_delegation(result)
        is_absent = backend in RARE and result.status == Status.UNAVAILABLE
        if options.backends:
            yield result
        elif is_absent and not (is_listed and is_listed(backend, options.device.target)):
            backends.remove(backend)
        elif not is_own_reference(checked.trial):
            yield result

    def batch(number: int, subject: Subject) -> Batch[Result]:
        expectations = runner.expectations(subject, golden)
        expectations.foresee(backends)
        batch = runner.batch(str(number), expectations, backends, work)
        if expected is not None:
            name, signature = subject.model.name, subject.signature
            batch.jobs.append(
                Job(name, (EXPECTED,), lambda: [expected_result(expectations, expected)], signature)
            )
        return batch

    return runner.report(runner.run(batch(number, subject) for number, subject in enumerate(subjects)))


def _has_companions(subject: Subject, subjects: Sequence[Subject]) -> bool:
    """Whether others come from its bundle. If it is too large, they are checked and it gets an error."""
    bundle, separator, _ = subject.model.name.partition(SEPARATOR)
    return bool(separator) and any(
        other is not subject and other.model.name.startswith(bundle + separator) for other in subjects
    )


def _golden(runner: JobRunner, subjects: Sequence[Subject]) -> Oracle | None:
    """Without one, the reference must fit in memory."""
    options = runner.options
    if options.golden is None:
        for subject in subjects:
            if not _has_companions(subject, subjects):
                check_memory(subject.model)
        return None
    if len(subjects) > 1 or options.inputs or options.ranges:
        raise UsageError("a golden holds the inputs of one model and signature: give it no others")
    if (options.rtol, options.atol) != (None, None):
        raise UsageError("a golden holds its tolerances: give --rtol and --atol to `record`")
    with runner.host_agent() as host:
        return load_golden(options.golden, subjects[0].model, CpuReference(host))
