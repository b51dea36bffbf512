"""`litert-gpu`: LiteRT's production GPU accelerator, from Google's Android library."""

from __future__ import annotations

from ...bindings import bionic
from ...bindings.platforms import Platform
from ...bindings.runtime import Runtime, own
from ..cl.device import ClDevice
from ..errors import UnavailableError
from ..fork import OPENCL
from ..identity import identity_of
from ..tflite import litert, ml_drift
from ..tflite.presentation import Presentation
from .compiled import CompiledRunner
from .machine import HERE, Machine
from .spec import IDENTITY, LIB, Key, Spec, choice, flag


class LiteRtGpuRunner(CompiledRunner):
    keys = {
        "api": choice("cl", "gl"),
        "precision": choice("fp32", "mixed", "fp16"),
        "cap_infinities": flag(False),
        "storage": Key(choice("buffer", "texture").parse),
        "optimize": flag(False),
        "device": Key(),
        "as": IDENTITY,
        "lib": LIB,
    }

    @classmethod
    def runtime(cls, spec: Spec, platform: Platform) -> Runtime | None:
        platforms = (platform, bionic.ANDROID) if platform == bionic.LINUX else (platform,)
        return own(spec["lib"], platforms) if spec["lib"] else None

    @classmethod
    def presented(cls, spec: Spec, machine: Machine, adapted: bool = True) -> tuple[ClDevice, Presentation]:
        """Only a library that is `adapted` from Android's sees the driver through liteprobe."""
        if spec["api"] == "gl":
            raise UnavailableError(f"{ml_drift.NO_OPENGL}: use api=cl, or the backend gl")
        machine.expect_many_work_groups()
        device = machine.cl_device(spec["device"])
        if not adapted:
            if spec["as"]:
                raise UnavailableError("as= needs Android's library on x86-64 Linux, so it can't work here")
            if device.type != "gpu" or device != machine.cl_devices()[0]:
                raise UnavailableError(f"{ml_drift.TITLE} takes the first OpenCL GPU, which {device} is not")
            return device, Presentation.unchanged(device, spec["storage"])
        half, identity = spec["precision"] != "fp32", identity_of(spec["as"]) if spec["as"] else None
        return device, Presentation.of(device, spec["storage"], spec["optimize"], half, identity)

    @classmethod
    def _environment(cls, spec: Spec) -> ml_drift.MlDrift:
        with litert.turn(OPENCL):
            runtime = cls.runtime(spec, Platform.here())
            adapted = runtime is None or runtime.platform.android
            return ml_drift.environment(runtime, *cls.presented(spec, HERE, adapted))
