"""What the host's half of each native backend has in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ....lowlevel.model import Model
from ....lowlevel.model.graph import Array
from ....lowlevel.runners import RunnerInfo
from ....lowlevel.runners.spec import Spec
from ....lowlevel.tflite.plan import PlanStep
from ...agent.protocol import Message, ProtocolError, field
from ..remote import Remote


class Peer(Protocol):
    """The agent, as a backend uses it."""

    @property
    def remote(self) -> Remote: ...

    @property
    def cache_folder(self) -> str | None:
        """Where caches go while a cold start is measured."""

    def request(self, name: str, doing: str, **fields: object) -> Message: ...

    def run(self, inputs: Sequence[Array]) -> list[Array]: ...


class NativeBackend:
    """It raises the driver layer's errors, as the backend's runner would."""

    resident = False  # whether it can run without copies

    def __init__(self, agent: Peer, spec: Spec) -> None:
        self.agent, self.spec, self.remote = agent, spec, agent.remote

    def describe(self) -> str:
        raise NotImplementedError

    def device_name(self) -> str:
        """`describe`, asked only once."""
        return self.remote.remembered(("device", self.spec.text), self.describe)

    def precision(self, model: Model) -> tuple[str, tuple[str, ...]]:
        """The precision that `model` will really get, and notes on it. Finding out may open other models."""
        return "fp32", ()

    def open(self, model: Model, time_on: Sequence[Array] | None) -> RunnerInfo:
        """Its precision is for the caller to fill in."""
        raise NotImplementedError

    def infer(self, model: Model, arrays: list[Array]) -> list[Array]:
        self.open(model, None)
        return self.agent.run(arrays)


def read_plans(reply: Message, model: Model) -> list[list[PlanStep]]:
    plans = [
        [
            PlanStep(index, key == "delegated", (), ())
            for key in ("on_cpu", "delegated")
            for index in field(plan, key, [int])
        ]
        for plan in field(reply, "plans", [dict])
    ]
    if any(
        not 0 <= step.index < len(model.graph.ops)
        for plan in plans[:1]
        for step in plan
        if not step.delegated
    ):
        raise ProtocolError("a plan names an op that the model lacks")
    return plans
