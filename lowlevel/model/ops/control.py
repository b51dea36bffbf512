"""Ops that call other subgraphs, resource variables and hash tables."""

from __future__ import annotations

from .base import Definition, Effect, Role, known_at_run_time, of_type


def _call(name: str, table: str, *callees: str, first: tuple[Role, ...] = ()) -> Definition:
    roles = (*first, Role.DATA)
    return Definition(name, roles, known_at_run_time, optional=1, variadic=True, table=table, callees=callees)


_TABLE = (Role.HANDLE, Role.DATA, Role.DATA)
_LOOP = ("cond_subgraph_index", "body_subgraph_index")

DEFINITIONS = (
    _call("IF", "IfOptions", "then_subgraph_index", "else_subgraph_index", first=(Role.CONDITION,)),
    _call("WHILE", "WhileOptions", *_LOOP),
    Definition("CALL_ONCE", (), lambda site: [], table="CallOnceOptions", callees=("init_subgraph_index",)),
    _call("STABLEHLO_COMPOSITE", "StableHLOCompositeOptions", "decomposition_subgraph_index"),
    _call("STABLEHLO_CASE", "StablehloCaseOptions", "branch_subgraph_indices", first=(Role.CONDITION,)),
    _call("STABLEHLO_WHILE", "StablehloWhileOptions", *_LOOP),
    _call("STABLEHLO_REDUCE", "StablehloReduceOptions", "body_subgraph_index"),
    _call("STABLEHLO_REDUCE_WINDOW", "StablehloReduceWindowOptions", "body_subgraph_index"),
    _call("STABLEHLO_SORT", "StablehloSortOptions", "comparator_subgraph_index"),
    Definition("HASHTABLE", (), lambda site: [(1,)], types=of_type("resource"), table="HashtableOptions"),
    Definition("HASHTABLE_FIND", _TABLE, known_at_run_time, effect=Effect.READS_STATE),
    Definition("HASHTABLE_SIZE", _TABLE[:1], known_at_run_time, effect=Effect.READS_STATE),
    Definition("HASHTABLE_IMPORT", _TABLE, lambda site: [], effect=Effect.WRITES_STATE),
    Definition("VAR_HANDLE", (), lambda site: [()], types=of_type("resource"), table="VarHandleOptions"),
    Definition("READ_VARIABLE", (Role.HANDLE,), known_at_run_time, effect=Effect.READS_STATE),
    Definition("ASSIGN_VARIABLE", (Role.HANDLE, Role.DATA), lambda site: [], effect=Effect.WRITES_STATE),
)
