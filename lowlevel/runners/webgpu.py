"""`webgpu`: LiteRT's GPU accelerator, on Vulkan."""

from __future__ import annotations

from contextlib import ExitStack
from functools import cache

from ..model import Model
from ..model.graph import Array
from ..tflite import webgpu
from ..tflite.compiled_model import CompiledModel
from .base import Runner, RunnerInfo
from .precision import FELL_BACK, computes_in_fp32
from .spec import Spec, choice


class WebGpuRunner(Runner):
    on_device = True
    keys = {"precision": choice("fp32", "fp16")}

    @classmethod
    def describe(cls, spec: Spec) -> str:
        with webgpu.turn():
            return webgpu.environment().device

    def _build(self, stack: ExitStack) -> RunnerInfo:
        fp16 = self.spec["precision"] == "fp16"
        compiled = self._compiled = stack.enter_context(CompiledModel(self.model, fp16))
        if fp16 and _ignores_fp16():
            return RunnerInfo.delegated(compiled.device, "fp32", compiled.delegation, (FELL_BACK,))
        return RunnerInfo.delegated(compiled.device, self.spec["precision"], compiled.delegation)

    def _infer(self, arrays: list[Array]) -> list[Array]:
        return self._compiled.infer(arrays)

    def _poison(self) -> None:
        self._compiled.poison()


@cache
def _ignores_fp16() -> bool:
    def infer(model: Model, arrays: list[Array]) -> list[Array]:
        with CompiledModel(model, fp16=True) as compiled:
            return compiled.infer(arrays)

    return computes_in_fp32(infer)
