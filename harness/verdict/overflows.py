"""The damage that a predicted overflow has done to an output."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...lowlevel.model.graph import Array
from ..oracle.band import Band
from ..reference.numbers import difference
from ..reference.overflow import Limit
from .evidence import IDLE_SIZE

_GARBAGE = 0.5  # a relative L2 error


@dataclass(frozen=True)
class Ruin:
    """An output that came out wrong where an overflow was predicted, on an ordinary input."""

    output: int
    sample: int
    seen: str
    overflow: str
    op: int | None
    limit: Limit
    damage: float  # the largest error, as a share of the output's range

    @classmethod
    def of(cls, output: int, sample: int, band: Band, actual: Array, ruined: Array) -> Ruin:
        seen, finite = actual[ruined], band.expected[np.isfinite(band.expected)]
        with np.errstate(all="ignore"):
            error = np.abs(difference(seen, band.expected[ruined])).max()
            damage = float(error / (np.ptp(finite) if finite.size else 0.0))
        kind = "NaN" if np.isnan(seen).any() else "infinity" if np.isinf(seen).any() else "wrong numbers"
        words = f"{kind} in {seen.size:,} of {actual.size:,} elements"
        op = band.overflow_op if band.overflow_op >= 0 else None
        return cls(output, sample, words, band.overflow, op, Limit(band.overflow_limit), damage)


@dataclass
class CoveredDamage:
    """Errors behind a certain overflow that stay within tolerance.

    Numbers that large round so coarsely that the tolerance behind them can allow garbage. The errors are
    pooled over the samples, so that one near tie in a short output isn't taken for it.
    """

    _error: float = 0.0  # these two are L2 norms
    _size: float = 0.0
    _first: Ruin | None = None

    def add(self, output: int, sample: int, band: Band, actual: Array) -> None:
        if band.overflowed is None or not band.overflow_is_certain:
            return
        behind = band.overflowed & np.isfinite(band.expected)
        with np.errstate(all="ignore"):
            error = np.where(behind, np.abs(difference(actual, band.expected)), 0)
            self._error = math.hypot(self._error, np.linalg.norm(error))
            self._size = math.hypot(self._size, np.linalg.norm(band.expected[behind]))
        off = np.asarray(error > np.maximum(IDLE_SIZE, 0.1 * np.abs(band.expected)))
        if self._first is None and off.any():
            self._first = Ruin.of(output, sample, band, actual, off)

    @property
    def ruin(self) -> Ruin | None:
        return self._first if self._error > _GARBAGE * self._size else None
