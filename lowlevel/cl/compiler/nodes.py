"""The compiler's graph: rank-4 float tensors, each computed by one section of the kernel files."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ...model.graph import Array

Dims: TypeAlias = tuple[int, int, int, int]
AXES = "nyxc"  # what kernels call the coordinates


class Kind(enum.Enum):
    INPUT = enum.auto()
    CONSTANT = enum.auto()
    VIEW = enum.auto()  # moves elements, so computing it twice costs nothing
    ELEMENTWISE = enum.auto()
    WINDOW = enum.auto()  # one work item computes it from several input positions
    ANCHOR = enum.auto()  # a work group computes it, so it dictates the kernel's shape


@dataclass(eq=False)
class Expr:
    """A node of the graph: a function from a position to four channels."""

    kind: Kind
    section: str
    shape: Dims
    inputs: tuple[Expr, ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    reuse: tuple[float, ...] = ()  # how often each input's elements are read; once where this is short
    by_lane: bool = False  # a view that breaks up groups of four channels
    precise: bool = False  # fp16 storage would spoil it
    data: Array | None = None  # a constant's values, or a convolution's filter
    origin: str = ""  # the model's op

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def pixels(self) -> int:
        return math.prod(self.shape[:3])

    @property
    def slices(self) -> int:
        return ceil_div(self.shape[3], 4)

    @property
    def shares_memory(self) -> bool:
        """Whether its inputs can be written straight into its place."""
        return self.section in ("RESHAPE", "CONCATENATION")

    def reads(self, position: int) -> float:
        reuse = self.reuse[position] if position < len(self.reuse) else 1
        return reuse * (4 if self.by_lane else 1)


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def dims(shape: Sequence[int], fill: int = 1) -> Dims:
    """Aligned on the right, as broadcasting does."""
    n, y, x, c = (*[fill] * (4 - len(shape)), *map(int, shape))
    return n, y, x, c


def in_order(results: Sequence[Expr]) -> list[Expr]:
    """Every node that the results need, each after its inputs. Deep graphs rule out recursion."""
    ordered: dict[Expr, None] = {}
    pending = [(node, False) for node in reversed(results)]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            ordered[node] = None
        elif node not in ordered:
            pending += [(node, True), *((source, False) for source in reversed(node.inputs))]
    return list(ordered)


def constant(data: Array) -> Expr:
    shape = dims(data.shape)
    return Expr(Kind.CONSTANT, "", shape, data=np.asarray(data, np.float32).reshape(shape))


def copy(source: Expr) -> Expr:
    return Expr(Kind.ELEMENTWISE, "COPY", source.shape, (source,), origin="COPY")


def elementwise(section: str, *operands: Expr, **params: Any) -> Expr:
    first = operands[0]
    if len(operands) == 1 and first.section == "RESHAPE":
        # Ahead of the reshape, the op can fuse into whatever produced the tensor.
        return reshape(elementwise(section, first.inputs[0], **params), first.shape)
    shape = dims(np.broadcast_shapes(*(operand.shape for operand in operands)))
    reuse = tuple(math.prod(shape) / operand.size for operand in operands)
    return Expr(Kind.ELEMENTWISE, section, shape, operands, params, reuse, precise=section == "QUANTIZE")


def view(
    section: str, shape: Sequence[int], *sources: Expr, by_lane: bool, reuse: float = 1, **params: Any
) -> Expr:
    precise = any(source.precise for source in sources)
    return Expr(Kind.VIEW, section, dims(shape), sources, params, (reuse,), by_lane, precise)


def reshape(source: Expr, shape: Sequence[int]) -> Expr:
    assert math.prod(shape) == source.size
    if source.section == "RESHAPE":
        source = source.inputs[0]
    target = dims(shape)
    if target == source.shape:
        return source
    if source.kind is Kind.CONSTANT and source.data is not None:
        return constant(source.data.reshape(target))
    together = target[3] == source.shape[3] or target[3] % 4 == source.shape[3] % 4 == 0
    return view("RESHAPE", target, source, by_lane=not together)


def transpose(source: Expr, order: Sequence[int]) -> Expr:
    if source.kind is Kind.CONSTANT and source.data is not None:
        return constant(source.data.transpose(order))
    shape = [source.shape[axis] for axis in order]
    long_axes = [axis for axis in order if source.shape[axis] > 1]
    if long_axes == sorted(long_axes):
        return reshape(source, shape)
    coordinates = ", ".join(AXES[list(order).index(axis)] for axis in range(4))
    return view("TRANSPOSE", shape, source, by_lane=order[3] != 3, order=coordinates)


def crop(source: Expr, index: Sequence[slice]) -> Expr:
    """`index` is for the last axes."""
    index = [*[slice(None)] * (4 - len(index)), *index]
    if source.kind is Kind.CONSTANT and source.data is not None:
        return constant(source.data[tuple(index)])
    spans = [range(extent)[part] for extent, part in zip(source.shape, index, strict=True)]
    if spans == [range(extent) for extent in source.shape]:
        return source
    starts = {f"start{axis}": span.start for axis, span in enumerate(spans)}
    steps = {f"step{axis}": span.step if len(span) > 1 else 1 for axis, span in enumerate(spans)}
    by_lane = spans[3].start % 4 != 0 or steps["step3"] != 1
    return view("STRIDED_SLICE", [len(span) for span in spans], source, by_lane=by_lane, **starts, **steps)


def crop_axis(source: Expr, axis: int, start: int, length: int) -> Expr:
    return crop(source, [slice(start, start + length), *[slice(None)] * (3 - axis)])


def concatenate(sources: Sequence[Expr], axis: int) -> Expr:
    if len(sources) == 1:
        return sources[0]
    middle = len(sources) // 2
    first, second = concatenate(sources[:middle], axis), concatenate(sources[middle:], axis)
    shape = list(first.shape)
    shape[axis] += second.shape[axis]
    by_lane = axis == 3 and first.shape[3] % 4 != 0
    return view(
        "CONCATENATION", shape, first, second, by_lane=by_lane, along=AXES[axis], first=first.shape[axis]
    )
