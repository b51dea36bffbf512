"""Reductions, normalizations and rankings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....lowlevel.model.graph import Array
from ....lowlevel.model.ops.reductions import chosen_axis, reduced_axes
from ..formats import FloatFormat
from ..intervals import rising
from ..numbers import lowest_or_highest, step_of
from ..rounding import EXP_RANGE, exact, log_error_near_one, longest_sum, storage_error, within
from ..rule import ErrorRule, Interval, ResultRule, Rule, Sums, Traced
from ..totals import accumulator_type, running_error, total_error

_EXP_IS_ZERO = -750  # below this, even in float64
_INT16_EXP_RANGE = 10
_NARROW_LOGITS = 2.0  # between the ends of their bounds
_PLACES_AT_ONCE = 256  # of a top k, each compared with every score that comes near


def _reduced(function: Callable[..., Any]) -> ResultRule:
    return lambda node, x: np.reshape(function(x, axis=reduced_axes(node)), node.output.shape)


def _mean(x: Array, axis: tuple[int, ...]) -> Array:
    total, count = x.sum(axis), math.prod(x.shape[each] for each in axis)
    return np.asarray((total - np.fmod(total, count)) // count if x.dtype.kind in "iu" else total / count)


def _extreme(function: Callable[..., Any], sign: int) -> Rule:
    def result(node: Traced, x: Array) -> Array:
        if x.size:
            return np.reshape(function(x, axis=reduced_axes(node)), node.output.shape)
        return np.full(node.output.shape, lowest_or_highest(node.output, -sign))

    return Rule(result, exact, rising, on_integers=True)


def _product_error(node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat) -> Array:
    steps = 0.0
    if step_of(node.output):  # the integer kernel rescales and rounds after every factor
        steps = step_of(node.output) * _count(node)
    return np.asarray(storage_error(result, form) * (1 + 2 * math.sqrt(_count(node))) + steps)


def _product_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    low, high = (end.astype(np.float64) for end in operands[0])
    middle, size = node.compute([(low + high) / 2])[0], node.compute([np.abs(low + high) / 2])[0]
    radius = node.compute([np.maximum(-low, high)])[0] - size
    return [(middle - radius, middle + radius)]


def _cumsum(node: Traced, x: Array) -> Array:
    axis = chosen_axis(node)
    rows = np.moveaxis(x, axis, -1)[..., :: -1 if node.option("reverse") else 1]
    if node.option("exclusive"):
        rows = np.concatenate([np.zeros_like(rows[..., :1]), rows[..., :-1]], axis=-1)
    totals = np.cumsum(rows, axis=-1, dtype=x.dtype)
    return np.moveaxis(totals[..., :: -1 if node.option("reverse") else 1], -1, axis)


def _length(node: Traced) -> int:
    return node.data.shape[chosen_axis(node)]


def _cumsum_error(node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat) -> Array:
    x = operands[0]
    energy, counts = _cumsum(node, np.square(x)), _cumsum(node, np.ones_like(x))
    wander = _cumsum(node, np.square(result)) + np.square(result)
    drift = _cumsum(node, x.astype(accumulator_type(form, _length(node)))) - result
    return running_error(result, energy, counts, wander, drift, form) + storage_error(result, form)


def _count(node: Traced) -> int:
    return math.prod(node.data.shape[axis] for axis in reduced_axes(node))


def _total_error(averaged: bool) -> ErrorRule:
    def error(node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat) -> Array:
        x, axes, count = operands[0], reduced_axes(node), _count(node)

        def rows() -> Array:
            return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*result.shape, count)

        divisor = count if averaged else 1
        energy = node.compute([np.square(x)])[0] * divisor
        spread = total_error(result * divisor, energy, count, rows, form)
        return np.asarray(spread / divisor + storage_error(result, form))

    return error


def sum_variance(node: Traced, operands: Sequence[Array], variances: Sequence[Array | None]) -> Array:
    return np.zeros(()) if variances[0] is None else node.compute([variances[0]])[0]


def mean_variance(node: Traced, operands: Sequence[Array], variances: Sequence[Array | None]) -> Array:
    assert node.rule.sums is not None
    return sum_variance(node, operands, variances) / max(node.rule.sums.terms(node), 1)


def _exponentials(x: Array) -> Array:
    """In place. Most of a long cache is masked, and underflowing is slow."""
    masked = x < _EXP_IS_ZERO
    np.exp(x, out=x, where=~masked)
    x[masked] = 0
    return x


def _softmax(node: Traced, x: Array) -> Array:
    powers = np.asarray(x * node.option("beta"))
    powers -= powers.max(axis=-1, keepdims=True, initial=-np.inf)
    powers /= _exponentials(powers).sum(axis=-1, keepdims=True)
    return powers


def _share_ulps(logits: Array, shares: Array, form: FloatFormat) -> Array:
    """The relative error of exp(logit) ÷ the sum of all such, in ulps."""
    # Not every kernel subtracts the largest logit first.
    below_top = logits.max(-1, keepdims=True, initial=-np.inf) - logits
    reach = np.minimum(np.maximum(np.abs(logits), below_top), EXP_RANGE)
    reach = reach + np.sum(reach * shares, axis=-1, keepdims=True)
    return np.asarray(6 + reach + math.sqrt(min(logits.shape[-1], longest_sum(form))) / 2)


@within
def _softmax_error(node: Traced, x: Sequence[Array], y: Array, form: FloatFormat) -> Array:
    logits = x[0] * node.option("beta")
    relative = form.ulp * _share_ulps(logits, y, form)
    if node.output.dtype == "int16":  # its table of exp ends, and every logit past the end counts as that
        far = logits < logits.max(axis=-1, keepdims=True, initial=-np.inf) - _INT16_EXP_RANGE
        relative = relative + far.sum(axis=-1, keepdims=True) * 2 * math.exp(-_INT16_EXP_RANGE)
    return np.asarray(y * relative)


def _log_share(own: Array, others: Array) -> Array:
    """log(exp(own) ÷ (exp(own) + the sum of exp over the row's other elements))"""
    # Summed from both ends: taking an element out of the total would cancel where it dominates.
    padded = np.pad(others, [(0, 0)] * (others.ndim - 1) + [(1, 1)], constant_values=-np.inf)
    before = np.logaddexp.accumulate(padded[..., :-2], axis=-1)
    after = np.logaddexp.accumulate(padded[..., :1:-1], axis=-1)[..., ::-1]
    return np.asarray(own - np.logaddexp(own, np.logaddexp(before, after)))


def _softmax_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    beta = node.option("beta")
    low, high = (end * beta for end in (operands[0] if beta >= 0 else operands[0][::-1]))
    masked = high - low.max(axis=-1, keepdims=True, initial=-np.inf) < _EXP_IS_ZERO
    if not (high - low).max(initial=0, where=~masked) < _NARROW_LOGITS:
        return [(np.exp(_log_share(low, high)), np.exp(_log_share(high, low)))]
    # What cancels in taking an element out of the total is nothing beside the other end that is put in.
    top = high.max(axis=-1, keepdims=True, initial=-np.inf)
    least, most = _exponentials(low - top), _exponentials(high - top)
    gap = most - least
    least /= most.sum(axis=-1, keepdims=True) - gap
    gap += (most - gap).sum(axis=-1, keepdims=True)
    return [(least, np.asarray(most / gap))]


def _log_softmax(node: Traced, x: Array) -> Array:
    return np.asarray(x - np.logaddexp.reduce(x, axis=-1, keepdims=True))


@within
def _log_softmax_error(node: Traced, x: Sequence[Array], y: Array, form: FloatFormat) -> Array:
    """The logarithm turns the relative error of a share into an absolute one."""
    return np.asarray(form.ulp * (_share_ulps(x[0], np.exp(-y), form) + 3 * y) + log_error_near_one(form))


def _log_softmax_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    low, high = operands[0]
    return [(_log_share(low, high), _log_share(high, low))]


def _arg(sign: int) -> Rule:
    """The index of the largest element, or with a negative `sign` the smallest."""

    def result(node: Traced, x: Array) -> Array:
        return np.asarray((np.argmax if sign > 0 else np.argmin)(x, chosen_axis(node)))

    def bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
        (low, high), axis = operands[0], chosen_axis(node)
        if sign < 0:
            low, high = _reversed(high), _reversed(low)
        places: Array = np.indices(low.shape, sparse=True)[axis]
        best = np.expand_dims(low.argmax(axis), axis)
        bar = np.take_along_axis(low, best, axis)
        # Of equal integers the first wins. Equal floats are a near tie.
        beaten = (high < bar) | ((high == bar) & (places > best) & (low.dtype.kind != "f"))
        last = low.shape[axis] - 1 - np.flip(~beaten, axis).argmax(axis)
        return [(np.asarray((~beaten).argmax(axis)), np.asarray(last))]

    return Rule(result, exact, bounds, jumps=True, on_integers=True)


def _reversed(x: Array) -> Array:
    """Numbers in the opposite order of size, without overflow."""
    return np.asarray(-x if x.dtype.kind == "f" else ~x)


def _top_k(node: Traced, x: Array) -> list[Array]:
    order = np.argsort(_reversed(x), axis=-1, kind="stable")[..., : node.integers(1)[0]]
    return [np.take_along_axis(x, order, -1), order]


def _top_k_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    """A place can go to any element that can lie within the bounds of that place's score."""
    (low, high), count = operands[0], node.integers(1)[0]
    if low.dtype.kind == "f":
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    (least, order), (most, _) = _top_k(node, low), _top_k(node, high)
    first, last = order.copy(), order.copy()
    for row in np.ndindex(*low.shape[:-1]) if count else ():
        near = np.flatnonzero(high[row] >= least[row][-1])
        for start in range(0, count, _PLACES_AT_ONCE):
            places = (*row, slice(start, start + _PLACES_AT_ONCE))
            fits = (high[row][near] >= least[places][:, None]) & (low[row][near] <= most[places][:, None])
            first[places], last[places] = near[fits.argmax(axis=1)], near[::-1][fits[:, ::-1].argmax(axis=1)]
    return [(least, most), (first, last)]


RULES = {
    "MEAN": Rule(
        _reduced(_mean),
        _total_error(averaged=True),
        rising,
        sums=Sums(_count, mean_variance),
        on_integers=True,
    ),
    "SUM": Rule(
        _reduced(np.sum),
        _total_error(averaged=False),
        rising,
        sums=Sums(_count, sum_variance),
        on_integers=True,
    ),
    "REDUCE_MAX": _extreme(np.max, 1),
    "REDUCE_MIN": _extreme(np.min, -1),
    "REDUCE_ANY": Rule(_reduced(np.any), exact, rising, on_integers=True),
    "REDUCE_ALL": Rule(_reduced(np.all), exact, rising, on_integers=True),
    "REDUCE_PROD": Rule(_reduced(np.prod), _product_error, _product_bounds, on_integers=True),
    "CUMSUM": Rule(_cumsum, _cumsum_error, rising, sums=Sums(_length, sum_variance), on_integers=True),
    "SOFTMAX": Rule(_softmax, _softmax_error, _softmax_bounds, tips=True, tabulated=True),
    "LOG_SOFTMAX": Rule(_log_softmax, _log_softmax_error, _log_softmax_bounds, tabulated=True),
    "ARG_MAX": _arg(1),
    "ARG_MIN": _arg(-1),
    "TOPK_V2": Rule(_top_k, exact, _top_k_bounds, jumps=True, stair=0.0, on_integers=True),
}
