"""Functions of floats, in terms of simpler ones."""

from __future__ import annotations

import math

import numpy as np

from ....lowlevel.model import Value, ops
from ..patch import Patch
from ..rule import named, rewrites

_LANES = 4  # a GPU holds channels in slices of this many
_MOST_FACTORS = 16
# log(Φ(x) / Φ(−x)) / x, as a polynomial in (x / _GELU_REACH)², which gives Φ to within 3e-8.
_GELU_REACH = 6.0
_GELU_TERMS = (1.59576988, 2.61598207, -0.0844854615, -5.16074501, 13.3186074, -15.995318, 7.64611749)


@rewrites("LEAKY_RELU", "PRELU")
def leaky_relu_from_halves(edit: Patch, x: Value, alpha: Value | None = None) -> Value:
    """max(x, 0) + alpha × min(x, 0) holds for any alpha."""
    below = edit.op("MUL", edit.op("MINIMUM", x, 0), alpha or edit.option("alpha"))
    return edit.op("ADD", edit.op("MAXIMUM", x, 0), below)


@rewrites("RELU", "RELU6")
def relu_by_clamping(edit: Patch, x: Value) -> Value:
    """A ReLU is a maximum with 0."""
    return edit.clamp(x, 0, 6) if edit.node.name == "RELU6" else edit.op("MAXIMUM", x, 0)


@rewrites("HARD_SWISH")
def hard_swish_spelled_out(edit: Patch, x: Value) -> Value:
    """It is x × relu6(x + 3) / 6."""
    return edit.op("MUL", x, edit.op("MUL", edit.op("RELU6", edit.op("ADD", x, 3)), 1 / 6))


@rewrites("ELU")
def elu_spelled_out(edit: Patch, x: Value) -> Value:
    """exp(x) − 1 is 2t / (1 − t) with t = tanh(x / 2), which doesn't cancel near 0."""
    half = edit.op("TANH", edit.op("MUL", edit.op("MINIMUM", x, 0), 0.5))
    below = edit.op("DIV", edit.op("MUL", half, 2), edit.op("SUB", 1, half))
    return edit.op("ADD", edit.op("MAXIMUM", x, 0), below)


@rewrites("GELU")
def gelu_by_logistic(edit: Patch, x: Value) -> Value:
    """Either form of GELU is x × logistic(x × p(x²)), for a polynomial p."""
    near = edit.clamp(x, -_GELU_REACH, _GELU_REACH)
    tanh_form = (math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715 * _GELU_REACH**2)
    *terms, highest = tanh_form if edit.option("approximate") else _GELU_TERMS
    square = edit.op("SQUARE", edit.op("MUL", near, 1 / _GELU_REACH))
    total = edit.op("ADD", edit.op("MUL", square, highest), terms.pop())
    for term in reversed(terms):
        total = edit.op("ADD", edit.op("MUL", total, square), term)
    return edit.op(
        "MUL", edit.op("MAXIMUM", x, -_GELU_REACH), edit.op("LOGISTIC", edit.op("MUL", total, near))
    )


@rewrites("POW")
def power_by_products(edit: Patch, x: Value, exponent: Value) -> Value:
    """A whole power is a product, whatever the sign of the base."""
    (power, *others) = np.unique(edit.numbers(exponent)).tolist()
    edit.require(
        not others and power % 1 == 0 and 0 < abs(power) <= _MOST_FACTORS, "it isn't a small whole power"
    )
    y = x
    for bit in f"{int(abs(power)):b}"[1:]:
        y = edit.op("SQUARE", y)
        y = edit.op("MUL", y, x) if bit == "1" else y
    return edit.broadcast(y if power > 0 else edit.op("DIV", 1, y), edit.result.shape)


@rewrites("SQUARE")
def square_by_product(edit: Patch, x: Value) -> Value:
    """It is x × x."""
    return edit.op("MUL", x, x)


@rewrites("MUL")
def product_as_square(edit: Patch, x: Value, y: Value) -> Value:
    """x × x is a SQUARE."""
    edit.require(x is y, "its operands differ")
    return edit.activated(edit.op("SQUARE", x))


@rewrites("SQUARED_DIFFERENCE")
def square_of_difference(edit: Patch, x: Value, y: Value) -> Value:
    """It subtracts, and then squares."""
    return edit.op("SQUARE", edit.op("SUB", x, y))


@rewrites("SUB")
def subtract_by_adding(edit: Patch, x: Value, y: Value) -> Value:
    """It adds the negative."""
    return edit.activated(edit.op("ADD", x, edit.op("MUL", y, -1)))


@rewrites("ADD", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
def larger_operand_first(edit: Patch, x: Value, y: Value) -> Value:
    """The operand that is computed, or the larger one, comes first."""
    size = {value: (not edit.scope.is_constant(value), value.size) for value in (x, y)}
    edit.require(size[y] > size[x], "it does")
    return edit.again(y, x)


@rewrites("NEG")
def negate_by_product(edit: Patch, x: Value) -> Value:
    """It is x × −1."""
    return edit.op("MUL", x, -1)


@rewrites("ABS")
def absolute_by_maximum(edit: Patch, x: Value) -> Value:
    """It is the larger of x and −x."""
    return edit.op("MAXIMUM", x, edit.op("NEG", x))


@rewrites("RSQRT")
def root_then_reciprocal(edit: Patch, x: Value) -> Value:
    """It is 1 / sqrt(x)."""
    return edit.op("DIV", 1, edit.op("SQRT", x))


@rewrites("CEIL")
def ceil_by_floor(edit: Patch, x: Value) -> Value:
    """It is −floor(−x)."""
    return edit.op("NEG", edit.op("FLOOR", edit.op("NEG", x)))


@rewrites("SIGN")
def sign_by_floor(edit: Patch, x: Value) -> Value:
    """floor(x) is −1 just below 0, and so is floor(−x) just above."""
    below, above = (edit.op("FLOOR", edit.clamp(side, -1, 0)) for side in (x, edit.op("NEG", x)))
    return edit.op("SUB", below, above)


@rewrites(*named(ops.Trait.UNDEFINED_AT_ZERO))
def fill_padding_lanes(edit: Patch, *operands: Value) -> Value:
    """The channels are repeated up to a multiple of 4, so that no unused lane divides by zero."""
    edit.require(edit.result.rank and (channels := edit.result.shape[-1]) % _LANES, "it has no unused lanes")

    def widened(x: Value) -> Value:
        if edit.scope.is_constant(x) and x.size == 1:
            return x
        x = edit.broadcast(x, (*x.shape[:-1], channels))
        if channels == 1:
            return edit.broadcast(x, (*x.shape[:-1], _LANES))
        return edit.take(x, x.rank - 1, np.arange(channels + -channels % _LANES) % channels)

    return edit.slice(edit.again(*map(widened, operands)), {-1: range(channels)})
