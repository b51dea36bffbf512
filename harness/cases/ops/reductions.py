"""Reductions, and the ops that normalize along an axis."""

from __future__ import annotations

from ....lowlevel.model import Quantization
from ....lowlevel.model.graph import Shape
from ..draft import Draft, Tensor
from ..generator import WITH_AN_AXIS, generates
from ..number_types import FLOAT, INT8, NUMBERS, REAL, UINT8
from .elementwise import UNIT_SCALE
from .products import sometimes_long


def _sometimes_large(d: Draft, rank: int) -> Shape:
    """Past a few thousand terms, kernels sum in two steps."""
    if rank == 4:
        return d.pick(d.shape(4), d.image(), (2, 47, 49, 5))
    return d.shape(rank)


# Mostly positive: with cancellation, a long sum would be as small as its own rounding error.
@generates("SUM", types=NUMBERS, ranks=WITH_AN_AXIS, shape=_sometimes_large, span=(-2, 6))
@generates("MEAN", types=REAL, ranks=WITH_AN_AXIS, shape=_sometimes_large, span=(-2, 6))
@generates("REDUCE_MAX", types=NUMBERS, ranks=WITH_AN_AXIS, shape=_sometimes_large, same_scale=True)
def reduction(d: Draft, op: str, x: Tensor) -> Tensor:
    axes = d.rng.permutation(x.rank)[: d.between(1, x.rank)]
    return d.op(op, x, d.signed(axes, x.rank), keep_dims=d.chance())


@generates("SOFTMAX", types=REAL, ranks=WITH_AN_AXIS, shape=sometimes_long, fixed_scale=UNIT_SCALE)
def softmax(d: Draft, op: str, x: Tensor) -> Tensor:
    return d.op(op, x, beta=d.pick(1.0, 1.0, 0.5, 2.0))


# TFLite's kernels insist on this for results in [-16, 0].
_LOG_SCALE = {"int8": Quantization((1 / 16,), (127,)), "uint8": Quantization((1 / 16,), (255,))}


@generates(
    "LOG_SOFTMAX", types=(FLOAT, INT8, UINT8), ranks=WITH_AN_AXIS, span=(-4, 4), fixed_scale=_LOG_SCALE
)
def log_softmax(d: Draft, op: str, x: Tensor) -> Tensor:
    return d.op(op, x)
