"""From a model that a backend refuses to the ops that it refuses."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ...lowlevel.model import Graph
from ...lowlevel.model.constants import unpacks_constant
from ..delegation.fallback import entry_for
from ..delegation.offers import Offers
from ..status import Status
from . import reproducer, search
from .parts import Cutter, Trials

_MOST_COMBINATIONS = 3


def trace_refusal(offers: Offers, trials: Trials) -> list[int]:
    """Sets `refused_ops` and `culprit` on the whole model's result. Returns the ops that show the refusal."""
    whole, graph = trials.whole, offers.graph
    ops = [
        i for i, op in enumerate(graph.ops) if offers.can_stand_alone(i) and not unpacks_constant(graph, op)
    ]
    entries, stopping = [], dict[str, bool]()
    for count, index in enumerate(ops):
        known = offers.knows(index)
        entry = entry_for(offers, index)
        if not known:
            trials.tell(f"op {index} alone, {count + 1} of {len(ops)}: {entry['why']}")
        if entry["refused"]:
            kind = f"{entry['op']} {entry['why']}"
            if kind not in stopping:
                stopping[kind] = offers.alone(index).refusal.whole or offers.stop_the_build([index])
            entries.append({**entry, **_described(graph, index), "stops_build": stopping[kind]})
    alone = {entry["index"] for entry in entries if entry["stops_build"]}
    together, rest = _combinations(offers, trials, [index for index in ops if index not in alone])
    entries = [entry for entry in entries if entry["index"] not in {found["index"] for found in together}]
    entries = sorted([*entries, *together], key=lambda entry: (not entry["stops_build"], entry["index"]))
    if not entries:
        whole.notes.append("no culprit: the backend takes every part of the model")
        return []
    # Where the whole model's log gives a reason, the op with that reason is the one that it met first.
    first = min(
        entries, key=lambda e: (not e["stops_build"], _said(offers, e) != whole.reason, "shows_with" in e)
    )
    others = [entry["index"] for entry in entries if entry is not first]
    shows_with = first.get("shows_with", [])
    whole.refused_ops, whole.rewrite = entries, first.get("rewrite")
    whole.culprit = {key: first[key] for key in ("index", "op", "inputs", "outputs", "options")}
    whole.culprit |= {"shows_with": shows_with, "others": others, "explains_all": rest}
    whole.reason = f"op {first['index']}, {reproducer.spelled_out(graph, first['index'])}, is {first['why']}"
    if not rest:
        whole.notes.append("without these ops the model is still refused, so there is more to find")
    return [first["index"], *shows_with]


def _said(offers: Offers, entry: dict[str, Any]) -> str:
    index, helpers = entry["index"], entry.get("shows_with")
    return (offers.together([index, *helpers]) if helpers else offers.alone(index)).refusal.words


def _combinations(offers: Offers, trials: Trials, ops: list[int]) -> tuple[list[dict[str, Any]], bool]:
    """Ops that stop the build only together, and whether the others are then rid of such."""
    seen: dict[tuple[int, ...], bool] = {}

    def stops(kept: Sequence[int]) -> bool:
        if kept and tuple(kept) not in seen:
            answer = offers.together(kept)
            seen[tuple(kept)] = answer.stop is not None and (
                answer.refusal.whole or offers.stop_the_build(kept)
            )
            trials.tell(
                f"{len(kept)} ops from {kept[0]} to {kept[-1]}: {'refused' if seen[tuple(kept)] else 'built'}"
            )
        return seen.get(tuple(kept), False)

    found: list[dict[str, Any]] = []
    while stops(ops) and len(found) < _MOST_COMBINATIONS:
        index, *helpers = search.pruned(search.failing_window(ops, stops), stops)
        answer = offers.together([index, *helpers])
        words = answer.refusal.words or (answer.stop.reason if answer.stop else "")
        beside = ", ".join(f"op {helper} ({offers.graph.ops[helper].name})" for helper in helpers)
        why = (
            f"refused together with {beside}: {words}" if helpers else f"refused beside any other op: {words}"
        )
        entry = {"index": index, "op": offers.graph.ops[index].name, "why": why, "refused": True}
        entry |= {**_described(offers.graph, index), "stops_build": True, "shows_with": helpers}
        if answer.refusal.hint:
            entry["rewrite"] = answer.refusal.hint
        found.append(entry)
        ops = [other for other in ops if other not in (index, *helpers)]
    return found, not stops(ops)


def _described(graph: Graph, index: int) -> dict[str, Any]:
    op = graph.ops[index]
    inputs, outputs = (
        [{"dtype": graph.values[i].dtype, "shape": list(graph.values[i].shape)} for i in side if i >= 0]
        for side in (op.inputs, op.outputs)
    )
    return {"inputs": inputs, "outputs": outputs, "options": reproducer.set_options(op)}


def write_reproducer(out: str | os.PathLike[str], ops: list[int], cutter: Cutter, trials: Trials) -> None:
    piece, whole = cutter.piece(ops), trials.whole
    result = trials.check(piece)
    if result.status == Status.PASS and result.delegated_ops == result.total_ops:
        whole.notes.append("no reproducer: with the shapes that it has at run time, the op is accepted")
    else:
        whole.reproducer = reproducer.write(out, piece, result, trials, whole.reason)
