"""`cpu`: TFLite's built-in kernels."""

from __future__ import annotations

from ..model.graph import Shape
from .interpreted import InterpretedRunner
from .machine import HERE, Machine
from .spec import THREADS, Spec


class CpuRunner(InterpretedRunner):
    keys = {"threads": THREADS}

    @classmethod
    def describe(cls, spec: Spec, machine: Machine = HERE) -> str:
        machine.tflite_version()
        return machine.processor

    def _resize(self, shapes: list[Shape]) -> None:
        """Without a delegate, the interpreter resizes in place and keeps its unpacked weights."""
        self.model, self._accepted = self._declared.with_input_shapes(shapes), None
        for index, shape in enumerate(shapes):
            self._interpreter.resize(index, shape)
        self._interpreter.allocate()
        self._accept()
