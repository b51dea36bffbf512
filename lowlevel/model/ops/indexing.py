"""Ops that read or write at indices which another tensor holds."""

from __future__ import annotations

from ..parts import Shape
from .base import Definition, Role, Site, Trait, shape_of_data


def gather_axes(site: Site) -> tuple[int, int]:
    """The axis that GATHER indexes, and how many leading axes its data and its indices share."""
    data, indices = site.shape(0), site.shape(1)
    axis, shared = site.axis(site.option("axis"), len(data)), site.option("batch_dims")
    shared += len(indices) if shared < 0 else 0
    fits = 0 <= shared <= min(axis, len(indices)) and data[:shared] == indices[:shared]
    site.require(fits, f"its operands don't share {shared} batch axes")
    return axis, shared


def _gather(site: Site) -> list[Shape]:
    data, (axis, shared) = site.shape(0), gather_axes(site)
    return [(*data[:axis], *site.shape(1)[shared:], *data[axis + 1 :])]


def _gather_nd(site: Site) -> list[Shape]:
    data, (*rows, depth) = site.shape(0), site.shape(1, least_rank=1)
    site.require(depth <= len(data), f"it indexes {depth} axes of {len(data)}")
    return [(*rows, *data[depth:])]


def _embedding_lookup(site: Site) -> list[Shape]:
    return [(*site.shape(0, 1), *site.shape(1, least_rank=2)[1:])]


def _one_hot(site: Site) -> list[Shape]:
    shape = site.shape(0)
    axis = site.axis(site.option("axis"), len(shape) + 1)
    site.require(site.operand(2).size == site.operand(3).size == 1, "on and off must be single numbers")
    return [(*shape[:axis], site.integers(1, 1)[0], *shape[axis:])]


def _scatter_nd(site: Site) -> list[Shape]:
    (*rows, depth), target = site.shape(0, least_rank=1), tuple(site.integers(2))
    fits = depth <= len(target) and site.shape(1) == (*rows, *target[depth:])
    site.require(fits, "its indices, updates and shape don't go together")
    return [target]


def _sparse_to_dense(site: Site) -> list[Shape]:
    target, indices = tuple(site.integers(1)), site.shape(0)
    count, depth = (*indices, 1, 1)[:2]
    fits = len(indices) <= 2 and depth == len(target) and site.shape(2) in ((), (count,))
    site.require(fits and site.operand(3).size == 1, "its indices, values and shape don't go together")
    return [target]


def _update_room(site: Site) -> Shape:
    """How many places the update can start at, along each axis."""
    whole = site.shape(0)
    return tuple(n - m + 1 for n, m in zip(whole, site.shape(1, len(whole)), strict=True))


def _dynamic_update_slice(site: Site) -> list[Shape]:
    fits = min(_update_room(site), default=1) > 0 and site.operand(2).size == len(site.shape(0))
    site.require(fits, "its update doesn't fit into its operand")
    return shape_of_data(site)


_DATA, _INDEX = Role.DATA, Role.INDEX

DEFINITIONS = (
    Definition(
        "GATHER",
        (_DATA, _INDEX),
        _gather,
        table="GatherOptions",
        traits=Trait.MOVES,
        extents=lambda site: (site.shape(0)[gather_axes(site)[0]],),
    ),
    Definition(
        "GATHER_ND",
        (_DATA, _INDEX),
        _gather_nd,
        traits=Trait.MOVES,
        extents=lambda site: site.shape(0)[: site.shape(1, least_rank=1)[-1]],
    ),
    Definition(
        "EMBEDDING_LOOKUP",
        (_INDEX, _DATA),
        _embedding_lookup,
        traits=Trait.MOVES,
        extents=lambda site: site.shape(1)[:1],
    ),
    Definition(
        "ONE_HOT",
        (_INDEX, Role.GEOMETRY, _DATA, _DATA),
        _one_hot,
        table="OneHotOptions",
        defaults={"axis": -1},
        traits=Trait.MOVES,
        extents=lambda site: tuple(site.integers(1, 1)),
    ),
    Definition(
        "SCATTER_ND",
        (_INDEX, _DATA, Role.SIZE),
        _scatter_nd,
        extents=lambda site: site.output.shape[: site.shape(0, least_rank=1)[-1]],
    ),
    Definition(
        "SPARSE_TO_DENSE",
        (_INDEX, Role.SIZE, _DATA, _DATA),
        _sparse_to_dense,
        table="SparseToDenseOptions",
        defaults={"validate_indices": False},
        traits=Trait.MOVES,
        extents=lambda site: site.output.shape,
    ),
    Definition(
        "DYNAMIC_UPDATE_SLICE",
        (_DATA, _DATA, _INDEX),
        _dynamic_update_slice,
        traits=Trait.MOVES,
        extents=_update_room,
    ),
)
