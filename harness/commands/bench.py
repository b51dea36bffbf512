"""`bench`: starts, times and judges a model on several backends, each in an agent of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from ...lowlevel.errors import UsageError
from ..backends import USUAL, Backend
from ..inputs.subjects import Subject
from ..jobs.runner import Batch, Job, JobRunner
from ..oracle.expectations import Expectations
from ..oracle.oracle import NoReference
from ..parity.check import judge_trial
from ..parity.precompiled import naming_precompiled
from ..parity.trial import Trial
from ..result import Report, Result
from ..status import Pieces
from ..timing import BenchOptions, Contender

_ROUNDS = 10


def bench_subjects(runner: JobRunner, subjects: Sequence[Subject], options: BenchOptions) -> Report:
    backends = runner.options.backends_or(USUAL)
    if options.profile and all(backend.name != "cl" for backend in backends):
        raise UsageError("--profile times the kernels of the cl backend: add -b cl")

    def batches() -> Iterator[Batch[Result]]:
        for number, subject in enumerate(subjects):
            expectations = runner.expectations(subject)
            work = partial(_bench, runner, expectations, backends, options)
            yield Batch(
                str(number), [Job(subject.model.name, backends, work, subject.signature)], expectations.close
            )

    return runner.report(runner.run(batches()))


def _bench(
    runner: JobRunner, expectations: Expectations, backends: Sequence[Backend], options: BenchOptions
) -> Iterator[Result]:
    subject = expectations.subject
    try:
        inputs = expectations.oracle().inputs(0)
    except NoReference as error:
        for backend in backends:
            with runner.agent_for(backend) as agent:
                result = judge_trial(
                    agent, subject, Trial(subject.model, backend, no_reference=error), Pieces.NEVER
                )
            yield naming_precompiled(result, subject.model)
        return
    with ExitStack() as stack:
        contenders = [Contender(stack.enter_context(runner.new_agent()), spec, options) for spec in backends]
        for contender in contenders:
            contender.start(stack, subject.precompiled or subject.model, inputs)
        # Short turns in a rotating order, so that heat, clocks and neighbours treat all alike.
        rounds = min(_ROUNDS, options.runs)
        for number in range(rounds):
            share = (number + 1) * options.runs // rounds - number * options.runs // rounds
            first = number % len(contenders)
            for contender in (*contenders[first:], *contenders[:first]):
                contender.take_turn(share, options.seconds / rounds)
        for contender in contenders:
            yield contender.finish(expectations)
