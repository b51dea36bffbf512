"""The floating-point formats that backends compute in."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...lowlevel.model import Value

U32, U16 = 2.0**-24, 2.0**-11  # unit roundoffs


@dataclass(frozen=True)
class FloatFormat:
    """`unit` is the unit roundoff of stored numbers, and `sum_unit` that of accumulators."""

    name: str
    unit: float
    sum_unit: float
    smallest: float  # normal number; a GPU may flush smaller ones to zero
    largest: float
    toward_zero: bool = False  # whether every operation rounds that way
    in_floats: bool = False  # whether ops with dynamic-range weights leave their activations unrounded

    @property
    def is_half(self) -> bool:
        return self.unit > U32

    @property
    def sums_in_half(self) -> bool:
        return self.sum_unit > U32

    @property
    def ulp(self) -> float:
        return 2 * self.unit


FORMATS = {
    "fp32": FloatFormat("fp32", U32, U32, 2.0**-126, float(np.finfo(np.float32).max)),
    "mixed": FloatFormat("fp16", U16, U32, 2.0**-14, 65504.0),
    "fp16": FloatFormat("fp16", U16, U16, 2.0**-14, 65504.0),
}
IN_FLOATS, TOWARD_ZERO = " in floats", " toward zero"  # after the name of a precision, in this order
FORMATS["fp32" + IN_FLOATS] = replace(FORMATS["fp32"], in_floats=True)
FORMATS |= {name + TOWARD_ZERO: replace(form, toward_zero=True) for name, form in FORMATS.items()}


def to_nearest(precision: str) -> str:
    """The plain precision, as a backend states it."""
    return precision.removesuffix(TOWARD_ZERO).removesuffix(IN_FLOATS)


def format_of(value: Value, precision: str) -> FloatFormat:
    return FORMATS[precision if value.dtype != "float16" else _in_half(precision)]


def _in_half(precision: str) -> str:
    return precision.replace(IN_FLOATS, "").replace("fp32", "fp16")
