"""Gives a GPU's large products, convolutions and attention the kernels that are made for them.

Each of those is a launch by itself. Smaller ones do better in chains, which save launches.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..nodes import Expr
from ..plan import DeviceTraits
from ..rewrite import rewritten
from ..schedule import Schedule
from . import attention, products, subpixel, winograd
from .siblings import join_siblings

_SCHEDULES = {
    "CONV_2D": products.schedule,
    "BATCH_MATMUL": products.schedule,
    "ATTENTION": attention.schedule,
    "WINOGRAD": winograd.schedule,
    "WINOGRAD_IN": winograd.schedule_transform,
    "WINOGRAD_OUT": winograd.schedule_transform,
}


def with_large_kernels(outputs: Sequence[Expr], device: DeviceTraits) -> list[Expr]:
    """The same outputs. Inputs remain the nodes that they were."""
    outputs = rewritten(outputs, lambda node, readers: attention.rewrite(node, readers, device))
    outputs = rewritten(outputs, lambda node, _: winograd.rewrite(node, device))
    # Only now, since no tolerance of a TRANSPOSE_CONV allows for Winograd's error.
    outputs = rewritten(outputs, lambda node, _: subpixel.rewrite(node))
    join_siblings(outputs)
    return rewritten(outputs, lambda node, _: products.rewrite(node, device))


def schedule(anchor: Expr, device: DeviceTraits) -> Schedule:
    """Of a node that `with_large_kernels` has made."""
    return _SCHEDULES[anchor.section](anchor, device)
