"""The process's one LiteRT environment and WebGPU device."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from importlib import metadata
from typing import Any

from ...bindings import litert as c
from ..errors import DriverError, UnavailableError
from ..fork import WEBGPU
from ..model import GraphBuilder
from .plan import PlanWatcher

_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES")
_SWIFTSHADER = (
    "/usr/lib/chromium/vk_swiftshader_icd.json",
    "/usr/lib/chromium-browser/vk_swiftshader_icd.json",
    "/opt/google/chrome/vk_swiftshader_icd.json",
)

_lock = threading.RLock()


def turn() -> threading.RLock:
    """The lock to hold around every call: a Dawn device takes one thread at a time."""
    WEBGPU.enter()
    return _lock


def check(function: Callable[..., Any], *arguments: Any) -> None:
    if status := function(*arguments):
        code = c.LiteRt.get().LiteRtGetStatusString(status).decode()
        raise DriverError(f"{function.__name__} failed with {code}")


def create(function: Callable[..., Any], *arguments: Any) -> int:
    """Calls a function whose last parameter receives a new object."""
    result = ctypes.c_void_p()
    check(function, *arguments, ctypes.byref(result))
    return result.value or 0


class Environment:
    """Like a loaded library, it lasts as long as the process: starting a device takes up to a second."""

    def __init__(self) -> None:
        api = self.api = c.LiteRt.get()
        api.LiteRtSetMinLoggerSeverity(api.LiteRtGetDefaultLogger(), c.kLiteRtLogSeverityError)
        # Left to itself LiteRT adds XNNPACK, whose nodes would count as delegated.
        only_gpu = c.LiteRtAny(c.kLiteRtAnyTypeInt, (c.kLiteRtHwAcceleratorGpu,))
        option = c.LiteRtEnvOption(c.kLiteRtEnvOptionTagAutoRegisterAccelerators, only_gpu)
        self.raw = create(api.LiteRtCreateEnvironment, 1, option)
        self.reader = PlanWatcher()
        self._register_reader()
        try:
            # LiteRT opens the device when it first compiles something.
            builder = GraphBuilder()
            with ExitStack() as stack:
                self.compile(builder.model(builder.op("ABS", builder.input((1, 1, 1, 4)))).data, False, stack)
            self.device = self._device_name()
        except DriverError:
            api.LiteRtDestroyEnvironment(self.raw)
            raise

    def compile(
        self, data: bytes, fp16: bool, stack: ExitStack, buffered_log: bool = True
    ) -> tuple[int, int]:
        """The LiteRtModel and the compiled model, which `stack` destroys. Fills `reader.plans`."""
        api = self.api
        stack.callback([data].clear)  # LiteRT doesn't copy it
        model = create(api.LiteRtCreateModelFromBuffer, self.raw, data, len(data))
        stack.callback(api.LiteRtDestroyModel, model)
        options = create(api.LiteRtCreateOptions)
        stack.callback(api.LiteRtDestroyOptions, options)
        hardware = c.kLiteRtHwAcceleratorGpu | c.kLiteRtHwAcceleratorCpu
        check(api.LiteRtSetOptionsHardwareAccelerators, options, hardware)

        gpu = create(api.LrtCreateGpuOptions)
        stack.callback(api.LrtDestroyGpuOptions, gpu)
        precision = c.kLiteRtDelegatePrecisionFp16 if fp16 else c.kLiteRtDelegatePrecisionFp32
        check(api.LrtSetGpuAcceleratorCompilationOptionsPrecision, gpu, precision)
        check(api.LrtSetGpuOptionsGpuBackend, gpu, c.kLiteRtGpuBackendWebGpu)
        self._attach(options, api.LrtGetOpaqueGpuOptionsData, gpu)
        if buffered_log:
            runtime = create(api.LrtCreateRuntimeOptions)
            stack.callback(api.LrtDestroyRuntimeOptions, runtime)
            check(api.LrtSetRuntimeOptionsErrorReporterMode, runtime, c.kLiteRtErrorReporterModeBuffer)
            self._attach(options, api.LrtGetOpaqueRuntimeOptionsData, runtime)

        self.reader.forget()
        compiled = create(api.LiteRtCreateCompiledModel, self.raw, model, options)
        stack.callback(api.LiteRtDestroyCompiledModel, compiled)
        return model, compiled

    def _attach(self, options: int, serialize: Callable[..., Any], source: int) -> None:
        identifier, payload, deleter = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
        check(serialize, source, identifier, payload, deleter)
        opaque = create(self.api.LiteRtCreateOpaqueOptions, identifier, payload, deleter)
        check(self.api.LiteRtAddOpaqueOptions, options, opaque)

    def _register_reader(self) -> None:
        """Accelerators are applied in the order of registration, so this one sees what the GPU left."""
        api, address = self.api, self.reader.address

        def answer(value: object) -> Callable[[int, Any], int]:
            def callback(accelerator: int, result: Any) -> int:
                result[0] = value
                return 0

            return callback

        keep = c.Deleter(lambda delegate: None)
        self._callbacks = (
            c.GetName(answer(b"plan reader")),
            c.GetVersion(answer(c.LiteRtApiVersion(1, 0, 0))),
            c.GetHardwareSupport(answer(c.kLiteRtHwAcceleratorCpu)),
            c.CreateDelegate(lambda *arguments: api.LiteRtWrapDelegate(address, keep, arguments[-1])),
        )
        setters = (
            api.LiteRtSetAcceleratorGetName,
            api.LiteRtSetAcceleratorGetVersion,
            api.LiteRtSetAcceleratorGetHardwareSupport,
            api.LiteRtSetDelegateFunction,
        )
        accelerator = create(api.LiteRtCreateAccelerator)
        for setter, callback in zip(setters, self._callbacks, strict=True):
            check(setter, accelerator, callback)
        check(api.LiteRtRegisterAccelerator, self.raw, accelerator, None, None)

    def _device_name(self) -> str:
        api, device, info = self.api, c.LiteRtAny(), c.WGPUAdapterInfo()
        options = create(api.LiteRtGetEnvironmentOptions, self.raw)
        check(api.LiteRtGetEnvironmentOptionsValue, options, c.kLiteRtEnvOptionTagWebGpuDevice, device)
        if api.wgpuDeviceGetAdapterInfo(device.value.ptr_value, info) != c.WGPUStatus_Success:
            raise DriverError("wgpuDeviceGetAdapterInfo failed")
        name, driver = (
            ctypes.string_at(text.data, text.length).decode(errors="replace") if text.data else ""
            for text in (info.device, info.description)
        )
        api.wgpuAdapterInfoFreeMembers(info)
        return f"{name}, {driver}" if driver else name


@cache
def environment() -> Environment:
    """On the best Vulkan device that works: SwiftShader only if no other does. Call it under `turn()`."""
    _check_release()
    chosen = [name for name in _DRIVER_VARIABLES if os.environ.get(name)]
    software = [] if chosen else [path for path in _SWIFTSHADER if os.path.exists(path)]
    if software:
        # Dawn lists the drivers once per process, drops those that it can't use, and ranks CPUs last.
        os.environ["VK_ADD_DRIVER_FILES"] = software[0]
    try:
        return Environment()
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
