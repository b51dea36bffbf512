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
from ..parity.borders import BetweenFloats
from ..parity.check import CheckedSubject, check_case
from ..parity.decision import Partial, result_of
from ..parity.trial import try_confirmed
from ..status import WRONG_NUMBERS, Status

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
        direct, backend, graph = checked.result, checked.trial.spec, checked.trial.model.graph
        if direct.status not in WRONG_NUMBERS or direct.delegated_ops < direct.total_ops:
            return checked
        is_in_the_way = QUANTIZED_BORDER.applies_to(backend) and QUANTIZED_BORDER.fitting_ops(graph)
        if not is_in_the_way or _is_the_border(graph) or not self._shows_on(agent, backend):
            return checked
        oracle = BetweenFloats(checked.expectations.oracle())
        trial = try_confirmed(agent, oracle.model, backend, lambda: oracle)
        result = result_of(trial, Partial.IS_REFUSAL)
        if result.status == Status.UNSUPPORTED or 0 < result.delegated_ops < result.total_ops:
            return checked
        result = replace(
            result, model=direct.model, delegated_ops=direct.total_ops, total_ops=direct.total_ops
        )
        return CheckedSubject(checked.expectations, trial, result.noting(_NOTE))

    def _shows_on(self, agent: Agent, backend: Backend) -> bool:
        """A library that has cured it must answer for its borders in every case."""
        if backend not in self._seen:
            case = next(case for case in all_cases() if case.id == f"ops/{QUANTIZED_BORDER.case}")
            with self._expectations_of(case) as expectations:
                result = check_case(agent, backend, expectations, Partial.IS_REFUSAL).result
            self._seen[backend] = result.status in WRONG_NUMBERS
        return self._seen[backend]


def _is_the_border(graph: Graph) -> bool:
    """Whether the graph only turns floats into 8-bit numbers, or back."""
    ports = (graph.values[index] for index in (*graph.inputs, *graph.outputs))
    converts = all(op.name in ("QUANTIZE", "DEQUANTIZE") for op in graph.ops)
    return converts and any(value.dtype == "float32" for value in ports)
