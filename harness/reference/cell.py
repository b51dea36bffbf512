"""What a simulation holds of one tensor."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ...lowlevel.model.graph import Array
from .overflow import Overflow
from .rule import Interval


@dataclass
class Cell:
    """One tensor in every run."""

    truth: Array
    noisy: list[Array] = field(default_factory=list)
    stack: Array | None = None  # the same as one array, for a small tensor
    # The run whose errors all go one way: it truncates and flushes fp16, drifts along long chains of fp32,
    # never rounds to steps, and takes every jump that is in doubt.
    biased: Array | None = None
    bounds: Interval | None = None
    # Whether every backend holds exactly the truth. None, for an input or a constant, until someone asks.
    sure: bool | None = False
    simulated: bool = False
    open_share: float = 0.0
    gated: bool = False  # whether a clamp upstream lets errors through in some places only
    tipped: bool = False  # whether rounding to 8 bits moves the attention of a softmax upstream
    at_pole: bool = False
    spoiled: Array | None = None  # the elements that an overflow reaches
    overflow: Overflow | None = None

    def copy(self, run: int) -> Array:
        return self.noisy[run] if self.noisy else self.truth

    @property
    def varies(self) -> bool:
        """Whether the noisy runs differ from each other."""
        return bool(self.noisy) and self.noisy[0] is not self.noisy[-1]

    def stacked(self) -> Array:
        return np.stack(self.noisy) if self.stack is None else self.stack

    def spoil(self, beyond: Array, overflow: Overflow) -> None:
        self.spoiled = beyond if self.spoiled is None else beyond | self.spoiled
        # A number that is beyond the range says more than an earlier one that only comes close.
        if self.overflow is None or self.overflow.slight or (self.overflow.close and not overflow.close):
            self.overflow = overflow

    @property
    def interval(self) -> Interval:
        return self.bounds or (self.truth, self.truth)
