"""Shows that a rewritten model gives its source's results, by the source's own tolerances at fp32."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ..device.agent import Agent
from ..oracle.cpu import RunOnCpu
from ..oracle.oracle import NoReference, Oracle
from ..parity.trial import try_model
from ..reference.evaluator import Evaluator, Steps
from ..reference.fixed import fixed_allowance
from ..reference.numbers import is_exact, step_of, to_real, to_stored
from ..status import WRONG_NUMBERS, Source
from ..verdict.judge import Judge, Verdict

_LOUD = 30.0


@dataclass(frozen=True)
class Proof:
    """`problem` is empty if the models are equal. In `skipped` elements the source has no number."""

    problem: str = ""
    sample: int = 0
    skipped: int = 0
    in_float64: bool = False


def in_float64(model: Model, source: Oracle, cpu: RunOnCpu) -> Proof:
    if source.reference == Source.CPU:  # the reference can't run the model, so TFLite's kernels alone decide
        return Proof()
    judge, evaluator = Judge(source, "fp32", figures=False), Evaluator(model, cpu)
    try:
        for first in range(0, len(source), source.steps):
            samples = range(first, min(first + source.steps, len(source)))
            steps = [source.inputs(sample) for sample in samples]
            results = evaluator.run_steps(steps) if model.carries_state else map(evaluator.run, steps)
            for sample, outputs in zip(samples, results, strict=True):
                judge.add(sample, [to_stored(*pair) for pair in zip(model.outputs, outputs, strict=True)])
    except UnsupportedError as error:
        return Proof(f"the reference can't run the rewritten model, for want of {error}")
    return replace(_proof(judge.verdict(), "in float64"), in_float64=True)


def on_tflite(model: Model, source: Oracle, agent: Agent) -> Proof:
    """A rule and the reference may share a decomposition, which TFLite's own kernels don't."""
    trial = try_model(agent, model, "cpu", lambda: source)
    if trial.stop is not None or trial.verdict is None:
        return Proof(
            f"TFLite's own kernels can't run the rewritten model: {trial.stop or trial.no_reference}"
        )
    return _proof(trial.verdict, "on TFLite's own kernels")


def _proof(verdict: Verdict, where: str) -> Proof:
    skipped = sum(output.unjudged for output in verdict.outputs)
    if verdict.status in WRONG_NUMBERS:
        sample = next(output.sample for output in verdict.outputs if output.status in WRONG_NUMBERS)
        return Proof(f"{where}, {verdict.reason}", sample or 0, skipped)
    if verdict.ruins:
        return Proof(f"{where}, {verdict.ruins[0].overflow}", verdict.ruins[0].sample, skipped)
    return Proof(skipped=skipped)


def first_difference(
    source: Model, model: Model, pairs: Sequence[tuple[int, int]], steps: Steps, cpu: RunOnCpu
) -> int | None:
    """`pairs` are tensors of the source and of the model that should be equal. Gives the first that isn't."""
    before, after = (
        Evaluator(each, cpu).run_steps(steps, [pair[side] for pair in pairs])[-1]
        for side, each in enumerate((source, model))
    )
    for (_, index), a, b in zip(pairs, before, after, strict=True):
        if _differ(a, b, step_of(model.graph.values[index]), is_exact(model.graph.values[index])):
            return index
    return None


def stress(source: Model, model: Model, inputs: Sequence[Array], cpu: RunOnCpu) -> dict[str, int]:
    """For each kind of awkward input, in how many elements the two models differ.

    Either way of running them may see a difference that isn't the rewrite's: float64 keeps a logit that
    a huge mask absorbs in fp32, and TFLite's kernels round a quantized op. So the lesser count is given.
    """

    def differing(before: Sequence[Array], after: Sequence[Array]) -> int:
        pairs = zip(source.outputs, before, after, strict=True)
        return sum(_differ(a, b, step_of(value), is_exact(value)) for value, a, b in pairs)

    def on_cpu(each: Model, arrays: Sequence[Array]) -> list[Array]:
        return list(map(to_real, each.outputs, cpu(each, arrays)))

    before, after, found = Evaluator(source, cpu), Evaluator(model, cpu), dict[str, int]()
    for kind, awkward in _awkward(inputs):
        try:
            found[kind] = differing(before.run(awkward), after.run(awkward))
            if found[kind]:
                found[kind] = min(found[kind], differing(on_cpu(source, awkward), on_cpu(model, awkward)))
        except (UnsupportedError, NoReference):
            continue
    return found


def _awkward(inputs: Sequence[Array]) -> Iterator[tuple[str, list[Array]]]:
    def changed(kinds: str, change: Callable[[Array], Array]) -> list[Array]:
        return [np.asarray(change(x), x.dtype) if x.dtype.kind in kinds and x.size else x for x in inputs]

    if any(x.dtype.kind == "f" for x in inputs):
        yield "loud", changed("f", lambda x: x * _LOUD)
        yield "tied", changed("f", np.round)
        yield "infinite", changed("f", lambda x: np.where(x == x.min(), -np.inf, x))
    if any(x.dtype.kind in "iub" for x in inputs):
        yield "least integers", changed("iub", lambda x: np.full_like(x, x.min()))
        yield "greatest integers", changed("iub", lambda x: np.full_like(x, x.max()))


def _differ(a: Array, b: Array, step: float, exact: bool) -> int:
    """Where the source has a number."""
    if a.shape != b.shape:
        return a.size
    if exact:
        return int(np.count_nonzero(a != b))
    with np.errstate(invalid="ignore"):
        close = (a == b) | (np.abs(a - b) <= fixed_allowance(a, "fp32") + 3 * step)
    return int(np.count_nonzero(~close & ~np.isnan(a)))
