"""Arithmetic, activations and conversions. In a limit, `x` holds the operands and `y` the result's size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....lowlevel.model.graph import Array
from ..formats import Format
from ..intervals import corners, rising, turning_at
from ..numbers import is_exact, step_of
from ..rounding import EXP_RANGE, exact, log_error_near_one, rounded, ulps, within
from ..rule import BoundsRule, ErrorRule, Interval, Node, ResultRule, Rule

_GELU_MINIMUM = -0.752


def _logistic(x: Array) -> Array:
    return np.asarray(np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))))


def _gelu(node: Node, x: Array) -> Array:
    if node.option("approximate"):
        return x * _logistic(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    tail = np.fromiter(map(math.erfc, (x / -math.sqrt(2)).reshape(-1).tolist()), x.dtype, x.size)
    return np.asarray(0.5 * x * tail.reshape(x.shape))


def _leaky(x: Array, slope: Array | float) -> Array:
    return np.asarray(np.minimum(x, 0) * slope + np.maximum(x, 0))


@within
def _division_error(node: Node, x: Sequence[Array], y: Array, form: Format) -> Array:
    """The reciprocal of a large divisor may be flushed."""
    return np.where(np.abs(x[1]) * form.smallest > 0.99, y, 2.5 * form.ulp * y)


@within
def _power_error(node: Node, x: Sequence[Array], y: Array, form: Format) -> Array:
    """As exp2(b × log2(a))."""
    exponent = np.abs(x[1])
    power = np.where(y > 0, exponent * np.abs(np.log2(np.abs(x[0]))), 0)
    return np.asarray(y * (form.ulp * (16 + 4 * np.nan_to_num(power)) + exponent * log_error_near_one(form)))


def _exp_ulps(x: Array) -> Array:
    return np.asarray(3 + 2 * np.minimum(np.abs(x), EXP_RANGE))


@within
def _wave_error(node: Node, x: Sequence[Array], y: Array, form: Format) -> Array:
    """The error of reducing the argument grows with it."""
    return np.asarray((2.0**-7 if form.is_half else 2.0**-11) + 2 * form.ulp * np.abs(x[0]))


@within
def _conversion_error(node: Node, x: Sequence[Array], y: Array, form: Format) -> Array | float:
    if step := step_of(node.data):
        # As scale × stored + offset, which cancels near zero. GPUs count from the lowest step.
        return float(form.ulp * step * 2 ** np.iinfo(node.data.dtype).bits)
    return form.ulp * y


_exp_error = within(lambda _, x, y, form: _exp_ulps(x[0]) * form.ulp * y)
_log_error = within(lambda _, x, y, form: 3 * form.ulp * y + log_error_near_one(form))
# From exponentials, which cancel near zero.
_tanh_error = within(lambda _, x, y, form: max(2 * form.ulp, 1e-5) + 2 * form.ulp * y)
# From exp, or as (1 + tanh(x / 2)) / 2.
_logistic_error = within(lambda _, x, y, form: form.ulp * (0.5 + y * (2.5 + _exp_ulps(x[0]) * (1 - y))))
# As exp(x) − 1.
_elu_error = within(lambda _, x, y, form: np.where(x[0] < 0, 3 * form.ulp, 0))
# As x × (1 + erf or tanh) / 2.
_gelu_error = within(lambda _, x, y, form: np.abs(x[0]) * max(2 * form.ulp, 5e-6))
# x × (x / 6 + 1 / 2) cancels near −3.
_hard_swish_error = within(lambda _, x, y, form: form.ulp * (y + np.where(abs(x[0]) < 3.1, abs(x[0]) / 4, 0)))


def _quotient_bounds(node: Node, operands: Sequence[Interval]) -> list[Interval]:
    [(least, most)] = corners(node, operands)
    pole = (operands[1][0] <= 0) & (operands[1][1] >= 0)
    return [(np.where(pole, np.nan, least), np.where(pole, np.nan, most))]


def _distance_bounds(node: Node, operands: Sequence[Interval]) -> list[Interval]:
    first, second = operands
    nearest = np.clip(second[0], *first)
    return corners(node, [(*first, nearest), (*second, np.clip(nearest, *second))])


def _wave_bounds(node: Node, operands: Sequence[Interval]) -> list[Interval]:
    [(least, most)], (low, high) = corners(node, operands), operands[0]
    bulge = np.square(high - low) / 8  # the curve leaves its chord by no more than this
    return [(np.maximum(least - bulge, -1), np.minimum(most + bulge, 1))]


def _lacks_for_cast(node: Node) -> str:
    source, target = node.data, node.output
    if (
        (is_exact(target) and not is_exact(source))
        or step_of(source)
        or step_of(target)
        or target.dtype == "bool"
    ):
        return f"CAST from {source.dtype} to {target.dtype}"
    return ""


def _of(function: Any) -> ResultRule:
    return lambda _, *operands: function(*operands)


def _curve(result: ResultRule, error: ErrorRule, bounds: BoundsRule, **flags: Any) -> Rule:
    return Rule(result, error, bounds, tabulated=True, **flags)


def _same(_: Node, x: Array) -> Array:
    """Tensors hold real numbers here, and each result is rounded to its own tensor's steps afterwards."""
    return x


RULES = {
    "ADD": Rule(_of(np.add), rounded, rising, keeps_sign=True, on_integers=True),
    "SUB": Rule(_of(np.subtract), rounded, corners, on_integers=True),
    "MUL": Rule(_of(np.multiply), rounded, corners, keeps_sign=True, on_integers=True),
    "DIV": _curve(_of(np.divide), _division_error, _quotient_bounds, keeps_sign=True),
    "MAXIMUM": Rule(_of(np.maximum), exact, rising, gates=True, on_integers=True),
    "MINIMUM": Rule(_of(np.minimum), exact, rising, gates=True, on_integers=True),
    "POW": Rule(_of(np.power), _power_error, turning_at(0)),
    "SQUARED_DIFFERENCE": Rule(
        lambda _, a, b: np.square(a - b), ulps(1), _distance_bounds, keeps_sign=True, on_integers=True
    ),
    "PRELU": Rule(_of(_leaky), rounded, turning_at(0), gates=True),
    "ABS": Rule(_of(np.abs), exact, turning_at(0), on_integers=True),
    "NEG": Rule(_of(np.negative), exact, corners, on_integers=True),
    "EXP": _curve(_of(np.exp), _exp_error, rising, keeps_sign=True),
    "LOG": _curve(_of(np.log), _log_error, corners),
    "SQRT": _curve(_of(np.sqrt), ulps(4.5), corners, keeps_sign=True),
    "RSQRT": _curve(lambda _, x: 1 / np.sqrt(x), ulps(3), corners),
    "SQUARE": _curve(_of(np.square), ulps(1), turning_at(0), keeps_sign=True),
    "SIN": _curve(_of(np.sin), _wave_error, _wave_bounds),
    "COS": _curve(_of(np.cos), _wave_error, _wave_bounds),
    "TANH": _curve(_of(np.tanh), _tanh_error, rising),
    "LOGISTIC": _curve(_of(_logistic), _logistic_error, rising),
    "RELU": Rule(lambda _, x: np.maximum(x, 0), exact, rising, gates=True, on_integers=True),
    "RELU6": Rule(lambda _, x: np.clip(x, 0, 6), exact, rising, gates=True, on_integers=True),
    "LEAKY_RELU": _curve(lambda node, x: _leaky(x, node.option("alpha")), rounded, turning_at(0), gates=True),
    "ELU": _curve(lambda _, x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)), _elu_error, rising),
    "GELU": _curve(_gelu, _gelu_error, turning_at(_GELU_MINIMUM)),
    "HARD_SWISH": _curve(
        lambda _, x: x * np.clip(x + 3, 0, 6) / 6, _hard_swish_error, turning_at(-1.5), gates=True
    ),
    "QUANTIZE": Rule(_same, _conversion_error, rising),
    "DEQUANTIZE": Rule(_same, _conversion_error, rising),
    "DENSIFY": Rule(_same, exact, rising, on_integers=True),
    "CAST": Rule(_same, rounded, rising, on_integers=True, lacks=_lacks_for_cast),
}
