"""Arithmetic, activations and conversions. In a limit, `x` holds the operands and `y` the result's size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ....lowlevel.model import Value
from ....lowlevel.model.graph import Array
from ..formats import FloatFormat
from ..intervals import corners, hull, is_point, rising, turning_at, unknown_where
from ..numbers import is_exact, step_of, to_numbers, to_stored
from ..rounding import EXP_RANGE, dequantizing_limit, exact, log_error_near_one, rounded, ulps, within
from ..rule import BoundsRule, ErrorRule, Interval, ResultRule, Rule, Traced
from ..tiles import in_tiles

_GELU_MINIMUM = -0.752
_CDF_REACH, _CDF_KNOTS = 9, 2048  # the table's half width, and its knots in each unit


def _logistic(x: Array) -> Array:
    """Where the exponential overflows, the result is below the least normal number."""
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu(node: Traced, x: Array) -> Array:
    if node.option("approximate"):
        return x * _logistic(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    return np.asarray(x * _normal_cdf(x), x.dtype)


@cache
def _cdf_table() -> tuple[Array, Array, Array]:
    """The first three terms of the Taylor series at each knot, per step of the table."""
    knots = np.arange(-_CDF_REACH * _CDF_KNOTS, _CDF_REACH * _CDF_KNOTS + 1) / _CDF_KNOTS
    slope = np.exp(-np.square(knots) / 2) / (math.sqrt(2 * math.pi) * _CDF_KNOTS)
    values = np.array([math.erfc(knot / -math.sqrt(2)) / 2 for knot in knots.tolist()])
    values[0] = 0
    return values, slope, slope * knots / (-2 * _CDF_KNOTS)


def _normal_cdf(x: Array) -> Array:
    """To within 1e-12. NumPy has no erf, and calling Python's for each element takes ten times as long."""
    place = (np.fmin(np.fmax(x, -_CDF_REACH), _CDF_REACH) + _CDF_REACH) * _CDF_KNOTS
    nearest = (place + 0.5).astype(np.intp)
    values, slope, bend = (column.take(nearest) for column in _cdf_table())
    offset = place - nearest
    return np.asarray(values + offset * (slope + offset * bend))


def _leaky(x: Array, slope: Array | float) -> Array:
    return np.asarray(np.minimum(x, 0) * slope + np.maximum(x, 0))


@within
def _division_error(node: Traced, x: Sequence[Array], y: Array, form: FloatFormat) -> Array:
    """The reciprocal of a large divisor may be flushed. One beyond the range is an overflow."""
    size = np.abs(x[1])
    return np.where((size * form.smallest > 0.99) & (size <= form.largest), y, 2.5 * form.ulp * y)


@within
def _power_error(node: Traced, x: Sequence[Array], y: Array, form: FloatFormat) -> Array:
    """As exp2(b × log2(a))."""
    exponent = np.abs(x[1])
    power = np.where(y > 0, exponent * np.abs(np.log2(np.abs(x[0]))), 0)
    return np.asarray(y * (form.ulp * (16 + 4 * np.nan_to_num(power)) + exponent * log_error_near_one(form)))


def _exp_ulps(x: Array) -> Array:
    return np.asarray(3 + 2 * np.minimum(np.abs(x), EXP_RANGE))


@within
def _wave_error(node: Traced, x: Sequence[Array], y: Array, form: FloatFormat) -> Array:
    """The error of reducing the argument grows with it."""
    return np.asarray((2.0**-7 if form.is_half else 2.0**-11) + 2 * form.ulp * np.abs(x[0]))


@within
def _conversion_error(node: Traced, x: Sequence[Array], y: Array, form: FloatFormat) -> Array | float:
    return dequantizing_limit(node.data, form) if step_of(node.data) else form.ulp * y


_exp_error = within(lambda _, x, y, form: _exp_ulps(x[0]) * form.ulp * y)
_log_error = within(lambda _, x, y, form: 3 * form.ulp * y + log_error_near_one(form))
# WGSL allows 4096 ulps in fp32, and 5 in fp16.
_angle_error = within(lambda _, x, y, form: (5 if form.is_half else 4096) * form.ulp * y)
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


def _quotient_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    [(least, most)] = corners(node, operands)
    pole = np.asarray((operands[1][0] <= 0) & (operands[1][1] >= 0))
    return [unknown_where(pole, (least, most), node.output.dtype)]


def _distance_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    first, second = operands
    nearest = np.clip(second[0], *first)
    return corners(node, [(*first, nearest), (*second, np.clip(nearest, *second))])


def _wave_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    [(least, most)], (low, high) = corners(node, operands), operands[0]
    bulge = np.square(high - low) / 8  # the curve leaves its chord by no more than this
    return [(np.maximum(least - bulge, -1), np.minimum(most + bulge, 1))]


def _divide(node: Traced, a: Array, b: Array) -> Array:
    if a.dtype.kind not in "iu":
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, b)) // b)  # towards zero


def _remainder_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    """Of integers. Within one period it rises, and otherwise it can be any remainder."""
    (low, high), (least, most) = operands
    rises = (least == most) & (low // least == high // least)
    return [
        (
            np.where(rises, low % least, np.minimum(least + 1, 0)),
            np.where(rises, high % least, np.maximum(most - 1, 0)),
        )
    ]


def _power(node: Traced, a: Array, b: Array) -> Array:
    return np.asarray(np.power(a, np.maximum(b, 0) if a.dtype.kind in "iu" else b))  # TFLite refuses the rest


def _angle_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    [(least, most)], (y, x) = corners(node, operands), operands
    on_cut = (y[0] <= 0) & (y[1] >= 0) & (x[0] <= 0)
    return [(np.where(on_cut, -np.pi, least), np.where(on_cut, np.pi, most))]


def _stored_integers(value: Value, x: Array) -> Array:
    """CAST ignores scales."""
    return value.quantization.quantize(x, value.dtype) if value.quantization and step_of(value) else x


def _cast(node: Traced, x: Array) -> Array:
    x, target = _stored_integers(node.data, x), node.output
    if target.quantization and step_of(target):
        return target.quantization.dequantize(x.astype(target.dtype))
    return x.astype(
        target.dtype
        if is_exact(target)
        else np.result_type(x, np.float32)
        if x.dtype.kind == "f"
        else np.float64
    )


def _cast_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    (low, high), dtype = (_stored_integers(node.data, end) for end in operands[0]), node.output.dtype
    if dtype == "bool":
        return [((low > 0) | (high < 0), (low != 0) | (high != 0))]
    [result] = rising(node, operands)
    if not is_exact(node.output):
        return [result]
    limits = np.iinfo(dtype)
    outside = (low.astype(np.float64) <= limits.min - 1.0) | (high.astype(np.float64) >= limits.max + 1.0)
    # Integers wrap around, and what a float out of range gives is undefined.
    return [unknown_where(np.asarray(outside & ((low != high) | (low.dtype.kind == "f"))), result, dtype)]


def _bitcast(node: Traced, x: Array) -> Array:
    flat = to_stored(node.data, x).reshape(-1).view(node.output.dtype)
    return to_numbers(node.output, flat.reshape(node.output.shape))


def _bitcast_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    [result], unsure = node.compute([operands[0][0]]), ~is_point(operands[0])
    if node.data.dtype.startswith("float") and result.dtype.kind in "iu" and result.shape == unsure.shape:
        (low, high), [other] = operands[0], node.compute([operands[0][1]])
        has_one_sign = (low > 0) | (high < 0)  # then the bits are in the order of the sizes
        return [unknown_where(np.asarray(~has_one_sign), hull([result, other]), node.output.dtype)]
    if node.data.dtype.startswith("float"):  # a zero may have either sign
        unsure = np.asarray(unsure | (operands[0][0] == 0))
    if unsure.ndim > result.ndim:
        unsure = np.asarray(unsure.any(axis=-1))
    elif unsure.ndim < result.ndim:
        unsure = unsure[..., None]
    return [unknown_where(unsure, (result, result), node.output.dtype)]


def _stairs(function: Any) -> Rule:
    return Rule(_of(function), exact, rising, jumps=True, stair=1.0)


def _of(function: Any) -> ResultRule:
    return lambda _, *operands: function(*operands)


def _curve(result: ResultRule, error: ErrorRule, bounds: BoundsRule, **flags: Any) -> Rule:
    def tiled(node: Traced, *operands: Array) -> Array:
        return in_tiles(partial(result, node), *operands)  # type: ignore[arg-type]

    return Rule(tiled, error, bounds, tabulated=True, **flags)


def _same(_: Traced, x: Array) -> Array:
    """Tensors hold real numbers here, and each result is rounded to its own tensor's steps afterwards."""
    return x


RULES = {
    "ADD": Rule(_of(np.add), rounded, rising, keeps_sign=True, on_integers=True),
    "SUB": Rule(_of(np.subtract), rounded, corners, on_integers=True),
    "MUL": Rule(_of(np.multiply), rounded, corners, keeps_sign=True, on_integers=True),
    "DIV": _curve(_divide, _division_error, _quotient_bounds, keeps_sign=True, on_integers=True),
    # On floats, these two are decomposed.
    "FLOOR_DIV": Rule(_of(np.floor_divide), exact, _quotient_bounds, on_integers=True),
    "FLOOR_MOD": Rule(_of(np.mod), exact, _remainder_bounds, on_integers=True),
    "ATAN2": Rule(_of(np.arctan2), _angle_error, _angle_bounds, jumps=True),
    "FLOOR": _stairs(np.floor),
    "CEIL": _stairs(np.ceil),
    "ROUND": _stairs(np.rint),
    "SIGN": Rule(_of(np.sign), exact, rising, jumps=True, on_integers=True),
    "MAXIMUM": Rule(_of(np.maximum), exact, rising, gates=True, on_integers=True),
    "MINIMUM": Rule(_of(np.minimum), exact, rising, gates=True, on_integers=True),
    "POW": Rule(_power, _power_error, turning_at(0), on_integers=True),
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
    "SQUARE": _curve(_of(np.square), ulps(1), turning_at(0), keeps_sign=True, on_integers=True),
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
    "CAST": Rule(_cast, rounded, _cast_bounds, on_integers=True),
    "BITCAST": Rule(_bitcast, exact, _bitcast_bounds, jumps=True, on_integers=True),
}
