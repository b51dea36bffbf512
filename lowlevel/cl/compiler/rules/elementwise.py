"""Ops that work element by element. Each is the section with its name, in elementwise.cl or integer.cl."""

from __future__ import annotations

from ....errors import UnsupportedError
from .. import integers, nodes, shaped
from ..integers import Words
from ..nodes import Expr, elementwise
from ..shaped import Shaped
from .base import Call, Rule, unchanged


def _on_reals(call: Call) -> Expr:
    if call.on_integers:
        raise UnsupportedError(f"there is no kernel for {call.site.data.dtype} integers")
    return elementwise(call.name, *(call.aligned(i)[0] for i in range(len(call.site.op.inputs))))


def _on_integers(call: Call) -> Expr:
    if not call.on_integers:
        raise UnsupportedError(f"there is no kernel for {call.site.data.dtype} numbers")
    site, operands = call.site, [call.aligned(i) for i in range(len(call.site.op.inputs))]
    if site.op.activation == "NONE":
        return integers.compute(call.name, operands, site.data.dtype, site.output.dtype, call.word)
    dtype, count = site.output.dtype, integers.word_count(site.output)
    words = tuple(integers.compute(call.name, operands, dtype, dtype, word) for word in range(count))
    return integers.compute(site.op.activation, [words], dtype, dtype, call.word)


def _on_any(call: Call) -> Expr:
    return _on_integers(call) if call.on_integers else _on_reals(call)


def _and(call: Call) -> Expr:
    if call.site.data.dtype == "bool":
        return elementwise("LOGICAL_AND", *call.aligned(0), *call.aligned(1))
    return _on_integers(call)


def _leaky_relu(call: Call) -> Expr:
    return elementwise(call.name, call.data, alpha=float(call.site.option("alpha")))


def _gelu(call: Call) -> Expr:
    return elementwise(call.name, call.data, approximate=bool(call.site.option("approximate")))


def cast(call: Call) -> Words:
    source, result = call.site.data, call.site.output
    if any("int" in value.dtype and not integers.is_plain(value) for value in (source, result)):
        raise UnsupportedError("there is no kernel that casts a quantized tensor")
    words = call.operand_words(0)
    if source.dtype == "complex64":  # the imaginary part is dropped
        return words if result.dtype == source.dtype else integers.cast(words[:1], "float32", result.dtype)
    if result.dtype == "complex64":
        return *integers.cast(words, source.dtype, "float32"), nodes.broadcast(nodes.constant(0), call.shape)
    return integers.cast(words, source.dtype, result.dtype)


def _select(call: Call) -> Expr:
    """SELECT's condition chooses whole rows if it has one axis, and SELECT_V2's is broadcast as usual."""
    shape, result = call.site.shape(0), call.site.output.shape
    if call.name == "SELECT":
        shape = (*shape, *[1] * len(result))[: len(result)]
    condition = shaped.aligned(Shaped.of(call.operand(0), shape), result).node
    return nodes.select(condition, call.aligned(1)[call.word], call.aligned(2)[call.word])


RULES: dict[str, Rule] = {
    **dict.fromkeys(("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "POW", "SQUARED_DIFFERENCE"), _on_any),
    **dict.fromkeys(("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"), _on_any),
    **dict.fromkeys(("ABS", "NEG", "SIGN"), _on_any),
    **dict.fromkeys(("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR", "RIGHT_SHIFT"), _on_integers),
    "STABLEHLO_SHIFT_LEFT": _on_integers,
    "STABLEHLO_AND": _and,
    **dict.fromkeys(("EXP", "LOG", "SQRT", "RSQRT", "SQUARE", "SIN", "COS", "ATAN2"), _on_reals),
    **dict.fromkeys(("TANH", "LOGISTIC", "RELU", "RELU6", "ELU", "HARD_SWISH", "PRELU"), _on_reals),
    **dict.fromkeys(("FLOOR", "CEIL", "ROUND", "LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT"), _on_reals),
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE", "DENSIFY"), unchanged),
    **dict.fromkeys(("SELECT", "SELECT_V2"), _select),
    "LEAKY_RELU": _leaky_relu,
    "GELU": _gelu,
    "CAST": cast,
}
