"""A model's inputs and outputs, as the native agent needs to know them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....bindings.tflite import TYPE_NAMES
from ....lowlevel.cl.compiler.plan import Port
from ....lowlevel.errors import UnsupportedError
from ....lowlevel.model import Model, Value
from ....lowlevel.model.graph import NUMERIC_TYPES
from ....lowlevel.poison import poison_for
from ...agent.protocol import Message

_TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}


def model_fields(model: Model, varying: Sequence[int] | frozenset[int]) -> Message:
    """The fields of `open` that hold a model. Only the `varying` tensors are poisoned."""
    graph = model.graph

    def listed(indices: Sequence[int]) -> list[Message]:
        return [{**port(graph.values[i]), "tensor": i, "varying": i in varying} for i in indices]

    return {
        "model": np.frombuffer(model.data, np.uint8),
        "inputs": listed(graph.inputs),
        "outputs": listed(graph.outputs),
    }


def port(value: Value | Port) -> Message:
    if value.dtype not in NUMERIC_TYPES:
        raise UnsupportedError(f"{value.name!r} is a {value.dtype} tensor; only numeric I/O is handled")
    shape, poison = list(map(int, value.shape)), np.asarray(poison_for(value.dtype))
    return {
        "dtype": value.dtype,
        "type": _TYPE_CODES[value.dtype],
        "shape": shape,
        "poison": poison,
        "varying": True,
    }
