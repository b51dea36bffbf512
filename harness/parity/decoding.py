"""Runs a language model as an app does: a prompt, and then token after token through the backend's own cache.

The backend picks each next token, and the reference follows that text with a cache of its own.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model.graph import Array
from ...lowlevel.runners import RunnerInfo
from ..device.agent import Agent, Stopped
from ..inputs.decoders import Phase
from ..oracle.decoding import DecoderRun, DecodingReference
from ..reference.numbers import to_real
from ..result import Decoding, Result
from ..status import FAILURES, PRECISIONS, WRONG_NUMBERS, Blame, Status
from ..verdict.cache_updates import Unwritten, stray_writes
from ..verdict.judge import Verdict
from ..verdict.rounding import DeviceJudge
from .float_kernels import keeps_floats, probe_kernels


def with_decoding(
    result: Result, agent: Agent, reference: DecodingReference, steps: int | None, blame: Blame
) -> Result:
    """`result` is that of the decode signature alone. A failure in decoding gets `blame`."""
    session = _Session(agent, result.backend, reference)
    try:
        decoding, wrong = session.decode(reference.decoder.steps(steps))
        agent.release()
    except Stopped as stop:
        if stop.status not in FAILURES:
            return result.noting(f"no prompt was decoded: {stop.reason}")
        status, reason = stop.status, f"in decoding a prompt, {stop.reason}"
        result = replace(result, stderr=stop.stderr or result.stderr)
    except UnsupportedError as error:
        return result.noting(f"no prompt was decoded, since the float64 reference lacks {error}")
    else:
        result = replace(result.noting(*session.notes, _summary(decoding)), decoding=decoding)
        if wrong is None:
            return result
        step = decoding.first_wrong_step
        where = f"at step {step}" if step else f"in the prompt, which {decoding.prefill} took"
        status, reason = (
            Status.FAIL,
            f"through its own cache, it leaves the reference {where}: {wrong}",
        )
    if result.status in FAILURES:
        return result.noting(reason)
    return replace(result, status=status, reason=reason, blame=blame)


def _summary(found: Decoding) -> str:
    agreeing = round(found.top_token_agreement * found.steps)
    words = f"after a prompt of {found.prompt_tokens}, {agreeing} of {found.steps} decoded tokens"
    first = (
        ""
        if found.first_other_token is None
        else f"; the first other one is at step {found.first_other_token}"
    )
    return f"{words} were the reference's top token{first}"


class _Session:
    """Step 0 is the prompt."""

    def __init__(self, agent: Agent, spec: str, reference: DecodingReference) -> None:
        self._agent, self._spec, self._reference = agent, spec, reference
        self._decoder = reference.decoder
        self._infos: list[RunnerInfo] = []
        self._in_floats = True
        self._prompted: list[DecoderRun] = []  # the prefill call, unless the backend refused it
        self._steps: list[DecoderRun] = []
        self._prompt_logits: list[Array] = []
        self._prompt_cache = self._decoder.decode.empty_cache()
        self._misplaced: dict[int, str] = {}  # by step
        self._unwritten: list[tuple[int, object, Unwritten]] = []  # with the step and the cache's name
        self.notes: list[str] = []

    def decode(self, steps: int) -> tuple[Decoding, str | None]:
        """Also says what is wrong in the first wrong step."""
        decoder, phase = self._decoder, self._decoder.decode
        prompt = decoder.prompt(steps, self._reference.seed)
        start = self._take_prompt(prompt[:, :-1])
        self._open(phase)
        tokens, cache, logits = prompt[:, -1:], self._prompt_cache, []
        assert phase.logits is not None
        scores = phase.model.outputs[phase.logits]
        for position in range(start, start + steps):
            self._steps.append(DecoderRun(phase, position, tokens))
            own, cache = self._run(self._steps[-1], cache, len(self._steps))
            logits += own
            if phase.tokens is not None:
                tokens = _rows(to_real(scores, own[0]))[:, : decoder.vocabulary].argmax(-1)[:, None]
        verdict, expected = self._judge(steps, logits, cache)
        del cache
        agrees = [
            _tops_agree(truth, to_real(scores, own)) for truth, own in zip(expected, logits, strict=True)
        ]
        step, wrong = min(
            [*self._misplaced.items(), *self._first_wrong(steps, verdict)], default=(None, None)
        )
        if wrong is None and not all(seen.rejects_zeros for seen in verdict.evidence[: len(logits)]):
            self.notes.append("in decoding, rounding moves some logits so far that zeros would pass too")
        other = agrees.index(False) + 1 if False in agrees else None
        prefill = decoder.prefill.key if start else None
        return Decoding(prefill, start, steps, sum(agrees) / steps, other, step), wrong

    def _take_prompt(self, tokens: Array) -> int:
        """Returns how many tokens the cache then holds."""
        phase = self._decoder.prefill
        try:
            self._open(phase)
        except Stopped as stop:
            if stop.status != Status.UNSUPPORTED:
                raise
            self.notes.append(f"{phase.key} was refused, so decoding began with an empty cache")
            return 0
        self._prompted = [DecoderRun(phase, 0, tokens)]
        self._prompt_logits, self._prompt_cache = self._run(self._prompted[0], self._prompt_cache, 0)
        return int(tokens.shape[-1])

    def _open(self, phase: Phase) -> None:
        probe_kernels(self._agent, self._spec, phase.model)
        self._infos.append(self._agent.open(phase.model, self._spec))
        self._in_floats &= keeps_floats(self._agent, self._spec, phase.model, self._infos[-1])

    def _run(
        self, call: DecoderRun, cache: dict[object, Array], step: int | None = None
    ) -> tuple[list[Array], dict[object, Array]]:
        """The logits, if there are any, and the new cache. With a `step`, its writes' places are judged."""
        phase = call.phase
        inputs = phase.inputs(call.start, call.tokens, cache, self._reference.seed)
        outputs = self._agent.run(inputs)
        forms = [(value.shape, value.dtype) for value in phase.model.outputs]
        if [(array.shape, array.dtype.name) for array in outputs] != forms:
            raise Stopped(Status.FAIL, f"{phase.key} gave outputs of other shapes or types than it declares")
        if step is not None and not self._misplaced:
            self._judge_places(step, phase, inputs, outputs)
        # A copy, since a view would keep the whole reply alive.
        return [] if phase.logits is None else [outputs[phase.logits].copy()], phase.cache_in(outputs)

    def _judge_places(self, step: int, phase: Phase, inputs: list[Array], outputs: list[Array]) -> None:
        for name, (entry, out) in phase.caches.items():
            sources = self._reference.evaluators[phase.key].copied(inputs, entry, out)
            update = phase.model.outputs[out], inputs[entry], outputs[out], sources
            if words := stray_writes(*update, self._infos[-1].precision):
                self._misplaced.setdefault(step, words)
            elif unwritten := Unwritten.of(*update):
                self._unwritten.append((step, name, unwritten))

    def _judge(
        self, steps: int, logits: Sequence[Array], cache: dict[object, Array]
    ) -> tuple[Verdict, list[Array]]:
        """Of all logits up to this step, and of the cache after it. Also gives the reference's logits."""
        calls = [*self._prompted, *self._steps[:steps]]
        oracle = self._reference.oracle(calls)
        coarsest = max(self._infos, key=lambda info: PRECISIONS.index(info.precision))
        judge = DeviceJudge(oracle, coarsest, is_piece=True, in_floats=self._in_floats)
        judge.add(0, [*self._prompt_logits, *logits, *(cache[name] for name in calls[0].phase.caches)])
        bands = oracle.bands(0, judge.precision)[len(self._prompt_logits) :]
        expected = dict(zip(calls[0].phase.caches, (band.expected for band in bands[steps:]), strict=True))
        while self._unwritten:  # by the first call, which is for all steps
            step, name, unwritten = self._unwritten.pop()
            if words := unwritten.complaint(expected[name]):
                self._misplaced.setdefault(step, words)
        return judge.verdict(), [band.expected for band in bands[:steps]]

    def _first_wrong(self, steps: int, last: Verdict) -> list[tuple[int, str]]:
        """Keeping each step's cache would take too much memory, so a search runs the steps again.

        It looks no further than the first misplaced write.
        """
        if last.status not in WRONG_NUMBERS:
            return []
        verdicts, end = {steps: last}, min(self._misplaced, default=steps)

        def is_wrong(step: int) -> bool:
            cache, logits = self._prompt_cache, []
            for call in self._steps[:step]:
                own, cache = self._run(call, cache)
                logits += own
            verdicts[step] = self._judge(step, logits, cache)[0]
            return verdicts[step].status in WRONG_NUMBERS

        first = 0 if self._prompted else 1
        if end in self._misplaced:
            end -= 1
            if end < first or not is_wrong(end):
                return []
        # Most faults show at once, and the first steps are the cheapest.
        for step in range(first, min(2, end)):
            if is_wrong(step):
                return [(step, verdicts[step].reason)]
        step = bisect_left(range(end), True, min(2, end), key=is_wrong)
        return [(step, verdicts[step].reason)]


def _rows(scores: Array) -> Array:
    return scores.reshape(-1, scores.shape[-1])


def _tops_agree(expected: Array, actual: Array) -> bool:
    """Of tokens with equal scores, any is the top one."""
    expected, actual = _rows(expected), _rows(actual)
    chosen = np.take_along_axis(expected, actual.argmax(-1)[:, None], -1)[:, 0]
    return bool(np.all(chosen == expected.max(-1)) and not np.isnan(actual).any())
