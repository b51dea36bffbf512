"""The ways in which a case can store its numbers."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class NumberType:
    """A case is drafted in `dtype`. Quantizing turns its floats into `activations` and `weights`."""

    name: str
    dtype: str = "float32"
    activations: str | None = None
    weights: str | None = None

    @property
    def integer(self) -> bool:
        """Whether a case of this type can do without floats altogether."""
        return self.activations is not None or self.dtype != "float32"


FLOAT = NumberType("float")
INT8 = NumberType("int8", activations="int8", weights="int8")
UINT8 = NumberType("uint8", activations="uint8", weights="uint8")
INT16 = NumberType("int16", activations="int16", weights="int8")
INT4 = NumberType("int4", activations="int8", weights="int4")
DYNAMIC_RANGE = NumberType("dynamic-range", weights="int8")
DYNAMIC_INT4 = NumberType("dynamic-int4", weights="int4")
INT32 = NumberType("int32", "int32")
INT64 = NumberType("int64", "int64")
BOOL = NumberType("bool", "bool")

NUMBER_TYPES = (FLOAT, INT8, UINT8, INT16, INT4, DYNAMIC_RANGE, DYNAMIC_INT4, INT32, INT64, BOOL)
QUANTIZED = (INT8, UINT8, INT16)
REAL = (FLOAT, *QUANTIZED)
INTEGERS = (INT32, INT64)
NUMBERS = (*REAL, *INTEGERS)
ANY = (*NUMBERS, BOOL)
