"""The base of the runners that drive a TFLite interpreter through host tensors."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from ..model import Model
from ..model.graph import Array
from ..tflite.delegates import Delegate, DelegateRecipe
from ..tflite.interpreter import Interpreter
from .base import Operands, Runner, RunnerInfo
from .machine import HERE, Machine
from .precision import computes_in_fp32
from .spec import Spec

OWN_DELEGATE = "this TFLite build applies a delegate of its own, so not all kernels are built-in"
_probed: dict[object, bool] = {}


class InterpretedRunner(Runner):
    @classmethod
    def recipe(cls, spec: Spec, model: Model, machine: Machine) -> DelegateRecipe | None:
        """Of its delegate, if it has one."""
        return None

    @classmethod
    def threads(cls, spec: Spec) -> int:
        return int(spec["threads"]) if "threads" in cls.keys else 1

    def infer(self, inputs: Operands) -> list[Array]:
        """On a small model the general route's calls would take as long as the run."""
        with self._turn:
            if type(inputs) is list and self._input_map is self._output_map is None:
                results = self._interpreter.try_infer(inputs)
                if results is not None:
                    return results
            return super().infer(inputs)

    def _build(self, stack: ExitStack) -> RunnerInfo:
        interpreter = self._interpreter = self._open(self.spec, self.model, stack)
        if interpreter.delegation is None:
            notes = [OWN_DELEGATE] if interpreter.has_delegated_kernels() else []
            return RunnerInfo.whole(HERE.processor, "fp32", self.model, notes)
        precision, said = self.precision(self.spec, self.model, self._is_fp32)
        return RunnerInfo.delegated(self.describe(self.spec), precision, interpreter.delegation, said)

    def _open(self, spec: Spec, model: Model, stack: ExitStack) -> Interpreter:
        recipe = self.recipe(spec, model, HERE)
        delegate = stack.enter_context(Delegate(recipe)) if recipe else None
        interpreter = stack.enter_context(Interpreter(model, self.threads(spec)))
        if delegate:
            interpreter.apply(delegate)
        interpreter.allocate()
        return interpreter

    def _is_fp32(self, hint: bytes | None) -> bool:
        spec = replace(self.spec, options={**self.spec.options, "cache_dir": None})
        if (key := (spec.name, *spec.options.items(), hint)) not in _probed:
            with ExitStack() as stack:
                _probed[key] = computes_in_fp32(lambda m, x: self._open(spec, m, stack).infer(x), hint)
        return _probed[key]

    def _infer(self, arrays: list[Array]) -> list[Array]:
        return self._interpreter.infer(arrays)

    def _poison(self) -> None:
        self._interpreter.poison()
