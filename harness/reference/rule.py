"""What the reference must know of an op: its result, its own error, and how bounds pass through it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ...lowlevel.model.graph import Array, Value
from ...lowlevel.model.ops import Role, Site
from .formats import FloatFormat

_Answer = TypeVar("_Answer")

# The least and the greatest that each element can be. A NaN bound means that there is none.
Interval: TypeAlias = tuple[Array, Array]

# Takes the node and then its operands. Gives real numbers, before any fused activation.
ResultRule: TypeAlias = Callable[..., Array | list[Array]]
# Takes the node, its operands, one of its results and the format. Gives what the op may honestly add to that
# result, as a standard deviation for each element, or None for nothing.
ErrorRule: TypeAlias = Callable[["Traced", Sequence[Array], Array, FloatFormat], Array | None]
# Gives the least and the greatest results of operands within these bounds, the op's own error aside.
BoundsRule: TypeAlias = Callable[["Traced", Sequence[Interval]], list[Interval]]


@dataclass(frozen=True)
class Sums:
    """Of an op that adds many terms. Its bounds would be far too wide, so the noisy runs' spread is used."""

    terms: Callable[[Traced], int]  # for one element
    # Takes the operands and their errors' variances. Gives the result's, were those errors independent.
    variance: Callable[[Traced, Sequence[Array], Sequence[Array | None]], Array]
    # Takes the op's own error. Gives the size that its partial sums reach, where those can overflow.
    reach: Callable[[Traced, Array, FloatFormat], Array] | None = None
    # Takes a result, a shift of the first operand that it may overwrite, and float32 weights. Gives the
    # new result, or None where computing that afresh is better.
    shifted: Callable[[Traced, Array, Array, Array], Array | None] | None = None
    # Of a product: the axes of its second operand that it adds along, outermost first.
    axes: Callable[[Traced], tuple[int, ...]] | None = None


@dataclass(frozen=True)
class Rule:
    result: ResultRule
    error: ErrorRule
    bounds: BoundsRule
    _: KW_ONLY
    sums: Sums | None = None
    jumps: bool = False  # the least change in an operand can change a float result by a whole step
    stair: float | None = None  # how high each of those steps is, if it has many alike
    # Whether honest kernels differ even on exact operands. `bounds` must then span what they give.
    leeway: Callable[[Traced], bool] | None = None
    opaque: bool = False  # its bounds are a guess, so the noisy runs' spread is used where there is one
    gates: bool = False  # it lets errors through in some places only, as a ReLU does
    tips: bool = False  # it gives rows of shares, which a little noise can move from one place to another
    keeps_sign: bool = False  # its rounding never turns a result that isn't negative into one that is
    tabulated: bool = False  # integer kernels approximate it, with a table or a series
    on_integers: bool = False  # `result` is also right for plain integers
    stacks: bool = False  # `result` also takes several first operands, along a new first axis
    # The position of the operand for which `result`, and the rules of a sum, take a `Matrix`, if any.
    matrix: Callable[[Traced], int | None] | None = None
    # Says what the reference lacks for this node, if anything.
    lacks: Callable[[Traced], str] | None = None


@dataclass(frozen=True, eq=False)
class Traced(Site):
    """One op of a trace. `origin` is the position, in the main graph, of the op that it belongs to."""

    rule: Rule
    origin: int
    _answers: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    def fact(self, question: Callable[[Traced], _Answer]) -> _Answer:
        """The answer to a question about the node alone, which each run of the trace would ask again."""
        answers = self._answers
        if question not in answers:
            answers[question] = question(self)
        return answers[question]  # type: ignore[no-any-return]

    @cached_property
    def operands(self) -> tuple[int, ...]:
        """The values that the rule takes, data first. Axes, sizes and paddings are left out."""
        return tuple(
            self.having(Role.DATA, Role.WEIGHTS, Role.BIAS, Role.INDEX, Role.CONDITION, Role.CONTENT)
        )

    @cached_property
    def data(self) -> Value:
        return super().data

    @cached_property
    def output(self) -> Value:
        return super().output

    @cached_property
    def activation(self) -> str:
        return self.op.activation

    def compute(self, operands: Sequence[Array]) -> list[Array]:
        result = self.rule.result(self, *operands)
        return list(map(np.asarray, result)) if isinstance(result, list) else [np.asarray(result)]
