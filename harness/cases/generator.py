"""What the table of generators holds for an op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ...lowlevel.model import Quantization
from ...lowlevel.model.graph import Shape
from ..inputs.generate import Range
from .draft import WIDE, Draft, Wire, need
from .number_types import NumberType

# Adds one use of the named op to the tensor, and returns its first result.
AddOp: TypeAlias = Callable[[Draft, str, Wire], Wire]

ALL_RANKS = range(7)
WITH_AN_AXIS = range(1, 7)


@dataclass(frozen=True)
class Weights:
    """Which operands a quantized op stores otherwise than its activations."""

    operand: int = 1
    bias: int | None = 2
    axis: int | None = 0  # of the output channels; None for one scale in all
    source: int = 0  # the activations, whose scale is a factor of the bias's


@dataclass(frozen=True)
class Generator:
    """Makes random valid uses of one op."""

    op: str
    add: AddOp = field(repr=False)
    types: Sequence[NumberType]  # of the tensor that it is applied to
    ranks: Sequence[int] = ALL_RANKS
    span: Range = WIDE  # where that tensor's numbers must lie
    shape: Callable[[Draft, int], Shape] = Draft.shape  # a suitable shape of a given rank
    # How it is quantized
    weights: Weights | None = None
    same_scale: bool = False  # its float operands and results must share one scale and zero point
    fixed_scale: Mapping[str, Quantization] = field(default_factory=dict)  # of its result, by dtype

    def apply(self, draft: Draft, x: Wire) -> list[Wire]:
        """The results of the op on a tensor of the draft. Raises `Unfit` if that can't be used."""
        need(x.rank in self.ranks and x.dtype in {number_type.dtype for number_type in self.types})
        return draft.results(self.add(draft, self.op, draft.within(x, self.span)))

    def fresh(self, draft: Draft, rank: int | None = None) -> list[Wire]:
        """The results of the op on a new input."""
        shape = self.shape(draft, draft.pick(*self.ranks) if rank is None else rank)
        return self.apply(draft, draft.input(shape, self.span))


GENERATORS: dict[str, Generator] = {}


def generates(*ops: str, types: Sequence[NumberType], **fields: Any) -> Callable[[AddOp], AddOp]:
    """Enters a function in the table for each of these ops. `fields` are those of `Generator`."""

    def enter(add: AddOp) -> AddOp:
        for op in ops:
            assert op not in GENERATORS, f"{op} has two generators"
            GENERATORS[op] = Generator(op, add, types, **fields)
        return add

    return enter
