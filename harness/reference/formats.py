"""The floating-point formats that backends compute in."""

from __future__ import annotations

from dataclasses import dataclass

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


def format_of(value: Value, precision: str) -> FloatFormat:
    return FORMATS["fp16" if (value.dtype, precision) == ("float16", "fp32") else precision]
