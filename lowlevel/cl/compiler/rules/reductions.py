"""Reductions and SOFTMAX."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ....model.ops.reductions import chosen_axis, reduced_axes
from .. import integers, shaped
from ..integers import Words, int32
from ..nodes import Expr, NodeKind, dims, elementwise, precise, reshape, select
from ..plan import DeviceTraits
from ..ranges import Operation, fold_integers, fold_reals
from ..shaped import Shaped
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
    identity: float | str
    averages: bool = False


SUM, MEAN, MAXIMUM = Fold("PLUS", 0.0), Fold("PLUS", 0.0, averages=True), Fold("LARGER", -math.inf)
MINIMUM, PRODUCT = Fold("SMALLER", math.inf), Fold("TIMES", 1.0)
_ON_INT32 = {
    SUM: Fold("INT_PLUS", 0.0),
    PRODUCT: Fold("INT_TIMES", "as_float(1)"),
    MAXIMUM: Fold("INT_LARGER", "as_float(INT_MIN)"),
    MINIMUM: Fold("INT_SMALLER", "as_float(INT_MAX)"),
}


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
        return Expr(NodeKind.WINDOW, "REDUCE", shape, (source,), params, raw=source.raw)
    return Expr(NodeKind.ANCHOR, "REDUCE_TOGETHER", shape, (source,), params, raw=source.raw)


def _for_type(fold: Fold, call: Call) -> Fold | None:
    """None for integers that only `fold_integers` takes."""
    dtype = call.site.data.dtype
    if not call.on_integers or (fold in (MAXIMUM, MINIMUM) and not integers.as_bits(dtype)):
        return fold
    return _ON_INT32.get(fold) if dtype == "int32" else None


def _reduced(fold: Fold, source: Shaped, axes: Sequence[int], device: DeviceTraits) -> Shaped:
    """With the axes kept. Those that its node has merged go one at a time."""
    merged = source.merged_axes
    node = reduce(fold, source.node, [source.around(axis)[1] for axis in axes if axis >= merged], device)
    result = Shaped(node, tuple(1 if i in axes and i >= merged else n for i, n in enumerate(source.shape)))
    for axis in (axis for axis in axes if axis < merged):
        result = result.along(axis, lambda part, at: reduce(fold, precise(part), [at], device))
    return result


def _along(fold: Fold, call: Call, axes: Sequence[int]) -> Words:
    """The words of the data, reduced along these axes. They are in order, but their shape is any."""
    if (for_type := _for_type(fold, call)) is not None:
        return (_reduced(for_type, call.source, axes, call.device).node,)
    data = call.site.data
    order = [*(axis for axis in range(len(data.shape)) if axis not in axes), *axes]
    count = math.prod(data.shape[axis] for axis in axes)
    rows = tuple(
        shaped.transpose(Shaped(word, data.shape), order).reshaped(data.size // count, count, 1).node
        for word in call.operand_words(0)
    )
    divisor = count if fold.averages else 1
    return fold_integers(Operation(fold.combine), rows, data.dtype, int32(0), int32(count), divisor)


def _reduction(fold: Fold, call: Call) -> Words:
    return _along(fold, call, reduced_axes(call.site))


def _winner(fold: Fold, call: Call) -> Words:
    """The least of the positions that hold the best number."""
    data, chosen = call.site.data, chosen_axis(call.site)
    words = tuple(Shaped(word, data.shape).around(chosen)[0] for word in call.operand_words(0))
    axis, count = call.source.around(chosen)[1], data.shape[chosen]
    kept = [1 if i == axis else extent for i, extent in enumerate(words[0].shape)]
    best = tuple(reshape(precise(word), kept) for word in _along(fold, call, [chosen]))
    if call.on_integers:
        wins = integers.compute("EQUAL", [words, best], data.dtype, "bool")
    else:
        wins = elementwise("EQUAL", *words, *best)
    positions = int32(np.arange(count).reshape(-1, *[1] * (3 - axis)))
    first = reduce(_ON_INT32[MINIMUM], select(wins, positions, int32(count - 1)), [axis], call.device)
    return integers.cast((first,), "int32", call.site.output.dtype)


def _cumsum(call: Call) -> Expr | Words:
    """Each element adds its own terms."""
    shape, axis = call.source.shape, chosen_axis(call.site)
    three = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    rows = tuple(reshape(word, three) for word in call.operand_words(0))
    places, own = np.arange(shape[axis])[:, None], 0 if call.site.option("exclusive") else 1
    firsts, lasts = (places + 1 - own, shape[axis]) if call.site.option("reverse") else (0, places + own)
    starts, ends = (int32(np.broadcast_to(end, places.shape)) for end in (firsts, lasts))
    if call.on_integers:
        return fold_integers(Operation.ADD, rows, call.site.data.dtype, starts, ends)
    return fold_reals(Operation.ADD, rows[0], starts, ends)


def _log_softmax(call: Call) -> Expr:
    shifted = precise(elementwise("SUB", call.data, precise(reduce(MAXIMUM, call.data, [3], call.device))))
    total = precise(reduce(SUM, precise(elementwise("EXP", shifted)), [3], call.device))
    return elementwise("SUB", shifted, precise(elementwise("LOG", total)))


def _softmax(call: Call) -> Expr:
    params = {"beta": float(call.site.option("beta"))}
    return Expr(NodeKind.ANCHOR, "SOFTMAX", call.shape, (call.data,), params, (_SOFTMAX_PASSES,))


RULES: dict[str, Rule] = {
    "SUM": partial(_reduction, SUM),
    "MEAN": partial(_reduction, MEAN),
    "REDUCE_MAX": partial(_reduction, MAXIMUM),
    "REDUCE_MIN": partial(_reduction, MINIMUM),
    "REDUCE_PROD": partial(_reduction, PRODUCT),
    "REDUCE_ANY": partial(_reduction, MAXIMUM),
    "REDUCE_ALL": partial(_reduction, MINIMUM),
    "ARG_MAX": partial(_winner, MAXIMUM),
    "ARG_MIN": partial(_winner, MINIMUM),
    "CUMSUM": _cumsum,
    "SOFTMAX": _softmax,
    "LOG_SOFTMAX": _log_softmax,
}
