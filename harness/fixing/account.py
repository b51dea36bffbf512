"""What `fix` reports: each change and why, and each backend's result before and after."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from ...lowlevel.model import Model
from ..jobs.runner import JobRunner
from ..oracle.oracle import NoReference
from ..parity.decision import held_to_full_delegation
from ..parity.explain import explain
from ..result import AppliedRewrite, Before, ChangedOp, Result, Timing
from ..rewrite.rule import Rewrite
from ..rewrite.shapes import is_resizable
from . import proof
from .entries import EntryPoint
from .latency import Latencies
from .repair import Attempt

_OP_BYTES = 150  # about what an op and its result take in a file
_FREE_BYTES, _FREE_SHARE = 64_000, 0.25  # of growth that needs no explaining


def results(
    runner: JobRunner, latencies: Latencies, first: Attempt, best: Attempt, name: str
) -> list[Result]:
    found = []
    for (entry, backend), checked in best.checks.items():
        old, search = first.checks[entry, backend], best.revision.searches[entry.subgraph]
        after, before = latencies.median_ms(checked), latencies.median_ms(old)
        with runner.agent_for(backend) as agent:
            result = explain(agent, checked)
        trails = ((index, search.trails.get(node.op)) for index, node in enumerate(search.edit.nodes))
        result = replace(
            result,
            model=name,
            before=Before(old.result.status, old.result.delegated_ops, old.result.total_ops, before),
            timing=None if after is None else Timing(after),
            changed_ops=[ChangedOp(index, trail[0].rewrite.name) for index, trail in trails if trail],
        )
        found.append(held_to_full_delegation(result) if runner.options.require_full_delegation else result)
    return found


def rewrites(best: Attempt, member: str | None) -> list[AppliedRewrite]:
    """The steps of one rule for one reason are one entry."""
    grouped: dict[tuple[int, Rewrite, str], set[int]] = {}
    for subgraph, step in best.revision.steps:
        grouped.setdefault((subgraph, step.rewrite, str(step.trouble)), set()).update(step.ops)
    conditional = {subgraph for subgraph, rewrite, _ in grouped if rewrite.condition}
    entries = {entry.subgraph: entry for entry, _ in best.checks}
    tried = {number: _stressed(entry, best) for number, entry in entries.items() if number in conditional}
    found = [
        AppliedRewrite(
            rewrite.name, sorted(ops), why, rewrite.summary, rewrite.condition,
            tried.get(subgraph) if rewrite.condition else None, subgraph, member,
        )
        for (subgraph, rewrite, why), ops in grouped.items()
    ]  # fmt: skip
    return sorted(found, key=lambda each: (each.subgraph, each.ops[:1]))


def _stressed(entry: EntryPoint, best: Attempt) -> dict[str, int]:
    model = next(checked.trial.model for (own, _), checked in best.checks.items() if own is entry)
    try:
        return proof.stress(entry.truth.subject.model, model, entry.truth.oracle().inputs(0), entry.truth.cpu)
    except NoReference:
        return {}


def notes(source: Model, best: Attempt) -> list[str]:
    found = []
    if skipped := sum(each.skipped for each in best.proofs):
        found.append(f"{skipped:,} elements were left out of the proof, since the source has no number there")
    if (growth := len(best.model.data) - len(source.data)) > max(_FREE_BYTES, _FREE_SHARE * len(source.data)):
        found.append(f"the file grew by {growth:,} bytes, most of them for the rule {_largest(source, best)}")
    nodes = (node for search in best.revision.searches.values() for node in search.edit.nodes)
    if not best.is_done and any(map(is_resizable, nodes)):
        found.append("most rules need the shapes, and an input has a dynamic axis: --shape fixes it")
    return found


def _largest(source: Model, best: Attempt) -> str:
    """An op counts for the first rule that led to it, and a new constant for the last."""
    sizes, seen = Counter[str](), {value for graph in source.graphs for value in graph.values}
    for search in best.revision.searches.values():
        for node in search.edit.nodes:
            fresh = [x for x in node.operands if x.data is not None and x not in seen]
            seen.update(fresh)
            if trail := search.trails.get(node.op):
                sizes[trail[0].rewrite.name] += _OP_BYTES
                sizes[trail[-1].rewrite.name] += sum(x.nbytes for x in fresh)
            else:
                sizes["fold-constants"] += sum(x.nbytes for x in fresh)
    return max(sizes, key=sizes.__getitem__)
