"""Ops that work element by element. Each is the section of elementwise.cl with its name."""

from __future__ import annotations

from ..nodes import Expr, elementwise
from .base import Call, Rule, unchanged


def _unary(call: Call) -> Expr:
    return elementwise(call.name, call.data)


def _binary(call: Call) -> Expr:
    return elementwise(call.name, call.operand(0), call.operand(1))


def _leaky_relu(call: Call) -> Expr:
    return elementwise(call.name, call.data, alpha=float(call.site.option("alpha")))


def _gelu(call: Call) -> Expr:
    return elementwise(call.name, call.data, approximate=bool(call.site.option("approximate")))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM"), _binary),
    **dict.fromkeys(("POW", "SQUARED_DIFFERENCE", "PRELU"), _binary),
    **dict.fromkeys(("ABS", "NEG", "EXP", "LOG", "SQRT", "RSQRT", "SQUARE", "SIN", "COS"), _unary),
    **dict.fromkeys(("TANH", "LOGISTIC", "RELU", "RELU6", "ELU", "HARD_SWISH"), _unary),
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE", "DENSIFY"), unchanged),
    "LEAKY_RELU": _leaky_relu,
    "GELU": _gelu,
}
