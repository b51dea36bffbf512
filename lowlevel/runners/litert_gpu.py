"""`litert-gpu`: LiteRT's production GPU accelerator, from Google's Android library."""

from __future__ import annotations

from ..cl.device import ClDevice
from ..errors import UnavailableError
from ..fork import OPENCL
from ..identity import identity_of
from ..tflite import litert, ml_drift
from ..tflite.presentation import Presentation
from .compiled import CompiledRunner
from .machine import HERE, Machine
from .spec import IDENTITY, Key, Spec, choice, flag


class LiteRtGpuRunner(CompiledRunner):
    keys = {
        "api": choice("cl", "gl"),
        "precision": choice("fp32", "mixed", "fp16"),
        "cap_infinities": flag(False),
        "storage": Key(choice("buffer", "texture").parse),
        "optimize": flag(False),
        "device": Key(),
        "as": IDENTITY,
    }

    @classmethod
    def presented(cls, spec: Spec, machine: Machine) -> tuple[ClDevice, Presentation]:
        if spec["api"] == "gl":
            raise UnavailableError(f"{ml_drift.NO_OPENGL}: use api=cl, or the backend gl")
        machine.expect_many_work_groups()
        device = machine.cl_device(spec["device"])
        half, identity = spec["precision"] != "fp32", identity_of(spec["as"]) if spec["as"] else None
        return device, Presentation.of(device, spec["storage"], spec["optimize"], half, identity)

    @classmethod
    def _environment(cls, spec: Spec) -> ml_drift.MlDrift:
        with litert.turn(OPENCL):
            return ml_drift.environment(*cls.presented(spec, HERE))
