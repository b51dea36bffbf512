"""Ops that work element by element."""

from __future__ import annotations

from typing import Any

from ..parts import Shape
from .base import Definition, Role, Site, Trait, of_type, shape_of_data

_FUSES = {"fused_activation_function": "NONE"}


def _broadcast(site: Site) -> list[Shape]:
    return [site.broadcast(*(site.shape(position) for position in range(len(site.op.inputs))))]


def _unary(name: str, traits: Trait = Trait.NONE, **fields: Any) -> Definition:
    return Definition(name, (Role.DATA,), shape_of_data, traits=Trait.ELEMENTWISE | traits, **fields)


def _binary(name: str, traits: Trait = Trait.NONE, **fields: Any) -> Definition:
    return Definition(name, (Role.DATA, Role.DATA), _broadcast, traits=Trait.ELEMENTWISE | traits, **fields)


DEFINITIONS = (
    _binary("ADD", table="AddOptions", defaults=_FUSES),
    _binary("SUB", table="SubOptions", defaults=_FUSES),
    _binary("MUL", table="MulOptions", defaults=_FUSES),
    _binary("DIV", Trait.DIVIDES | Trait.UNDEFINED_AT_ZERO, table="DivOptions", defaults=_FUSES),
    _binary("FLOOR_DIV", Trait.DIVIDES | Trait.UNDEFINED_AT_ZERO),
    _binary("FLOOR_MOD", Trait.DIVIDES | Trait.UNDEFINED_AT_ZERO),
    _binary("MAXIMUM", Trait.PICKS),
    _binary("MINIMUM", Trait.PICKS),
    _binary("POW", Trait.NEEDS_POSITIVE | Trait.UNDEFINED_AT_ZERO),
    _binary("SQUARED_DIFFERENCE"),
    _binary("PRELU"),
    _unary("ABS"),
    _unary("NEG"),
    _unary("EXP"),
    _unary("LOG", Trait.NEEDS_POSITIVE | Trait.UNDEFINED_AT_ZERO),
    _unary("SQRT", Trait.NEEDS_POSITIVE),
    _unary("RSQRT", Trait.NEEDS_POSITIVE | Trait.UNDEFINED_AT_ZERO),
    _unary("SQUARE"),
    _unary("SIN"),
    _unary("COS"),
    _unary("TANH", Trait.SATURATES),
    _unary("LOGISTIC", Trait.SATURATES),
    _unary("RELU"),
    _unary("RELU6"),
    _unary("LEAKY_RELU", table="LeakyReluOptions"),
    _unary("ELU"),
    _unary("GELU", table="GeluOptions", defaults={"approximate": False}),
    _unary("HARD_SWISH"),
    # The type that QUANTIZE and CAST give is the one that their result is declared with.
    _unary("QUANTIZE", Trait.CONVERTS),
    _unary("DEQUANTIZE", Trait.CONVERTS | Trait.UNPACKS, types=of_type("float32")),
    _unary("DENSIFY", Trait.CONVERTS | Trait.UNPACKS),
    _unary("CAST", Trait.KEEPS_ORDER, table="CastOptions"),
)
