"""The base of the runners that drive one of LiteRT's GPU accelerators."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import cache

from ...bindings.litert import kLiteRtDelegateBufferStorageTypeDefault
from ..model import Model
from ..model.graph import Array
from ..tflite.compiled_model import CompiledModel
from ..tflite.litert import Environment, GpuSettings
from .base import Runner, RunnerInfo
from .precision import FELL_BACK, computes_in_fp32
from .spec import Spec


class CompiledRunner(Runner):
    on_device = True

    @classmethod
    def describe(cls, spec: Spec) -> str:
        return cls._environment(spec).device

    @classmethod
    def _environment(cls, spec: Spec) -> Environment:
        raise NotImplementedError

    def _storage(self) -> tuple[int, tuple[str, ...]]:
        """A LiteRtDelegateBufferStorageType, and notes on the set-up."""
        return kLiteRtDelegateBufferStorageTypeDefault, ()

    def _build(self, stack: ExitStack) -> RunnerInfo:
        environment, (storage, notes) = self._environment(self.spec), self._storage()
        settings = GpuSettings(self.spec["precision"] == "fp16", storage)
        compiled = self._compiled = stack.enter_context(CompiledModel(self.model, environment, settings))
        info = RunnerInfo.delegated(
            environment.device, self.spec["precision"], compiled.delegation, notes, environment.software
        )
        if settings.fp16 and _ignores_fp16(environment, settings):
            return replace(info, precision="fp32", notes=(*notes, FELL_BACK))
        return info

    def _infer(self, arrays: list[Array]) -> list[Array]:
        return self._compiled.infer(arrays)

    def _poison(self) -> None:
        self._compiled.poison()


@cache
def _ignores_fp16(environment: Environment, settings: GpuSettings) -> bool:
    def infer(model: Model, arrays: list[Array]) -> list[Array]:
        with CompiledModel(model, environment, settings) as compiled:
            return compiled.infer(arrays)

    return computes_in_fp32(infer)
