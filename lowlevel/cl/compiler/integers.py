"""Plain integers and booleans in nodes, whose lanes are floats.

Booleans, and integers of up to 16 bits, are held as the numbers that they are. A 32-bit integer is held as
its bits, which moving and selecting leave alone. A 64-bit one is two such *words*, the low one first.
A complex number is two words as well: its parts, as floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ...model.graph import Array, Value
from . import nodes
from .nodes import Expr
from .templates import render

Words: TypeAlias = tuple[Expr, ...]

# How each type's lanes become a long4, and the C type that results wrap round in.
_FORMS = {
    "int8": ("NUMBER", "char"),
    "uint8": ("NUMBER", "uchar"),
    "int16": ("NUMBER", "short"),
    "uint16": ("NUMBER", "ushort"),
    "int32": ("SIGNED", "int"),
    "uint32": ("UNSIGNED", "uint"),
    "int64": ("WIDE", "long"),
}
PLAIN_TYPES = tuple(_FORMS)


def is_plain(value: Value) -> bool:
    """Whether it holds integers that stand for themselves."""
    return "int" in value.dtype and value.quantization is None and value.blocks is None


def as_bits(dtype: str) -> bool:
    return dtype in _FORMS and _FORMS[dtype][0] != "NUMBER"


def stored_type(dtype: str) -> str:
    """Words pass through memory as the floats that they seem to be."""
    return "float32" if as_bits(dtype) or dtype == "complex64" else dtype


def word_count(value: Value) -> int:
    return 2 if value.dtype == "complex64" or (value.dtype == "int64" and is_plain(value)) else 1


def constant(data: Array) -> Words:
    if data.dtype.kind == "c":
        return nodes.constant(data.real), nodes.constant(data.imag)
    if not as_bits(data.dtype.name):
        return (nodes.constant(data),)
    words = np.ascontiguousarray(data).reshape(-1).view(np.float32).reshape(*data.shape, -1)
    return tuple(nodes.constant(words[..., word], raw=True) for word in range(words.shape[-1]))


def int32(numbers: object) -> Expr:
    return constant(np.asarray(numbers, np.int32))[0]


def positions(count: int) -> Expr:
    """The int32 numbers from 0 up, along x. They take no memory."""
    return nodes.view("POSITIONS", (count, 1), int32(0), by_lane=False)


def reading(dtype: str) -> str:
    return _FORMS[dtype][0] if dtype in _FORMS else "NUMBER"


def conversions(dtype: str, result: str, word: int) -> dict[str, str]:
    """How a section of integer.cl reads its operands, and writes one word of its result."""
    written, wrapping = _FORMS.get(result, ("NUMBER", "long"))
    if written != "NUMBER":
        written = "HIGH_WORD" if word else "LOW_WORD"
    return {"read": reading(dtype), "written": written, "type": wrapping}


def compute(name: str, operands: Sequence[Words], dtype: str, result: str, word: int = 0) -> Expr:
    """One word of the section INTEGER_`name`. A `dtype` or `result` that is no integer stands for numbers."""
    params = {**conversions(dtype, result, word), "operation": render(f"INTEGER_{name}")}
    first, second = operands[0], operands[-1]
    if len(first) == 1:
        return nodes.elementwise("INTEGER", first[0], second[0], raw=True, high_a="a", high_b="b", **params)
    words = first[0], second[0], first[1], second[1]
    return nodes.elementwise("INTEGER", *words, raw=True, high_a="third", high_b="fourth", **params)


def cast(words: Words, dtype: str, result: str) -> Words:
    """Between floats, booleans and plain integers."""
    if dtype == result or (dtype not in _FORMS and "float" in result):
        return words
    if result == "bool":
        return (
            compute("NONZERO", [words], dtype, result)
            if dtype in _FORMS
            else nodes.elementwise("NONZERO", *words),
        )
    return tuple(
        compute("CAST", [words], dtype, result, word) for word in range(2 if result == "int64" else 1)
    )


def on_indices(name: str, first: Expr, second: Expr, result: str = "int32") -> Expr:
    return compute(name, [(first,), (second,)], "int32", result)
