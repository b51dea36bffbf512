"""Reductions, and the ops that normalize along an axis."""

from __future__ import annotations

from ....lowlevel.model import Quantization
from ....lowlevel.model.graph import Shape
from ....lowlevel.model.schema import enum_values
from ..draft import Draft, Wire, need
from ..generator import WITH_AN_AXIS, generates
from ..number_types import BOOL, FLOAT, INT8, INT32, INTEGERS, NUMBERS, REAL, UINT8
from .elementwise import SIGNED_UNIT_SCALE, UNIT_SCALE
from .movement import roomy
from .products import sometimes_long


def _sometimes_large(d: Draft, rank: int) -> Shape:
    """Past a few thousand terms, kernels sum in two steps."""
    if rank == 4:
        return d.pick(d.shape(4), d.image(), (2, 47, 49, 5))
    return d.shape(rank)


def _short(d: Draft, rank: int) -> Shape:
    """So that a product stays in range, and a logical reduction comes out either way."""
    return tuple(d.pick(1, 2) if axis < rank - 2 else 3 for axis in range(rank))


# Mostly positive: with cancellation, a long sum would be as small as its own rounding error.
@generates("SUM", types=NUMBERS, ranks=WITH_AN_AXIS, shape=_sometimes_large, span=(-2, 6))
@generates("MEAN", types=REAL, ranks=WITH_AN_AXIS, shape=_sometimes_large, span=(-2, 6))
@generates("REDUCE_ANY", "REDUCE_ALL", types=(BOOL,), ranks=WITH_AN_AXIS, shape=_short)
@generates("REDUCE_PROD", types=(FLOAT, *INTEGERS), ranks=range(1, 5), shape=_short, span=(0.5, 2.5))
@generates(
    "REDUCE_MAX", "REDUCE_MIN", types=NUMBERS, ranks=WITH_AN_AXIS, shape=_sometimes_large, same_scale=True
)
def reduction(d: Draft, op: str, x: Wire) -> Wire:
    need(op != "REDUCE_PROD" or x.size <= 36)
    axes = d.rng.permutation(x.rank)[: d.between(1, x.rank)]
    return d.op(op, x, d.signed(axes, x.rank), keep_dims=d.chance())


@generates("SOFTMAX", types=REAL, ranks=WITH_AN_AXIS, shape=sometimes_long, fixed_scale=UNIT_SCALE)
def softmax(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, beta=d.pick(1.0, 1.0, 0.5, 2.0))


# TFLite's kernels insist on this for results in [-16, 0].
_LOG_SCALE = {"int8": Quantization((1 / 16,), (127,)), "uint8": Quantization((1 / 16,), (255,))}


@generates(
    "LOG_SOFTMAX", types=(FLOAT, INT8, UINT8), ranks=WITH_AN_AXIS, span=(-4, 4), fixed_scale=_LOG_SCALE
)
def log_softmax(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x)


@generates("CUMSUM", types=(FLOAT, *INTEGERS), ranks=WITH_AN_AXIS, shape=sometimes_long, span=(-2, 6))
def cumsum(d: Draft, op: str, x: Wire) -> Wire:
    axis = d.pick(d.axis(x), x.rank - 1)
    return d.op(op, x, d.signed(axis, x.rank), exclusive=x.shape[axis] > 1 and d.chance(), reverse=d.chance())


@generates("ARG_MAX", "ARG_MIN", types=(FLOAT, INT8, UINT8, INT32), ranks=WITH_AN_AXIS, shape=roomy)
def winner(d: Draft, op: str, x: Wire) -> Wire:
    output_type = enum_values("TensorType")[d.pick("INT32", "INT64")]
    return d.op(op, x, d.signed(d.axis(x), x.rank), output_type=output_type)


@generates("TOPK_V2", types=NUMBERS, ranks=WITH_AN_AXIS, shape=roomy, same_scale=True)
def top_k(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, d.between(1, x.shape[-1]))


@generates("L2_NORMALIZATION", types=(FLOAT, INT8, UINT8), ranks=range(1, 5), fixed_scale=SIGNED_UNIT_SCALE)
def l2_normalization(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x)


@generates("LOCAL_RESPONSE_NORMALIZATION", types=(FLOAT,), ranks=(4,))
def local_response_normalization(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(
        op, x, radius=d.between(0, 5), bias=d.pick(1.0, 2.0), alpha=d.pick(1e-4, 0.1), beta=d.pick(0.5, 0.75)
    )


def _window(d: Draft, x: Wire) -> list[list[int]]:
    """A size, strides and dilations that fit."""
    dilations = [d.pick(1, 1, 2) if extent > 2 else 1 for extent in x.shape]
    return [[d.between(1, min(extent, 2)) for extent in x.shape], [d.pick(1, 2) for _ in x.shape], dilations]


@generates("REDUCE_WINDOW", types=(FLOAT, INT32), ranks=range(1, 5), shape=roomy, span=(-2, 2))
def reduce_window(d: Draft, op: str, x: Wire) -> Wire:
    geometry = (d.constant(numbers, "int64") for numbers in _window(d, x))
    return d.op(op, x, d.constant(1, x.dtype), *geometry, reduce_function=d.between(1, 4))


@generates("STABLEHLO_REDUCE_WINDOW", types=(FLOAT,), ranks=range(1, 5), shape=roomy)
def stablehlo_reduce_window(d: Draft, op: str, x: Wire) -> Wire:
    first, (size, strides, dilations) = d.constant(0.5), _window(d, x)
    combine = d.pick("STABLEHLO_ADD", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM")
    edges, spread = [d.pick(0, 1) for _ in range(2 * x.rank)], [d.pick(1, 3 - stride) for stride in strides]
    padded = [(n - 1) * spread[i] + 1 + edges[2 * i] + edges[2 * i + 1] for i, n in enumerate(x.shape)]
    shape = tuple((n - (size[i] - 1) * dilations[i] - 1) // strides[i] + 1 for i, n in enumerate(padded))
    return d.op(
        op,
        x,
        first,
        outputs=[d.like(shape, x.dtype)],
        window_dimensions=size,
        window_strides=strides,
        window_dilations=dilations,
        base_dilations=spread,
        padding=edges,
        body_subgraph_index=d.callee([first, first], lambda inner, a, b: [inner.op(combine, a, b)]),
    )


@generates("RFFT2D", types=(FLOAT,), ranks=range(2, 5), shape=roomy)
def spectrum(d: Draft, op: str, x: Wire) -> Wire:
    return d.op("RFFT2D", x, [d.pick(1, 2, 8), d.pick(4, 16)])


@generates("REAL", "IMAG", "COMPLEX_ABS", types=(FLOAT,), ranks=range(2, 5), shape=roomy)
def part_of_a_spectrum(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, spectrum(d, op, x))
