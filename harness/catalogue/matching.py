"""Finds the entries that fit an op, or a failure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ...lowlevel.model import Graph
from ...lowlevel.model.calls import called
from ...lowlevel.model.graph import Array
from ..result import Result
from ..status import WRONG_NUMBERS, Blame, Diagnosis, Status
from .crashes import crash
from .entry import Entry, Kind
from .errors import error
from .families import by_family
from .half import at_fp16
from .refusals import refusal
from .wrong import wrong

FAULTS = (*wrong.entries, *by_family.entries, *at_fp16.entries, *crash.entries, *error.entries)
ENTRIES = (*FAULTS, *refusal.entries)
QUANTIZED_BORDER = next(fault for fault in FAULTS if fault.id == "quantized-border")


def fitting(graph: Graph, index: int, backend: str, kind: Kind, inputs: Sequence[Array] = ()) -> list[Entry]:
    """For op `index` on a backend's spec, the likeliest first. A few need the graph's `inputs`."""
    candidates = (entry for entry in ENTRIES if entry.kind is kind and entry.applies_to(backend))
    candidates = (entry for entry in candidates if entry.hazard is None)
    return [entry for entry in candidates if entry.fits(graph, index, inputs)]


def matches(
    graphs: Sequence[Graph], result: Result, inputs: Sequence[Array] = ()
) -> Iterator[tuple[Entry, int]]:
    """Each known fault that could have given this result, with the first op that it applies to.

    `graphs` are a model's, and should hold only ops that were seen to fail. An op in a subgraph comes after
    those of the main graph, and its caller stands for it.
    """
    faults = [fault for fault in FAULTS if _shows(fault, result)]
    faults.sort(key=lambda fault: fault.hazard is None)  # the sanitizer's finding says most
    for fault in faults:
        yield from ((fault, index) for index in fault.fitting_ops(graphs[0], inputs)[:1])
    for index, op in enumerate(graphs[0].ops):
        callees = [graphs[number] for number in called(graphs, [op])]
        yield from ((fault, index) for fault in faults if any(map(fault.fitting_ops, callees)))


def _shows(fault: Entry, result: Result) -> bool:
    if not fault.applies_to(result.backend, result.device):
        return False
    if fault.hazard is not None:
        return any(finding.kind == fault.hazard for finding in result.sanitizer or ())
    if result.status == Status.ERROR:
        said = f"{result.reason}\n{result.stderr or ''}"
        return bool(fault.error and not result.problem and re.search(fault.error, said))
    if result.status == Status.CRASH:
        return (fault.kind is Kind.CRASH or fault.corrupts_heap) and result.blame != Blame.RUNTIME
    if fault.kind is not Kind.WRONG:
        return False
    if fault.gives_nan:
        return any(output.diagnosis == Diagnosis.NOT_FINITE for output in result.outputs)
    return result.status in WRONG_NUMBERS
