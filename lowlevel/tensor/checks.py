"""The element types and shapes that a tensor can have."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..errors import UsageError
from ..model.graph import NUMERIC_TYPES, Shape

DTYPES = frozenset(np.dtype(name) for name in (*NUMERIC_TYPES, "S1"))
_MAX_BYTES = 2**40


def checked_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        found: np.dtype[Any] = np.dtype("S1" if isinstance(dtype, str) and dtype == "char" else dtype)
        if dtype is not None and found in DTYPES:
            return found
    except (TypeError, ValueError):
        pass
    known = ", ".join(sorted({*NUMERIC_TYPES, "char"}))
    raise UsageError(f"a Tensor can't hold {dtype!r}; in the machine's byte order, it holds: {known}")


def checked_shape(shape: Sequence[int], dtype: np.dtype[Any]) -> Shape:
    try:
        checked = tuple(operator.index(extent) for extent in shape)
    except TypeError:
        raise UsageError(f"a shape is a sequence of whole numbers, not {shape!r}") from None
    if min(checked, default=0) < 0:
        raise UsageError(f"the shape {list(checked)} has a negative extent: give each axis its real size")
    if math.prod(checked) * dtype.itemsize > _MAX_BYTES:
        raise UsageError(f"a {dtype} tensor of shape {list(checked)} is past the limit of 1 TiB")
    return checked
