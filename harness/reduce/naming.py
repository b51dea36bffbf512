"""Names the known fault behind some ops that were seen to fail, also in the subgraphs that they call."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...lowlevel.model import Model, analysis, ops
from ...lowlevel.model.graph import Array
from ..catalogue.entry import Entry
from ..catalogue.matching import matches
from ..oracle.oracle import NoReference
from ..result import Result
from ..text import listed_ops
from . import search
from .parts import Cutter, OutOfTime, Part, Trials


@dataclass(frozen=True)
class Named:
    """`op` is in words, as it is numbered in the whole model."""

    op: str
    fault: Entry | None

    def __str__(self) -> str:
        if self.fault is None:
            return f"the fault is in {self.op}"
        return f"{self.op} fits the known fault {self.fault.id}: {self.fault.description}"


def with_names(whole: Result, failures: Sequence[tuple[Part, Result]], trials: Trials) -> Result:
    """Each part is the fewest ops that fail together, and comes with its own result."""
    model = trials.expectations.subject.model
    for part, result in failures:
        trials.failure = trials.failure or (part, result)
        with contextlib.suppress(NoReference, OutOfTime):  # in a subgraph; the caller stays the culprit
            if named := _named(model, 0, part, result, trials):
                whole = whole.noting(str(named))
                if named.fault is not None and whole.known_fault is None:
                    whole = named.fault.put_on(whole)
    return whole


def _named(model: Model, subgraph: int, part: Part, result: Result, trials: Trials) -> Named | None:
    graph, own = model.graphs[subgraph], part.model.graph
    originals = dict(zip(analysis.working_ops(own), part.ops, strict=False))
    where = f" of subgraph {subgraph}" if subgraph else ""

    def in_words(index: int) -> str:
        return listed_ops([(index, graph.ops[index].name)]) + where

    tried, inputs, shift = trials.as_tried(part)
    for fault, index in matches([tried], result, inputs):
        return Named(in_words(originals.get(index - shift, part.ops[0])), fault)
    for position, index in originals.items():
        for number, cutter in _callees(model, ops.callees(graph.ops[index]), part, position, trials):

            def fails(indices: Sequence[int], cutter: Cutter = cutter) -> bool:
                return trials.fault_in(cutter.part(indices)) is not None

            if cutter.ops and fails(cutter.ops):
                inner = cutter.part(search.pruned(search.failing_window(cutter.ops, fails), fails))
                if (seen := trials.fault_in(inner)) is not None:
                    return _named(model, number, inner, seen, trials)
    return Named(in_words(part.ops[0]), None) if subgraph else None


def _callees(
    model: Model, numbers: Sequence[int], part: Part, position: int, trials: Trials
) -> Iterator[tuple[int, Cutter]]:
    """Each as a model of its own, with what its caller is given. For a loop, that is the first turn."""
    if not numbers:
        return
    cpu, caller = trials.expectations.cpu, part.model.graph.ops[position]
    operands = Cutter(part.model, [*part.earlier, part.inputs], cpu).arrays(caller.inputs)
    for number in numbers:
        callee = model.graphs[number]
        passed = list(zip(caller.inputs, operands, strict=True))[len(operands) - len(callee.inputs) :]
        values, given = list(callee.values), dict[int, Array]()
        forms = [(values[index].shape, values[index].dtype) for index in callee.inputs]
        if forms != [(array.shape, array.dtype.name) for _, array in passed]:
            continue
        for index, (source, array) in zip(callee.inputs, passed, strict=True):
            stored = part.model.graph.values[source].data
            if stored is not None and caller.name == "STABLEHLO_COMPOSITE":  # a delegate inlines it
                values[index] = replace(values[index], data=stored)
            else:
                given[index] = array
        alone = model.part(replace(callee, values=tuple(values), inputs=tuple(given)))
        yield number, Cutter(alone, [list(given.values())], cpu)
