"""A LiteRT environment: one GPU accelerator on one device."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from ...bindings import litert as c
from ..errors import DriverError
from ..fork import Driver, after_fork
from ..model import GraphBuilder, Model
from .plan import PlanWatcher

_T = TypeVar("_T")
_lock = threading.RLock()
_KEEP = c.Deleter(lambda pointer: None)
_BUFFERED_LOG = {b"runtime_options_string": b"error_reporter_mode = %d\n" % c.kLiteRtErrorReporterModeBuffer}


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


class Environment:
    """Like a loaded library, it lasts as long as the process: starting a device takes up to a second."""

    title: str
    options: str  # the TOML that points the accelerator at the device
    notes: tuple[str, ...] = ()
    driver: Driver
    device: str
    software: bool
    toward_zero: tuple[str, ...] = ()  # only OpenCL tells

    def __init__(self, api: c.LiteRt) -> None:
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
            builder, options = GraphBuilder(), f"{self.options}precision = {c.PRECISIONS['fp32']}\n"
            with ExitStack() as stack:
                self.compile(builder.model(builder.op("ABS", builder.input((1, 1, 1, 4)))), options, stack)
        except DriverError:
            api.LiteRtDestroyEnvironment(self.raw)
            raise

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Calls `function` in its turn."""
        with turn(self.driver):
            return function(*arguments)

    def before_compiling(self) -> None:
        """Lets a subclass point the accelerator at its device."""

    def compile(self, source: Model, gpu_options: str, stack: ExitStack, buffered_log: bool = True) -> int:
        """The compiled model, which `stack` destroys. Fills `reader.plans`."""
        api = self.api
        stack.callback([source].clear)  # LiteRT doesn't copy it
        model = create(api.LiteRtCreateModelFromBuffer, self.raw, source.address, len(source.data))
        stack.callback(api.LiteRtDestroyModel, model)
        options = create(api.LiteRtCreateOptions)
        stack.callback(api.LiteRtDestroyOptions, options)
        hardware = c.kLiteRtHwAcceleratorGpu | c.kLiteRtHwAcceleratorCpu
        check(api.LiteRtSetOptionsHardwareAccelerators, options, hardware)
        texts = {b"gpu_options": gpu_options.encode(), **(_BUFFERED_LOG if buffered_log else {})}
        stack.callback(texts.clear)
        for identifier, text in texts.items():
            opaque = create(api.LiteRtCreateOpaqueOptions, identifier, text, _KEEP)
            check(api.LiteRtAddOpaqueOptions, options, opaque)
        self.reader.forget()
        self.before_compiling()
        compiled = create(api.LiteRtCreateCompiledModel, self.raw, model, options)
        stack.callback(api.LiteRtDestroyCompiledModel, compiled)
        return compiled

    def _register_reader(self) -> None:
        """Accelerators are applied in the order of registration, so this one sees what the GPU left."""
        api, address = self.api, self.reader.address

        def answer(value: object) -> Callable[[int, Any], int]:
            def callback(accelerator: int, result: Any) -> int:
                result[0] = value
                return 0

            return callback

        self._callbacks = (
            c.GetName(answer(b"plan reader")),
            c.GetVersion(answer(c.LiteRtApiVersion(1, 0, 0))),
            c.GetHardwareSupport(answer(c.kLiteRtHwAcceleratorCpu)),
            c.CreateDelegate(lambda *arguments: api.LiteRtWrapDelegate(address, _KEEP, arguments[-1])),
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
