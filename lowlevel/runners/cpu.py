"""`cpu`: TFLite's built-in kernels."""

from __future__ import annotations

from contextlib import ExitStack

from ...bindings.tflite import TfLite
from ..model.graph import Shape
from ..tflite.interpreter import Interpreter
from .base import RunnerInfo
from .interpreted import InterpretedRunner, processor_name
from .spec import THREADS, Spec

OWN_DELEGATE = "this TFLite build applies a delegate of its own, so not all kernels are built-in"


class CpuRunner(InterpretedRunner):
    keys = {"threads": THREADS}

    @classmethod
    def describe(cls, spec: Spec) -> str:
        TfLite.get().TfLiteVersion()
        return processor_name()

    def _build(self, stack: ExitStack) -> RunnerInfo:
        self._interpreter = stack.enter_context(Interpreter(self.model, self.spec["threads"]))
        self._interpreter.allocate()
        notes: tuple[str, ...] = ()
        if any(step.delegated for plan in self._interpreter.read_plan().plans for step in plan):
            notes = (OWN_DELEGATE,)
        total = self.model.total_ops
        return RunnerInfo(processor_name(), "fp32", total, total, notes, ())

    def _resize(self, shapes: list[Shape]) -> None:
        """Without a delegate, the interpreter resizes in place and keeps its unpacked weights."""
        self.model, self._accepted = self._declared.with_input_shapes(shapes), None
        for index, shape in enumerate(shapes):
            self._interpreter.resize(index, shape)
        self._interpreter.allocate()
        self._accept()
