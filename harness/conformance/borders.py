"""Judges a case's 8-bit ops on a backend that can't take 8-bit inputs and outputs at all."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...lowlevel.model import Graph
from ..backends import Backend
from ..cases.case import Case
from ..cases.selection import all_cases
from ..catalogue.matching import QUANTIZED_BORDER
from ..device.agent import Agent
from ..oracle.expectations import Expectations
from ..parity.check import CheckedSubject, between_floats, check_case
from ..parity.decision import Partial
from ..status import WRONG_NUMBERS

_NOTE = (
    "judged between a QUANTIZE and a DEQUANTIZE: with 8-bit inputs or outputs it is wrong, "
    f"as is any model on this backend, from the known fault {QUANTIZED_BORDER.id}"
)


class BorderFault:
    """Left as it is, that one fault would fail every 8-bit case, and hide what their ops do."""

    def __init__(self, expectations_of: Callable[[Case], Expectations]) -> None:
        self._expectations_of, self._seen = expectations_of, dict[str, bool]()

    def looked_past(self, agent: Agent, checked: CheckedSubject) -> CheckedSubject:
        """The case with float borders, if the fault is in its way. A case of the border itself stays."""
        backend, graph = checked.trial.spec, checked.trial.model.graph
        if not is_in_the_way(checked) or _is_the_border(graph) or not self._shows_on(agent, backend):
            return checked
        again = between_floats(agent, checked)
        return checked if again is None else replace(again, result=again.result.noting(_NOTE))

    def _shows_on(self, agent: Agent, backend: Backend) -> bool:
        """A library that has cured it must answer for its borders in every case."""
        if backend not in self._seen:
            case = next(case for case in all_cases() if case.id == f"ops/{QUANTIZED_BORDER.case}")
            with self._expectations_of(case) as expectations:
                result = check_case(agent, backend, expectations, Partial.IS_REFUSAL).result
            self._seen[backend] = result.status in WRONG_NUMBERS
        return self._seen[backend]


def is_in_the_way(checked: CheckedSubject) -> bool:
    """Whether the fault could explain the wrong numbers of a graph that was delegated whole."""
    result, trial = checked.result, checked.trial
    if result.status not in WRONG_NUMBERS or result.delegated_ops < result.total_ops:
        return False
    return QUANTIZED_BORDER.applies_to(trial.spec) and bool(QUANTIZED_BORDER.fitting_ops(trial.model.graph))


def _is_the_border(graph: Graph) -> bool:
    """Whether the graph only turns floats into 8-bit numbers, or back."""
    ports = (graph.values[index] for index in (*graph.inputs, *graph.outputs))
    converts = all(op.name in ("QUANTIZE", "DEQUANTIZE") for op in graph.ops)
    return converts and any(value.dtype == "float32" for value in ports)
