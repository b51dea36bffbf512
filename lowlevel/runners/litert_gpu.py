"""`litert-gpu`: LiteRT's production GPU accelerator, from Google's Android library."""

from __future__ import annotations

from ..cl import pocl
from ..cl.device import ClDevice, choose_device
from ..errors import UnavailableError
from ..fork import OPENCL
from ..tflite import litert, ml_drift
from .compiled import CompiledRunner
from .spec import Key, Spec, choice


class LiteRtGpuRunner(CompiledRunner):
    keys = {
        "api": choice("cl", "gl"),
        "precision": choice("fp32", "fp16"),
        "storage": Key(choice("buffer", "texture").parse),
        "device": Key(),
    }

    @classmethod
    def _environment(cls, spec: Spec) -> litert.Environment:
        with litert.turn(OPENCL):
            return ml_drift.environment(_device(spec))

    def _storage(self) -> tuple[int, tuple[str, ...]]:
        made = ml_drift.Accommodations.of(_device(self.spec), self.spec["storage"])
        return made.storage, made.notes


def check_api(spec: Spec) -> None:
    if spec["api"] == "gl":
        raise UnavailableError(f"{ml_drift.NO_OPENGL}: use api=cl, or the backend gl")


def _device(spec: Spec) -> ClDevice:
    check_api(spec)
    pocl.compile_kernels_once()
    return choose_device(spec["device"])
