"""Reads an interpreter's execution plan, the one true account of which ops a delegate took."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...bindings import tflite as c
from ..errors import DriverError, UnsupportedError
from ..model import Model
from ..model.constants import unpacks_constant
from .log import summarize


@dataclass(frozen=True)
class PlanStep:
    """One entry of an execution plan: an op of the model, or a delegate's kernel that stands for several."""

    index: int  # of the model's op, unless a delegate made the step
    delegated: bool
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


Plan = Sequence[PlanStep]


@dataclass(frozen=True)
class Plans:
    """One plan for each subgraph, the main one first."""

    plans: Sequence[Plan]


@dataclass(frozen=True)
class Delegation:
    """`inputs` and `outputs` are the tensors that cross the border of the main graph's delegated part.

    `cpu_ops` has the indices of the main graph's ops that the delegate left. `log` is what TFLite
    reported while the delegate was applied.
    """

    delegated_ops: int
    total_ops: int
    inputs: frozenset[int]
    outputs: frozenset[int]
    cpu_ops: tuple[int, ...] = ()
    partitions: int = 0
    log: str = ""


def delegation_of(plans: Sequence[Plan], model: Model, who: str, log: str) -> Delegation:
    """Raises `UnsupportedError`, with `log` as the explanation, if no real work is delegated.

    `plans` has one plan for each subgraph that the delegate was offered, the main one first.
    """
    if not plans:
        raise DriverError(f"the execution plan can't be read, so nothing shows that {who} did the work")
    graph, main = model.graph, plans[0]
    on_cpu = {step.index for step in main if not step.delegated}
    # Unpacking weights is no evidence about a device.
    worked = any(step.delegated for plan in plans[1:] for step in plan) or any(
        index not in on_cpu and not unpacks_constant(graph, op) for index, op in enumerate(graph.ops)
    )
    if not worked:
        names = ", ".join(dict.fromkeys(op.name for op in graph.ops)) or "it has none"
        raise UnsupportedError(f"{who} took none of the model's ops ({summarize([log]) or names})")
    never_offered = sum(len(each.ops) for each in model.graphs if each.is_kept_from_delegates)
    return Delegation(
        # The ops of a composite that TFLite has inlined are in two plans.
        max(model.total_ops - never_offered - sum(not step.delegated for plan in plans for step in plan), 0),
        model.total_ops,
        frozenset(index for step in main if step.delegated for index in step.inputs),
        frozenset(index for step in main if step.delegated for index in step.outputs),
        tuple(sorted(on_cpu)),
        sum(step.delegated for plan in plans for step in plan),
        log,
    )


class Subgraph:
    """A subgraph's TfLiteContext, as a delegate's Prepare receives it. It lasts as long as the interpreter.

    TFLite takes the two functions that show the plan out of the context when Prepare returns. They only
    read the subgraph, so copies of them go on working, and a later look costs the delegate nothing.
    """

    def __init__(self, address: int) -> None:
        context = c.TfLiteContext.from_address(address)
        self.address = address
        self._get_plan = c.GetExecutionPlan(context.GetExecutionPlan)
        self._get_node = c.GetNodeAndRegistration(context.GetNodeAndRegistration)

    def plan(self) -> list[PlanStep]:
        indices = c.TfLiteIntArrayPointer()
        if self._get_plan(self.address, ctypes.byref(indices)) != c.kTfLiteOk:
            raise DriverError("TFLite's GetExecutionPlan failed")
        return [self._step(index) for index in _integers(indices)]

    def _step(self, index: int) -> PlanStep:
        node, registration = ctypes.POINTER(c.TfLiteNode)(), ctypes.POINTER(c.TfLiteRegistration)()
        if self._get_node(self.address, index, ctypes.byref(node), ctypes.byref(registration)) != c.kTfLiteOk:
            raise DriverError(f"TFLite's GetNodeAndRegistration failed for node {index}")
        delegated = registration.contents.builtin_code == c.kTfLiteBuiltinDelegate
        return PlanStep(index, delegated, _integers(node.contents.inputs), _integers(node.contents.outputs))


class PlanWatcher:
    """A delegate that passes Prepare on to the `watched` one, if any, and notes the plan that results.

    The C API shows the plan only to a delegate that is being applied. Applying a second one to look
    would make TFLite prepare the first one's kernels again, and drop them if that failed.
    """

    def __init__(self, watched: int | None = None) -> None:
        seen: dict[int, tuple[Subgraph, list[PlanStep]]] = {}
        errors: list[BaseException] = []
        news: list[int] = []

        def prepare(context: int, watcher: int) -> int:
            news.append(context)
            try:
                status = c.kTfLiteOk if watched is None else _prepare(watched, context)
                subgraph = Subgraph(context)
                seen[context] = subgraph, subgraph.plan()
                return status
            except BaseException as error:  # ctypes would swallow it, and a Ctrl-C with it
                errors.append(error)
                return c.kTfLiteError

        self._seen, self._errors = seen, errors
        self.news = news  # not empty once TFLite has applied the delegate anew, as it does after a resize
        flags = c.kTfLiteDelegateFlagsAllowDynamicTensors if watched is None else _callbacks(watched).flags
        self._delegate = c.TfLiteDelegate(Prepare=c.DelegatePrepare(prepare), flags=flags)
        self.address = ctypes.addressof(self._delegate)

    @property
    def subgraphs(self) -> list[Subgraph]:
        """Those that the delegate was offered, the main one first."""
        return [subgraph for subgraph, _ in self._seen.values()]

    @property
    def plans(self) -> list[Plan]:
        """Each subgraph's plan as the delegate last left it."""
        return [plan for _, plan in self._seen.values()]

    def still_applied(self) -> bool:
        """Whether TFLite still runs every kernel that the delegate made. It drops them all if one fails."""
        return all(
            {step for step in plan if step.delegated} <= set(subgraph.plan())
            for subgraph, plan in self._seen.values()
        )

    def take_news(self) -> None:
        """Call it after TFLite has returned. Raises what interrupted a Prepare, if anything did."""
        self.news.clear()
        if self._errors:
            raise self._errors.pop()

    def forget(self) -> None:
        """Before it is applied to another interpreter."""
        self._seen.clear()


def _callbacks(delegate: int) -> Any:
    """Where a delegate keeps its Prepare and its flags."""
    plain = c.TfLiteDelegate.from_address(delegate)
    return (
        plain if plain.Prepare else c.TfLiteOpaqueDelegateBuilder.from_address(plain.opaque_delegate_builder)
    )


def _prepare(delegate: int, context: int) -> int:
    callbacks = _callbacks(delegate)
    if isinstance(callbacks, c.TfLiteDelegate):
        return int(callbacks.Prepare(context, delegate))
    return int(callbacks.Prepare(context, delegate, callbacks.data))


def _integers(array: Any) -> tuple[int, ...]:
    return tuple(array[1 : 1 + array[0]])
