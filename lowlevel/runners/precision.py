"""Finds out by experiment whether a delegate really computes in fp32 or in fp16."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..model import GraphBuilder, Model
from ..model.graph import Array
from ..model.model import PRECISION_HINT

# `computes_in_fp32` on a backend, given the hint.
Probe = Callable[[bytes | None], bool]

FELL_BACK = "fp16 was asked for, but the device lacks it and the delegate ran at fp32"
SWITCHED_TO_FP16 = (
    "XNNPACK switched to fp16 by itself, since the model's metadata allows it and the CPU has it"
)


def verified(asked: str, is_fp32: Probe) -> tuple[str, tuple[str, ...]]:
    """The precision and notes of a delegate that falls back to fp32 without a word."""
    return ("fp32", (FELL_BACK,)) if asked != "fp32" and is_fp32(None) else (asked, ())


def with_hint(model: Model, hint: bytes) -> Model:
    metadata = (*model.contents.metadata, (PRECISION_HINT, hint))
    return Model.from_contents(replace(model.contents, metadata=metadata), model.name)


def computes_in_fp32(infer: Callable[[Model, list[Array]], list[Array]], hint: bytes | None = None) -> bool:
    """Sends numbers that fp16 can't hold through two convolutions that only copy them."""
    identity = np.zeros((4, 3, 3, 4))
    identity[range(4), 1, 1, range(4)] = 1
    builder = GraphBuilder()
    value = builder.input((1, 4, 4, 4))
    for _ in range(2):  # the tensor between them must pass through the delegate's own storage
        value = builder.op("CONV_2D", value, identity, np.zeros(4))
    value = builder.op("ADD", value, np.zeros((1, 4, 4, 4)))  # a delegate without convolutions takes this
    probe = np.full((1, 4, 4, 4), 1 + 2.0**-13, np.float32)
    model = builder.model(value)
    (result,) = infer(model if hint is None else with_hint(model, hint), [probe])
    return bool(np.abs(result - probe).max() < 2.0**-18)
