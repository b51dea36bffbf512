"""LiteRT's WebGPU accelerator, on the process's one Vulkan device."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from importlib import metadata

from ...bindings import litert as c
from ..errors import DriverError, UnavailableError
from ..fork import WEBGPU
from .litert import Environment, check, create

_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES")
_SWIFTSHADER = (
    "/usr/lib/chromium/vk_swiftshader_icd.json",
    "/usr/lib/chromium-browser/vk_swiftshader_icd.json",
    "/opt/google/chrome/vk_swiftshader_icd.json",
)


class WebGpu(Environment):
    title, driver = "the WebGPU accelerator", WEBGPU
    options = f"backend = {c.kLiteRtGpuBackendWebGpu}\n"

    def __init__(self) -> None:
        super().__init__(c.LiteRt.get())
        api, device, info = self.api, c.LiteRtAny(), c.WGPUAdapterInfo()
        options = create(api.LiteRtGetEnvironmentOptions, self.raw)
        check(api.LiteRtGetEnvironmentOptionsValue, options, c.kLiteRtEnvOptionTagWebGpuDevice, device)
        if api.wgpuDeviceGetAdapterInfo(device.value.ptr_value, info) != c.WGPUStatus_Success:
            raise DriverError("wgpuDeviceGetAdapterInfo failed")
        name, driver = (
            ctypes.string_at(text.data, text.length).decode(errors="replace") if text.data else ""
            for text in (info.device, info.description)
        )
        self.software = info.adapterType == c.WGPUAdapterType_CPU
        api.wgpuAdapterInfoFreeMembers(info)
        self.device = f"{name}, {driver}" if driver else name


@cache
def environment() -> Environment:
    """On the best Vulkan device that works, with SwiftShader last. Call it under `litert.turn`."""
    _check_release()
    chosen = [name for name in _DRIVER_VARIABLES if os.environ.get(name)]
    software = [] if chosen else [path for path in _SWIFTSHADER if os.path.exists(path)]
    if software:
        # Dawn lists the drivers once per process, drops those that it can't use, and ranks CPUs last.
        os.environ["VK_ADD_DRIVER_FILES"] = software[0]
    try:
        return WebGpu()
    except DriverError:
        if chosen:
            raise UnavailableError(f"WebGPU can't use the Vulkan driver that {chosen[0]} names") from None
        raise UnavailableError(
            "WebGPU found no Vulkan driver that it can use: install libvulkan1 and your GPU's driver, or "
            "for a software one chromium-common (Debian) or a recent mesa-vulkan-drivers"
        ) from None
    finally:
        if software:
            del os.environ["VK_ADD_DRIVER_FILES"]


def _check_release() -> None:
    try:
        version = metadata.version(c.LiteRt.distribution)
    except metadata.PackageNotFoundError:
        version = "nothing"
    if not version.startswith(c.LiteRt.release):
        raise UnavailableError(
            f"the LiteRT bindings fit {c.LiteRt.distribution} {c.LiteRt.release}x, and {version} is "
            f"installed: {c.LiteRt.cure}"
        )
