"""What a new op or constant gets that its maker didn't spell out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import UsageError
from . import ops
from .graph import Op, Quantization, Value
from .schema import enum_values


def new_constant(name: str, data: Any, dtype: str = "", quantization: Quantization | None = None) -> Value:
    """Unless `dtype` says otherwise, doubles are stored as float32 and 64-bit integers as int32."""
    array = np.asarray(data)
    dtype = dtype or {"float64": "float32", "int64": "int32"}.get(array.dtype.name, array.dtype.name)
    return Value(name, array.shape, dtype, array.astype(dtype), quantization)


def new_op(name: str, inputs: tuple[int, ...], options: Mapping[str, Any], custom: bytes | None = None) -> Op:
    """With its definition's default options, and no results yet."""
    definition = ops.definition(Op(name, inputs, (), custom=custom))
    options = {**definition.defaults, **options}
    table = (definition.table or _table_named_after(name)) if options else ""
    return Op(name, inputs, (), options, table, custom)


def new_results(site: ops.Site, first: int, dtype: str, quantization: Quantization | None) -> list[Value]:
    """Numbered from `first`. One of the data's own type has its quantization, unless another is given."""
    shapes, results = site.result_shapes(), list[Value]()
    if not shapes:
        return []
    types = [dtype] if dtype and len(shapes) == 1 else site.result_types(len(shapes))
    for shape, natural in zip(shapes, types, strict=True):
        kind = dtype if dtype and natural == types[0] else natural
        grid = quantization if natural == types[0] else None
        if grid is None and site.having(ops.Role.DATA) and kind == site.data.dtype:
            grid = site.data.quantization
        name = f"{site.op.name.lower()}{first + len(results)}"
        results.append(Value(name, shape, kind, quantization=grid))
    return results


def _table_named_after(name: str) -> str:
    """For an op without a definition, the schema's naming convention is the best guess."""
    wanted = name.replace("_", "").lower() + "options"
    tables = (*enum_values("BuiltinOptions"), *enum_values("BuiltinOptions2"))
    found = next((table for table in tables if table.lower() == wanted), None)
    if found is None:
        raise UsageError(f"the schema has no options for {name}")
    return found
