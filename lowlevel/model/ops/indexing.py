"""Ops that read or write at indices which another tensor holds."""

from __future__ import annotations

import numpy as np

from ..parts import Shape
from ..schema import INT32, type_name
from .base import Definition, Role, Site, Trait, known_at_run_time, of_type, shape_of_data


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


def _hashtable_lookup(site: Site) -> list[Shape]:
    table = site.shape(2, least_rank=1)
    site.require(site.shape(1, 1) == table[:1], "its keys and values differ in number")
    return [(*site.shape(0, 1), *table[1:]), site.shape(0)]


def _sparse_lookup(site: Site) -> list[Shape]:
    (count,), dense = site.shape(0, 1), site.integers(2)
    fits = dense and site.shape(1, 2) == (count, len(dense)) and site.shape(3) == (count,)
    site.require(fits, "its ids, indices and weights don't go together")
    return [(*dense[:-1], *site.shape(4, least_rank=2)[1:])]


def _reverse_sequence(site: Site) -> list[Shape]:
    shape = site.shape(0)
    along, batch = (site.axis(site.option(key), len(shape)) for key in ("seq_dim", "batch_dim"))
    site.require(along != batch and site.shape(1) == (shape[batch],), "it needs a length for each sequence")
    return [shape]


def _segment_sum(site: Site) -> list[Shape]:
    shape = site.shape(0, least_rank=1)
    site.require(site.shape(1) == shape[:1], "it needs a segment for each row")
    return [(max(site.integers(1), default=-1) + 1, *shape[1:])]


def _segments(site: Site) -> list[Shape]:
    shape, ids = site.shape(0), site.shape(1)
    site.require(shape[: len(ids)] == ids, "it needs a segment for each row")
    return [(site.integers(2, 1)[0], *shape[len(ids) :])]


def _unsorted(name: str) -> Definition:
    roles = Role.DATA, Role.INDEX, Role.GEOMETRY
    return Definition(name, roles, _segments, extents=lambda site: site.output.shape[:1])


def _mapped_extents(site: Site, key: str) -> Shape:
    shape = site.shape(0)
    return tuple(shape[site.axis(axis, len(shape))] for axis in site.option(key) or ())


def _where(site: Site) -> list[Shape]:
    return [(int(np.count_nonzero(site.contents(0))), len(site.shape(0)))]


def _unique(site: Site) -> list[Shape]:
    return [(len(np.unique(site.contents(0))),), site.shape(0, 1)]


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
        traits=Trait.MOVES | Trait.CLAMPS_INDEX,
        extents=_update_room,
    ),
    Definition(
        "HASHTABLE_LOOKUP",
        (_INDEX, _INDEX, _DATA),
        _hashtable_lookup,
        types=lambda site: [site.data.dtype, "uint8"],
    ),
    Definition(
        "EMBEDDING_LOOKUP_SPARSE",
        (_INDEX, Role.GEOMETRY, Role.GEOMETRY, _DATA, _DATA),
        _sparse_lookup,
        table="EmbeddingLookupSparseOptions",
        defaults={"combiner": 0},
        extents=lambda site: site.shape(4)[:1],
    ),
    Definition(
        "REVERSE_SEQUENCE",
        (_DATA, _INDEX),
        _reverse_sequence,
        table="ReverseSequenceOptions",
        traits=Trait.MOVES,
        extents=lambda site: (_reverse_sequence(site)[0][site.option("seq_dim")] + 1,),
    ),
    Definition("SEGMENT_SUM", (_DATA, Role.CONTENT), _segment_sum, traits=Trait.SORTED_INDEX),
    _unsorted("UNSORTED_SEGMENT_SUM"),
    _unsorted("UNSORTED_SEGMENT_PROD"),
    _unsorted("UNSORTED_SEGMENT_MAX"),
    _unsorted("UNSORTED_SEGMENT_MIN"),
    Definition(
        "STABLEHLO_GATHER",
        (_DATA, _INDEX),
        known_at_run_time,  # its decomposition gives the shape
        table="StablehloGatherOptions",
        traits=Trait.MOVES | Trait.CLAMPS_INDEX,
        extents=lambda site: _mapped_extents(site, "start_index_map"),
    ),
    Definition(
        "STABLEHLO_SCATTER",
        (_DATA, _INDEX, _DATA),
        shape_of_data,
        table="StablehloScatterOptions",
        callees=("update_computation_subgraph_index",),
        extents=lambda site: _mapped_extents(site, "scatter_dims_to_operand_dims"),
    ),
    Definition("WHERE", (Role.CONTENT,), _where, types=of_type("int64")),
    Definition(
        "UNIQUE",
        (Role.CONTENT,),
        _unique,
        types=lambda site: [site.operand(0).dtype, type_name(site.option("idx_out_type"), "int32")],
        table="UniqueOptions",
        defaults={"idx_out_type": INT32},
    ),
)
