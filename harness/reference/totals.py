"""The error of adding many numbers up."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...lowlevel.model.graph import Array
from .formats import U32, FloatFormat
from .rounding import LONGEST_FP16_SUM, PER_LIMIT, longest_sum

# The variance of one rounding, in (unit roundoff × the number)², for numbers spread evenly over a binade.
PER_ROUNDING = 0.2


def total_error(
    total: Array, energy: Array, count: int, rows: Callable[[], Array] | None, form: FloatFormat
) -> Array:
    """The worst order is one term after another, so this adds them that way and looks.

    `energy` is the sum of the terms' squares. `rows` lays each total's terms out along a last axis; it is
    None where they are too many for that.
    """
    if rows is None or not count:
        wander, drift = count * np.square(total) / 3, count * U32 * total / 4
    else:
        terms = rows()
        partial = np.cumsum(terms, axis=-1)
        wander = np.einsum("...k,...k", partial, partial)
        # Equal terms all round the same way, so that their errors add up rather than cancel.
        drift = np.subtract(np.cumsum(terms, axis=-1, dtype=accumulator_type(form, count))[..., -1], total)
    return running_error(total, energy, count, wander, drift, form)


def accumulator_type(form: FloatFormat, count: int) -> type[np.float16 | np.float32]:
    return np.float16 if form.sums_in_half and count <= LONGEST_FP16_SUM else np.float32


def running_error(
    total: Array, energy: Array, count: Array | int, wander: Array, drift: Array, form: FloatFormat
) -> Array:
    """`wander` is the sum of the partial sums' squares, and `drift` what adding in order really lost."""
    wander = wander + count * energy / 2  # other orders wander elsewhere
    variance = (
        PER_ROUNDING * form.sum_unit**2 * wander * np.minimum(longest_sum(form) / np.maximum(count, 1), 1)
    )
    variance += form.unit**2 * (0.5 * energy + np.square(total))
    variance += np.square(np.where(np.isfinite(drift), drift, 0) * PER_LIMIT)
    return np.asarray(np.sqrt(variance))
