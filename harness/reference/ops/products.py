"""Convolutions and matrix products: sums of data times weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ....lowlevel.model.graph import Array
from ....lowlevel.model.ops import Role, Site, Window
from .. import images
from ..formats import FloatFormat
from ..matrix import Matrix, squares
from ..numbers import fits_single, has_steps_by_channel, step_of
from ..overflow import SAFE_SUM
from ..partial_sums import detours, may_stray
from ..rounding import PER_LIMIT, SIGMAS, dequantizing_limit
from ..rule import Interval, Rule, Sums, Traced
from ..tiles import TILE, in_tiles, tiles_of

# Winograd's F(4×4, 3×3) against direct summation, and the fewest channels that it pays for.
_WINOGRAD, _WINOGRAD_CHANNELS = 4.0, 8
# The variance of one addition, in (unit roundoff × the terms' root sum of squares)². A rounding error has
# a variance of about 0.18 (unit × number)², and on average a partial sum holds half of the terms.
_PER_ADDITION = 0.09
# The same for rounding the products and the result: once in a direct sum, and at each of Winograd's stages.
_DIRECT_ROUNDINGS, _WINOGRAD_ROUNDINGS = 0.5, 3.0
# Partial sums stay within this many times the terms' root sum of squares.
_WANDER = 3
_FLOAT32_ENERGIES = 1e-24, 1e36  # well inside its range, so that no term that matters is lost
_LARGEST_TERM = 255**2  # of an 8-bit product, in steps of its sum
_DROWNING = 1000  # times a variance, beside which that one counts for nothing
_LIFT = 2.0**40  # takes the noise of a flushed subnormal out of float32's own subnormals, which are slow


def is_dynamic_range(site: Site) -> bool:
    """Whether the op multiplies floats by integer weights."""
    weights, data = site.having(Role.WEIGHTS), site.having(Role.DATA)
    return any(step_of(site.values[index]) for index in weights) and bool(data) and not step_of(site.data)


def int32_sum_steps(node: Traced) -> Array | None:
    """What a unit of each channel's sum stands for, if integer kernels add this op's products in 32 bits."""
    if node.rule.sums is None or node.rule.sums.axes is None or not step_of(node.output):
        return None
    data, weights, *bias = (node.values[index] for index in node.operands)
    if data.quantization is None or weights.quantization is None or not step_of(data):
        return None
    # Without a bias to give the type, TFLite adds 16-bit numbers in 64 bits, but for this one op.
    narrow = data.dtype != "int16" or node.op.name == "FULLY_CONNECTED"
    steps = data.quantization.scale[0] * np.array(weights.quantization.scale)
    fits = steps.size in (1, *node.output.shape[-1:])
    return steps if fits and (bias[0].dtype == "int32" if bias else narrow) else None


def _terms(node: Traced) -> int:
    assert node.rule.sums is not None
    return node.fact(node.rule.sums.terms)


def _error(
    node: Traced,
    operands: Sequence[Array],
    result: Array,
    form: FloatFormat,
    tiled: bool = False,
    by_row: bool = False,
) -> Array | None:
    if _is_lost_in_a_step(node, operands[2:], form):
        return None
    if not node.fact(is_dynamic_range):
        return _root(_adding_variance(node, operands, result, form, tiled))
    variance = (
        _widening_variance(node, operands, form, by_row)
        if form.in_floats
        else _narrowing_variance(node, operands, by_row)
    )
    if form.in_floats or form.is_half or (tiled and not _drowns_winograd(node, operands, variance, form)):
        return _root(variance + _adding_variance(node, operands, result, form, tiled))
    # Each term's share of that is a million times what adding it in float32 can lose. A bias has no share.
    per_square, flushed = 2 * _per_energy(_terms(node), form), form.smallest**2 * _terms(node)
    return in_tiles(lambda y, known: np.sqrt(known + np.square(y) * per_square + flushed), result, variance)


def _root(variance: Array) -> Array:
    return np.asarray(np.sqrt(variance, out=variance))


def _drowns_winograd(node: Traced, operands: Sequence[Array], variance: Array, form: FloatFormat) -> bool:
    """Whether it is far above that error even on the largest numbers. It isn't where a patch is all zeros."""
    data, weights, *bias = operands
    energy = np.square(max(data.max(initial=0), -data.min(initial=0))) * squares(weights).sum(axis=(1, 2, 3))
    energy += sum(np.square(each).reshape(-1) for each in bias)
    most = _WINOGRAD**2 * energy * _per_energy(_terms(node), form, _WINOGRAD_ROUNDINGS)
    return all((part >= least).all() for part, least in tiles_of(variance, _DROWNING * most))


def _per_energy(count: int, form: FloatFormat, roundings: float = _DIRECT_ROUNDINGS) -> float:
    return _PER_ADDITION * count * form.sum_unit**2 + roundings * form.unit**2


def is_within_a_step(node: Traced, bias: Sequence[Array], form: FloatFormat) -> bool:
    """Whether it is an 8-bit product that may miss by one step and no more, whatever its data holds."""
    steps = node.fact(int32_sum_steps)
    if steps is None or node.activation == "TANH" or has_steps_by_channel(node.output):
        return False
    reach = _terms(node) * _LARGEST_TERM * steps + sum(np.abs(each).reshape(-1) for each in bias)
    return _is_lost_in_a_step(node, bias, form) and bool(np.all(reach < SAFE_SUM * steps))


def _is_lost_in_a_step(node: Traced, bias: Sequence[Array], form: FloatFormat) -> bool:
    """Whether float32's error is a small part of a step, even on the largest numbers that the tensors hold.

    An integer kernel may miss by a whole step, and so a float one needs no allowance of its own.
    """
    data, weights = (node.values[index] for index in node.operands[:2])
    if form.is_half or form.toward_zero or not all(map(fits_single, (data, weights, node.output))):
        return False
    count, term = _terms(node), step_of(data) * step_of(weights) * _LARGEST_TERM
    peaks = [255 * step_of(node.output), *(float(np.abs(each).max(initial=0)) for each in bias)]
    energy = count * term**2 + sum(peak**2 for peak in peaks)
    return SIGMAS * math.sqrt(energy * _per_energy(count, form)) < step_of(node.output) / 4


def _narrowing_variance(node: Traced, operands: Sequence[Array], by_row: bool) -> Array:
    """Dynamic-range kernels round their input to 8 bits, on a scale that spans a row or a batch entry."""
    data, weights = operands[:2]
    x = data.reshape(-1, weights.shape[1] if by_row else data.size)
    peak = np.maximum(x.max(axis=1, keepdims=True, initial=0), -x.min(axis=1, keepdims=True, initial=0))
    if not np.isfinite(peak).all():
        peak = np.abs(x).max(axis=1, keepdims=True, initial=0, where=np.isfinite(x))
    variance, rounded = np.square(peak / 127) / 12, x != 0
    if isinstance(weights, Matrix) and rounded.all():
        return np.asarray(variance * weights.squared.row_sums).reshape(node.output.shape)
    if node.op.name == "CONV_2D" and data.size and data.shape[3] == weights.shape[3]:
        # Where only whole pixels are zero, as in padding, one channel stands for all.
        pixels = rounded.reshape(data.shape)[..., :1]
        if np.array_equal(rounded.reshape(-1), pixels.repeat(data.shape[3])):
            return images.conv_2d(
                pixels * variance.item(), squares(weights).sum(3, keepdims=True), node.window
            )
    return node.compute([(rounded * variance).reshape(data.shape), squares(weights)])[0]


def _widening_variance(node: Traced, operands: Sequence[Array], form: FloatFormat, by_row: bool) -> Array:
    """A kernel may take a weight as scale × stored + offset. The offset's error is the same in each term."""
    data, weights = operands[:2]

    def total(x: Array) -> Array:
        if not by_row:
            return node.compute([x, np.ones_like(weights)])[0]
        sums: Array = x.reshape(-1, weights.shape[1]).sum(axis=1)
        return sums.repeat(weights.shape[0]).reshape(node.output.shape)

    limit = dequantizing_limit(node.values[node.operands[1]], form)
    return np.asarray((PER_LIMIT * limit) ** 2 * (np.square(total(data)) + total(np.square(data))))


def _adding_variance(
    node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat, tiled: bool
) -> Array:
    """Partial sums wander at least as far as the terms' root sum of squares, however small the result is."""
    count, energy, roundings = _terms(node), _energy(node, operands, result), _DIRECT_ROUNDINGS
    if form.is_half:  # an error this coarse needs no more digits than the energy has
        result = result.astype(energy.dtype, copy=False)
    if tiled:  # Winograd's transforms mix the whole 6×6 input tile into each result, and each is stored
        for size, pad in ((7, 1), (3, 0)), ((1, 7), (0, 3)):
            energy = images.max_pool_2d(energy, Window(size, (1, 1), (1, 1), pad, energy.shape[1:3]))
        energy, roundings = _WINOGRAD**2 * energy, _WINOGRAD_ROUNDINGS
    per_energy, flushed = _per_energy(count, form, roundings), count * form.smallest**2
    strays = may_stray(node, count / _WINOGRAD**2 if tiled else count, form)

    def total(result: Array, energy: Array, detour: Array) -> Array:
        variance = np.square(result)
        variance += energy
        variance *= per_energy
        if strays:  # `energy` stands for twice the mean square of the partial sums
            variance += (2 * detour - energy).clip(0, math.inf) * (_PER_ADDITION * count * form.sum_unit**2)
        # Products too small for the format may be flushed.
        variance += energy.clip(0, flushed) / 16 if form.is_half else flushed
        return np.asarray(variance)

    detour = detours(node, operands, result, energy.dtype) if strays else energy
    return in_tiles(total, result, energy, detour)


def _energy(node: Traced, operands: Sequence[Array], result: Array) -> Array:
    """The sum of the terms' squares. Nothing cancels in it, so float32 does wherever its range does."""
    [energy] = node.compute([squares(operand, np.float32) for operand in operands])
    least, most = _FLOAT32_ENERGIES
    if energy.max(initial=0) < most and (
        energy.min(initial=1) >= least or not np.any(result[energy < least])
    ):
        return energy
    return node.compute([squares(operand) for operand in operands])[0]


def _shifted(node: Traced, result: Array, shift: Array, weights: Array) -> Array | None:
    """float32 has the shift's effect to seven digits, in half the time that float64 takes for the whole."""
    [effect] = node.compute([np.multiply(shift, _LIFT, out=shift).astype(np.float32), weights])
    if not np.isfinite(effect).all():
        return None
    moved = effect.astype(np.float64)
    moved *= 1 / _LIFT
    moved += result
    return moved


def _conv_2d_error(node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat) -> Array | None:
    window, (units, _, _, depth) = node.window, node.shape(1)
    plain = window.size == (3, 3) and window.stride == window.dilation == (1, 1)
    tiled = plain and min(units, depth) >= _WINOGRAD_CHANNELS and not step_of(node.output)
    return _error(node, operands, result, form, tiled)


def _reach(node: Traced, error: Array, form: FloatFormat) -> Array:
    return np.asarray(
        _WANDER * error / (form.unit * math.sqrt(_PER_ADDITION * _terms(node) + _DIRECT_ROUNDINGS))
    )


def _variance(node: Traced, operands: Sequence[Array], variances: Sequence[Array | None]) -> Array:
    total = np.zeros((), np.float32)
    if (
        variances[0] is not None
        and isinstance(operands[1], Matrix)
        and 0 < (top := variances[0].max()) < math.inf
    ):
        # Nothing cancels, and float32 takes half the time.
        [share] = node.compute([np.asarray(variances[0] / top, np.float32), squares(operands[1])])
        total = top * share.astype(variances[0].dtype)
    elif variances[0] is not None:
        total = node.compute([variances[0], squares(operands[1])])[0]
    if variances[1] is not None:
        total = total + node.compute([np.square(operands[0]), variances[1]])[0]
    return total


def bilinear_bounds(node: Traced, operands: Sequence[Interval]) -> list[Interval]:
    middles = [(low + high) / 2 for low, high in operands]
    radii = [(high - low) / 2 for low, high in operands]
    radius = node.compute([radii[0], np.abs(middles[1]) + radii[1], *radii[2:]])[0]
    radius += node.compute([np.abs(middles[0]), radii[1]])[0]
    middle = node.compute(middles)[0]
    return [(middle - radius, middle + radius)]


def _product(
    multiply: Callable[[Traced, Array, Array], Array],
    terms: Callable[[Traced], int],
    axes: Callable[[Traced], tuple[int, ...]],
    error: Any = _error,
    **flags: Any,
) -> Rule:
    def result(node: Traced, x: Array, weights: Array, bias: Array | None = None) -> Array:
        total = multiply(node, x, weights)
        if bias is not None:
            total = total if total.size <= TILE else np.ascontiguousarray(total)
            for part, addend in tiles_of(total, bias.reshape(-1)):
                part += addend
        return total

    return Rule(result, error, bilinear_bounds, sums=Sums(terms, _variance, _reach, _shifted, axes), **flags)


def _fully_connected(node: Traced, x: Array, weights: Array) -> Array:
    rows, stacked = x.reshape(-1, weights.shape[1]), x.shape[: x.ndim - node.data.rank]
    total = weights.times(rows) if isinstance(weights, Matrix) else np.asarray(rows @ weights.T)
    return total.reshape(stacked + node.output.shape)


def _batch_matmul(node: Traced, a: Array, b: Array) -> Array:
    a, b = (m.swapaxes(-1, -2) if node.option(key) else m for m, key in ((a, "adj_x"), (b, "adj_y")))
    return np.asarray(a @ b)


def _per_unit(node: Traced) -> int:
    return math.prod(node.shape(1)[1:])


def _volume_terms(node: Traced) -> int:
    return math.prod(node.window.size) * node.data.shape[-1]


def _transposed_terms(node: Traced) -> int:
    taps = (-(-size // stride) for size, stride in zip(node.window.size, node.window.stride, strict=True))
    return math.prod(taps) * node.data.shape[-1]


def _all_but_the_first(node: Traced) -> tuple[int, ...]:
    return tuple(range(1, len(node.shape(1))))


_transposed = _product(
    lambda node, x, w: images.transpose_conv(x, w, node.window), _transposed_terms, _all_but_the_first
)

RULES = {
    "CONV_2D": _product(
        lambda node, x, w: images.conv_2d(x, w, node.window), _per_unit, _all_but_the_first, _conv_2d_error
    ),
    "DEPTHWISE_CONV_2D": _product(
        lambda node, x, w: images.depthwise_conv_2d(x, w, node.window),
        lambda node: math.prod(node.window.size),
        lambda node: (1, 2),
    ),
    "TRANSPOSE_CONV": _transposed,
    "Convolution2DTransposeBias": _transposed,
    "CONV_3D": _product(
        lambda node, x, w: images.conv_3d(x, w, node.window), _volume_terms, lambda node: (0, 1, 2, 3)
    ),
    "CONV_3D_TRANSPOSE": _product(
        lambda node, x, w: images.conv_3d_transpose(x, w, node.window),
        _volume_terms,
        lambda node: (0, 1, 2, 4),
    ),
    "FULLY_CONNECTED": _product(
        _fully_connected,
        _per_unit,
        _all_but_the_first,
        partial(_error, by_row=True),
        stacks=True,
        matrix=lambda node: 1,
        lacks=lambda node: "FULLY_CONNECTED with shuffled weights" if node.option("weights_format") else "",
    ),
    "BATCH_MATMUL": _product(
        _batch_matmul,
        lambda node: node.shape(0)[-2 if node.option("adj_x") else -1],
        lambda node: (-1 if node.option("adj_y") else -2,),
    ),
}
