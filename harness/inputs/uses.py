"""What a model does with an input, and so which numbers are valid in it."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from ...lowlevel.model import Model, Value, ops
from ...lowlevel.model.constants import constant, real_numbers
from ...lowlevel.model.graph import Array, Shape
from ...lowlevel.model.ops import Role, Trait

_HANDS_ON = Trait.MOVES | Trait.KEEPS_ORDER | Trait.CONVERTS
_MOST_GUESSES = 2000
_HUGE = 1000  # a constant this large, times a mask, takes scores out of a softmax


@dataclass(frozen=True)
class Use:
    """An op that reads an input's numbers, perhaps after others have moved them or added `offset`."""

    site: ops.Site
    position: int
    role: Role
    direct: bool
    offset: int = 0

    def other_operand(self) -> Array | None:
        """Of a binary op, if it is a constant."""
        inputs = self.site.op.inputs
        other = self.site.values[inputs[1 - self.position]] if len(inputs) == 2 else None
        return None if other is None or other.data is None else real_numbers(other)


class Uses:
    """Those of one input, in the main graph and in the subgraphs that it is handed to."""

    def __init__(self, model: Model, position: int) -> None:
        self._model, self.value = model, model.inputs[position]
        self.all = list(self._follow(model.graph.inputs[position]))

    def _follow(self, start: int) -> Iterator[Use]:
        pending, seen = [(0, start, True, 0)], set[tuple[int, int]]()
        while pending:
            number, index, direct, offset = pending.pop()
            if (number, index) in seen:
                continue
            seen.add((number, index))
            graph = self._model.graphs[number]
            for op in (graph.ops[i] for i in dict.fromkeys(graph.consumers.get(index, ()))):
                site = ops.site(graph.values, op)
                for position, (read, role) in enumerate(site.definition.operands(op)):
                    if read != index:
                        continue
                    use = Use(site, position, role, direct, offset)
                    yield use
                    if role is Role.DATA and (shift := self._shift(use)) is not None:
                        pending += [(number, output, False, offset + shift) for output in op.outputs]
                    argument = position - len(site.having(Role.CONDITION))
                    for callee in ops.callees(op):
                        if 0 <= callee < len(self._model.graphs) and 0 <= argument < len(
                            inputs := self._model.graphs[callee].inputs
                        ):
                            pending.append((callee, inputs[argument], direct, offset))

    def _shift(self, use: Use) -> int | None:
        """What the op adds to numbers that it hands on. None if it makes others of them."""
        op, whole = use.site.op, "int" in self.value.dtype and self.value.quantization is None
        if ops.has(op, _HANDS_ON) or (whole and ops.has(op, Trait.PICKS)):
            return 0
        if whole and ops.has(op, Trait.ADDS) and (other := use.other_operand()) is not None and other.size:
            return max(int(other.max()), 0) if other.dtype.kind in "iu" else None
        return None

    def extents(self) -> Array | None:
        """How many entries each element has to choose from, if the input holds indices."""
        found = []
        for use in self.all:
            extents = np.array(_extents(use)) - use.offset
            # Converters add a table's length to negative indices, in a branch that valid ones never take.
            if not extents.size or (use.offset and extents.max() <= 0):
                continue
            if use.direct and self.value.shape[-1:] == extents.shape:
                found.append(extents)
            else:
                # Which axis it ends up indexing is unknown. A start that goes too far is only clamped.
                found.append(extents.max() if ops.has(use.site.op, Trait.CLAMPS_INDEX) else extents.min())
        return np.maximum(reduce(np.minimum, found), 1) if found else None

    def is_mask(self) -> bool:
        """Whether it says which tokens are real, with ones, and which are padding, with zeros."""
        value = self.value
        if value.quantization is not None or not value.shape or self.extents() is not None:
            return False
        named = "mask" in value.name.lower() and len(value.shape) <= 2
        if value.dtype == "bool":
            return named
        computing = [use for use in self.all if use.role is Role.DATA and not ops.has(use.site.op, _HANDS_ON)]
        if any(map(self._blanks_scores, computing)):
            return True
        if "float" in value.dtype:  # one that is added to scores holds any numbers
            return named and not any(ops.has(use.site.op, Trait.ADDS) for use in computing)
        return (
            named or any(use.role is Role.CONDITION for use in self.all) or any(map(_tests_truth, self.all))
        )

    def _blanks_scores(self, use: Use) -> bool:
        """As in (1 − mask) × −10000."""
        other, graph = use.other_operand(), next(g for g in self._model.graphs if g.values is use.site.values)
        if other is None or not np.all(np.abs(other) == 1) or not use.site.op.outputs:
            return False
        readers = (graph.ops[i] for i in graph.consumers.get(use.site.op.outputs[0], ()))
        factors = (constant(graph, index) for op in readers for index in op.inputs)
        return any(
            factor is not None and factor.size == 1 and abs(factor.item()) >= _HUGE for factor in factors
        )

    def needs_positive(self) -> bool:
        return any(use.position == 0 and _takes_a_root(use) for use in self.all)

    def divides(self) -> bool:
        return any(use.position == 1 and ops.has(use.site.op, Trait.DIVIDES) for use in self.all)

    def share_of_true(self) -> float:
        """So that a reduction of the booleans comes out either way equally often."""
        for use in self.all:
            if use.site.op.outputs and ops.has(use.site.op, Trait.ANY_TRUE | Trait.ALL_TRUE):
                count = use.site.data.size / max(use.site.output.size, 1)
                rare = 1 - 0.5 ** (1 / max(count, 1))
                return float(rare if ops.has(use.site.op, Trait.ANY_TRUE) else 1 - rare)
        return 0.5

    def geometry(self) -> Array | None:
        """The content of an input that states a shape, axes or paddings, found from the declared result."""
        for use in self.all:
            if use.role is Role.SIZE and use.site.op.outputs:
                size = use.site.definition.size_from(use.site.output.shape)
                if len(size) == self.value.size:
                    return np.array(size, self.value.dtype).reshape(self.value.shape)
            if use.role.shapes_result and use.role is not Role.CONTENT and use.direct:
                return _fitting_geometry(use)
        return None


def _takes_a_root(use: Use) -> bool:
    exponent = use.other_operand()
    return ops.has(use.site.op, Trait.NEEDS_POSITIVE) and (exponent is None or bool(np.any(exponent % 1)))


def _tests_truth(use: Use) -> bool:
    """Whether a row of tokens is cast to booleans, or compared with zero or one."""
    site, other = use.site, use.other_operand()
    if ops.has(site.op, Trait.KEEPS_ORDER):
        return bool(site.op.outputs) and site.output.dtype == "bool"
    return (
        ops.has(site.op, Trait.COMPARES) and other is not None and other.size == 1 and other.item() in (0, 1)
    )


def _extents(use: Use) -> Shape:
    if use.role is Role.INDEX and use.site.definition.extents:
        with contextlib.suppress(ops.OperandError, ops.UnknownShapeError):
            return use.site.definition.extents(use.site)
    return ()


def _fitting_geometry(use: Use) -> Array:
    """Tries likely contents for all of the op's open operands, until they give its declared shapes."""
    site, values = use.site, list(use.site.values)
    declared = [values[index].shape for index in site.op.outputs]
    unknown = [i for i in dict.fromkeys(site.having(Role.GEOMETRY, Role.SIZE)) if values[i].data is None]
    data = site.having(Role.DATA)
    source, result = values[data[0]].shape if data else (), declared[0] if declared else ()
    guesses = [_guesses(values[index], source, result) for index in unknown]
    for contents in itertools.islice(itertools.product(*guesses), _MOST_GUESSES):
        for index, content in zip(unknown, contents, strict=True):
            values[index] = replace(values[index], data=content)
        with contextlib.suppress(ops.OperandError, ops.UnknownShapeError):
            if ops.site(values, site.op).result_shapes() == declared:
                return contents[unknown.index(site.op.inputs[use.position])]
    return guesses[unknown.index(site.op.inputs[use.position])][0]


def _guesses(value: Value, source: Shape, result: Shape) -> list[Array]:
    count, axes = value.size, range(len(source))
    options: list[Any] = [
        [1] * count,
        [0] * count,
        result,
        *([n] for n in result),
        *([axis] for axis in axes),
    ]
    if len(source) == len(result):
        growth = np.subtract(result, source)
        options += [
            np.ravel([growth // 2, growth - growth // 2], "F"),
            np.floor_divide(result, np.maximum(source, 1)),
        ]
    options += itertools.islice(itertools.permutations(axes, count), math.factorial(5))
    return [
        np.array(option).astype(value.dtype).reshape(value.shape)
        for option in options
        if len(option) == count
    ]
