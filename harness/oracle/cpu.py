"""TFLite's own kernels as the reference, for what the float64 one lacks."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from ...lowlevel.model import Model
from ...lowlevel.model.edit import exposing
from ...lowlevel.model.graph import Array
from ..device.agent import Agent, Run, Stopped
from ..reference.borrowed import RunOnCpu
from ..reference.numbers import to_real
from .oracle import NoReference

__all__ = ["CpuReference", "CpuStopped", "RunOnCpu", "values_on_cpu"]


class CpuStopped(NoReference):
    def __init__(self, stop: Stopped) -> None:
        super().__init__(f"cpu, the reference, can't run the model: {stop.reason}")
        self.stop = stop


class CpuReference:
    """The one route to `cpu` as a reference: a `RunOnCpu` that any number of threads may share."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._turn = agent, threading.Lock()
        self._open: Model | None = None
        self._stops: dict[str, Stopped] = {}  # so that a hang is waited for only once

    def __call__(
        self, model: Model, inputs: Sequence[Array], earlier: Sequence[Sequence[Array]] = ()
    ) -> list[Array]:
        """`earlier` are the inputs of the steps that build up the model's state."""
        runs = [Run(step, fresh=not number) for number, step in enumerate((*earlier, inputs))]
        with self._turn:
            if model.sha256 not in self._stops:
                try:
                    if self._open is not model:
                        self._open = None
                        self._agent.open(model, "cpu")
                        self._open = model
                    return self._agent.run_batch(runs)[-1]
                except Stopped as stop:
                    self._open, self._stops[model.sha256] = None, stop
            raise CpuStopped(self._stops[model.sha256])


def values_on_cpu(cpu: RunOnCpu, model: Model, inputs: Sequence[Array], wanted: Sequence[int]) -> list[Array]:
    """The real numbers in the `wanted` values, which needn't be outputs."""
    graph = model.graph
    known = {index: data for index in wanted if (data := graph.values[index].data) is not None}
    known |= zip(graph.inputs, inputs, strict=True)
    if set(wanted) & set(graph.outputs):
        known |= zip(graph.outputs, cpu(model, inputs), strict=True)
    if inner := [index for index in dict.fromkeys(wanted) if index not in known]:
        known |= zip(inner, cpu(model.part(exposing(graph, inner)), inputs), strict=True)
    return [to_real(graph.values[index], known[index]) for index in wanted]
