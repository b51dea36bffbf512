"""Ops of one operand, and of two that broadcast."""

from __future__ import annotations

from typing import Any

from ....lowlevel.model import Quantization
from ...inputs.generate import Range
from ..draft import POSITIVE, WIDE, Draft, Wire
from ..generator import generates
from ..number_types import FLOAT, INT8, INT16, INT32, INTEGERS, NUMBERS, REAL, UINT8

# TFLite's kernels insist on these for results in [0, 1] and in [-1, 1].
UNIT_SCALE = {
    "int8": Quantization((2**-8,), (-128,)),
    "uint8": Quantization((2**-8,), (0,)),
    "int16": Quantization((2**-15,), (0,)),
}
SIGNED_UNIT_SCALE = {
    "int8": Quantization((2**-7,), (0,)),
    "uint8": Quantization((2**-7,), (128,)),
    "int16": Quantization((2**-15,), (0,)),
}


@generates("ABS", types=(FLOAT, INT8, INT16, INT32))
@generates("NEG", types=(FLOAT, *INTEGERS))  # the int8 kernel ignores the scale and the zero point
@generates("EXP", types=(FLOAT, INT8, INT16), span=(-4, 4))
@generates("LOG", "SQRT", "RSQRT", types=(FLOAT, INT8, INT16), span=(0.25, 4))
@generates("SQUARE", "SIN", "COS", types=(FLOAT,))
@generates("TANH", types=REAL, fixed_scale=SIGNED_UNIT_SCALE)
@generates("LOGISTIC", types=REAL, fixed_scale=UNIT_SCALE)
@generates("RELU", "RELU6", types=REAL)
@generates("RELU_N1_TO_1", "RELU_0_TO_1", types=(FLOAT, INT8, UINT8), span=(-2, 2))
@generates("FLOOR", "CEIL", "ROUND", types=(FLOAT,))
@generates("SIGN", types=(FLOAT, INT32))
@generates("ELU", types=(FLOAT, INT8))
@generates("HARD_SWISH", types=(FLOAT, INT8, UINT8))
def unary(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x)


@generates("LEAKY_RELU", types=REAL)
def leaky_relu(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, alpha=d.pick(0.2, 1.5))


@generates("GELU", types=REAL)
def gelu(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, approximate=d.chance())


def partner(d: Draft, x: Wire, span: Range = WIDE) -> Wire:
    """A second operand: of the same shape, smaller, or stretching the axes where `x` has one element."""
    larger = tuple(d.between(2, 4) if extent == 1 else d.pick(1, extent) for extent in x.shape)
    return d.operand(
        d.pick(x.shape, x.shape, d.broadcastable(x.shape), d.broadcastable(x.shape), larger), span, x.dtype
    )


def either_way(d: Draft, op: str, x: Wire, y: Wire, **options: Any) -> Wire:
    return d.op(op, *d.pick((x, y), (y, x)), **options)


@generates("MAXIMUM", "MINIMUM", types=NUMBERS, same_scale=True)
@generates("SQUARED_DIFFERENCE", types=(FLOAT, INT8, INT32))
def binary(d: Draft, op: str, x: Wire) -> Wire:
    return either_way(d, op, x, partner(d, x))


@generates("ADD", "SUB", "MUL", types=NUMBERS)
def arithmetic(d: Draft, op: str, x: Wire) -> Wire:
    options = d.activation()
    if d.number_type == INT16 and op != "MUL":  # else scales near a power of two select a narrower kernel
        options["pot_scale_int16"] = False
    return either_way(d, op, x, partner(d, x), **options)


# The quantized kernels turn some zeros into large numbers.
@generates("DIV", types=(FLOAT, INT32), span=(0.25, 4))
def divide(d: Draft, op: str, x: Wire) -> Wire:
    operands = (
        (x, partner(d, x, POSITIVE if x.dtype == "float32" else (1, 3))) if d.chance() else (partner(d, x), x)
    )
    return d.op(op, *operands, **d.activation())


@generates("POW", types=(FLOAT,), span=POSITIVE)
def power(d: Draft, op: str, x: Wire) -> Wire:
    return either_way(d, op, x, partner(d, x, POSITIVE))


@generates("PRELU", types=(FLOAT, INT8, UINT8), ranks=range(1, 5))
def prelu(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, d.parameter(*d.pick(x.shape[-1:], d.broadcastable(x.shape), x.shape), terms=3))


@generates("FLOOR_DIV", types=(FLOAT, INT32))
@generates("FLOOR_MOD", types=(FLOAT, *INTEGERS))
def floored(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, partner(d, x, (1, 4) if x.dtype[0] == "u" else d.pick((1, 4), (-4, -0.5))))


@generates(
    "ATAN2", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM", types=(FLOAT,), ranks=range(1, 7)
)
@generates("STABLEHLO_ADD", types=(FLOAT, *INTEGERS), ranks=range(1, 7))
def unbroadcast(d: Draft, op: str, x: Wire) -> Wire:
    return either_way(d, op, x, d.operand(x.shape, dtype=x.dtype))


@generates("ADD_N", types=(FLOAT, INT32))
def add_n(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, *(d.operand(x.shape, dtype=x.dtype) for _ in range(d.between(1, 3))))


@generates("FAKE_QUANT", types=(FLOAT,))
def fake_quant(d: Draft, op: str, x: Wire) -> Wire:
    return d.op(op, x, min=d.pick(0.0, -1.0, -6.3), max=d.pick(6.0, 2.7), num_bits=d.pick(4, 8))
