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
# More parts of a concatenation than this are likely the steps of a sequence. Writing each at its own offset
# would give every step kernels of its own to compile.
_MOST_IN_PLACE = 12


class NodeKind(enum.Enum):
    INPUT = enum.auto()
    CONSTANT = enum.auto()
    VIEW = enum.auto()  # moves elements, so computing it twice costs nothing
    ELEMENTWISE = enum.auto()
    WINDOW = enum.auto()  # one work item computes it from several input positions
    ANCHOR = enum.auto()  # a work group computes it, so it dictates the kernel's shape


@dataclass(eq=False)
class Expr:
    """A node of the graph: a function from a position to four channels."""

    kind: NodeKind
    section: str
    shape: Dims
    inputs: tuple[Expr, ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    reuse: tuple[float, ...] = ()  # how often each input's elements are read; once where this is short
    by_lane: bool = False  # a view that breaks up groups of four channels
    precise: bool = False  # fp16 storage would spoil it
    raw: bool = False  # its lanes are integers, which only a buffer of 32-bit words keeps intact
    data: Array | None = None  # a constant's values, or a convolution's filter
    origin: str = ""  # the model's op
    alone: bool = False  # an anchor whose kernel is a launch by itself
    inlined: bool = False  # it follows from what its reader's kernel holds, so it can't be stored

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
        return self.section == "RESHAPE" or (self.section == "CONCATENATION" and self.params["in_place"])

    def reads(self, position: int) -> float:
        reuse = self.reuse[position] if position < len(self.reuse) else 1
        return reuse * (4 if self.by_lane else 1)


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def patch_slices(filters: Array) -> int:
    """Of a convolution whose filter is (row, column, input channel, output channel)."""
    return int(filters.shape[0] * filters.shape[1] * ceil_div(filters.shape[2], 4))


def dims(shape: Sequence[int]) -> Dims:
    """Aligned on the right, as broadcasting does. Past rank 4, the first axes are merged."""
    if len(shape) > 4:
        shape = (math.prod(shape[:-3]), *shape[-3:])
    n, y, x, c = (*[1] * (4 - len(shape)), *map(int, shape))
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


def constant(data: Array | float, raw: bool = False) -> Expr:
    shape = dims(np.shape(data))
    return Expr(NodeKind.CONSTANT, "", shape, raw=raw, data=np.asarray(data, np.float32).reshape(shape))


def precise(node: Expr) -> Expr:
    node.precise = True
    return node


def copy(source: Expr) -> Expr:
    return Expr(NodeKind.ELEMENTWISE, "COPY", source.shape, (source,), raw=source.raw, origin="COPY")


def elementwise(section: str, *operands: Expr, raw: bool = False, **params: Any) -> Expr:
    first = operands[0]
    if len(operands) == 1 and first.section == "RESHAPE":
        # Ahead of the reshape, the op can fuse into whatever produced the tensor.
        return reshape(elementwise(section, first.inputs[0], raw=raw, **params), first.shape)
    shape = dims(np.broadcast_shapes(*(operand.shape for operand in operands)))
    reuse = tuple(math.prod(shape) / operand.size for operand in operands)
    return Expr(
        NodeKind.ELEMENTWISE, section, shape, operands, params, reuse, precise=section == "QUANTIZE", raw=raw
    )


def select(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    node = elementwise("SELECT", chosen, otherwise, condition, raw=chosen.raw or otherwise.raw)
    node.precise = chosen.precise or otherwise.precise
    return node


def view(
    section: str, shape: Sequence[int], *sources: Expr, by_lane: bool, reuse: float = 1, **params: Any
) -> Expr:
    precise = any(source.precise for source in sources)
    return Expr(
        NodeKind.VIEW,
        section,
        dims(shape),
        sources,
        params,
        (reuse,),
        by_lane,
        precise,
        any(s.raw for s in sources),
    )


def reshape(source: Expr, shape: Sequence[int]) -> Expr:
    assert math.prod(shape) == source.size
    if source.section == "RESHAPE":
        source = source.inputs[0]
    target = dims(shape)
    if target == source.shape:
        return source
    if source.kind is NodeKind.CONSTANT and source.data is not None:
        return constant(source.data.reshape(target), source.raw)
    together = target[3] == source.shape[3] or target[3] % 4 == source.shape[3] % 4 == 0
    return view("RESHAPE", target, source, by_lane=not together)


def transpose(source: Expr, order: Sequence[int]) -> Expr:
    if source.kind is NodeKind.CONSTANT and source.data is not None:
        return constant(source.data.transpose(order), source.raw)
    shape = [source.shape[axis] for axis in order]
    long_axes = [axis for axis in order if source.shape[axis] > 1]
    if long_axes == sorted(long_axes):
        return reshape(source, shape)
    coordinates = ", ".join(AXES[list(order).index(axis)] for axis in range(4))
    return view("TRANSPOSE", shape, source, by_lane=order[3] != 3, order=coordinates)


def crop(source: Expr, index: Sequence[slice]) -> Expr:
    """`index` is for the last axes."""
    index = [*[slice(None)] * (4 - len(index)), *index]
    if source.kind is NodeKind.CONSTANT and source.data is not None:
        return constant(source.data[tuple(index)], source.raw)
    spans = [range(extent)[part] for extent, part in zip(source.shape, index, strict=True)]
    if spans == [range(extent) for extent in source.shape]:
        return source
    starts = {f"start{axis}": span.start for axis, span in enumerate(spans)}
    steps = {f"step{axis}": span.step if len(span) > 1 else 1 for axis, span in enumerate(spans)}
    by_lane = spans[3].start % 4 != 0 or steps["step3"] != 1
    return view("STRIDED_SLICE", [len(span) for span in spans], source, by_lane=by_lane, **starts, **steps)


def crop_axis(source: Expr, axis: int, start: int, length: int) -> Expr:
    return crop(source, [slice(start, start + length), *[slice(None)] * (3 - axis)])


def broadcast(source: Expr, shape: Dims) -> Expr:
    """A slice that stays in place along the axes that grow."""
    if shape == source.shape:
        return source
    params: dict[str, Any] = {}
    for axis in range(4):
        params |= {f"start{axis}": 0, f"step{axis}": int(shape[axis] == source.shape[axis])}
    growth = math.prod(shape) / source.size
    return view("STRIDED_SLICE", shape, source, by_lane=not params["step3"], reuse=growth, **params)


def pad(source: Expr, amounts: Sequence[tuple[int, int]]) -> Expr:
    """With zeros. `amounts` is (before, after) for the last axes."""
    amounts = [*[(0, 0)] * (4 - len(amounts)), *amounts]
    shape = dims([extent + sum(pair) for extent, pair in zip(source.shape, amounts, strict=True)])
    if shape == source.shape:
        return source
    params: dict[str, Any] = {f"before{axis}": before for axis, (before, _) in enumerate(amounts)}
    return view("PAD", shape, source, by_lane=amounts[3][0] % 4 != 0, **params)


def take(source: Expr, indices: Expr) -> Expr:
    """Along x, by int32 indices of the shape (n, 1, count, 1)."""
    shape = (source.shape[0], source.shape[1], indices.shape[2], source.shape[3])
    # An index may come up any number of times, so whatever computes the source is stored first.
    reuse = max(math.prod(shape) / source.size, 2), math.prod(shape) / indices.size
    return Expr(
        NodeKind.VIEW, "TAKE", shape, (source, indices), {}, reuse, precise=source.precise, raw=source.raw
    )


def concatenate(sources: Sequence[Expr], axis: int, in_place: bool = True) -> Expr:
    """`in_place` lets the sources be written straight into the result."""
    return _joined(sources, axis, in_place and len(sources) <= _MOST_IN_PLACE)


def _joined(sources: Sequence[Expr], axis: int, in_place: bool) -> Expr:
    if len(sources) == 1:
        return sources[0]
    middle = len(sources) // 2
    first, second = _joined(sources[:middle], axis, in_place), _joined(sources[middle:], axis, in_place)
    shape = list(first.shape)
    shape[axis] += second.shape[axis]
    by_lane = axis == 3 and first.shape[3] % 4 != 0
    return view(
        "CONCATENATION",
        shape,
        first,
        second,
        by_lane=by_lane,
        along=AXES[axis],
        first=first.shape[axis],
        in_place=in_place,
    )
