"""Offers a model's ops to a backend apart from the rest, to see which it takes. Nothing is run."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace

from ...lowlevel.model import Graph, GraphEditor, Model, Value, ops
from ...lowlevel.model.calls import with_callees
from ...lowlevel.model.constants import is_constant, unpacks_constant
from ...lowlevel.model.edit import extract
from ...lowlevel.model.shapes import with_known_shapes
from ..catalogue.logs import Refusal, dynamic_ops, read_refusal
from ..device.agent import Agent, Stopped
from ..status import Status


@dataclass(frozen=True)
class OfferResult:
    """`stop` is set if no op was taken. Otherwise `left` holds the kinds of op that weren't."""

    stop: Stopped | None
    refusal: Refusal
    left: frozenset[str] = frozenset()
    earlier_crash: Stopped | None = None  # in an agent that had built other models, and not in a fresh one


def offer(agent: Agent, model: Model, spec: str) -> OfferResult:
    reused = agent.models_opened > 0
    try:
        info = agent.open(model, spec)
    except Stopped as stop:
        if reused and stop.status == Status.CRASH:
            agent.restart()
            again = offer(agent, model, spec)
            recurs = again.stop is not None and again.stop.status == Status.CRASH
            return again if recurs else replace(again, earlier_crash=stop)
        refusal = read_refusal(model, f"{stop.reason}\n{stop.stderr}")
        if stop.status == Status.UNSUPPORTED and may_be_untold(agent, model, refusal):
            agent.restart()
            return offer(agent, model, spec)
        return OfferResult(stop, refusal)
    left = frozenset(model.graph.ops[index].name for index in info.cpu_ops or ())
    return OfferResult(None, read_refusal(model, info.log), left)


def may_be_untold(agent: Agent, model: Model, refusal: Refusal) -> bool:
    """TFLite warns of a dynamic shape only once in a process, so a fresh one may say more."""
    dynamic = any(True for graph in model.graphs for _ in dynamic_ops(graph))
    return dynamic and not refusal.whole and agent.models_opened > 1


class Offers:
    """Of one model's main graph. Ops that are alike share an answer, so repeated layers cost one build."""

    def __init__(self, agent: Agent, source: Model | Sequence[Graph], spec: str) -> None:
        self._agent, self._source, self._spec = agent, source, spec
        self.graph = with_known_shapes(source.graph if isinstance(source, Model) else source[0])[0]
        self._answers: dict[Hashable, OfferResult] = {}

    @property
    def builds(self) -> int:
        return len(self._answers)

    @property
    def earlier_crash(self) -> Stopped | None:
        return next(filter(None, (answer.earlier_crash for answer in self._answers.values())), None)

    def knows(self, index: int) -> bool:
        return self._likeness(index) in self._answers

    def can_stand_alone(self, index: int) -> bool:
        """An op on a resource or without a result means nothing apart from its neighbours."""
        op = self.graph.ops[index]
        resources = any(self.graph.values[i].dtype == "resource" for i in (*op.inputs, *op.outputs) if i >= 0)
        return bool(op.outputs) and not resources

    def alone(self, index: int) -> OfferResult:
        key = self._likeness(index)
        if key not in self._answers:
            self._answers[key] = self.together([index])
        return self._answers[key]

    def together(self, kept: Collection[int]) -> OfferResult:
        return self._offer(extract(self.graph, kept))

    def stop_the_build(self, kept: Collection[int]) -> bool:
        """Whether these ops make the backend refuse even an op beside them that every backend takes."""
        edit = GraphEditor(extract(self.graph, kept))
        first = edit.inputs[0].shape if edit.inputs else ()
        shape = (first[0] if first else 1, 2, 2, 4)  # the GL delegate wants one batch size throughout
        beside = edit.input(Value("beside", shape))
        edit.outputs.append(edit.op("ADD", beside, beside))
        return self._offer(edit.graph()).stop is not None

    def _offer(self, graph: Graph) -> OfferResult:
        source = self._source
        part = (
            source.part(graph)
            if isinstance(source, Model)
            else Model.from_graphs(with_callees(source, graph))
        )
        return offer(self._agent, part, self._spec)

    def _likeness(self, index: int) -> Hashable:
        op = self.graph.ops[index]
        operands = [
            (self._form(i), role.shapes_result and self._numbers(i))
            for i, role in ops.definition(op).operands(op)
        ]
        repeats = [op.inputs.index(i) for i in op.inputs]
        return repr(
            (op.name, op.version, op.options, op.custom, operands, repeats, [*map(self._form, op.outputs)])
        )

    def _form(self, index: int) -> object:
        if index < 0:
            return None
        graph, value = self.graph, self.graph.values[index]
        source = graph.ops[graph.producers[index]] if index in graph.producers else None
        stored = self._form(source.inputs[0]) if source and unpacks_constant(graph, source) else None
        scales = value.quantization and len(value.quantization.scale)
        return value.shape, value.dtype, scales, value.variable, is_constant(graph, index), stored

    def _numbers(self, index: int) -> object:
        data = self.graph.values[index].data if index >= 0 else None
        return None if data is None else data.tolist()
