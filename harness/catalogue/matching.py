"""Finds the known faults that fit a failure."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Graph
from ...lowlevel.model.graph import Array
from ...lowlevel.runners.spec import split
from ..result import Result
from ..status import WRONG_NUMBERS, Blame, Diagnosis, Status
from .faults import KNOWN_FAULTS
from .suspects import KnownFault, Suspect, Symptom


def matches(graph: Graph, result: Result, inputs: Sequence[Array] = ()) -> Iterator[tuple[KnownFault, int]]:
    """Each known fault that could have given this result, with the first op that it applies to."""
    on_cpu = {entry["index"] for entry in result.cpu_ops or () if "subgraph" not in entry}
    for fault in KNOWN_FAULTS:
        if split(result.backend)[0] not in fault.backends or not _shows(fault.symptom, result):
            continue
        if (index := fitting_op(fault, graph, inputs, on_cpu)) is not None:
            yield fault, index


def fitting_op(
    fault: KnownFault, graph: Graph, inputs: Sequence[Array] = (), left_out: Collection[int] = ()
) -> int | None:
    for index, op in enumerate(graph.ops):
        if index not in left_out and _applies(fault, Suspect(graph, op, inputs)):
            return index
    return None


def _shows(symptom: Symptom, result: Result) -> bool:
    match symptom:
        case Symptom.CRASH:
            return result.status == Status.CRASH and result.blame != Blame.RUNTIME
        case Symptom.WRONG:
            return result.status in WRONG_NUMBERS
        case Symptom.NAN:
            return any(output.diagnosis == Diagnosis.NOT_FINITE for output in result.outputs)


def _applies(fault: KnownFault, suspect: Suspect) -> bool:
    if fault.ops and suspect.op.name not in fault.ops:
        return False
    try:
        return bool(suspect.op.outputs and fault.applies(suspect))
    except UnsupportedError:  # an operand of another rank, or one that is computed at run time
        return False
