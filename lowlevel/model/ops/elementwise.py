"""Ops that work element by element."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..parts import NUMERIC_TYPES, Shape
from .base import Definition, Role, Site, Trait, known_at_run_time, of_type, shape_of_data

_FUSES = {"fused_activation_function": "NONE"}


def _broadcast(site: Site) -> list[Shape]:
    return [site.broadcast(*(site.shape(position) for position in range(len(site.op.inputs))))]


def _unary(name: str, traits: Trait = Trait.NONE, **fields: Any) -> Definition:
    return Definition(name, (Role.DATA,), shape_of_data, traits=Trait.ELEMENTWISE | traits, **fields)


def _binary(name: str, traits: Trait = Trait.NONE, **fields: Any) -> Definition:
    return Definition(name, (Role.DATA, Role.DATA), _broadcast, traits=Trait.ELEMENTWISE | traits, **fields)


def _comparison(name: str) -> Definition:
    return _binary(name, Trait.COMPARES, types=of_type("bool"))


def _select(site: Site) -> list[Shape]:
    """A condition of one axis chooses whole rows."""
    condition, shape = site.shape(0), site.shape(1)
    if site.operand(0).size == site.operand(1).size == site.operand(2).size == 1:
        return [shape]
    site.require(
        site.shape(2) == shape and condition in (shape, shape[:1], ()), "its operands differ in shape"
    )
    return [shape]


def _bitcast(site: Site) -> list[Shape]:
    """Numbers of another size gain or lose a last axis."""
    if not site.op.outputs:
        return known_at_run_time(site)
    site.require({site.data.dtype, site.output.dtype} <= NUMERIC_TYPES, "it takes only whole bytes")
    shape, (old, new) = site.shape(0), (np.dtype(value.dtype).itemsize for value in (site.data, site.output))
    site.require(old >= new or shape[-1:] == (new // old,), "its last axis doesn't make one number")
    return [shape if old == new else shape[:-1] if old < new else (*shape, old // new)]


def _real_type(site: Site) -> list[str]:
    return ["float64" if site.data.dtype == "complex128" else "float32"]


_CHOICE = (Role.CONDITION, Role.DATA, Role.DATA)

DEFINITIONS = (
    _binary("ADD", Trait.ADDS, table="AddOptions", defaults=_FUSES),
    _binary("SUB", table="SubOptions", defaults=_FUSES),
    _binary("MUL", table="MulOptions", defaults=_FUSES),
    _binary("DIV", Trait.DIVIDES | Trait.UNDEFINED_AT_ZERO, table="DivOptions", defaults=_FUSES),
    _binary("FLOOR_DIV", Trait.DIVIDES | Trait.UNDEFINED_AT_ZERO),
    _binary("FLOOR_MOD", Trait.DIVIDES | Trait.UNDEFINED_AT_ZERO),
    _binary("MAXIMUM", Trait.PICKS),
    _binary("MINIMUM", Trait.PICKS),
    _binary("POW", Trait.NEEDS_POSITIVE | Trait.UNDEFINED_AT_ZERO),
    _binary("SQUARED_DIFFERENCE", Trait.EVEN),
    _binary("PRELU"),
    _binary("ATAN2"),
    _binary("BITWISE_XOR"),
    _binary("RIGHT_SHIFT"),
    _binary("LOGICAL_AND"),
    _binary("LOGICAL_OR"),
    _unary("LOGICAL_NOT"),
    _comparison("EQUAL"),
    _comparison("NOT_EQUAL"),
    _comparison("LESS"),
    _comparison("LESS_EQUAL"),
    _comparison("GREATER"),
    _comparison("GREATER_EQUAL"),
    _binary("STABLEHLO_ADD", Trait.ADDS),
    _binary("STABLEHLO_MULTIPLY"),
    _binary("STABLEHLO_MAXIMUM", Trait.PICKS),
    _binary("STABLEHLO_MINIMUM", Trait.PICKS),
    _binary("STABLEHLO_AND"),
    _binary("STABLEHLO_SHIFT_LEFT"),
    Definition("ADD_N", (Role.DATA,), _broadcast, variadic=True, traits=Trait.ELEMENTWISE),
    Definition("SELECT", _CHOICE, _select, traits=Trait.MOVES),
    Definition("SELECT_V2", _CHOICE, _broadcast, traits=Trait.MOVES | Trait.ELEMENTWISE),
    _unary("FLOOR"),
    _unary("CEIL"),
    _unary("ROUND"),
    _unary("SIGN"),
    _unary("FAKE_QUANT", table="FakeQuantOptions"),
    _unary("BUCKETIZE", types=of_type("int32"), table="BucketizeOptions"),
    _unary("REAL", types=_real_type),
    _unary("IMAG", types=_real_type),
    _unary("COMPLEX_ABS", Trait.EVEN, types=_real_type),
    _unary("ABS", Trait.EVEN),
    _unary("NEG"),
    _unary("EXP"),
    _unary("LOG", Trait.NEEDS_POSITIVE | Trait.UNDEFINED_AT_ZERO),
    _unary("SQRT", Trait.NEEDS_POSITIVE),
    _unary("RSQRT", Trait.NEEDS_POSITIVE | Trait.UNDEFINED_AT_ZERO),
    _unary("SQUARE", Trait.EVEN),
    _unary("SIN"),
    _unary("COS", Trait.EVEN),
    _unary("TANH", Trait.SATURATES),
    _unary("LOGISTIC", Trait.SATURATES),
    _unary("RELU"),
    _unary("RELU6"),
    _unary("RELU_N1_TO_1"),
    _unary("RELU_0_TO_1"),
    _unary("LEAKY_RELU", table="LeakyReluOptions"),
    _unary("ELU"),
    _unary("GELU", table="GeluOptions", defaults={"approximate": False}),
    _unary("HARD_SWISH"),
    # The type that QUANTIZE, CAST and BITCAST give is the one that their result is declared with.
    _unary("QUANTIZE", Trait.CONVERTS),
    _unary("DEQUANTIZE", Trait.CONVERTS | Trait.UNPACKS, types=of_type("float32")),
    _unary("DENSIFY", Trait.CONVERTS | Trait.UNPACKS),
    _unary("CAST", Trait.KEEPS_ORDER, table="CastOptions"),
    Definition("BITCAST", (Role.DATA,), _bitcast),
)
