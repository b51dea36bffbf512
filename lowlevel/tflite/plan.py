"""Reads an interpreter's execution plan, the one true account of which ops a delegate took."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any

from ...bindings import tflite as c
from ..errors import DriverError, UnsupportedError
from ..model import Model
from ..model.constants import unpacks_constant


@dataclass(frozen=True)
class Node:
    index: int  # of the model's op, unless a delegate made the node
    delegated: bool
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Delegation:
    """`inputs` and `outputs` are the tensors that cross the border of the main graph's delegated part."""

    delegated_ops: int
    total_ops: int
    inputs: frozenset[int]
    outputs: frozenset[int]


class PlanReader:
    """A delegate that takes nothing. The C API shows the plan only to a delegate that is being applied."""

    def __init__(self) -> None:
        plans: list[list[Node]] = []

        def prepare(context: Any, delegate: int) -> int:
            plans.append(_read(context))
            return c.kTfLiteOk

        self.plans = plans  # one per subgraph, the main one first
        self._delegate = c.TfLiteDelegate(
            Prepare=c.DelegatePrepare(prepare), flags=c.kTfLiteDelegateFlagsAllowDynamicTensors
        )
        self.address = ctypes.addressof(self._delegate)

    def delegation(self, model: Model, who: str, log: str) -> Delegation:
        """Raises `UnsupportedError`, with `log` as the explanation, if no real work is delegated."""
        if not self.plans:
            raise DriverError(f"the execution plan can't be read, so nothing shows that {who} did the work")
        graph, main = model.graph, self.plans[0]
        total = model.total_ops
        on_cpu = {node.index for node in main if not node.delegated}
        # Unpacking weights is no evidence about a device.
        worked = any(node.delegated for plan in self.plans[1:] for node in plan) or any(
            index not in on_cpu and not unpacks_constant(graph, op) for index, op in enumerate(graph.ops)
        )
        if not worked:
            names = ", ".join(dict.fromkeys(op.name for op in graph.ops)) or "it has none"
            raise UnsupportedError(f"{who} took none of the model's ops ({log or names})")
        return Delegation(
            total - sum(not node.delegated for plan in self.plans for node in plan),
            total,
            frozenset(index for node in main if node.delegated for index in node.inputs),
            frozenset(index for node in main if node.delegated for index in node.outputs),
        )


def _integers(array: Any) -> tuple[int, ...]:
    return tuple(array[1 : 1 + array[0]])


def _read(context: Any) -> list[Node]:
    plan = c.TfLiteIntArrayPointer()
    context.contents.GetExecutionPlan(context, ctypes.byref(plan))
    nodes = []
    for index in _integers(plan):
        node, registration = ctypes.POINTER(c.TfLiteNode)(), ctypes.POINTER(c.TfLiteRegistration)()
        context.contents.GetNodeAndRegistration(
            context, index, ctypes.byref(node), ctypes.byref(registration)
        )
        delegated = registration.contents.builtin_code == c.kTfLiteBuiltinDelegate
        nodes.append(
            Node(index, delegated, _integers(node.contents.inputs), _integers(node.contents.outputs))
        )
    return nodes
