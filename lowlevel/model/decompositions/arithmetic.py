"""Arithmetic, normalizations, lookups and questions about shapes."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from ..graph import NUMERIC_TYPES
from ..ops.sources import broadcast_arguments
from .expansion import Decomposition, Expansion

_LEAST_NORM = 1e-6  # L2_NORMALIZATION's epsilon
_SUM, _MEAN = 0, 1  # CombinerType; the third is SQRTN


def _known(e: Expansion, numbers: object) -> list[int]:
    e.site.require(e.site.output.dtype in NUMERIC_TYPES, f"its result is of type {e.site.output.dtype}")
    return [e.constant(numbers, e.site.output.dtype, e.site.output.quantization)]


def _renamed(name: str, e: Expansion) -> list[int]:
    return [e.op(name, e.operand(0), e.operand(1))]


def _add_n(e: Expansion) -> list[int]:
    return [reduce(partial(e.op, "ADD"), e.site.op.inputs)]


def _floor_div(e: Expansion) -> list[int] | None:
    if "float" not in e.site.data.dtype:
        return None
    return [e.op("FLOOR", e.op("DIV", e.operand(0), e.operand(1)))]


def _floor_mod(e: Expansion) -> list[int] | None:
    if (whole := _floor_div(e)) is None:
        return None
    return [e.op("SUB", e.operand(0), e.op("MUL", whole[0], e.operand(1)))]


def _fake_quant(e: Expansion) -> list[int]:
    low, high, bits = (e.site.option(key) for key in ("min", "max", "num_bits"))
    e.site.require(low < high and 0 < bits <= 16, f"it spreads {bits} bits from {low} to {high}")
    top = 2**bits - 1
    step = (np.float32(high) - np.float32(low)) / np.float32(top)
    zero = min(max(math.floor(float(np.float32(-low) / step) + 0.5), 0), top)  # so that 0 is one of the steps
    lowest = np.float32(-zero) * step
    steps = e.clipped(e.op("ROUND", e.op("DIV", e.op("SUB", e.operand(0), lowest), step)), 0, top)
    return [e.op("ADD", e.op("MUL", steps, step), lowest)]


def _l2_normalization(e: Expansion) -> list[int]:
    x = e.real(e.operand(0))
    norm = e.op("SQRT", e.op("SUM", e.op("SQUARE", x), [-1], keep_dims=True))
    return [e.op("DIV", x, e.op("MAXIMUM", norm, _LEAST_NORM))]


def _local_response_normalization(e: Expansion) -> list[int]:
    x, channels = e.operand(0), np.arange(e.site.shape(0)[-1])
    band = (np.abs(channels[:, None] - channels) <= e.site.option("radius")) * float(e.site.option("alpha"))
    bias = np.full(len(band), float(e.site.option("bias")))
    energy = e.op("FULLY_CONNECTED", e.op("SQUARE", x), band, bias, keep_num_dims=True)
    return [e.op("MUL", x, e.op("POW", energy, -float(e.site.option("beta"))))]


def _where(e: Expansion) -> list[int] | None:
    """Whether a number is zero is known far more often than the number is."""
    value = e.site.operand(0)
    if value.dtype == "bool":
        return None
    found = e.op("NOT_EQUAL", e.operand(0), e.constant(0, value.dtype, value.quantization))
    return [e.op("WHERE", found, outputs=[e.site.output])]


def _segment_sum(e: Expansion) -> list[int]:
    return [e.op("UNSORTED_SEGMENT_SUM", e.operand(0), e.operand(1), np.int32(e.site.output.shape[0]))]


def _sparse_lookup(e: Expansion) -> list[int]:
    (*bags, _), table = e.site.integers(2), e.operand(4)
    places = e.site.contents(1)[:, :-1]
    e.site.require(((places >= 0) & (places < bags)).all(), "an index lies outside its dense shape")
    bag = places @ np.array([math.prod(bags[axis + 1 :]) for axis in range(len(bags))], np.int64)
    count, weights = math.prod(bags), e.reshaped(e.operand(3), len(bag), 1)

    def total(x: int) -> int:
        return e.op("UNSORTED_SEGMENT_SUM", x, bag, np.int32(count))

    rows = e.reshaped(e.op("GATHER", table, e.operand(0)), len(bag), math.prod(e.shape(table)[1:]))
    result, combiner = total(e.op("MUL", rows, weights)), e.site.option("combiner")
    if combiner != _SUM:
        divisor = total(weights) if combiner == _MEAN else e.op("SQRT", total(e.op("SQUARE", weights)))
        filled = np.isin(np.arange(count), bag)[:, None]
        result = e.op("DIV", result, e.op("SELECT_V2", filled, divisor, 1.0))
    return [e.reshaped(result, *e.site.output.shape)]


DECOMPOSITIONS: dict[str, Decomposition] = {
    "SHAPE": lambda e: _known(e, e.site.shape(0)),
    "RANK": lambda e: _known(e, len(e.site.shape(0))),
    "ZEROS_LIKE": lambda e: _known(e, np.zeros(e.site.shape(0))),
    "BROADCAST_ARGS": lambda e: _known(e, broadcast_arguments(e.site)),
    "STABLEHLO_ADD": partial(_renamed, "ADD"),
    "STABLEHLO_MULTIPLY": partial(_renamed, "MUL"),
    "STABLEHLO_MAXIMUM": partial(_renamed, "MAXIMUM"),
    "STABLEHLO_MINIMUM": partial(_renamed, "MINIMUM"),
    "RELU_N1_TO_1": lambda e: [e.clipped(e.real(e.operand(0)), -1, 1)],
    "RELU_0_TO_1": lambda e: [e.clipped(e.real(e.operand(0)), 0, 1)],
    "ADD_N": _add_n,
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": _floor_mod,
    "FAKE_QUANT": _fake_quant,
    "L2_NORMALIZATION": _l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": _local_response_normalization,
    "WHERE": _where,
    "SEGMENT_SUM": _segment_sum,
    "EMBEDDING_LOOKUP_SPARSE": _sparse_lookup,
}
