"""`litert-gpu` through the native agent."""

from __future__ import annotations

from collections.abc import Sequence

from ....bindings import bionic
from ....bindings import litert as c
from ....bindings.wheels import litert_library
from ....lowlevel.errors import UnavailableError, UnsupportedError
from ....lowlevel.model import Model
from ....lowlevel.model.graph import Array
from ....lowlevel.runners import RunnerInfo
from ....lowlevel.runners.litert_gpu import check_api, presentation_for
from ....lowlevel.runners.precision import FELL_BACK, computes_in_fp32
from ....lowlevel.tflite.ml_drift import TITLE
from ....lowlevel.tflite.plan import delegation_of
from ....lowlevel.tflite.presentation import Presentation
from ...agent.protocol import Message, field
from .backend import NativeBackend, read_plans
from .opencl import RemoteClDevice, choose_device, list_devices
from .ports import model_fields


class NativeLiteRtGpu(NativeBackend):
    def describe(self) -> str:
        return str(self._device().device)

    def precision(self, model: Model) -> tuple[str, tuple[str, ...]]:
        asked = self.spec["precision"]
        if asked == "fp16" and self.remote.remembered(
            ("fp32", self.spec.text), lambda: computes_in_fp32(self.infer)
        ):
            return "fp32", (FELL_BACK,)
        return asked, ()

    def open(self, model: Model, time_on: Sequence[Array] | None) -> RunnerInfo:
        chosen, fp16 = self._device(), self.spec["precision"] == "fp16"
        made = presentation_for(chosen.device, self.spec)
        reply = self.agent.request(
            "open",
            "building the model",
            engine="litert",
            precision=c.kLiteRtDelegatePrecisionFp16 if fp16 else c.kLiteRtDelegatePrecisionFp32,
            storage=made.storage,
            time_on=time_on,
            **self._libraries(chosen, made),
            **model_fields(model, model.graph.outputs),
        )
        log = field(reply, "log", str)
        if "failed_to" in reply:
            raise UnsupportedError(f"{TITLE} refused the model: {log}")
        delegation = delegation_of(read_plans(reply, model), model, TITLE, log)
        return RunnerInfo.delegated(str(chosen.device), "", delegation, made.notes, chosen.device.software)

    def _device(self) -> RemoteClDevice:
        check_api(self.spec)
        platform = self.remote.platform
        if platform.processor == "armv7" or not (platform.android or platform == bionic.LINUX):
            raise UnavailableError(f"Google publishes no library with {TITLE} that runs on {platform}")
        chosen = choose_device(self.agent, self.spec["device"])
        if platform.android and (chosen.device.type != "gpu" or chosen != list_devices(self.agent)[0]):
            raise UnavailableError(
                f"on Android, {TITLE} takes the first OpenCL GPU, which {chosen.device} is not"
            )
        return chosen

    def _libraries(self, chosen: RemoteClDevice, made: Presentation) -> Message:
        remote = self.remote
        if remote.platform.android:
            return {"library": remote.push_made("litert", lambda: litert_library(remote.platform))}
        shim = remote.push_made("shim", lambda: bionic.libraries()[0])
        return {
            "library": remote.push_made("litert for glibc", lambda: bionic.libraries()[1]),
            "shim": {"library": shim, **made.for_shim(), **chosen.fields},
        }
