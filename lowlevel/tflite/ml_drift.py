"""LiteRT's production GPU accelerator, ML Drift, on OpenCL: the one that phones run."""

from __future__ import annotations

import os
import platform
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...bindings import bionic
from ...bindings import litert as c
from ..cl import pocl
from ..cl.device import ClDevice
from ..errors import DriverError, UnavailableError
from ..fork import OPENCL
from ..gl import GlContext
from .litert import Environment, GpuSettings

TITLE = "LiteRT's GPU accelerator"
NO_OPENGL = "Google's Android library holds only the OpenCL accelerator, and runs that when asked for OpenGL"
_STORAGES = {
    None: c.kLiteRtDelegateBufferStorageTypeDefault,
    "buffer": c.kLiteRtDelegateBufferStorageTypeBuffer,
    "texture": c.kLiteRtDelegateBufferStorageTypeTexture2D,
}


@dataclass(frozen=True)
class Accommodations:
    """What is done otherwise than on a phone, so that the accelerator runs on a CPU's OpenCL driver."""

    storage: int  # a LiteRtDelegateBufferStorageType
    drop_standard: bool
    notes: tuple[str, ...]

    @classmethod
    def of(cls, device: ClDevice, storage: str | None) -> Accommodations:
        notes = []
        if device.type != "gpu":
            notes.append(f"the accelerator takes only GPUs, so it was given this {device.type} device as one")
        is_pocl = device.platform == pocl.PLATFORM
        if is_pocl and storage is None:
            storage = "buffer"
            notes.append("tensors are buffers, since the accelerator's own choice of images fails on PoCL")
        if is_pocl:
            notes.append("-cl-std is left out of the build options, since newer PoCL refuses CL2.0")
            notes.append(f"PoCL compiles each kernel once for all work-group sizes ({pocl.SPECIALIZATION}=0)")
        return cls(_STORAGES[storage], is_pocl, tuple(notes))


class MlDrift(Environment):
    title, backend, driver = TITLE, c.kLiteRtGpuBackendOpenCl, OPENCL

    def __init__(self, device: ClDevice) -> None:
        self._cl, self.device, self.software = device, str(device), device.software
        self._shim, api = _load()
        # It borrows the GL context that is current when it starts, or else leaves one of its own current.
        self._gl = GlContext()
        self._gl.keep_for_process()
        try:
            self._gl.run(super().__init__, api, GpuSettings(storage=Accommodations.of(device, None).storage))
        except DriverError as error:
            raise UnavailableError(f"{TITLE} can't start on {device}: {error}") from None

    def before_compiling(self) -> None:
        device, drop = self._cl, Accommodations.of(self._cl, None).drop_standard
        self._shim.liteprobe_use_opencl(os.fsencode(device.library), device.raw_platform, device.raw, drop)


@cache
def environment(device: ClDevice) -> MlDrift:
    """Call it under `litert.turn`."""
    return MlDrift(device)


def set_up() -> tuple[Path, Path]:
    """Fetches and builds what this machine lacks, which takes half a minute the first time."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise UnavailableError(
            f"without Android, {TITLE} runs only on x86-64 Linux; for a phone, use --on adb:"
        )
    return bionic.libraries()


@cache
def _load() -> tuple[bionic.Bionic, c.LiteRt]:
    shim_path, litert_path = set_up()
    shim = bionic.Bionic.get(str(shim_path))
    shim.has("liteprobe_use_opencl")  # loads it, and the other finds it by its name
    return shim, c.LiteRt.get(str(litert_path))
