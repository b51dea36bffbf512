"""`tflite-runtime`: Google's Python interpreter, a witness that shares no code with our bindings."""

from __future__ import annotations

import importlib
import sys
from contextlib import ExitStack
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np

from ..errors import DriverError, UnavailableError, UnsupportedError
from ..model.graph import Array
from ..poison import poison_for
from ..tflite.log import summarize
from .base import Runner, RunnerInfo
from .machine import HERE, Machine
from .spec import THREADS, Spec


@cache
def _package() -> tuple[Any, str]:
    """The interpreter module and its release. tflite-runtime imports under NumPy 2, then fails in use."""
    usable = sys.version_info < (3, 12) and np.__version__.startswith("1.")
    problem = None
    for name in ("tflite-runtime", "ai-edge-litert") if usable else ("ai-edge-litert",):
        try:
            module = importlib.import_module(f"{name.replace('-', '_')}.interpreter")
            return module, f"{name} {metadata.version(name)}"
        except (ImportError, OSError) as error:
            problem = error
    raise UnavailableError(f"Google's Python interpreter is missing ({problem}): pip install ai-edge-litert")


class PythonInterpreterRunner(Runner):
    keys = {"threads": THREADS}

    @classmethod
    def describe(cls, spec: Spec, machine: Machine = HERE) -> str:
        return f"{_package()[1]} on {machine.processor}"

    def _build(self, stack: ExitStack) -> RunnerInfo:
        module, release = _package()
        try:
            interpreter = module.Interpreter(
                model_content=bytes(self.model.data), num_threads=self.spec["threads"]
            )
            interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise UnsupportedError(f"{release} refused the model: {summarize([str(error)])}") from None
        self._held = [interpreter]
        stack.callback(self._held.clear)
        return RunnerInfo.whole(self.describe(self.spec), "fp32", self.model)

    def _infer(self, arrays: list[Array]) -> list[Array]:
        interpreter, graph = self._held[0], self.model.graph
        try:
            for index, array in zip(graph.inputs, arrays, strict=True):
                interpreter.set_tensor(index, np.asarray(array))
            interpreter.invoke()
            return [self._output(index) for index in graph.outputs]
        except (ValueError, RuntimeError) as error:
            raise DriverError(f"invoke failed: {summarize([str(error)])}") from None

    def _output(self, index: int) -> Array:
        interpreter = self._held[0]
        try:
            return np.asarray(interpreter.get_tensor(index))
        except ValueError:  # it won't hand over a tensor without elements
            details = next(found for found in interpreter.get_output_details() if found["index"] == index)
            if details["shape"].all():
                raise
            return np.empty(details["shape"], details["dtype"])

    def _poison(self) -> None:
        graph = self.model.graph
        for index in graph.varying.intersection(graph.outputs):
            try:
                view = self._held[0].tensor(index)()
            except ValueError:  # an output that is sized while the model runs has no memory yet
                continue
            if isinstance(view, np.ndarray):
                view[...] = poison_for(view.dtype)
