"""LiteRT's WebGPU accelerator, on the process's one Vulkan device."""

from __future__ import annotations

import ctypes
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from ...bindings import litert as c
from ...bindings import system
from ...bindings.loader import Library
from ...bindings.platforms import Platform
from ...bindings.runtime import Runtime, installed
from ...bindings.wheels import PINNED, PINNED_RELEASE
from ..errors import DriverError, UnavailableError
from ..fork import WEBGPU
from .litert import Environment

TITLE, KIND = "the WebGPU accelerator", "WebGPU accelerator"
OPTIONS = f"backend = {c.kLiteRtGpuBackendWebGpu}\n"
NO_DRIVER = (
    "WebGPU found no Vulkan driver that it can use: install libvulkan1 and your GPU's driver, or "
    "for a software one chromium-common (Debian) or a recent mesa-vulkan-drivers"
)
_NO_DRIVER_HERE = system.by_system(
    linux=NO_DRIVER,
    macos="WebGPU found no Metal device that it can use",
    windows="WebGPU found no Direct3D 12 or Vulkan device that it can use: install your GPU's driver",
)
_ADAPTER = re.compile(r"Selected adapter: (.*?), arch=.*adapterType=(.*)")
DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES")
SWIFTSHADER = (
    "/usr/lib/chromium/vk_swiftshader_icd.json",
    "/usr/lib/chromium-browser/vk_swiftshader_icd.json",
    "/opt/google/chrome/vk_swiftshader_icd.json",
)


class _ShaderCompiler(Library):
    """For Direct3D. The accelerator opens it by name, and only the pinned wheel has it."""

    packaged = "litert_lm/dxcompiler.dll"


class _ShaderValidator(Library):
    packaged = "litert_lm/dxil.dll"


class WebGpu(Environment):
    title, driver, options = TITLE, WEBGPU, OPTIONS

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        with _overheard() as log:
            device = self.open_gpu(c.kLiteRtEnvOptionTagWebGpuDevice, KIND)
        self.device, self.software = adapter_in("".join(log))
        if self.api.exported("wgpuDeviceGetAdapterInfo"):
            self._ask_adapter(device)

    def _ask_adapter(self, device: int) -> None:
        """Unlike the log, this gives the driver's version."""
        api, info = self.api, c.WGPUAdapterInfo()
        if api.wgpuDeviceGetAdapterInfo(device, info) != c.WGPUStatus_Success:
            raise DriverError("wgpuDeviceGetAdapterInfo failed")
        name, driver = (
            ctypes.string_at(text.data, text.length).decode(errors="replace") if text.data else ""
            for text in (info.device, info.description)
        )
        self.software = info.adapterType == c.WGPUAdapterType_CPU
        api.wgpuAdapterInfoFreeMembers(info)
        self.device = f"{name}, {driver}" if driver else name


def adapter_in(log: str) -> tuple[str, bool]:
    """The device that the accelerator says it took, and whether that is a CPU."""
    found = _ADAPTER.search(log)
    return (found[1], found[2].startswith("CPU")) if found else ("the best WebGPU device", False)


@contextmanager
def _overheard() -> Iterator[list[str]]:
    """Gives what was written to standard error meanwhile, and passes that on."""
    heard, usual = list[str](), os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield heard
        finally:
            os.dup2(usual, 2)
            os.close(usual)
            file.seek(0)
            os.write(2, said := file.read())
            heard.append(said.decode(errors="replace"))


@cache
def environment(runtime: Runtime | None) -> Environment:
    """On the best Vulkan device that works, with SwiftShader last. Call it under `litert.turn`."""
    if system.WINDOWS:  # where the pinned library has no LiteRT
        runtime = runtime or installed()
        for part in (_ShaderValidator, _ShaderCompiler):
            with suppress(UnavailableError):  # Vulkan does without
                part.get().exported("")
    runtime = runtime or Runtime(f"{PINNED} {PINNED_RELEASE}", c.LiteRt.get().path, Platform.here())
    chosen = [name for name in DRIVER_VARIABLES if os.environ.get(name)]
    software = [] if chosen else [path for path in SWIFTSHADER if os.path.exists(path)]
    if software:
        # Dawn lists the drivers once per process, drops those that it can't use, and ranks CPUs last.
        os.environ["VK_ADD_DRIVER_FILES"] = software[0]
    try:
        return WebGpu(runtime)
    except DriverError:
        if chosen:
            raise UnavailableError(f"WebGPU can't use the Vulkan driver that {chosen[0]} names") from None
        raise UnavailableError(_NO_DRIVER_HERE) from None
    finally:
        if software:
            del os.environ["VK_ADD_DRIVER_FILES"]
