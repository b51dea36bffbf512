"""Ranges and random numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ....lowlevel.model.graph import Array
from ..formats import FloatFormat
from ..intervals import rising
from ..rounding import exact, storage_error
from ..rule import Rule, Traced


def _range(node: Traced) -> Array:
    return np.asarray(node.numbers(0)[0] + node.numbers(2)[0] * np.arange(node.output.size))


def _range_error(node: Traced, operands: Sequence[Array], result: Array, form: FloatFormat) -> Array:
    """TFLite adds the step over and over, and those errors all go one way."""
    return np.asarray(np.cumsum(storage_error(result, form)) / math.sqrt(3) + storage_error(result[:1], form))


def _random(draw: Callable[[np.random.Generator, Traced], Array]) -> Rule:
    """Plausible numbers, for whoever cuts the model there. Nothing that they reach is judged."""
    return Rule(lambda node, *_: draw(np.random.default_rng(node.op.outputs[0]), node), exact, rising)


RULES = {
    "RANGE": Rule(_range, _range_error, rising),
    "RANDOM_UNIFORM": _random(lambda rng, node: rng.random(node.output.shape)),
    "RANDOM_STANDARD_NORMAL": _random(lambda rng, node: rng.standard_normal(node.output.shape)),
    "MULTINOMIAL": _random(lambda rng, node: rng.integers(0, max(node.data.shape[1], 1), node.output.shape)),
}
