"""`gpu`: the user's own build of the V2 GPU delegate."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from ...bindings import gpu_delegate as v2
from ..cl import pocl
from ..cl.device import ClDevice, list_devices
from ..errors import UnavailableError, UnsupportedError
from ..gl import GlContext
from ..gl.context import checked_context
from ..gl.devices import choose_device
from ..model import Model
from ..model.graph import Array
from ..tflite.delegates import GpuDelegate, GpuDelegateSettings
from .base import Operands, Runner, RunnerInfo
from .interpreted import InterpretedRunner, infer_once
from .precision import FELL_BACK, computes_in_fp32
from .spec import Key, Spec, choice, make_folder

_USAGES = {
    "sustained": v2.TFLITE_GPU_INFERENCE_PREFERENCE_SUSTAINED_SPEED,
    "single": v2.TFLITE_GPU_INFERENCE_PREFERENCE_FAST_SINGLE_ANSWER,
    "balanced": v2.TFLITE_GPU_INFERENCE_PREFERENCE_BALANCED,
}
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
    def describe(cls, spec: Spec) -> str:
        library = v2.GpuDelegateLibrary.get(spec["lib"])
        library.TfLiteGpuDelegateOptionsV2Default()
        if spec["api"] == "gl":
            return f"{os.path.basename(library.path)} on {choose_device().renderer}"
        devices = []
        pocl.compile_kernels_once()
        with contextlib.suppress(UnavailableError):  # the delegate will say so in its own words
            devices = list_devices()
        return f"{os.path.basename(library.path)} on {its_opencl_device(devices)}"

    def infer(self, inputs: Operands) -> list[Array]:
        return super().infer(inputs) if self._context is None else Runner.infer(self, inputs)

    def _build(self, stack: ExitStack) -> RunnerInfo:
        if self.spec["api"] == "cl":
            return self._build_here(stack)
        gl = self._context = stack.enter_context(GlContext()) if self.gl is None else checked_context(self.gl)
        built = ExitStack()
        stack.callback(_close_on, gl, built)
        info = gl.run(self._build_here, built)
        notes = (*info.notes, NO_GL_CACHE) if self.spec["cache_dir"] else info.notes
        device = (
            f"{os.path.basename(v2.GpuDelegateLibrary.get(self.spec['lib']).path)} on {gl.device.renderer}"
        )
        return replace(info, device=device, notes=notes, software=gl.device.software)

    def _build_here(self, stack: ExitStack) -> RunnerInfo:
        try:
            return super()._build(stack)
        except UnsupportedError as error:
            raise cannot_start(str(error)) or error from None

    def _infer(self, arrays: list[Array]) -> list[Array]:
        infer = super()._infer
        return infer(arrays) if self._context is None else self._context.run(infer, arrays)

    def _delegate(self) -> GpuDelegate:
        pocl.compile_kernels_once()
        spec = self.spec
        cache_dir = make_folder(spec["cache_dir"])
        # The delegate's own key holds nothing of its build, so a rebuilt one would run the old kernels.
        token = (
            f"{self.model.sha256}-{_digest(v2.GpuDelegateLibrary.get(spec['lib']).path)}" if cache_dir else ""
        )
        return GpuDelegate(spec["lib"], settings_of(spec), cache_dir, token)

    def _precision(self) -> tuple[str, tuple[str, ...]]:
        if self.spec["precision"] == "fp16" and _ignores_fp16(self.spec["lib"], settings_of(self.spec)):
            return "fp32", (FELL_BACK,)
        return self.spec["precision"], ()


def settings_of(spec: Spec) -> GpuDelegateSettings:
    return GpuDelegateSettings(spec["api"], spec["precision"] == "fp16", _USAGES[spec["usage"]])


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


@cache
def _digest(library: str) -> str:
    return hashlib.sha256(Path(library).read_bytes()).hexdigest()[:16]


@cache
def _ignores_fp16(lib: str | None, settings: GpuDelegateSettings) -> bool:
    def infer(model: Model, arrays: list[Array]) -> list[Array]:
        with GpuDelegate(lib, settings, None, "") as delegate:
            return infer_once(delegate, model, arrays)

    return computes_in_fp32(infer)
