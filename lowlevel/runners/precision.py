"""Finds out by experiment whether a delegate that was asked for fp16 really uses it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..model import GraphBuilder, Model
from ..model.graph import Array

FELL_BACK = "fp16 was asked for, but the device lacks it and the delegate ran at fp32"


def computes_in_fp32(infer: Callable[[Model, list[Array]], list[Array]]) -> bool:
    """Sends numbers that fp16 can't hold through two convolutions that only copy them."""
    identity = np.zeros((4, 3, 3, 4))
    identity[range(4), 1, 1, range(4)] = 1
    builder = GraphBuilder()
    value = builder.input((1, 4, 4, 4))
    for _ in range(2):  # the tensor between them must pass through the delegate's own storage
        value = builder.op("CONV_2D", value, identity, np.zeros(4))
    value = builder.op("ADD", value, np.zeros((1, 4, 4, 4)))  # a delegate without convolutions takes this
    probe = np.full((1, 4, 4, 4), 1 + 2.0**-13, np.float32)
    (result,) = infer(builder.model(value), [probe])
    return bool(np.abs(result - probe).max() < 2.0**-18)
