"""The base of the runners that drive a TFLite interpreter through host tensors."""

from __future__ import annotations

import contextlib
import platform
from contextlib import ExitStack
from functools import cache

from ..model import Model
from ..model.graph import Array
from ..tflite.delegates import Delegate
from ..tflite.interpreter import Interpreter
from .base import Operands, Runner, RunnerInfo


@cache
def processor_name() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
        for line in file:
            if line.startswith(("model name", "Hardware")):
                return line.partition(":")[2].strip()
    return f"{platform.machine()} CPU"


def infer_once(delegate: Delegate, model: Model, arrays: list[Array]) -> list[Array]:
    with Interpreter(model) as interpreter:
        interpreter.apply(delegate)
        interpreter.allocate()
        return interpreter.infer(arrays)


class InterpretedRunner(Runner):
    def infer(self, inputs: Operands) -> list[Array]:
        """On a small model the general route's calls would take as long as the run."""
        with self._turn:
            if type(inputs) is list and self._input_map is self._output_map is None:
                results = self._interpreter.try_infer(inputs)
                if results is not None:
                    return results
            return super().infer(inputs)

    def _delegate(self) -> Delegate:
        raise NotImplementedError

    def _threads(self) -> int:
        return 1

    def _precision(self) -> tuple[str, tuple[str, ...]]:
        """The precision in use, and notes on it."""
        return "fp32", ()

    def _build(self, stack: ExitStack) -> RunnerInfo:
        delegate = stack.enter_context(self._delegate())
        self._interpreter = stack.enter_context(Interpreter(self.model, self._threads()))
        self._interpreter.apply(delegate)
        self._interpreter.allocate()
        precision, notes = self._precision()
        assert self._interpreter.delegation is not None
        return RunnerInfo.delegated(self.describe(self.spec), precision, self._interpreter.delegation, notes)

    def _infer(self, arrays: list[Array]) -> list[Array]:
        return self._interpreter.infer(arrays)

    def _poison(self) -> None:
        self._interpreter.poison()
