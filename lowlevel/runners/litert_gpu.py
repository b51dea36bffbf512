"""`litert-gpu`: LiteRT's production GPU accelerator, from Google's Android library."""

from __future__ import annotations

from ..cl import pocl
from ..cl.device import ClDevice, choose_device
from ..errors import UnavailableError
from ..fork import OPENCL
from ..tflite import litert, ml_drift
from ..tflite.presentation import Presentation
from .compiled import CompiledRunner
from .spec import Key, Spec, choice, flag


class LiteRtGpuRunner(CompiledRunner):
    keys = {
        "api": choice("cl", "gl"),
        "precision": choice("fp32", "fp16"),
        "storage": Key(choice("buffer", "texture").parse),
        "optimize": flag(False),
        "device": Key(),
    }

    @classmethod
    def _environment(cls, spec: Spec) -> ml_drift.MlDrift:
        with litert.turn(OPENCL):
            device = _device(spec)
            return ml_drift.environment(device, presentation_for(device, spec))

    def _storage(self) -> tuple[int, tuple[str, ...]]:
        presentation = self._environment(self.spec).presentation
        return presentation.storage, presentation.notes


def presentation_for(device: ClDevice, spec: Spec) -> Presentation:
    return Presentation.of(device, spec["storage"], spec["optimize"])


def check_api(spec: Spec) -> None:
    if spec["api"] == "gl":
        raise UnavailableError(f"{ml_drift.NO_OPENGL}: use api=cl, or the backend gl")


def _device(spec: Spec) -> ClDevice:
    check_api(spec)
    pocl.compile_kernels_once()
    return choose_device(spec["device"])
