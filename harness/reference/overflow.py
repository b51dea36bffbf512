"""A number that is too large for the precision, and the elements that it spoils."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import reduce

import numpy as np

from ...lowlevel.model.graph import Array
from ...lowlevel.model.ops import Role, Trait
from ...lowlevel.words import shortened
from .numbers import is_exact, step_of
from .rounding import exact
from .rule import Traced
from .storing import finish

_INT32_END = 2.0**31
# Converters saturate the bias of a channel whose weights are tiny. Its sums then lie around the end.
_NEAR_THE_END = 0.99
# Such a channel is off by a few steps when it wraps. A sum that really outgrows its 32 bits is off by more
# than this share of the op's range.
SERIOUS_DAMAGE = 0.25
SAFE_SUM = 2**30  # in steps of a 32-bit sum: below it, that surely doesn't wrap around


class Limit(str, Enum):
    """What a number is too large for. Goldens store the values."""

    FLOAT = "float"
    INT8_SUM = "int8 sum"  # the 32 bits in which a kernel adds products of 8-bit numbers
    INT16_SUM = "int16 sum"


@dataclass(frozen=True)
class Overflow:
    """Either an op's result, or with `op` None, a constant or an input."""

    op: int | None  # its position in the main graph
    name: str  # the op's, or the tensor's
    peak: float
    format: str
    largest: float  # that the format holds
    is_input: bool = False
    limit: Limit = Limit.FLOAT
    slight: bool = False  # whether it does so little damage that a later sum blends it into the noise

    @property
    def close(self) -> bool:
        """Whether the number itself fits, and only a partial sum or a rounding error may not."""
        return self.peak <= self.largest

    def __str__(self) -> str:
        if self.op is not None:
            source = f"op {self.op} ({self.name})"
        else:
            source = f"the {'input' if self.is_input else 'constant'} {shortened(self.name)!r}"
        if self.limit is not Limit.FLOAT:
            return f"the 32-bit sum of {source} overflows, at {self.peak:.3g}"
        words = f"{source} reaches {self.peak:.3g}, and {self.format} ends at {self.largest:.5g}"
        return f"{words}, which a partial sum or a rounding error can exceed" if self.close else words


def spoiled_results(
    node: Traced, truths: Sequence[Array], spoiled: Sequence[Array | None], overflow: Overflow
) -> list[Array]:
    """Which elements of each result come from the spoiled elements of the operands."""
    outputs = [node.values[index] for index in node.op.outputs]
    marked = [index for index, mask in zip(node.operands, spoiled, strict=True) if mask is not None]
    pairs = list(zip(truths, spoiled, strict=True))
    if not (
        node.rule.jumps
        or node.rule.opaque
        or any(map(is_exact, (*outputs, *(node.values[i] for i in marked))))
    ):
        # A huge constant keeps its sign, so it does no harm where a maximum, a minimum or a pool drops it.
        # Converters pad with -inf for just that. What an op makes of an overflow may have either sign.
        picks = node.rule.gates and node.rule.error is exact and overflow.op is None
        limit = overflow.largest if picks else np.inf
        stained = [x if mask is None else np.where(mask & ~(abs(x) > limit), np.nan, x) for x, mask in pairs]
        return [np.asarray(~(abs(part) <= limit)) for part in node.compute(stained)]
    if node.definition.traits & Trait.ELEMENTWISE:
        return [
            np.broadcast_to(reduce(np.logical_or, (m for m in spoiled if m is not None)), outputs[0].shape)
        ]
    data = node.having(Role.DATA)
    if node.definition.traits & Trait.MOVES and set(marked) <= set(data):
        masks = [np.zeros(x.shape, bool) if mask is None else mask for x, mask in pairs[: len(data)]]
        return [part.astype(bool) for part in node.compute([*masks, *truths[len(data) :]])]
    return [np.ones(value.shape, bool) for value in outputs]


def wrapping_sums(node: Traced, raw: Array, reach: Array, steps: Array) -> tuple[Array, Overflow] | None:
    """The results that are damaged if their sums have 32 bits.

    `reach` is how large each may honestly get, and `steps` is what a unit of each channel's sum stands for.
    """
    beyond = reach > _NEAR_THE_END * _INT32_END * steps
    if not beyond.any():
        return None
    # Converters leave channels with tiny weights, whose sums have a whole range of less than a step.
    index = node.op.outputs[0]
    wrapped = raw - np.copysign(2 * _INT32_END * steps, raw)
    right = finish(node, index, raw)
    damage = np.abs(finish(node, index, wrapped) - right)
    beyond &= damage > step_of(node.output) / 2
    if not beyond.any():
        return None
    peak = float(np.abs(raw / steps)[beyond].max())
    limit = Limit.INT16_SUM if node.data.dtype == "int16" else Limit.INT8_SUM
    slight = bool(damage[beyond].max() < SERIOUS_DAMAGE * np.ptp(right))
    return beyond, Overflow(node.origin, node.op.name, peak, "int32", _INT32_END, limit=limit, slight=slight)
