"""The base of the runners that drive one of LiteRT's accelerators."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial

from ...bindings.litert import PRECISIONS
from ...bindings.platforms import Platform
from ...bindings.runtime import Runtime, own, released
from ..errors import UsageError
from ..model import Model
from ..model.graph import Array
from ..tflite.compiled_model import CompiledModel
from ..tflite.litert import Environment
from .base import Runner, RunnerInfo
from .machine import HERE, Machine
from .precision import Probe, computes_in_fp32, verified
from .spec import Spec


class CompiledRunner(Runner):
    on_device = True

    @classmethod
    def runtime(cls, spec: Spec, platform: Platform) -> Runtime | None:
        """The LiteRT that `spec` names, with its files on this machine. None stands for the pinned one."""
        if spec["lib"] and spec["release"]:
            raise UsageError(f"backend {spec.name} takes release or lib, not both")
        if spec["lib"]:
            return own(spec["lib"], (platform,))
        return released(spec["release"], platform) if spec["release"] else None

    @classmethod
    def options(cls, spec: Spec, of_device: str) -> str:
        """The TOML that litert_gpu_options.cc reads."""
        capping = "enable_infinite_float_capping = true\n" if spec.options.get("cap_infinities") else ""
        return f"{of_device}{capping}precision = {PRECISIONS[spec['precision']]}\n"

    @classmethod
    def describe(cls, spec: Spec, machine: Machine = HERE) -> str:
        return cls._environment(spec).device

    @classmethod
    def precision(cls, spec: Spec, model: Model, is_fp32: Probe) -> tuple[str, tuple[str, ...]]:
        return verified(spec["precision"], is_fp32)

    @classmethod
    def _environment(cls, spec: Spec) -> Environment:
        raise NotImplementedError

    def _build(self, stack: ExitStack) -> RunnerInfo:
        environment = self._environment(self.spec)
        options = self.options(self.spec, environment.options)
        compiled = self._compiled = stack.enter_context(CompiledModel(self.model, environment, options))
        precision, notes = self.precision(self.spec, self.model, partial(_is_fp32, environment, options))
        notes = (*environment.notes, *notes)
        info = RunnerInfo.delegated(
            environment.device, precision, compiled.delegation, notes, environment.software
        )
        return replace(info, toward_zero=environment.toward_zero)

    def _infer(self, arrays: list[Array]) -> list[Array]:
        return self._compiled.infer(arrays)

    def _poison(self) -> None:
        self._compiled.poison()


@cache
def _is_fp32(environment: Environment, options: str, hint: bytes | None) -> bool:
    def infer(model: Model, arrays: list[Array]) -> list[Array]:
        with CompiledModel(model, environment, options) as compiled:
            return compiled.infer(arrays)

    return computes_in_fp32(infer, hint)
