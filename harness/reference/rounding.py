"""The error that one op may honestly add to its own result, as a standard deviation per element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...lowlevel.model import Value, ops
from ...lowlevel.model.graph import Array
from . import windows
from .kernels import CHOICES, MOVES, PRODUCTS, TOTALS, Node
from .numbers import is_exact, step_of

# The allowance, in standard deviations.
SIGMAS = 8.0
# A limit that an API states is allowed twice over, since an op is a few such operations.
_PER_LIMIT = 2 / SIGMAS
# Winograd's F(4×4, 3×3) against direct summation, and the fewest channels that it pays for.
_WINOGRAD, _WINOGRAD_CHANNELS = 4.0, 8
# An fp16 sum stops growing at about this many terms: a kernel that adds more in a row is at fault.
_LONGEST_FP16_SUM = 1024
_U32 = 2.0**-24


@dataclass(frozen=True)
class Format:
    """`unit` is the unit roundoff of stored numbers, and `sum_unit` that of accumulators."""

    name: str
    unit: float
    sum_unit: float
    smallest: float  # normal number; a GPU may flush smaller ones to zero
    largest: float

    @property
    def is_half(self) -> bool:
        return self.unit > _U32


FORMATS = {
    "fp32": Format("fp32", _U32, _U32, 2.0**-126, float(np.finfo(np.float32).max)),
    "mixed": Format("fp16", 2.0**-11, _U32, 2.0**-14, 65504.0),
    "fp16": Format("fp16", 2.0**-11, 2.0**-11, 2.0**-14, 65504.0),
}


def format_of(value: Value, precision: str) -> Format:
    return FORMATS["fp16" if (value.dtype, precision) == ("float16", "fp32") else precision]


def storage_error(x: Array, form: Format, roundings: Array | float = 1.0) -> Array:
    """Of rounding `x` some number of times, or flushing it."""
    size = np.abs(x)
    error = size * (0.5 * form.unit * roundings)
    if not form.is_half:  # nothing is lost by allowing 1e-38 everywhere, and it is quicker
        return np.asarray(error + form.smallest)
    return np.where(size < 1.01 * form.smallest, size * _PER_LIMIT, 0) + error


def local_error(node: Node, operands: Sequence[Array], result: Array, form: Format) -> Array | None:
    """None for an op that is exact."""
    name = node.op.name
    if is_exact(node.output) or name in CHOICES:
        return None
    if name in MOVES:
        return storage_error(result, form) if name == "CAST" else None
    if name in PRODUCTS:
        return _product_error(node, operands, result, form)
    if name in TOTALS:
        return _total_error(node, operands[0], result, form)
    limit = _limit(node, operands, result, form)
    error = storage_error(result, form)
    return error if limit is None else np.asarray(error + _PER_LIMIT * limit)


def _limit(node: Node, operands: Sequence[Array], result: Array, form: Format) -> Array | float | None:
    """The loosest accuracy that GLSL ES, WGSL or OpenCL C allow the op's usual formula."""
    name, ulp = node.op.name, 2 * form.unit
    if name in ("ADD", "SUB", "MUL", "PRELU", "LEAKY_RELU"):
        return None
    x, y = np.abs(operands[0]), np.abs(result)
    near_one = 2.0**-7 if form.is_half else 2.0**-21  # the absolute error of log between 0.5 and 2
    limit: Array | float
    match name:
        case "DIV":
            # The reciprocal of a large divisor may be flushed.
            limit = np.where(np.abs(operands[1]) * form.smallest > 0.99, y, 2.5 * ulp * y)
        case "SQRT" | "RSQRT":
            limit = (4.5 if name == "SQRT" else 3) * ulp * y
        case "EXP":
            limit = (3 + 2 * np.minimum(x, 200)) * ulp * y
        case "LOG":
            limit = 3 * ulp * y + near_one
        case "POW":  # exp2(b × log2(a))
            exponent = np.abs(operands[1])
            power = np.where(y > 0, exponent * np.abs(np.log2(x)), 0)
            limit = y * (ulp * (16 + 4 * np.nan_to_num(power)) + exponent * near_one)
        case "SIN" | "COS":  # the error of reducing the argument grows with it
            limit = (2.0**-7 if form.is_half else 2.0**-11) + 2 * ulp * x
        case "TANH":  # from exponentials, which cancel near zero
            limit = max(2 * ulp, 1e-5) + 2 * ulp * y
        case "LOGISTIC":  # from exp, or as (1 + tanh(x / 2)) / 2
            limit = ulp * (0.5 + y * (2.5 + (3 + 2 * np.minimum(x, 200)) * (1 - y)))
        case "ELU":  # exp(x) − 1
            limit = np.where(operands[0] < 0, 3 * ulp, 0)
        case "GELU":  # x × (1 + erf or tanh) / 2
            limit = x * max(2 * ulp, 5e-6)
        case "HARD_SWISH":  # x × (x / 6 + 1 / 2) cancels near −3
            limit = ulp * (y + 0.25 * np.where(x < 3.1, x, 0))
        case "SOFTMAX":
            logits = operands[0] * node.option("beta")
            # Not every kernel subtracts the largest logit first.
            reach = np.minimum(np.maximum(np.abs(logits), logits.max(-1, keepdims=True) - logits), 200)
            reach = reach + np.sum(reach * y, axis=-1, keepdims=True)
            limit = y * ulp * (6 + reach + math.sqrt(min(x.shape[-1], _longest_sum(form))) / 2)
        case "RESIZE_BILINEAR":
            size, options = node.integers(1), node.op.options
            top, bottom = (s * windows.resize_bilinear(s * operands[0], size, options, True) for s in (1, -1))
            # The position is a float32, or for integer kernels a multiple of a scale with 10 fraction bits.
            drift = 2 * _U32 * sum(x.shape[1:3]) + (2.0**-12 * sum(size) if step_of(node.output) else 0)
            limit = 3 * ulp * np.maximum(top, -bottom) + drift * (top - bottom)
        case "DEQUANTIZE" | "QUANTIZE" if step := step_of(node.values[node.operands[0]]):
            # As scale × stored + offset, which cancels near zero. GPUs count from the lowest step.
            limit = ulp * step * 2 ** np.iinfo(node.values[node.operands[0]].dtype).bits
        case _:  # SQUARE, SQUARED_DIFFERENCE and conversions
            limit = ulp * y
    return limit


def _longest_sum(form: Format) -> float:
    return _LONGEST_FP16_SUM if form.sum_unit > _U32 else math.inf


def terms(node: Node) -> int:
    """How many numbers the op adds up for one element."""
    name, shapes = node.op.name, [node.values[index].shape for index in node.operands]
    if name in ("MEAN", "SUM"):
        return math.prod(shapes[0][axis] for axis in node.axes)
    if name in ("AVERAGE_POOL_2D", "DEPTHWISE_CONV_2D"):
        return math.prod(node.window.size)
    if name == "BATCH_MATMUL":
        return shapes[0][-2 if node.option("adj_x") else -1]
    if name in ops.TRANSPOSE_CONVS:
        taps = (-(-size // stride) for size, stride in zip(node.window.size, node.window.stride, strict=True))
        return math.prod(taps) * shapes[1][3]
    return math.prod(shapes[1][1:])


def _product_error(node: Node, operands: Sequence[Array], result: Array, form: Format) -> Array:
    """Partial sums wander as far as the terms' root sum of squares, however small the result is."""
    count, squares = terms(node), [np.square(operand) for operand in operands]
    energy = node.compute(squares)[0]
    roundings = 0.5
    if _suits_winograd(node):
        # Its transforms mix the whole 6×6 input tile into each result, and each is stored.
        roundings = 3
        tile = ops.Window((7, 7), (1, 1), (1, 1), (3, 3), (energy.shape[1], energy.shape[2]))
        energy = _WINOGRAD**2 * windows.max_pool_2d(energy, tile)
    variance = energy + np.square(result)
    variance *= 0.09 * count * form.sum_unit**2 + roundings * form.unit**2
    # Products too small for the format may be flushed.
    variance += (
        np.minimum(energy, count * form.smallest**2) / 16 if form.is_half else form.smallest**2 * count
    )
    if is_dynamic_range(node):
        # Dynamic-range kernels round their input to 8 bits, on a scale that spans a whole batch entry.
        step = np.abs(operands[0][np.isfinite(operands[0])]).max(initial=0) / 127
        variance += node.compute([np.where(operands[0] != 0, step**2 / 12, 0), squares[1]])[0]
    return np.asarray(np.sqrt(variance))


def is_dynamic_range(node: Node) -> bool:
    """Whether the op multiplies floats by integer weights."""
    return node.op.name in PRODUCTS and [bool(step_of(node.values[i])) for i in node.operands[:2]] == [
        False,
        True,
    ]


def _suits_winograd(node: Node) -> bool:
    if node.op.name != "CONV_2D" or step_of(node.output):
        return False
    window, filters = node.window, node.values[node.operands[1]].shape
    plain = window.size == (3, 3) and window.stride == window.dilation == (1, 1)
    return plain and min(filters[0], filters[3]) >= _WINOGRAD_CHANNELS


def _total_error(node: Node, x: Array, result: Array, form: Format) -> Array:
    """The worst order is one term after another, so this adds them that way and looks."""
    count, is_pool = terms(node), node.op.name == "AVERAGE_POOL_2D"
    divisor = windows.pool_counts(x, node.window) if is_pool else count if node.op.name == "MEAN" else 1
    total, energy = result * divisor, node.compute([np.square(x)])[0] * divisor
    if result.size * count > 2 * x.size + 1_000_000:  # overlapping windows, too many to lay out
        wander, drift = count * np.square(total) / 3, count * _U32 * total / 4
    else:
        if is_pool:
            rows = np.moveaxis(windows.patches(x, node.window), 5, 3).reshape(*result.shape, count)
        else:
            rows = np.moveaxis(x, node.axes, range(-len(node.axes), 0)).reshape(*result.shape, count)
        partial = np.cumsum(rows, axis=-1)
        wander = np.einsum("...k,...k", partial, partial)
        # Equal terms all round the same way, so that their errors add up rather than cancel.
        accumulator = np.float16 if form.sum_unit > _U32 and count <= _LONGEST_FP16_SUM else np.float32
        drift = np.subtract(np.cumsum(rows, axis=-1, dtype=accumulator)[..., -1], total)
    wander = wander + count * energy / 2  # other orders wander elsewhere
    variance = 0.2 * form.sum_unit**2 * wander * min(_longest_sum(form) / count, 1)
    variance += form.unit**2 * (0.5 * energy + np.square(total))
    variance += np.square(np.where(np.isfinite(drift), drift, 0) * _PER_LIMIT)
    return np.asarray(np.sqrt(variance) / divisor + storage_error(result, form))


def step_slack(node: Node, value: Value) -> float:
    """By how many steps an integer kernel may miss the nearest one."""
    same_scale = all(node.values[index].quantization == value.quantization for index in node.operands)
    if node.op.name in (*MOVES, "TOPK_V2") and same_scale and node.op.activation == "NONE":
        return 0
    if node.op.name in (*ops.UNARY, "SOFTMAX", "DIV") and node.op.name not in MOVES:
        return 2 if value.dtype in ("int8", "uint8") else 256  # 16-bit kernels interpolate in a short table
    return 1
