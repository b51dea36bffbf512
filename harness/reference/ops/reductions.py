"""Reductions, normalizations and rankings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....lowlevel.model.graph import Array
from ....lowlevel.model.ops.reductions import chosen_axis, reduced_axes
from ..formats import Format
from ..intervals import rising
from ..rounding import EXP_RANGE, exact, log_error_near_one, longest_sum, storage_error, within
from ..rule import ErrorRule, Interval, Node, ResultRule, Rule, Sums
from ..totals import total_error


def _reduced(function: Callable[..., Any]) -> ResultRule:
    return lambda node, x: np.reshape(function(x, axis=reduced_axes(node)), node.output.shape)


def _count(node: Node) -> int:
    return math.prod(node.data.shape[axis] for axis in reduced_axes(node))


def _total_error(averaged: bool) -> ErrorRule:
    def error(node: Node, operands: Sequence[Array], result: Array, form: Format) -> Array:
        x, axes, count = operands[0], reduced_axes(node), _count(node)

        def rows() -> Array:
            return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*result.shape, count)

        divisor = count if averaged else 1
        energy = node.compute([np.square(x)])[0] * divisor
        spread = total_error(result * divisor, energy, count, rows, form)
        return np.asarray(spread / divisor + storage_error(result, form))

    return error


def sum_variance(node: Node, operands: Sequence[Array], variances: Sequence[Array | None]) -> Array:
    return np.zeros(()) if variances[0] is None else node.compute([variances[0]])[0]


def mean_variance(node: Node, operands: Sequence[Array], variances: Sequence[Array | None]) -> Array:
    assert node.rule.sums is not None
    return sum_variance(node, operands, variances) / node.rule.sums.terms(node)


def _softmax(node: Node, x: Array) -> Array:
    x = x * node.option("beta")
    powers = np.exp(x - x.max(axis=-1, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def _share_ulps(logits: Array, shares: Array, form: Format) -> Array:
    """The relative error of exp(logit) ÷ the sum of all such, in ulps."""
    # Not every kernel subtracts the largest logit first.
    below_top = logits.max(-1, keepdims=True, initial=-np.inf) - logits
    reach = np.minimum(np.maximum(np.abs(logits), below_top), EXP_RANGE)
    reach = reach + np.sum(reach * shares, axis=-1, keepdims=True)
    return np.asarray(6 + reach + math.sqrt(min(logits.shape[-1], longest_sum(form))) / 2)


_softmax_error = within(
    lambda node, x, y, form: y * form.ulp * _share_ulps(x[0] * node.option("beta"), y, form)
)


def _log_share(own: Array, others: Array) -> Array:
    """log(exp(own) ÷ (exp(own) + the sum of exp over the row's other elements))"""
    # Summed from both ends: taking an element out of the total would cancel where it dominates.
    padded = np.pad(others, [(0, 0)] * (others.ndim - 1) + [(1, 1)], constant_values=-np.inf)
    before = np.logaddexp.accumulate(padded[..., :-2], axis=-1)
    after = np.logaddexp.accumulate(padded[..., :1:-1], axis=-1)[..., ::-1]
    return np.asarray(own - np.logaddexp(own, np.logaddexp(before, after)))


def _softmax_bounds(node: Node, operands: Sequence[Interval]) -> list[Interval]:
    beta = node.option("beta")
    low, high = (end * beta for end in (operands[0] if beta >= 0 else operands[0][::-1]))
    return [(np.exp(_log_share(low, high)), np.exp(_log_share(high, low)))]


def _log_softmax(node: Node, x: Array) -> Array:
    return np.asarray(x - np.logaddexp.reduce(x, axis=-1, keepdims=True))


@within
def _log_softmax_error(node: Node, x: Sequence[Array], y: Array, form: Format) -> Array:
    """The logarithm turns the relative error of a share into an absolute one."""
    return np.asarray(form.ulp * (_share_ulps(x[0], np.exp(-y), form) + 3 * y) + log_error_near_one(form))


def _log_softmax_bounds(node: Node, operands: Sequence[Interval]) -> list[Interval]:
    low, high = operands[0]
    return [(_log_share(low, high), _log_share(high, low))]


def _arg(sign: int) -> Rule:
    """The index of the largest element, or with a negative `sign` the smallest."""

    def result(node: Node, x: Array) -> Array:
        return np.asarray((np.argmax if sign > 0 else np.argmin)(x, chosen_axis(node)), x.dtype)

    def bounds(node: Node, operands: Sequence[Interval]) -> list[Interval]:
        (low, high), axis = (sign * end for end in operands[0][::sign]), chosen_axis(node)
        could_win = ~(high < low.max(axis, keepdims=True))
        last = low.shape[axis] - 1 - np.flip(could_win, axis).argmax(axis)
        return [(np.asarray(could_win.argmax(axis), float), np.asarray(last, float))]

    return Rule(result, exact, bounds, jumps=True, on_integers=True)


def _top_k(node: Node, x: Array) -> list[Array]:
    order = np.argsort(-x, axis=-1, kind="stable")[..., : node.integers(1)[0]]
    return [np.take_along_axis(x, order, -1), order.astype(x.dtype)]


def _top_k_bounds(node: Node, operands: Sequence[Interval]) -> list[Interval]:
    scores, _ = rising(node, operands)
    unknown = np.full_like(scores[0], np.nan)  # the judge holds the indices against the scores instead
    return [scores, (unknown, unknown)]


RULES = {
    "MEAN": Rule(_reduced(np.mean), _total_error(averaged=True), rising, sums=Sums(_count, mean_variance)),
    "SUM": Rule(
        _reduced(np.sum),
        _total_error(averaged=False),
        rising,
        sums=Sums(_count, sum_variance),
        on_integers=True,
    ),
    "REDUCE_MAX": Rule(_reduced(np.max), exact, rising, on_integers=True),
    "SOFTMAX": Rule(_softmax, _softmax_error, _softmax_bounds, tabulated=True),
    "LOG_SOFTMAX": Rule(_log_softmax, _log_softmax_error, _log_softmax_bounds, tabulated=True),
    "ARG_MAX": _arg(1),
    "ARG_MIN": _arg(-1),
    "TOPK_V2": Rule(_top_k, exact, _top_k_bounds, jumps=True, on_integers=True),
}
