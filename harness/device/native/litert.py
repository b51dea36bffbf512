"""The host's half of the native agent's engine for LiteRT, with each of its accelerators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from ....bindings import bionic
from ....bindings import litert as c
from ....bindings.runtime import Runtime
from ....lowlevel.cl.device import ClDevice
from ....lowlevel.errors import UnavailableError, UnsupportedError
from ....lowlevel.model import Model
from ....lowlevel.model.graph import Array
from ....lowlevel.runners import RunnerInfo
from ....lowlevel.runners.litert_gpu import LiteRtGpuRunner
from ....lowlevel.runners.npu import NpuRunner
from ....lowlevel.runners.webgpu import WebGpuRunner
from ....lowlevel.tflite import litert, ml_drift, npu, webgpu
from ....lowlevel.tflite.plan import COMPOSITE, ExecutionPlan
from ....lowlevel.tflite.presentation import Presentation
from ...agent.protocol import Message, field, typed
from ..runtimes import names_litert
from .engines import Engine, delegation_in, model_fields, naming


class _LiteRtEngine(Engine):
    title: str
    hardware = c.kLiteRtHwAcceleratorGpu

    def _compile(
        self, runtime: Runtime, model: Model, time_on: Sequence[Array] | None, **fields: object
    ) -> Message:
        settings = litert.settings_of(runtime, self.hardware)
        common = {
            **model_fields(model, model.graph.outputs),
            "library": runtime.library,
            "loaded_first": litert.loaded_first(runtime),
            "cannot_load": litert.cannot_load(runtime),
            "statuses": {str(status): name for status, name in c.STATUSES.items()},
            "abis": list(map(asdict, c.ABIS)),
            "abi_major": c.ABI_MAJOR,
            "unknown_abi": f"{runtime.name} {c.UNKNOWN_ABI}",
            "settings": [{"tag": tag, "value": value} for tag, value in settings.items()],
            "hardware": self.hardware,
            "options_name": litert.Environment.options_name,
            "inlines": any(op.name == COMPOSITE for op in model.graph.ops),
        }
        reply = self._open("litert", time_on, **{**common, **fields})
        if "failed_to" in reply:
            raise UnsupportedError(f"{self.title} refused the model: {field(reply, 'log', str)}")
        return reply


class MlDriftEngine(_LiteRtEngine):
    title = ml_drift.TITLE

    def describe(self) -> str:
        return self._presented()[1].device

    def open(self, model: Model, time_on: Sequence[Array] | None) -> RunnerInfo:
        remote, (device, presentation) = self.machine.remote, self._presented()
        own, fields = self._own(), dict[str, object]()
        if self._is_adapted():
            shim, runtime = remote.remembered(("for glibc", own), lambda: bionic.adapted(own))
            pushed = remote.push_made("shim", lambda: Path(shim))
            fields["shim"] = {"library": pushed, **presentation.for_shim(), **naming(device)}
            runtime = remote.pushed(runtime)
        elif own is None:
            runtime = remote.pinned_litert()
        else:
            runtime = remote.litert(self.spec.text)
        self.machine.show((runtime, device, presentation))
        options = LiteRtGpuRunner.options(self.spec, presentation.options)
        proof = _proof(runtime, c.kLiteRtEnvOptionTagOpenClContext, ml_drift.KIND)
        reply = self._compile(runtime, model, time_on, options=options, proof=proof, **fields)
        delegation = delegation_in(reply, model, self.title)
        info = RunnerInfo.delegated(presentation.device, "", delegation, presentation.notes, device.software)
        return replace(info, toward_zero=device.toward_zero)

    def _own(self) -> Runtime | None:
        return self.machine.remote.found_litert(self.spec.text) if names_litert(self.spec.text) else None

    def _is_adapted(self) -> bool:
        own = self._own()
        return self.machine.remote.platform == bionic.LINUX and (own is None or own.platform.android)

    def _presented(self) -> tuple[ClDevice, Presentation]:
        platform = self.machine.remote.platform
        if self._own() is None and (
            platform.processor == "armv7" or not (platform.android or self._is_adapted())
        ):
            raise UnavailableError(f"Google publishes no library with {self.title} that runs on {platform}")
        if platform.android and self.spec["as"]:
            raise UnavailableError("a phone can't be presented as another: leave out as=, or --on")
        return LiteRtGpuRunner.presented(self.spec, self.machine, self._is_adapted())


class WebGpuEngine(_LiteRtEngine):
    title = webgpu.TITLE

    def describe(self) -> str:
        return self._adapter()[0]

    def open(self, model: Model, time_on: Sequence[Array] | None) -> RunnerInfo:
        name, software = self._adapter()
        delegation = delegation_in(self._build(model, time_on), model, self.title)
        return RunnerInfo.delegated(name, "", delegation, software=software)

    def _build(self, model: Model, time_on: Sequence[Array] | None) -> Message:
        runtime = self.machine.remote.litert(self.spec.text)
        self.machine.show(runtime)
        options = WebGpuRunner.options(self.spec, webgpu.OPTIONS)
        proof = _proof(runtime, c.kLiteRtEnvOptionTagWebGpuDevice, webgpu.KIND)
        fallback = {"unless": webgpu.DRIVER_VARIABLES, "files": webgpu.SWIFTSHADER}
        return self._compile(runtime, model, time_on, options=options, proof=proof, vulkan=fallback)

    def _adapter(self) -> tuple[str, bool]:
        def ask() -> tuple[str, bool]:
            self.machine.show(object())  # it names its device only when it starts
            try:
                self._build(litert.first_model(), None)
            except UnsupportedError:
                raise UnavailableError(webgpu.NO_DRIVER) from None
            return webgpu.adapter_in(self.machine.stderr())

        if not names_litert(self.spec.text):
            raise UnavailableError("on the native agent, webgpu needs release= or lib=")
        return self.machine.remote.remembered(("adapter", self.spec.text), ask)


class NpuEngine(_LiteRtEngine):
    hardware = c.kLiteRtHwAcceleratorNpu

    def describe(self) -> str:
        target, remote = NpuRunner.target(self.spec), self.machine.remote
        runtime = remote.litert(self.spec.text)
        if target.can_compile(runtime):
            require = partial(target.require_working, runtime, lambda model: self._build(model, None))
            remote.remembered(("works", self.spec.text), require)
        return target.named(self.machine.processor)

    def open(self, model: Model, time_on: Sequence[Array] | None) -> RunnerInfo:
        if not npu.is_precompiled(model):
            self.describe()
        return self._build(model, time_on)

    def _build(self, model: Model, time_on: Sequence[Array] | None) -> RunnerInfo:
        target, runtime = NpuRunner.target(self.spec), self.machine.remote.litert(self.spec.text)
        self.machine.show(runtime)
        self.title, (name, options) = target.title, target.options
        given = target.prepared(model, runtime)
        reply = self._compile(runtime, given, time_on, options_name=name, options=options, labels=True)
        plans = typed(reply, "plans", list[ExecutionPlan])
        delegation = npu.dispatched(plans, model, self.title, field(reply, "log", str))
        return RunnerInfo.delegated(target.named(self.machine.processor), "", delegation)


def _proof(runtime: Runtime, tag: int, kind: str) -> Message:
    return {"tag": tag, "otherwise": litert.did_not_start(runtime, kind)}
