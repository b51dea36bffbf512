"""The error rules that many ops share. An error is a standard deviation for each element."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...lowlevel.model import Value
from ...lowlevel.model.graph import Array
from ...lowlevel.model.ops import Role, Trait
from ...lowlevel.model.parts import NARROW_BITS
from .formats import FloatFormat
from .numbers import step_of
from .rule import ErrorRule, Traced
from .tiles import TILE, in_tiles

# The allowance, in standard deviations.
SIGMAS = 8.0
# A limit that an API states is allowed twice over, since an op is a few such operations.
PER_LIMIT = 2 / SIGMAS
# An fp16 sum stops growing at about this many terms: a kernel that adds more in a row is at fault.
LONGEST_FP16_SUM = 1024
# Beyond this argument, exp is zero or infinite in every format.
EXP_RANGE = 200
# TFLite's 16-bit tables have 512 intervals, so an entry every this many steps of the operand.
_TABLE_SPACING = 128
_TABLE_NOISE = 2.0  # in steps of the result, from rounding the entries and the interpolation


def storage_error(x: Array, form: FloatFormat) -> Array:
    """Of rounding `x` once, or flushing it."""

    def error(part: Array) -> Array:
        size = np.abs(part)
        if not form.is_half:  # nothing is lost by allowing 1e-38 everywhere, and it is quicker
            return np.asarray(size * (0.5 * form.unit) + form.smallest)
        factor = (size < 1.01 * form.smallest) * size.dtype.type(PER_LIMIT) + 0.5 * form.unit
        return np.asarray(size * factor)

    return in_tiles(error, x)


def exact(node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat) -> None:
    """For an op that only moves or picks numbers, or changes their sign."""


def rounded(node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat) -> Array:
    """For an op that rounds once."""
    return storage_error(result, form)


def within(limit: Callable[[Traced, Sequence[Array], Array, FloatFormat], Array | float]) -> ErrorRule:
    """`limit` is the loosest accuracy that GLSL ES, WGSL or OpenCL C allow the op's usual formula.

    It takes the node, the operands, the size of the result and the format.
    """

    def error(node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat) -> Array:
        def total(y: Array, most: Array | float) -> Array:
            return np.asarray(storage_error(y, form) + PER_LIMIT * most)

        if result.size > TILE and node.definition.traits & Trait.ELEMENTWISE:
            return in_tiles(lambda y, *x: total(y, limit(node, x, np.abs(y), form)), result, *operands)
        return in_tiles(total, result, np.asarray(limit(node, operands, np.abs(result), form)))

    return error


def dequantizing_limit(stored: Value, form: FloatFormat) -> float:
    """As scale × stored + offset, which cancels near zero. GPUs count from the lowest step."""
    bits = NARROW_BITS.get(stored.dtype) or np.iinfo(stored.dtype).bits
    return float(form.ulp * step_of(stored) * 2**bits)


def ulps(count: float) -> ErrorRule:
    return within(lambda node, operands, y, form: count * form.ulp * y)


def log_error_near_one(form: FloatFormat) -> float:
    """The absolute error that GLSL ES and WGSL allow log between 0.5 and 2."""
    return 2.0**-7 if form.is_half else 2.0**-21


def longest_sum(form: FloatFormat) -> float:
    return LONGEST_FP16_SUM if form.sums_in_half else math.inf


def table_error(node: Traced, operands: Sequence[Array]) -> Array | float:
    """What a 16-bit kernel loses by drawing straight lines between the entries of its table."""
    error = _TABLE_NOISE * step_of(node.output)
    if len(operands) > 1 or not step_of(node.data) or not node.definition.traits & Trait.ELEMENTWISE:
        return error
    spacing, top = _TABLE_SPACING * step_of(node.data), np.iinfo(np.int16).max * step_of(node.output)
    place = operands[0] / spacing
    first = np.floor(place)

    def entry(at: Array) -> Array:
        """The entries saturate, which puts a corner into the curve."""
        return np.asarray(np.clip(np.nan_to_num(node.compute([at * spacing])[0], nan=top), -top, top))

    left, right, beyond = (entry(first + offset) for offset in range(3))
    missed = np.abs(left + (right - left) * (place - first) - entry(place))
    # Each entry is shifted by half of what the line after it misses in the middle.
    for start, end, middle in ((left, right, first + 0.5), (right, beyond, first + 1.5)):
        missed += np.abs((start + end) / 2 - entry(middle)) / 2
    return np.asarray(error + missed / 2)  # it is no accident of rounding, so it gets four times its size


def step_slack(node: Traced, value: Value) -> float:
    """By how many steps an integer kernel may miss the nearest one."""
    same_scale = all(
        node.values[index].quantization == value.quantization for index in node.having(Role.DATA)
    )
    if node.rule.error is exact and same_scale and node.op.activation == "NONE":
        return 0
    if node.rule.tabulated:
        return 2 if value.dtype in ("int8", "uint8") else 256  # 16-bit kernels interpolate in a short table
    return 1
