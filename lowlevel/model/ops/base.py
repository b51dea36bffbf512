"""What a definition is made of, and the site of an op, which is what its rules are asked about."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, Flag, auto
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ...errors import UnsupportedError
from ..parts import Array, Op, Shape, Value


class OperandError(UnsupportedError):
    """An op's operands or options don't fit together."""


class UnknownShapeError(UnsupportedError):
    """A result's shape shows only when the op runs."""


class Role(Enum):
    """What an operand is to its op."""

    DATA = auto()
    WEIGHTS = auto()  # multiplied with the data, and summed
    BIAS = auto()
    INDEX = auto()  # says which of the data is read or written
    CONDITION = auto()
    STATE = auto()  # a variable tensor, which the op reads and then overwrites
    GEOMETRY = auto()  # axes, paddings or counts, on which the result's shape rests
    SIZE = auto()  # geometry that spells out the result's shape, or a part of it
    CONTENT = auto()  # data whose very numbers decide the result's shape
    TEMPLATE = auto()  # only its shape is read
    HANDLE = auto()  # names a resource variable or a table

    @property
    def shapes_result(self) -> bool:
        return self in (Role.GEOMETRY, Role.SIZE, Role.CONTENT)


class Trait(Flag):
    NONE = 0
    ELEMENTWISE = auto()  # each result comes from the elements at its own place, after broadcasting
    MOVES = auto()  # each result is an element of the data, or padding, whatever the data holds
    PICKS = auto()  # each result is an element of the data, chosen by its size
    KEEPS_ORDER = auto()  # the same numbers in the same order, in another shape or type
    CONVERTS = auto()  # the same real numbers, stored another way
    UNPACKS = auto()  # on a constant, it only turns a stored weight into floats
    SPATIAL = auto()  # it works along the height and width of an image
    SATURATES = auto()  # its result hardly moves once its operand is far from zero
    UNDEFINED_AT_ZERO = auto()  # zeros in every operand can give NaN or infinity
    NEEDS_POSITIVE = auto()  # a negative first operand can give NaN
    ADDS = auto()
    CLAMPS_INDEX = auto()  # an index out of range stands for the nearest valid one
    SORTED_INDEX = auto()  # its second operand must not fall
    ANY_TRUE = auto()  # one true element settles a result
    ALL_TRUE = auto()  # one false element does
    COMPARES = auto()  # it gives a boolean for each pair of elements
    EVEN = auto()  # its result stays the same when all its operands change sign
    DIVIDES = auto()  # its second operand must not be zero


class Effect(Enum):
    """What an op does beside turning operands into results. The ops that it calls have their own."""

    NONE = auto()
    READS_STATE = auto()
    WRITES_STATE = auto()
    RANDOM = auto()


@dataclass(frozen=True)
class Window:
    """How a filter moves over an image. Each field has one entry per axis: (height, width), or with depth."""

    size: Shape
    stride: Shape
    dilation: Shape
    pad: Shape  # before the first row and column; of the output, for a transposed convolution
    output: Shape


ShapeRule: TypeAlias = Callable[["Site"], list[Shape]]
TypeRule: TypeAlias = Callable[["Site"], list[str]]


def type_of_data(site: Site) -> list[str]:
    return [site.data.dtype]


def of_type(*dtypes: str) -> TypeRule:
    return lambda site: list(dtypes)


def shape_of_data(site: Site) -> list[Shape]:
    return [site.data.shape]


def known_at_run_time(site: Site) -> list[Shape]:
    raise UnknownShapeError(f"the shape of {site.op.name}'s result shows only when it runs")


@dataclass(frozen=True)
class Definition:
    """All that liteprobe knows of an op, apart from its arithmetic."""

    name: str
    roles: tuple[Role, ...]
    shapes: ShapeRule  # raises OperandError for operands that don't fit, through `Site.require`
    _: KW_ONLY
    types: TypeRule = type_of_data  # one for each result; the last stands for any further ones
    optional: int = 0  # how many of the last operands may be left out
    variadic: bool = False  # whether the last role repeats
    table: str = ""  # of its options, as schema.fbs names it
    defaults: Mapping[str, Any] = field(default_factory=dict)  # what GraphBuilder gives the options
    traits: Trait = Trait.NONE
    effect: Effect = Effect.NONE
    callees: tuple[str, ...] = ()  # the options that hold a subgraph's index, or a list of them
    custom: bool = False
    window: Callable[[Site], Window] | None = None
    # How many entries its INDEX operand chooses from: one number, or one for each place of its last axis.
    extents: Callable[[Site], Shape] | None = None
    # What its SIZE operand holds, given the result's shape.
    size_from: Callable[[Shape], Shape] = tuple

    def operands(self, op: Op) -> list[tuple[int, Role]]:
        """The value and the role of each operand. An omitted one is −1, and a surplus one counts as data."""
        surplus = self.roles[-1] if self.variadic else Role.DATA
        return [
            (index, self.roles[position] if position < len(self.roles) else surplus)
            for position, index in enumerate(op.inputs)
        ]


@dataclass(frozen=True, eq=False)
class Site:
    """An op with the shapes and constants around it. Operands are named by their position."""

    definition: Definition
    op: Op
    values: Sequence[Value]

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise OperandError(problem)

    def given(self, position: int) -> bool:
        return position < len(self.op.inputs) and self.op.inputs[position] >= 0

    def operand(self, position: int) -> Value:
        self.require(self.given(position), f"it lacks operand {position}")
        return self.values[self.op.inputs[position]]

    def having(self, *roles: Role) -> list[int]:
        """The values of the operands with these roles, in the order of the roles."""
        return [index for wanted in roles for index, role in self._roles if role is wanted and index >= 0]

    @cached_property
    def _roles(self) -> list[tuple[int, Role]]:
        return self.definition.operands(self.op)

    @property
    def data(self) -> Value:
        """The first operand that holds data."""
        found = self.having(Role.DATA)
        self.require(found, "it lacks its data")
        return self.values[found[0]]

    @property
    def output(self) -> Value:
        return self.values[self.op.outputs[0]]

    def shape(self, position: int, rank: int | None = None, least_rank: int = 0) -> Shape:
        shape = self.operand(position).shape
        if len(shape) < least_rank or rank not in (None, len(shape)):
            needed = f"at least {least_rank}" if rank is None else rank
            raise OperandError(f"operand {position} has {len(shape)} axes and needs {needed}")
        return shape

    def numbers(self, position: int, count: int | None = None) -> list[Any]:
        """An operand that must be known beforehand, flattened."""
        data = self.contents(position)
        if count not in (None, data.size):
            raise OperandError(f"operand {position} holds {data.size} numbers and needs {count}")
        return list(data.reshape(-1).tolist())

    def contents(self, position: int) -> Array:
        """An operand that must be known beforehand, as stored."""
        data = self.operand(position).data
        if data is None:
            raise UnknownShapeError(f"{self.op.name} with operand {position} computed at run time")
        return data

    def integers(self, position: int, count: int | None = None) -> list[int]:
        """An operand that holds axes, sizes or paddings."""
        numbers = self.numbers(position, count)
        self.require("int" in self.operand(position).dtype, f"operand {position} must hold integers")
        return numbers

    def option(self, key: str) -> Any:
        """An op without its options table has zeros, as in TFLite."""
        return self.op.options.get(key, 0)

    def axis(self, number: int, rank: int) -> int:
        """An axis that may count from the end, counted from the front."""
        self.require(-rank <= number < rank, f"there is no axis {number} among {rank}")
        return number % rank

    def broadcast(self, *shapes: Shape) -> Shape:
        rank = max(map(len, shapes), default=0)
        result = []
        for extents in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
            stretched = set(extents) - {1}
            if len(stretched) > 1:
                raise OperandError(f"the shapes {' and '.join(str(list(s)) for s in shapes)} don't broadcast")
            result.append(stretched.pop() if stretched else 1)
        return tuple(result)

    @cached_property
    def window(self) -> Window:
        assert self.definition.window is not None, f"{self.op.name} has no window"
        return self.definition.window(self)

    def result_shapes(self) -> list[Shape]:
        """Raises `OperandError` or `UnknownShapeError` where there are none to give."""
        roles, count = self.definition.roles, len(self.op.inputs)
        if count > len(roles) and not self.definition.variadic:
            raise OperandError(f"it has {count} operands and takes {len(roles)}")
        for position in range(len(roles) - self.definition.optional):
            self.operand(position)
        shapes = self.definition.shapes(self)
        for shape in shapes:
            if min(shape, default=0) < 0:
                raise OperandError(f"its result would have the shape {list(shape)}")
        if self.op.outputs and len(shapes) != len(self.op.outputs):
            raise OperandError(f"it has {len(self.op.outputs)} results and gives {len(shapes)}")
        return shapes

    def result_types(self, count: int) -> list[str]:
        types = self.definition.types(self)
        return [types[min(position, len(types) - 1)] for position in range(count)]


def with_axis(shape: Shape, axis: int, *extents: int) -> Shape:
    """The shape with these extents, or none, in place of one axis."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def pairs(numbers: Sequence[int]) -> list[tuple[int, int]]:
    return [(before, after) for before, after in np.reshape(numbers, (-1, 2)).tolist()]
