"""Reductions and SOFTMAX."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ....model.ops.reductions import reduced_axes
from ..nodes import Expr, Kind, dims
from ..plan import DeviceTraits
from .base import Call, Rule

# Up to this many terms, one work item sums quicker than a work group can meet at barriers.
_FEW_TERMS = 32
# The same for the second step of a long sum.
_FEW_ROWS = 128
# Above this many, a single work group is too slow, so rows are summed first.
_MANY_TERMS = 2048
_SOFTMAX_PASSES = 3  # for the maximum, the sum and the quotients


@dataclass(frozen=True)
class Fold:
    combine: str  # a macro of reduction.cl
    identity: float
    averages: bool = False


SUM, MEAN, MAXIMUM = Fold("PLUS", 0.0), Fold("PLUS", 0.0, averages=True), Fold("LARGER", -math.inf)


def reduce(
    fold: Fold, source: Expr, axes: Sequence[int], device: DeviceTraits, few: int = _FEW_TERMS
) -> Expr:
    axes = [axis for axis in axes if source.shape[axis] > 1]
    if not axes:
        return source
    over = [extent if axis in axes else 1 for axis, extent in enumerate((*source.shape[:3], source.slices))]
    terms = math.prod(over)
    # In two steps, a CPU's long serial sums round less, too.
    if terms > _MANY_TERMS and len(axes) > 1:
        rows = reduce(fold, source, axes[1:], device)
        rows.precise = True
        return reduce(fold, rows, axes[:1], device, _FEW_ROWS)
    params = {
        **{f"over_{axis}": extent for axis, extent in zip("nyxs", over, strict=True)},
        "terms": terms,
        "across_channels": 3 in axes,
        "combine": fold.combine,
        "identity": fold.identity,
        "divisor": float(math.prod(source.shape[axis] for axis in axes) if fold.averages else 1),
    }
    shape = dims([1 if axis in axes else extent for axis, extent in enumerate(source.shape)])
    if device.serial or terms <= few:
        return Expr(Kind.WINDOW, "REDUCE", shape, (source,), params)
    return Expr(Kind.ANCHOR, "REDUCE_TOGETHER", shape, (source,), params)


def _reduction(fold: Fold, call: Call) -> Expr:
    return reduce(fold, call.data, [call.axis(axis) for axis in reduced_axes(call.site)], call.device)


def _softmax(call: Call) -> Expr:
    params = {"beta": float(call.site.option("beta"))}
    return Expr(Kind.ANCHOR, "SOFTMAX", call.shape, (call.data,), params, (_SOFTMAX_PASSES,))


RULES: dict[str, Rule] = {
    "SUM": partial(_reduction, SUM),
    "MEAN": partial(_reduction, MEAN),
    "REDUCE_MAX": partial(_reduction, MAXIMUM),
    "SOFTMAX": _softmax,
}
