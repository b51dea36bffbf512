"""TFLite's own kernels as the reference, for a graph with an op that the float64 one lacks."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TypeAlias

from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ...lowlevel.model.passes import exposing
from ..device.agent import Worker
from ..reference.numbers import to_real

Run: TypeAlias = Callable[[list[Array]], list[Array]]


class CpuReference:
    """Without a `worker` it starts its own, when first needed."""

    def __init__(self, model: Model, run_cpu: Run | None = None, worker: Worker | None = None) -> None:
        self._model, self._run_cpu, self._worker = model, run_cpu, worker
        self._owns_worker, self._turn = worker is None, threading.Lock()

    def run(self, inputs: Sequence[Array], wanted: Sequence[int]) -> list[Array]:
        """The real numbers in the `wanted` values, which needn't be outputs."""
        model, graph = self._model, self._model.graph
        known = {index: data for index in wanted if (data := graph.values[index].data) is not None}
        known |= zip(graph.inputs, inputs, strict=True)
        if set(wanted) & set(graph.outputs):
            outputs = self._run_cpu(list(inputs)) if self._run_cpu else self._in_worker(model, inputs)
            known |= zip(graph.outputs, outputs, strict=True)
        if inner := [index for index in dict.fromkeys(wanted) if index not in known]:
            known |= zip(inner, self._in_worker(exposing(model, inner), inputs), strict=True)
        return [to_real(graph.values[index], known[index]) for index in wanted]

    def close(self) -> None:
        if self._owns_worker and self._worker is not None:
            self._worker.close()

    def _in_worker(self, model: Model, inputs: Sequence[Array]) -> list[Array]:
        with self._turn:
            self._worker = self._worker or Worker()
            self._worker.open(model, "cpu")
            return self._worker.run(inputs)
