"""`gpu`: the user's own build of the V2 GPU delegate."""

from __future__ import annotations

import os
from contextlib import ExitStack
from functools import cache

from ...bindings import gpu_delegate as v2
from ..errors import UnavailableError, UnsupportedError
from ..model import Model
from ..model.graph import Array
from ..tflite.delegates import GpuDelegate
from ..tflite.interpreter import Interpreter
from .base import RunnerInfo
from .interpreted import InterpretedRunner
from .precision import FELL_BACK, computes_in_fp32
from .spec import Key, Spec, choice, make_folder

_USAGES = {
    "sustained": v2.TFLITE_GPU_INFERENCE_PREFERENCE_SUSTAINED_SPEED,
    "single": v2.TFLITE_GPU_INFERENCE_PREFERENCE_FAST_SINGLE_ANSWER,
    "balanced": v2.TFLITE_GPU_INFERENCE_PREFERENCE_BALANCED,
}
# It looks for a device only when it is given a model, and then refuses the model.
_CANNOT_START = {
    "Can not open OpenCL library": "can't open libOpenCL.so: install a driver and ocl-icd-opencl-dev",
    "No GPU detected": "finds no OpenCL GPU, and takes no other kind of device: use `cl` for those",
}


class GpuRunner(InterpretedRunner):
    keys = {
        "lib": Key(),
        "api": choice("cl", "gl"),
        "precision": choice("fp32", "fp16"),
        "usage": choice(*_USAGES),
        "cache_dir": Key(),
    }

    @classmethod
    def describe(cls, spec: Spec) -> str:
        library = v2.GpuDelegateLibrary.get(spec["lib"])
        library.TfLiteGpuDelegateOptionsV2Default()
        api = "first OpenCL GPU" if spec["api"] == "cl" else "default EGL display"
        return f"{os.path.basename(library.path)} on the {api}"

    def _build(self, stack: ExitStack) -> RunnerInfo:
        try:
            return super()._build(stack)
        except UnsupportedError as error:
            for symptom, cure in _CANNOT_START.items():
                if symptom in str(error):
                    raise UnavailableError(f"the V2 GPU delegate {cure}") from None
            raise

    def _delegate(self) -> GpuDelegate:
        # Specializing each work-group size makes start-up on PoCL take minutes.
        os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
        spec = self.spec
        fp16, cache_dir = spec["precision"] == "fp16", make_folder(spec["cache_dir"])
        return GpuDelegate(
            spec["lib"], spec["api"], fp16, _USAGES[spec["usage"]], cache_dir, self.model.sha256
        )

    def _precision(self) -> tuple[str, tuple[str, ...]]:
        if self.spec["precision"] == "fp16" and _ignores_fp16(self.spec["lib"], self.spec["api"]):
            return "fp32", (FELL_BACK,)
        return self.spec["precision"], ()


@cache
def _ignores_fp16(lib: str | None, api: str) -> bool:
    def infer(model: Model, arrays: list[Array]) -> list[Array]:
        with GpuDelegate(lib, api, True, _USAGES["single"], None, "") as delegate:
            interpreter = Interpreter(model)  # closes with the delegate
            interpreter.apply(delegate)
            interpreter.allocate()
            return interpreter.infer(arrays)

    return computes_in_fp32(infer)
