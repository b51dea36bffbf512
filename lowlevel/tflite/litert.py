"""A LiteRT environment: one GPU accelerator on one device."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeVar

from ...bindings import litert as c
from ..errors import DriverError
from ..fork import Driver, after_fork
from ..model import GraphBuilder, Model
from .plan import PlanWatcher

_T = TypeVar("_T")
_lock = threading.RLock()


def turn(driver: Driver) -> threading.RLock:
    """The lock to hold around every call: an accelerator's device takes one thread at a time."""
    driver.enter()
    return _lock


@after_fork
def _free_turn() -> None:
    global _lock
    _lock = threading.RLock()


def check(function: Callable[..., Any], *arguments: Any) -> None:
    if status := function(*arguments):
        code = c.LiteRt.get().LiteRtGetStatusString(status).decode()
        raise DriverError(f"{function.__name__} failed with {code}")


def create(function: Callable[..., Any], *arguments: Any) -> int:
    """Calls a function whose last parameter receives a new object."""
    result = ctypes.c_void_p()
    check(function, *arguments, ctypes.byref(result))
    return result.value or 0


@dataclass(frozen=True)
class GpuSettings:
    fp16: bool = False
    storage: int = c.kLiteRtDelegateBufferStorageTypeDefault


class Environment:
    """Like a loaded library, it lasts as long as the process: starting a device takes up to a second."""

    title: str
    backend: int  # a LiteRtGpuBackend
    driver: Driver
    device: str
    software: bool

    def __init__(self, api: c.LiteRt, settings: GpuSettings) -> None:
        """`settings` are any that the device can take."""
        self.api = api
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
                self.compile(builder.model(builder.op("ABS", builder.input((1, 1, 1, 4)))), settings, stack)
        except DriverError:
            api.LiteRtDestroyEnvironment(self.raw)
            raise

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Calls `function` in its turn."""
        with turn(self.driver):
            return function(*arguments)

    def before_compiling(self) -> None:
        """Lets a subclass point the accelerator at its device."""

    def compile(
        self, source: Model, settings: GpuSettings, stack: ExitStack, buffered_log: bool = True
    ) -> tuple[int, int]:
        """The LiteRtModel and the compiled model, which `stack` destroys. Fills `reader.plans`."""
        api = self.api
        stack.callback([source].clear)  # LiteRT doesn't copy it
        model = create(api.LiteRtCreateModelFromBuffer, self.raw, source.address, len(source.data))
        stack.callback(api.LiteRtDestroyModel, model)
        options = create(api.LiteRtCreateOptions)
        stack.callback(api.LiteRtDestroyOptions, options)
        hardware = c.kLiteRtHwAcceleratorGpu | c.kLiteRtHwAcceleratorCpu
        check(api.LiteRtSetOptionsHardwareAccelerators, options, hardware)

        gpu = create(api.LrtCreateGpuOptions)
        stack.callback(api.LrtDestroyGpuOptions, gpu)
        precision = c.kLiteRtDelegatePrecisionFp16 if settings.fp16 else c.kLiteRtDelegatePrecisionFp32
        check(api.LrtSetGpuAcceleratorCompilationOptionsPrecision, gpu, precision)
        check(api.LrtSetGpuOptionsGpuBackend, gpu, self.backend)
        check(api.LrtSetGpuAcceleratorCompilationOptionsUseBufferStorageType, gpu, settings.storage)
        self._attach(options, api.LrtGetOpaqueGpuOptionsData, gpu)
        if buffered_log:
            runtime = create(api.LrtCreateRuntimeOptions)
            stack.callback(api.LrtDestroyRuntimeOptions, runtime)
            check(api.LrtSetRuntimeOptionsErrorReporterMode, runtime, c.kLiteRtErrorReporterModeBuffer)
            self._attach(options, api.LrtGetOpaqueRuntimeOptionsData, runtime)

        self.reader.forget()
        self.before_compiling()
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
