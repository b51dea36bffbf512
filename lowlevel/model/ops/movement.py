"""Ops that lay the same numbers out another way."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from ..parts import Shape
from .base import Definition, Role, ShapeRule, Site, Trait, pairs, with_axis

# A NumPy index. None adds an axis, and an integer takes one away.
Index: TypeAlias = tuple[slice | int | None, ...]
SYMMETRIC = 1  # MirrorPadMode


def _concatenation(site: Site) -> list[Shape]:
    shapes = [site.shape(position) for position in range(len(site.op.inputs))]
    # TFLite joins scalars into a vector.
    shapes = [shape or (1,) for shape in shapes]
    axis = site.axis(site.option("axis"), len(shapes[0]))
    alike = len({(len(shape), with_axis(shape, axis)) for shape in shapes}) == 1
    site.require(alike, "its operands differ in more than the joined axis")
    return [with_axis(shapes[0], axis, sum(shape[axis] for shape in shapes))]


def _split(site: Site) -> list[Shape]:
    whole, parts = site.shape(1), site.option("num_splits")
    axis = site.axis(site.integers(0, 1)[0], len(whole))
    even = 0 < parts <= max(whole[axis], len(site.op.outputs)) and whole[axis] % parts == 0
    site.require(even, f"{whole[axis]} doesn't split into {parts} equal parts")
    return [with_axis(whole, axis, whole[axis] // parts)] * parts


def _split_v(site: Site) -> list[Shape]:
    whole, lengths = site.shape(0), site.integers(1)
    axis = site.axis(site.integers(2, 1)[0], len(whole))
    if -1 in lengths:
        lengths[lengths.index(-1)] = whole[axis] - sum(lengths) - 1
    site.require(sum(lengths) == whole[axis], f"{whole[axis]} doesn't split into {lengths}")
    return [with_axis(whole, axis, length) for length in lengths]


def _pack(site: Site) -> list[Shape]:
    shape, count = site.shape(0), len(site.op.inputs)
    site.require(
        all(site.shape(position) == shape for position in range(count)), "its operands differ in shape"
    )
    axis = site.axis(site.option("axis"), len(shape) + 1)
    return [(*shape[:axis], count, *shape[axis:])]


def _unpack(site: Site) -> list[Shape]:
    shape = site.shape(0)
    axis = site.axis(site.option("axis"), len(shape))
    return [with_axis(shape, axis)] * shape[axis]


def paddings(site: Site) -> list[tuple[int, int]]:
    """(before, after) for each axis."""
    amounts = site.integers(1, 2 * len(site.shape(0)))
    site.require(min(amounts, default=0) >= 0, f"its paddings are {amounts}")
    return pairs(amounts)


def _pad(site: Site) -> list[Shape]:
    site.require(not site.given(2) or site.operand(2).size == 1, "it pads with more than one number")
    return [tuple(n + sum(amounts) for n, amounts in zip(site.shape(0), paddings(site), strict=True))]


def _mirror_pad(site: Site) -> list[Shape]:
    edge = 0 if site.option("mode") == SYMMETRIC else 1  # REFLECT doesn't repeat the edge
    fits = all(
        max(amounts) <= max(n - edge, 0) for n, amounts in zip(site.shape(0), paddings(site), strict=True)
    )
    site.require(fits, "it mirrors more than there is")
    return _pad(site)


def spacing(site: Site) -> list[tuple[int, int, int]]:
    """Of STABLEHLO_PAD: what each axis gets before, after and between its elements. Edges may be negative."""
    keys = "edge_padding_low", "edge_padding_high", "interior_padding"
    before, after, between = (site.option(key) or () for key in keys)
    fits = len(before) == len(after) == len(between) == len(site.shape(0)) and min(between, default=0) >= 0
    site.require(fits and site.operand(1).size == 1, "its paddings don't fit its operand")
    return list(zip(before, after, between, strict=True))


def _spaced(site: Site) -> list[Shape]:
    axes = zip(site.shape(0), spacing(site), strict=True)
    return [tuple(before + n + max(n - 1, 0) * between + after for n, (before, after, between) in axes)]


def _dilate(site: Site) -> list[Shape]:
    shape = site.shape(0)
    steps = site.integers(1, len(shape))
    site.require(min(steps, default=1) > 0 and site.operand(2).size == 1, f"its dilations are {steps}")
    return [tuple(max((n - 1) * step + 1, 0) for n, step in zip(shape, steps, strict=True))]


def reversed_axes(site: Site) -> tuple[int, ...]:
    return tuple({site.axis(axis, len(site.shape(0))) for axis in site.integers(1)})


def _reverse(site: Site) -> list[Shape]:
    reversed_axes(site)
    return [site.shape(0)]


def _set_diagonal(site: Site) -> list[Shape]:
    shape = site.shape(0, least_rank=2)
    site.require(site.shape(1) == (*shape[:-2], min(shape[-2:])), "its diagonal has the wrong shape")
    return [shape]


def _reshape(site: Site) -> list[Shape]:
    size = site.operand(0).size
    from_operand = site.given(1) and len(site.shape(1)) == 1 and site.operand(1).dtype == "int32"
    target = site.integers(1) if from_operand else list(site.option("new_shape") or ())
    if target == [0] and not from_operand:  # how old converters spelled a scalar
        target = []
    problem = f"{size} elements don't make the shape {target}"
    if target.count(-1) == 1:
        # Beside an empty axis, the free one takes what the other axes of the operand leave.
        known = -math.prod(n for n in target if n)
        whole = math.prod(n for n in site.shape(0) if n) if 0 in target else size
        target[target.index(-1)] = whole // known
    site.require(math.prod(target) == size, problem)
    return [tuple(target)]


def _squeeze(site: Site) -> list[Shape]:
    shape = site.shape(0)
    axes = {site.axis(axis, len(shape)) for axis in site.option("squeeze_dims") or ()}
    site.require(all(shape[axis] == 1 for axis in axes), "it squeezes an axis that is longer than 1")
    return [tuple(n for axis, n in enumerate(shape) if n != 1 or (axes and axis not in axes))]


def _expand_dims(site: Site) -> list[Shape]:
    shape = site.shape(0)
    axis = site.axis(site.integers(1, 1)[0], len(shape) + 1)
    return [(*shape[:axis], 1, *shape[axis:])]


def _transpose(site: Site) -> list[Shape]:
    shape = site.shape(0)
    order = [site.axis(axis, len(shape)) for axis in site.integers(1, len(shape))]
    site.require(len(set(order)) == len(shape), f"{order} is no order of its axes")
    return [tuple(shape[axis] for axis in order)]


def slice_index(site: Site) -> Index:
    shape, index = site.shape(0), []
    for n, begin, size in zip(shape, site.integers(1, len(shape)), site.integers(2, len(shape)), strict=True):
        site.require(
            size >= -1 and 0 <= begin <= n - max(size, 0), f"it takes {size} from {begin} on, of {n}"
        )
        index.append(slice(begin, None if size < 0 else begin + size))
    return tuple(index)


def strided_slice_index(site: Site) -> Index:
    """With an entry for every axis of the operand."""
    shape, begins = site.shape(0), site.integers(1)
    ends, steps = site.integers(2, len(begins)), site.integers(3, len(begins))

    def marked(mask: str) -> set[int]:
        return {place for place in range(len(begins)) if site.option(mask) >> place & 1}

    ellipses = marked("ellipsis_mask")
    new_axes = marked("new_axis_mask") - ellipses
    unnamed = len(shape) - (len(begins) - len(ellipses) - len(new_axes))
    site.require(unnamed >= 0 and len(ellipses) <= 1, "it names more axes than there are")
    index: list[slice | int | None] = []
    for place, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if place in ellipses:
            index += [slice(None)] * unnamed
        elif place in new_axes:
            index.append(None)
        else:
            site.require(step, "it has a stride of 0")
            extent = shape[len(index) - index.count(None)]
            start = None if place in marked("begin_mask") else begin
            first = slice(start, None, step).indices(extent)[0]
            if place in marked("shrink_axis_mask"):
                site.require(0 <= first < extent, f"it takes element {begin} of {extent}")
                index.append(first)
            else:
                stop = first + end if site.option("offset") else end
                index.append(slice(start, None if place in marked("end_mask") else stop, step))
    return (*index, *[slice(None)] * (0 if ellipses else unnamed))


def _sliced(shape: Shape, index: Index) -> list[Shape]:
    extents, result = iter(shape), []
    for part in index:
        extent = 1 if part is None else next(extents)
        if not isinstance(part, int):
            result.append(len(range(extent)[part or slice(None)]))
    return [tuple(result)]


def _depth_to_space(site: Site) -> list[Shape]:
    (batch, height, width, depth), block = site.shape(0, 4), site.option("block_size")
    site.require(block > 0 and depth % block**2 == 0, "the block size doesn't divide its input")
    return [(batch, height * block, width * block, depth // block**2)]


def _space_to_depth(site: Site) -> list[Shape]:
    (batch, height, width, depth), block = site.shape(0, 4), site.option("block_size")
    site.require(
        block > 0 and height % block == width % block == 0, "the block size doesn't divide its input"
    )
    return [(batch, height // block, width // block, depth * block**2)]


def blocks(site: Site) -> tuple[list[int], list[tuple[int, int]]]:
    """Of SPACE_TO_BATCH_ND or its inverse: each spatial axis's block, and its padding or cropping."""
    count = len(site.shape(0, least_rank=3)) - 2
    sizes, margins = site.integers(1, count), site.integers(2, 2 * count)
    site.require(min(sizes) > 0 and min(margins) >= 0, f"its blocks are {sizes} and its margins {margins}")
    return sizes, pairs(margins)


def _space_to_batch(site: Site) -> list[Shape]:
    (sizes, margins), (batch, *image, depth) = blocks(site), site.shape(0)
    parts = [divmod(n + sum(pad), size) for n, pad, size in zip(image, margins, sizes, strict=True)]
    site.require(not any(extra for _, extra in parts), "the block size doesn't divide its input")
    return [(batch * math.prod(sizes), *(n for n, _ in parts), depth)]


def _batch_to_space(site: Site) -> list[Shape]:
    (sizes, margins), (batch, *image, depth) = blocks(site), site.shape(0)
    site.require(batch % math.prod(sizes) == 0, "the block size doesn't divide its input")
    grown = (n * size - sum(crop) for n, crop, size in zip(image, margins, sizes, strict=True))
    return [(batch // math.prod(sizes), *grown, depth)]


def _tile(site: Site) -> list[Shape]:
    shape = site.shape(0)
    return [tuple(n * times for n, times in zip(shape, site.integers(1, len(shape)), strict=True))]


def _broadcast_to(site: Site) -> list[Shape]:
    target = tuple(site.integers(1))
    site.require(
        site.broadcast(site.shape(0), target) == target, f"its operand is larger than {list(target)}"
    )
    return [target]


def _fill(site: Site) -> list[Shape]:
    site.require(site.data.size == 1, "it fills with more than one number")
    return [tuple(site.integers(0))]


def _move(name: str, shapes: ShapeRule, *roles: Role, **fields: Any) -> Definition:
    return Definition(name, roles, shapes, traits=Trait.MOVES, **fields)


def _relabelling(name: str, shapes: ShapeRule, *roles: Role, **fields: Any) -> Definition:
    return Definition(name, roles, shapes, traits=Trait.MOVES | Trait.KEEPS_ORDER, **fields)


_DATA, _GEOMETRY = Role.DATA, Role.GEOMETRY

DEFINITIONS = (
    _relabelling("RESHAPE", _reshape, _DATA, Role.SIZE, optional=1, table="ReshapeOptions"),
    _relabelling("SQUEEZE", _squeeze, _DATA, table="SqueezeOptions"),
    _relabelling("EXPAND_DIMS", _expand_dims, _DATA, _GEOMETRY),
    _move("CONCATENATION", _concatenation, _DATA, variadic=True, table="ConcatenationOptions"),
    _move("SPLIT", _split, _GEOMETRY, _DATA, table="SplitOptions"),
    _move("SPLIT_V", _split_v, _DATA, _GEOMETRY, _GEOMETRY, table="SplitVOptions"),
    _move("PACK", _pack, _DATA, variadic=True, table="PackOptions"),
    _move("UNPACK", _unpack, _DATA, table="UnpackOptions"),
    _move("PAD", _pad, _DATA, _GEOMETRY, _DATA, optional=1),
    _move("PADV2", _pad, _DATA, _GEOMETRY, _DATA, optional=1),
    _move("MIRROR_PAD", _mirror_pad, _DATA, _GEOMETRY, table="MirrorPadOptions", defaults={"mode": 0}),
    _move("STABLEHLO_PAD", _spaced, _DATA, _DATA, table="StablehloPadOptions"),
    _move("DILATE", _dilate, _DATA, _GEOMETRY, _DATA),
    _move("REVERSE_V2", _reverse, _DATA, _GEOMETRY),
    _move("MATRIX_DIAG", lambda site: [site.shape(0, least_rank=1) + site.shape(0)[-1:]], _DATA),
    _move("MATRIX_SET_DIAG", _set_diagonal, _DATA, _DATA),
    _move("TRANSPOSE", _transpose, _DATA, _GEOMETRY),
    _move("SLICE", lambda site: _sliced(site.shape(0), slice_index(site)), _DATA, _GEOMETRY, _GEOMETRY),
    _move(
        "STRIDED_SLICE",
        lambda site: _sliced(site.shape(0), strided_slice_index(site)),
        *(_DATA, _GEOMETRY, _GEOMETRY, _GEOMETRY),
        table="StridedSliceOptions",
        defaults={"begin_mask": 0},
    ),
    _move("DEPTH_TO_SPACE", _depth_to_space, _DATA, table="DepthToSpaceOptions"),
    _move("SPACE_TO_DEPTH", _space_to_depth, _DATA, table="SpaceToDepthOptions"),
    _move("SPACE_TO_BATCH_ND", _space_to_batch, _DATA, _GEOMETRY, _GEOMETRY),
    _move("BATCH_TO_SPACE_ND", _batch_to_space, _DATA, _GEOMETRY, _GEOMETRY),
    _move("TILE", _tile, _DATA, _GEOMETRY),
    _move("BROADCAST_TO", _broadcast_to, _DATA, Role.SIZE),
    _move("FILL", _fill, Role.SIZE, _DATA),
)
