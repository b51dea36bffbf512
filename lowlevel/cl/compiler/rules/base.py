"""What a rule is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from ....errors import UnsupportedError
from ....model.graph import Value
from ....model.ops import Role, Site
from .. import integers, shaped
from ..integers import Words
from ..nodes import Dims, Expr, constant, dims, elementwise, reshape
from ..packing import packed
from ..plan import DeviceTraits
from ..shaped import Shaped


@dataclass(frozen=True)
class Call:
    """One op of the graph. Its definition has checked its operands, so a rule needn't.

    Unless it gives all words of its result at once, a rule is called for each. Operands come as that word.
    """

    site: Site
    device: DeviceTraits
    words: Callable[[int], Words]  # of a value
    stored: Callable[[int], Value]  # a value as it is before DEQUANTIZE and DENSIFY
    word: int = 0

    @property
    def name(self) -> str:
        return self.site.op.name

    @property
    def on_integers(self) -> bool:
        return integers.is_plain(self.site.data)

    @property
    def source(self) -> Shaped:
        """The first operand that holds data."""
        return self.tensor(self.site.having(Role.DATA)[0])

    @property
    def data(self) -> Expr:
        """The same, for an op that takes only real numbers."""
        return self.reals(self.site.op.inputs.index(self.site.having(Role.DATA)[0]))

    @property
    def zero_bytes(self) -> Expr:
        """The number that a stored zero stands for in the first result, which some ops are filled with."""
        result = self.site.output
        grid = result.quantization if "int" in result.dtype else None
        return constant(-grid.zero_point[0] * grid.scale[0] if grid else 0)

    @property
    def shape(self) -> Dims:
        """Of the first result."""
        return dims(self.site.output.shape)

    def tensor(self, index: int) -> Shaped:
        words = self.words(index)
        return Shaped(words[min(self.word, len(words) - 1)], self.site.values[index].shape)

    def operand(self, position: int) -> Expr:
        return self.tensor(self.site.op.inputs[position]).node

    def operand_words(self, position: int) -> Words:
        return self.words(self.site.op.inputs[position])

    def reals(self, position: int) -> Expr:
        """An operand that must hold real numbers."""
        if integers.is_plain(value := self.site.operand(position)):
            raise UnsupportedError(f"there is no kernel for {value.dtype} integers")
        return self.operand(position)

    def packed(self, position: int) -> Shaped:
        """An operand that stays packed if it is a quantized constant. It is then scaled at every read."""
        index = self.site.op.inputs[position]
        node = packed(self.stored(index))
        return self.tensor(index) if node is None else Shaped(node, self.site.shape(position))

    def aligned(self, position: int) -> Words:
        """An operand that is broadcast to the result."""
        shape, result = self.site.shape(position), self.site.output.shape
        return tuple(shaped.aligned(Shaped(w, shape), result).node for w in self.operand_words(position))

    def indices(self, position: int) -> Shaped:
        """As int32."""
        value, low = self.site.operand(position), self.operand_words(position)[0]
        if not integers.as_bits(value.dtype):
            low = integers.compute("CAST", [(low,)], value.dtype, "int32")
        return Shaped(low, value.shape)

    def axis(self, number: int) -> int:
        """An axis of the data, counted from the front."""
        return number % max(len(self.site.data.shape), 1)

    def biased(self, node: Expr) -> Expr:
        for index in self.site.having(Role.BIAS):
            node = elementwise("ADD", node, reshape(self.tensor(index).node, node.shape[3:]))
        return node


# The caller applies the fused activation, rounds each result to its type and gives it its shape.
Rule: TypeAlias = Callable[[Call], Expr | Words | list[Expr] | list[Words]]


def unchanged(call: Call) -> Expr:
    """For an op that does nothing but reshape or round."""
    return call.source.node
