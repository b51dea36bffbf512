"""Reads an interpreter's execution plan, the one true account of which ops a delegate took."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from ...bindings import tflite as c
from ..errors import DriverError, UnsupportedError
from ..model import Model, ops
from ..model.calls import called
from ..model.constants import unpacks_constant
from .log import summarize

COMPOSITE = "STABLEHLO_COMPOSITE"


@dataclass(frozen=True)
class ExecutionPlan:
    """A subgraph's execution plan, by node. The first nodes are its ops, and TFLite adds the others."""

    on_cpu: tuple[int, ...]
    delegated: tuple[int, ...]
    partitions: int  # the delegate's kernels, which stand for those nodes
    inputs: tuple[int, ...] = ()  # the tensors that cross the border of the delegated part
    outputs: tuple[int, ...] = ()
    labels: tuple[tuple[int, str], ...] = ()  # on request: `Subgraph.label` of each node on the CPU


@dataclass(frozen=True)
class Delegation:
    """`inputs` and `outputs` are those of the main graph's plan.

    `cpu_ops` has the indices of the main graph's ops that the delegate left. `log` is what TFLite
    reported while the delegate was applied.
    """

    delegated_ops: int
    total_ops: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    cpu_ops: tuple[int, ...]
    partitions: int
    log: str


def delegation_of(plans: Sequence[ExecutionPlan], model: Model, who: str, log: str) -> Delegation:
    """Raises `UnsupportedError`, with `log` as the explanation, if no real work is delegated.

    `plans` has one plan for each subgraph that the delegate was offered, the main one first.
    """
    if not plans:
        raise DriverError(f"the execution plan can't be read, so nothing shows that {who} did the work")
    graph, main = model.graph, plans[0]
    left, inlined, running = _ops_left(plans, model)
    cpu_ops = tuple(sorted(index for number, index in left if number == 0))
    # Unpacking weights is no evidence about a device.
    if not any(plan.partitions for plan in running[1:]) and not any(
        (number, index) not in left and not unpacks_constant(model.graphs[number], op)
        for number in (0, *inlined)
        for index, op in enumerate(model.graphs[number].ops)
    ):
        names = ", ".join(dict.fromkeys(op.name for op in graph.ops)) or "it has none"
        raise UnsupportedError(f"{who} took none of the model's ops ({summarize([log]) or names})")
    never_offered = sum(len(each.ops) for each in model.graphs if each.is_kept_from_delegates)
    delegated, partitions = (
        model.total_ops - never_offered - len(left),
        sum(plan.partitions for plan in running),
    )
    return Delegation(delegated, model.total_ops, main.inputs, main.outputs, cpu_ops, partitions, log)


def _ops_left(
    plans: Sequence[ExecutionPlan], model: Model
) -> tuple[set[tuple[int, int]], set[int], list[ExecutionPlan]]:
    """The subgraph and index of each op that isn't delegated, the inlined subgraphs, and the live plans.

    LiteRT has TFLite replace a refused composite with a copy of its decomposition. The copies then tell
    where those ops run, and the decomposition's own plan is stale.
    """
    graphs, offered, skipped = model.graphs, dict[int, ExecutionPlan](), set[int]()
    numbers = [number for number, graph in enumerate(graphs) if not graph.is_kept_from_delegates]
    for position, number in enumerate(numbers):
        # A delegate may keep what its own ops call from being offered.
        if len(offered) < len(plans) and not (
            number in skipped and len(numbers) - position > len(plans) - len(offered)
        ):
            plan = offered[number] = plans[len(offered)]
            taken = set(plan.delegated)
            skipped.update(called(graphs, (op for i, op in enumerate(graphs[number].ops) if i in taken)))
    left, stale = set[tuple[int, int]](), set[int]()

    @cache
    def nodes_of(number: int) -> tuple[dict[int, tuple[int, int]], list[int]]:
        """The op behind each node, and the nodes in the order of execution."""
        origins = [(number, index) for index in range(len(graphs[number].ops))]
        order, plan = list(range(len(origins))), offered.get(number)
        for node, (home, index) in enumerate(origins):  # grows with each copy
            op = graphs[home].ops[index]
            if plan and op.name == COMPOSITE and node not in plan.on_cpu + plan.delegated:
                (callee,) = ops.callees(op)
                theirs, sequence = nodes_of(callee)
                at = order.index(node)
                order[at : at + 1] = range(len(origins), len(origins) + len(sequence))
                origins += [theirs[each] for each in sequence]
                left.add((home, index))
                stale.add(callee)
        return dict(enumerate(origins)), order

    origins = {number: nodes_of(number)[0] for number in offered}
    running = {number: plan for number, plan in offered.items() if number not in stale}
    if any(node not in origins[number] for number, plan in running.items() for node in plan.on_cpu):
        raise DriverError("the execution plan has a node that is none of the model's ops")
    left.update(origins[number][node] for number, plan in running.items() for node in plan.on_cpu)
    return left, stale, list(running.values())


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

    def plan(self) -> ExecutionPlan:
        indices = c.TfLiteIntArrayPointer()
        if self._get_plan(self.address, ctypes.byref(indices)) != c.kTfLiteOk:
            raise DriverError("TFLite's GetExecutionPlan failed")
        on_cpu, delegated, inputs, outputs = (list[int]() for _ in range(4))
        node, registration = ctypes.POINTER(c.TfLiteNode)(), ctypes.POINTER(c.TfLiteRegistration)()
        for index in _integers(indices):
            if self._get_node(self.address, index, ctypes.byref(node), ctypes.byref(registration)):
                raise DriverError(f"TFLite's GetNodeAndRegistration failed for node {index}")
            if registration.contents.builtin_code == c.kTfLiteBuiltinDelegate:
                # Its TfLiteDelegateParams. Those of an opaque delegate have one more pointer at the start.
                params = node.contents.builtin_data
                plain = c.TfLiteDelegate.from_address(ctypes.addressof(params[0].contents)).Prepare
                delegated += _integers(params[1 if plain else 2])
                inputs += _integers(node.contents.inputs)
                outputs += _integers(node.contents.outputs)
            else:
                on_cpu.append(index)
        return ExecutionPlan((*on_cpu,), (*delegated,), indices[0] - len(on_cpu), (*inputs,), (*outputs,))

    def label(self, index: int) -> tuple[int, str]:
        """A node's builtin code and its first output's name, which outlast a compiler plugin's rewriting."""
        node, registration = ctypes.POINTER(c.TfLiteNode)(), ctypes.POINTER(c.TfLiteRegistration)()
        if self._get_node(self.address, index, ctypes.byref(node), ctypes.byref(registration)):
            raise DriverError(f"TFLite's GetNodeAndRegistration failed for node {index}")
        tensors = c.TfLiteContext.from_address(self.address).tensors
        names = [tensors[each].name or b"" for each in _integers(node.contents.outputs)[:1] if each >= 0]
        return registration.contents.builtin_code, b"".join(names).decode(errors="replace")


class PlanWatcher:
    """A delegate that passes Prepare on to the `watched` one, if any, and notes the plan that results.

    The C API shows the plan only to a delegate that is being applied. Applying a second one to look
    would make TFLite prepare the first one's kernels again, and drop them if that failed.
    """

    def __init__(self, watched: int | None = None) -> None:
        seen: dict[int, tuple[Subgraph, ExecutionPlan]] = {}
        errors: list[BaseException] = []
        news: list[int] = []

        def prepare(context: int, watcher: int) -> int:
            news.append(context)
            try:
                status = c.kTfLiteOk if watched is None else _prepare(watched, context)
                subgraph = Subgraph(context)
                seen[context] = (subgraph, subgraph.plan())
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
    def plans(self) -> list[ExecutionPlan]:
        """Each subgraph's plan as the delegate last left it."""
        return [plan for _, plan in self._seen.values()]

    def still_applied(self) -> bool:
        """Whether TFLite still runs every kernel that the delegate made. It drops them all if one fails."""
        return all(plan.partitions <= graph.plan().partitions for graph, plan in self._seen.values())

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
