"""Booleans and integers, held as floats or as narrower integers where a backend wants that."""

from __future__ import annotations

import numpy as np

from ....lowlevel.model import Value, ops
from ....lowlevel.model.ops import Role, Trait
from ....lowlevel.model.schema import INT32
from ..patch import Patch, is_quantized
from ..rule import Types, named, rewrites
from .indexing import FINITE

SMALL_INTEGERS = "the integers stay within ±16,777,216, or ±2,048 at fp16"
_MOVES = named(Trait.MOVES)
# Those that give floats the results that they give integers.
_EXACT_IN_FLOATS = (
    *named(Trait.MOVES | Trait.PICKS | Trait.COMPARES),
    *("ADD", "SUB", "MUL", "NEG", "ABS", "SIGN", "SQUARE", "SQUARED_DIFFERENCE", "RELU"),
    *("SUM", "REDUCE_PROD", "CUMSUM", "ARG_MAX", "ARG_MIN", "TOPK_V2", "SCATTER_ND", "UNSORTED_SEGMENT_SUM"),
)
_ON_BOOLEANS = {
    "REDUCE_ANY": "REDUCE_MAX",
    "REDUCE_ALL": "REDUCE_MIN",
    "LOGICAL_AND": "MINIMUM",
    "LOGICAL_OR": "MAXIMUM",
}


def _with_data_as(edit: Patch, operands: tuple[Value | None, ...], dtype: str) -> list[Value]:
    """The op on data of another type, with its results cast back."""
    roles = [role for _, role in edit.site.definition.operands(edit.site.op)]
    cast = [
        x and (edit.cast(x, dtype) if role is Role.DATA else x)
        for x, role in zip(operands, roles, strict=True)
    ]
    results = edit.results(_ON_BOOLEANS.get(edit.node.name, edit.node.name), *cast, **edit.node.op.options)
    return [
        edit.cast(y, like.dtype, lossless=True) for y, like in zip(results, edit.node.outputs, strict=True)
    ]


@rewrites(*_MOVES, *named(Trait.COMPARES), *_ON_BOOLEANS, types=Types.ANY)
def booleans_as_floats(edit: Patch, *operands: Value | None) -> list[Value]:
    """It works on 0.0 and 1.0."""
    edit.require(edit.site.data.dtype == "bool", "its data is no boolean")
    return _with_data_as(edit, operands, "float32")


@rewrites("LOGICAL_NOT", types=Types.ANY)
def not_by_subtracting(edit: Patch, x: Value) -> Value:
    """It is 1 − x."""
    return edit.cast(edit.op("SUB", 1, edit.cast(x, "float32")), "bool", lossless=True)


@rewrites(*_EXACT_IN_FLOATS, types=Types.ANY, condition=SMALL_INTEGERS)
def integers_as_floats(edit: Patch, *operands: Value | None) -> list[Value]:
    """It works on floats that hold the integers."""
    data = edit.site.data
    edit.require("int" in data.dtype and not is_quantized(data), "its data is no plain integer")
    wraps = np.dtype(data.dtype).itemsize < 4 and not ops.has(
        edit.node.op, Trait.MOVES | Trait.PICKS | Trait.COMPARES
    )
    edit.require(not wraps, "its results wrap around")
    for x in edit.node.operands:
        edit.require(
            not edit.scope.is_constant(x) or np.abs(edit.numbers(x)).max() <= 2**24, "a constant is too large"
        )
    return _with_data_as(edit, operands, "float32")


@rewrites(
    *_EXACT_IN_FLOATS,
    "FLOOR_DIV",
    "FLOOR_MOD",
    "DIV",
    "CAST",
    types=Types.ANY,
    condition="the integers fit in 32 bits",
)
def int64_as_int32(edit: Patch, *operands: Value | None) -> list[Value]:
    """It works on 32-bit integers."""
    edit.require(any(x.dtype == "int64" for x in edit.node.operands), "it reads no int64")
    edit.require(edit.node.name != "CAST" or operands[0] in edit.scope.producers, "it reads an input")
    narrow = [edit.cast(x, "int32") if x and x.dtype == "int64" else x for x in operands]
    for x in edit.node.operands:
        edit.require(
            not edit.scope.is_constant(x) or np.abs(edit.numbers(x)).max() < 2**31, "a constant is too large"
        )
    if edit.node.name == "CAST":
        return [edit.cast(edit.cast(edit.site.data, "int32"), edit.result.dtype)]
    results = edit.results(edit.node.name, *narrow, **edit.node.op.options)
    return [
        edit.cast(y, like.dtype, lossless=True) for y, like in zip(results, edit.node.outputs, strict=True)
    ]


@rewrites("ARG_MAX", "ARG_MIN", types=Types.ANY)
def int32_index(edit: Patch, x: Value, axis: Value) -> Value:
    """The index is found as an int32, and then widened."""
    edit.require(edit.result.dtype == "int64", "it is one")
    return edit.cast(edit.op(edit.node.name, x, axis, output_type=INT32), "int64", lossless=True)


@rewrites("CAST", types=Types.ANY)
def cast_by_comparing(edit: Patch, x: Value) -> Value:
    """A cast to booleans compares with 0, and one from them selects 0 or 1."""
    edit.require(not is_quantized(x) and not is_quantized(edit.result), "it has scales")
    edit.require(
        edit.node.op not in edit.scope.undone and "bool" in (x.dtype, edit.result.dtype), "it has no boolean"
    )
    if edit.result.dtype == "bool":
        return edit.op("NOT_EQUAL", x, 0)
    return edit.op("SELECT_V2", x, *(edit.filled(x.shape, number, edit.result) for number in (1, 0)))


def exceeds(edit: Patch, x: Value, y: Value) -> Value:
    """1.0 where x > y, and else 0.0."""
    return edit.op("MUL", edit.op("FLOOR", edit.clamp(edit.op("SUB", y, x), -1, 0)), -1)


@rewrites(*named(Trait.COMPARES), types=Types.ANY, condition="its operands aren't NaN, or both infinite")
def compare_by_floor(edit: Patch, x: Value, y: Value) -> Value:
    """floor(y − x) is negative just where x > y."""
    edit.require(x.dtype == y.dtype == "float32", "its operands aren't floats")
    name = edit.node.name
    if name in ("EQUAL", "NOT_EQUAL"):
        found = edit.op("ADD", exceeds(edit, x, y), exceeds(edit, y, x))
    else:
        found = exceeds(edit, x, y) if name in ("GREATER", "LESS_EQUAL") else exceeds(edit, y, x)
    opposite = name in ("EQUAL", "LESS_EQUAL", "GREATER_EQUAL")
    return edit.cast(edit.op("SUB", 1, found) if opposite else found, "bool", lossless=True)


@rewrites("SELECT", types=Types.ALIKE)
def select_with_broadcasting(edit: Patch, condition: Value, x: Value, y: Value) -> Value:
    """SELECT is a SELECT_V2 whose condition has the rank of the others."""
    return edit.op(
        "SELECT_V2", edit.reshape(condition, (*condition.shape, *[1] * (x.rank - condition.rank))), x, y
    )


@rewrites("SELECT_V2", condition=FINITE)
def select_by_arithmetic(edit: Patch, condition: Value, x: Value, y: Value) -> Value:
    """It is c × x + (1 − c) × y, where c is 0 or 1."""
    share = edit.cast(condition, "float32")
    terms: list[Value] = []
    for side, weight in ((x, share), (y, edit.op("SUB", 1, share))):
        numbers = edit.numbers(side) if edit.scope.is_constant(side) else np.ones(1)
        edit.require(np.isfinite(numbers).all(), "a constant isn't finite")
        terms += [edit.op("MUL", weight, side)] if numbers.any() or not terms else []
    return edit.broadcast(edit.op("ADD", *terms) if len(terms) > 1 else terms[0], edit.result.shape)


@rewrites("SELECT_V2", condition=f"{FINITE}, and the largest float will do for infinity")
def mask_by_dividing(edit: Patch, condition: Value, x: Value, y: Value) -> Value:
    """An infinite side is ±1 / c − ±1, which is 0 where c is 1."""
    share = edit.cast(condition, "float32")
    kept, infinite, share = (x, y, share) if _is_infinite(edit, y) else (y, x, edit.op("SUB", 1, share))
    edit.require(_is_infinite(edit, infinite), "neither side is infinite")
    mask = edit.op(
        "MUL", edit.op("SUB", edit.op("DIV", 1, share), 1), np.sign(edit.numbers(infinite).flat[0])
    )
    return edit.broadcast(edit.op("ADD", mask, kept), edit.result.shape)


def _is_infinite(edit: Patch, x: Value) -> bool:
    numbers = np.unique(edit.numbers(x)) if edit.scope.is_constant(x) else np.zeros(0)
    return len(numbers) == 1 and bool(np.isinf(numbers[0]))
