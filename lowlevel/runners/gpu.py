"""`gpu`: the user's own build of the V2 GPU delegate."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ...bindings import gpu_delegate as v2
from ..cl.device import ClDevice
from ..errors import UnavailableError, UnsupportedError
from ..fork import OPENCL
from ..gl import GlContext
from ..gl.context import checked_context
from ..model import Model
from ..model.graph import Array
from ..tflite.delegates import DelegateRecipe
from .base import Operands, Runner, RunnerInfo
from .interpreted import InterpretedRunner
from .machine import HERE, Machine
from .precision import Probe, verified
from .spec import Key, Spec, choice

_FUNCTIONS = "TfLiteGpuDelegateOptionsV2Default", "TfLiteGpuDelegateV2Create", "TfLiteGpuDelegateV2Delete"
_USAGES = {
    "sustained": v2.TFLITE_GPU_INFERENCE_PREFERENCE_SUSTAINED_SPEED,
    "single": v2.TFLITE_GPU_INFERENCE_PREFERENCE_FAST_SINGLE_ANSWER,
    "balanced": v2.TFLITE_GPU_INFERENCE_PREFERENCE_BALANCED,
}
# They hold the delegate to one API, so that it can't fall back to the other unseen.
_APIS = {"cl": v2.TFLITE_GPU_EXPERIMENTAL_FLAGS_CL_ONLY, "gl": v2.TFLITE_GPU_EXPERIMENTAL_FLAGS_GL_ONLY}
_NO_PLATFORM = "finds no OpenCL platform: install your GPU's driver"
# It looks for a device only when it is given a model, and then refuses the model in these words.
_CANNOT_START = {
    "Can not open OpenCL library": "can't open libOpenCL.so: install a driver and ocl-icd-opencl-dev",
    "clGetPlatformIDs returned": _NO_PLATFORM,
    "No supported OpenCL platform": _NO_PLATFORM,
    "No GPU detected": "finds no OpenCL GPU, and takes no other kind of device: use `cl` for those",
    "OpenGL-based API disabled": "was built without OpenGL: use api=cl",
}
NO_GL_CACHE = "cache_dir has no effect: the delegate keeps a cache only on OpenCL"


class GpuRunner(InterpretedRunner):
    """On OpenGL the delegate takes the current context, and runs only on the thread that built it.

    So each runner then has a context with a thread of its own, unless it is given one.
    """

    keys = {
        "lib": Key(),
        "api": choice("cl", "gl"),
        "precision": choice("fp32", "fp16"),
        "usage": choice(*_USAGES),
        "cache_dir": Key(),
    }
    on_device = True
    _context: GlContext | None = None

    @classmethod
    def describe(cls, spec: Spec, machine: Machine = HERE) -> str:
        machine.expect_many_work_groups()
        name = os.path.basename(machine.library(v2.GpuDelegateLibrary, _FUNCTIONS[1], spec["lib"]))
        if spec["api"] == "gl":
            return f"{name} on {machine.gl_renderer()}"
        devices = []
        with contextlib.suppress(UnavailableError):  # the delegate will say so in its own words
            devices = machine.cl_devices()
        return f"{name} on {its_opencl_device(devices)}"

    @classmethod
    def recipe(cls, spec: Spec, model: Model, machine: Machine) -> DelegateRecipe:
        machine.expect_many_work_groups()
        library = machine.library(v2.GpuDelegateLibrary, _FUNCTIONS[1], spec["lib"])
        exact = v2.TFLITE_GPU_INFERENCE_PRIORITY_MAX_PRECISION
        cheap = (
            v2.TFLITE_GPU_INFERENCE_PRIORITY_MIN_LATENCY,
            v2.TFLITE_GPU_INFERENCE_PRIORITY_MIN_MEMORY_USAGE,
        )
        priorities = (*cheap, exact) if spec["precision"] == "fp16" else (exact, *cheap)
        options: dict[str, Any] = {
            "is_precision_loss_allowed": -1,
            "inference_preference": _USAGES[spec["usage"]],
            **{f"inference_priority{rank}": priority for rank, priority in enumerate(priorities, 1)},
            "experimental_flags": v2.TFLITE_GPU_EXPERIMENTAL_FLAGS_ENABLE_QUANT | _APIS[spec["api"]],
        }
        if cache_dir := machine.cache_folder(spec["cache_dir"]):
            options["experimental_flags"] |= v2.TFLITE_GPU_EXPERIMENTAL_FLAGS_ENABLE_SERIALIZATION
            # The delegate's own key holds nothing of its build, so a rebuilt one would run the old kernels.
            options |= {
                "serialization_dir": cache_dir,
                "model_token": f"{model.sha256}-{machine.digest(library)}",
            }
        return DelegateRecipe("the V2 GPU delegate", v2.GpuDelegateLibrary, library, _FUNCTIONS, options)

    @classmethod
    def precision(cls, spec: Spec, model: Model, is_fp32: Probe) -> tuple[str, tuple[str, ...]]:
        precision, notes = verified(spec["precision"], is_fp32)
        return precision, (*notes, NO_GL_CACHE) if spec["api"] == "gl" and spec["cache_dir"] else notes

    def infer(self, inputs: Operands) -> list[Array]:
        return super().infer(inputs) if self._context is None else Runner.infer(self, inputs)

    def _build(self, stack: ExitStack) -> RunnerInfo:
        if self.spec["api"] == "cl":
            OPENCL.enter()
            return self._build_here(stack)
        gl = self._context = stack.enter_context(GlContext()) if self.gl is None else checked_context(self.gl)
        built = ExitStack()
        stack.callback(_close_on, gl, built)
        info = gl.run(self._build_here, built)
        name = os.path.basename(v2.GpuDelegateLibrary.get(self.spec["lib"]).path)
        return replace(info, device=f"{name} on {gl.device.renderer}", software=gl.device.software)

    def _build_here(self, stack: ExitStack) -> RunnerInfo:
        try:
            return super()._build(stack)
        except UnsupportedError as error:
            raise cannot_start(str(error)) or error from None

    def _infer(self, arrays: list[Array]) -> list[Array]:
        infer = super()._infer
        return infer(arrays) if self._context is None else self._context.run(infer, arrays)


def its_opencl_device(devices: Sequence[ClDevice]) -> str:
    """The delegate takes the GPU with the most compute units × clock."""
    gpus = [device for device in devices if device.type == "gpu"]
    best = max(gpus, key=lambda device: device.compute_units * max(device.clock_mhz, 1), default=None)
    return "an OpenCL GPU of its own choice" if best is None else str(best)


def cannot_start(refusal: str) -> UnavailableError | None:
    cure = next((cure for symptom, cure in _CANNOT_START.items() if symptom in refusal), None)
    return None if cure is None else UnavailableError(f"the V2 GPU delegate {cure}")


def _close_on(gl: GlContext, built: ExitStack) -> None:
    if gl.closed:
        built.close()
    else:
        gl.native.post(built.close)
