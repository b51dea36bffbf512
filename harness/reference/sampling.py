"""The noisy runs of a simulation. Each op's error is added at random, and their spread gives bounds."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from ...lowlevel.model.graph import Array
from .cell import Cell
from .formats import FORMATS, to_nearest
from .noise import Noise
from .noisy_runs import NoisyRuns, Runs, narrowed
from .numbers import fits_single, has_steps_by_channel, is_exact, is_finite, step_of
from .plan import Needs
from .rounding import SIGMAS, longest_sum, step_slack
from .rule import Interval, Traced
from .spread import deviation
from .storing import finish
from .tiles import in_tiles, pair_in_tiles
from .trace import Trace

# (elements that one run computes, runs): a small graph can afford a better estimate.
_RUNS = ((100_000, 12), (1_000_000, 8), (math.inf, 4))
# Beyond this many elements, two runs do at fp32, whose margin covers so rough an estimate.
_VAST = 5_000_000
# A spread from a few runs is an estimate, and errors have long tails. fp32 can afford a wide margin.
_SPREADS = {"fp32": 24.0, "mixed": 10.0, "fp16": 8.0}
_QUANTIZED_SPREADS = 8.0
# Where 8-bit activations move this share of a row's attention, a trained model no longer follows its noise in
# proportion, and a few runs seldom see the tokens that go their own way. The margin is then up to this wide.
_TIPPED_SHARE, _TIPPED_MARGIN = 0.1, 5.0
_DITHER = 0.1  # in steps: makes a quantized result that is near a half round either way
# A jump that may go either way is allowed this many times its first-order effect on what comes after.
_JUMP_MARGIN = 3.0
# What the larger of a variance and its estimate from a few runs comes to, on average.
_ESTIMATED = 1.2
# Adding this many products in fp16 errs with 60 times the variance that rounding their data once gives.
_TERMS_THAT_DROWN = 128
_NOTHING = np.zeros((), np.float32)
_LEAST_SINGLE_ERROR = 1e-20  # of an op's largest, so that float32 holds its noise


class Sampler:
    def __init__(self, trace: Trace, plan: Needs, precision: str) -> None:
        self.trace, self.values, self.plan, self.form = trace, trace.values, plan, FORMATS[precision]
        self.has_biased_run = self.form.is_half or self.form.toward_zero or plan.quantized
        self.spreads = (
            _QUANTIZED_SPREADS if plan.quantized or plan.narrowing else _SPREADS[to_nearest(precision)]
        )
        self.runs = next(runs for most, runs in _RUNS if plan.size <= most)
        if plan.size > _VAST and self.spreads == _SPREADS["fp32"]:
            self.runs = 2
        self.noise, self.runner = Noise(self.form), NoisyRuns(trace, self.runs)

    def sample(
        self,
        node: Traced,
        operands: list[Cell],
        raw: list[Array],
        errors: list[Array | None],
        carried: list[Interval],
        cells: list[Cell],
    ) -> list[Interval]:
        """Fills in the noisy runs of `cells`. Returns the bounds that they give, if the op is a source."""
        is_source, outputs = node in self.plan.sources, node.op.outputs
        swings = self._swings(node, operands, raw, carried) if node.fact(_may_swing) else [None] * len(raw)
        # A jump without a known height is all in its swing.
        steady = node.rule.jumps and node.rule.stair is None
        dtype = np.float32 if self._is_coarse(node, errors[0]) else self.noise.dtype
        if steady or not any(cell.noisy for cell in operands):
            runs: list[Runs] = [[part] for part in raw]
        else:
            runs = self.runner.results(node, operands, raw, dtype)
        biased = None
        if not steady and any(cell.biased is not None for cell in operands):
            biased = node.compute(
                [narrowed(c.truth if c.biased is None else c.biased, dtype) for c in operands]
            )
        bounds = []
        for position, (index, cell) in enumerate(zip(outputs, cells, strict=True)):
            if is_exact(self.values[index]):
                continue
            truth, error, swing = raw[position], errors[position], swings[position]
            far = self._biased(node, truth, None if biased is None else biased[position], error, swing)
            observed = self._add_noise(node, index, cell, truth, runs[position], error, swing, dtype)
            if far is not None and index in self.plan.sampled:
                cell.biased = finish(node, index, far, rounded=False)
            if is_source:
                bounds.append(self._bounds(node, operands, truth, observed, error, far, cell.tipped))
            if node.rule.tips and self.plan.narrowing and not cell.tipped:
                moved = (np.abs(run - cell.truth).sum(axis=-1).max(initial=0) / 2 for run in cell.noisy)
                cell.tipped = any(share > _TIPPED_SHARE for share in moved)
        return bounds

    def truncation_factor(self, node: Traced) -> float:
        """On the op's error, where additions round toward zero. What they scatter needs no wide margin."""
        return math.hypot(
            1, self.noise.truncation_scatter(self._truncated_terms(node)) * SIGMAS / self.spreads
        )

    def _truncated_terms(self, node: Traced) -> float:
        """How many additions round toward zero on the way to one result."""
        sums = node.rule.sums if self.form.toward_zero else None
        return min(sums.terms(node), longest_sum(self.form)) if sums else 0

    def _is_coarse(self, node: Traced, error: Array | None) -> bool:
        """Whether the op's noisy runs lose nothing in float32."""
        if node in self.plan.narrowing and error is not None and not self.form.toward_zero:
            return bool(error.max(initial=0) > _LEAST_SINGLE_ERROR)
        return node in self.plan.drowned or node.fact(_has_wide_steps)

    def _swings(
        self, node: Traced, operands: list[Cell], raw: list[Array], carried: list[Interval]
    ) -> list[Array | None]:
        """How far each result moves, at most, if the jumps that are in doubt go the other way."""
        rule = node.rule
        whole = node.fact(_whole_operands)
        unsure = True in whole and any(
            is_whole and not cell.sure for is_whole, cell in zip(whole, operands, strict=True)
        )
        if rule.jumps:
            hulls = carried
        elif unsure or (rule.leeway and rule.leeway(node)):
            pairs = zip(whole, operands, strict=True)
            hulls = rule.bounds(
                node, [c.interval if is_whole else (c.truth, c.truth) for is_whole, c in pairs]
            )
        else:
            return [None] * len(raw)
        swings: list[Array | None] = []
        for index, part, (low, high) in zip(node.op.outputs, raw, hulls, strict=True):
            if is_exact(self.values[index]):
                swings.append(None)
                continue
            reach = self.form.largest if rule.stair is None else rule.stair
            swing = np.clip(
                np.nan_to_num(np.where(high - part > part - low, high, low) - part), -reach, reach
            )
            swings.append(swing if swing.any() else None)
        return swings

    def _biased(
        self, node: Traced, truth: Array, moved: Array | None, error: Array | None, swing: Array | None
    ) -> Array | None:
        drifts = node in self.plan.drifting
        if moved is None and swing is None and not self.has_biased_run and not drifts:
            return None
        far = truth if moved is None else moved
        if swing is not None:
            far = far + swing
        if error is None:
            return far
        if terms := self._truncated_terms(node):
            far = self.noise.truncated_sum(far, terms)
        if self.form.is_half or (self.form.toward_zero and not drifts):
            return in_tiles(self.noise.truncated, far)
        return in_tiles(self.noise.drifted, far, truth) if drifts else far

    def _add_noise(
        self,
        node: Traced,
        index: int,
        cell: Cell,
        truth: Array,
        runs: Runs,
        error: Array | None,
        swing: Array | None,
        dtype: DTypeLike,
    ) -> Array:
        """Adds the op's own noise to `runs`, of which one may stand for all. Returns their variance."""
        noise, value, is_source = self.noise, self.values[index], node in self.plan.sources
        is_read = index in self.plan.sampled
        sway = None if swing is None else np.abs(swing) * (_JUMP_MARGIN / self.spreads)
        if len(runs) == 1 and not is_read:  # what the noise would show is known
            own = sum(np.square(part) for part in (error, sway) if part is not None)
            inherited = 0.0 if runs[0] is truth else np.square(_apart(runs[0], truth))
            return np.asarray(inherited + _ESTIMATED * own)
        dither = step * _DITHER * min(node.fact(_slacks)[index], 1) if (step := step_of(value)) else 0
        is_quiet = error is None and sway is None and not dither
        if is_quiet and not is_source and len(runs) == 1:
            cell.noisy = [] if runs[0] is truth else [finish(node, index, runs[0])] * self.runs
            return _NOTHING
        count = self.runs if self.runner.is_small(index) else None
        squares = np.zeros(truth.shape, truth.dtype) if is_source else _NOTHING
        keys = _NOTHING if is_quiet else in_tiles(noise.keys, truth)
        amplitude = _NOTHING if error is None else in_tiles(lambda part: noise.amplitude(part, dtype), error)
        shared = truth, keys, amplitude, _NOTHING if sway is None else sway, squares
        factors: list[Array] = []

        def noisy(
            part: Array, truth: Array, keys: Array, amplitude: Array, swayed: Array, total: Array
        ) -> Array:
            if error is not None:
                part = noise.moved(part, keys, factors[0], amplitude)
            if sway is not None:
                part = part + np.copysign(swayed, keys * factors[error is not None])
            if is_source:
                distances = np.square(_apart(part, truth))
                total += distances.sum(axis=0) if count else distances
            if dither and is_read:
                part = noise.moved(part, keys, factors[-1], noise.amplitude(dither, dtype))
            return finish(node, index, part)

        draws = (error is not None) + (sway is not None) + bool(dither)
        is_whole = count or has_steps_by_channel(value) or (is_quiet and not is_source)
        for part in self._each(runs, count):
            factors[:] = [noise.factors(count, truth.ndim) for _ in range(draws)]
            cell.noisy.append(noisy(part, *shared) if is_whole else in_tiles(noisy, part, *shared))
        if count:
            cell.stack = stack = cell.noisy[0]
            cell.noisy = [*stack] if truth.ndim else [stack[run, ...] for run in range(count)]
        return np.divide(squares, self.runs, out=squares) if is_source else squares

    def _each(self, runs: Runs, count: int | None) -> Iterator[Array]:
        """One after another, which frees them, or with a `count` as one array."""
        if count:
            yield np.broadcast_to(runs[0], (count, *runs[0].shape)) if len(runs) == 1 else np.asarray(runs)
        elif isinstance(runs, list) and len(runs) > 1:
            yield from (runs.pop(0) for _ in range(self.runs))
        else:
            yield from (runs[run % len(runs)] for run in range(self.runs))

    def _bounds(
        self,
        node: Traced,
        operands: list[Cell],
        truth: Array,
        observed: Array,
        error: Array | None,
        far: Array | None,
        tipped: bool,
    ) -> Interval:
        floor = self._inherited_variance(node, operands)
        if error is not None:
            floor = in_tiles(lambda own, inherited: np.square(own) + inherited, error, floor)
        spread = deviation(observed, floor, any(c.gated for c in operands), node.rule.sums is not None)
        margin, is_biased = self.spreads, far is not None and far is not truth
        if tipped and spread.ndim:
            margin *= _second_order(margin * spread, truth)
        if not (is_biased or spread.ndim or spread):
            return truth, truth

        def around(truth: Array, spread: Array, far: Array) -> Interval:
            width = margin * spread + 2 * np.abs(_apart(far, truth)) if is_biased else margin * spread
            return truth - width, truth + width

        return pair_in_tiles(around, truth, spread, truth if far is None else far)

    def _inherited_variance(self, node: Traced, operands: list[Cell]) -> Array:
        """What the operands' errors would give if they were independent: too low, but steady."""
        if node.rule.sums is None:
            return _NOTHING
        is_long = self.form.sums_in_half and node.fact(node.rule.sums.terms) >= _TERMS_THAT_DROWN
        if is_long and node.rule.sums.axes and not any(cell.varies for cell in operands):
            return _NOTHING
        variances: list[Array | None] = []
        for position, (index, cell) in enumerate(zip(node.operands[:2], operands, strict=False)):
            copies = cell.noisy if cell.varies else cell.noisy[:1]
            if not copies or (position and index in self.trace.constants):
                variances.append(None)
                continue
            variances.append(variance := in_tiles(_mean_square, cell.truth, *copies))
            if len(copies) > 1 and (step := step_of(self.values[index])):
                # A kernel may miss by a step where no noisy run did, which shows in a sum of few terms.
                np.maximum(variance, (step / self.spreads) ** 2, out=variance)
        return node.rule.sums.variance(node, [cell.truth for cell in operands], variances)


def _second_order(width: Array, truth: Array) -> float:
    """The factor that adds a tolerance's square to it, as shares of the tensor. A fine one stays as it is."""
    known = np.isfinite(width + truth)
    share = float(np.linalg.norm(width[known]) / np.linalg.norm(truth[known]))
    return min(1 + share, _TIPPED_MARGIN) if share > 0 else 1


def _mean_square(truth: Array, *runs: Array) -> Array:
    return np.asarray(sum(np.square(run - truth) for run in runs) / len(runs))


def _has_wide_steps(node: Traced) -> bool:
    return fits_single(node.output) and all(fits_single(node.values[i]) for i in node.operands[:2])


def _slacks(node: Traced) -> dict[int, float]:
    return {index: step_slack(node, node.values[index]) for index in node.op.outputs}


def _whole_operands(node: Traced) -> list[bool]:
    return [is_exact(node.values[index]) for index in node.operands]


def _may_swing(node: Traced) -> bool:
    return node.rule.jumps or node.rule.leeway is not None or True in node.fact(_whole_operands)


def _apart(x: Array, truth: Array) -> Array:
    """Their difference, which is zero where both are the same infinity."""
    distance = np.asarray(x - truth)
    return distance if is_finite(distance) else np.where(x == truth, 0, distance)
