"""A LiteRT environment: one accelerator of one runtime, on one device."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from ...bindings import litert as c
from ...bindings.loader import Library
from ...bindings.runtime import Runtime
from ..errors import DriverError, UnavailableError
from ..fork import Driver, after_fork
from ..model import GraphBuilder, Model
from .plan import Delegation, PlanWatcher, delegation_of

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
        raise DriverError(f"{function.__name__} failed with {c.STATUSES.get(status, f'status {status}')}")


def create(function: Callable[..., Any], *arguments: Any) -> int:
    """Calls a function whose last parameter receives a new object."""
    result = ctypes.c_void_p()
    check(function, *arguments, ctypes.byref(result))
    return result.value or 0


def settings_of(runtime: Runtime, hardware: int) -> dict[int, int | str]:
    """An environment's options, by their tags."""
    files = {
        c.kLiteRtEnvOptionTagRuntimeLibraryDir: runtime.library,
        c.kLiteRtEnvOptionTagCompilerPluginLibraryDir: runtime.compiler,
        c.kLiteRtEnvOptionTagDispatchLibraryDir: runtime.dispatch,
    }
    return {
        c.kLiteRtEnvOptionTagMinLoggerSeverity: c.kLiteRtLogSeverityError,
        # Left to itself LiteRT adds XNNPACK, whose nodes would count as delegated.
        c.kLiteRtEnvOptionTagAutoRegisterAccelerators: hardware,
        **{tag: os.path.dirname(path) for tag, path in files.items() if path},
    }


def loaded_first(runtime: Runtime) -> list[str]:
    """LiteRT goes on without a plugin that doesn't load, so that is tried here."""
    return [*runtime.needed, *filter(None, (runtime.compiler, runtime.dispatch))]


def cannot_load(runtime: Runtime) -> str | None:
    """Why its plugins won't load, if that is known better than the linker can say."""
    return f"the plugin of {runtime.name} can't load: {runtime.cure}" if runtime.cure else None


def did_not_start(runtime: Runtime, title: str) -> str:
    return f"{runtime.name} has no {title} that loads, neither built in nor beside it"


def first_model() -> Model:
    builder = GraphBuilder()
    return builder.model(builder.op("ABS", builder.input((1, 1, 1, 4))))


class _Companion(Library):
    title = "a library of LiteRT's"


class Environment:
    """Like a loaded library, it lasts as long as the process: starting a device takes up to a second."""

    title: str
    hardware = c.kLiteRtHwAcceleratorGpu
    options_name = "gpu_options"
    options: str  # the TOML that points the accelerator at the device
    notes: tuple[str, ...] = ()
    driver: Driver
    device: str
    software: bool
    toward_zero: tuple[str, ...] = ()  # only OpenCL tells

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, api = runtime, c.LiteRt.get(runtime.library)
        try:
            for path in loaded_first(runtime):
                _Companion.get(path).exported("")
        except UnavailableError as error:
            raise UnavailableError(cannot_load(runtime) or str(error)) from None
        self.api, self.abi = api, api.abi
        self._settings = [_option(*each) for each in settings_of(runtime, self.hardware).items()]
        array = (c.LiteRtEnvOption * len(self._settings))(*self._settings)
        self.raw = create(api.LiteRtCreateEnvironment, len(array), array)
        self.reader = PlanWatcher()
        self._register_reader()

    def open_gpu(self, tag: int, kind: str) -> int:
        """The handle that the accelerator leaves under `tag`, which shows that it is of this kind."""
        api, handle = self.api, c.LiteRtAny()
        try:
            with ExitStack() as stack:  # LiteRT opens the device when it first compiles something
                self.compile(first_model(), f"{self.options}precision = {c.PRECISIONS['fp32']}\n", stack)
            if api.LiteRtGetEnvironmentOptionsValue(
                create(api.LiteRtGetEnvironmentOptions, self.raw), tag, handle
            ):
                raise UnavailableError(did_not_start(self.runtime, kind))
        except (DriverError, UnavailableError):
            api.LiteRtDestroyEnvironment(self.raw)
            raise
        return int(handle.value.ptr_value or 0)

    def prepared(self, model: Model) -> Model:
        """What LiteRT is given for `model`."""
        return model

    def delegation(self, model: Model, log: str) -> Delegation:
        """Of the model that was compiled last."""
        return delegation_of(self.reader.plans, model, self.title, log)

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Calls `function` in its turn."""
        with turn(self.driver):
            return function(*arguments)

    def before_compiling(self) -> None:
        """Lets a subclass point the accelerator at its device."""

    def compile(self, source: Model, toml: str, stack: ExitStack, buffered_log: bool = True) -> int:
        """The compiled model, which `stack` destroys. Fills `reader.plans`."""
        api = self.api
        stack.callback([source].clear)  # LiteRT doesn't copy it
        model = create(api.LiteRtCreateModelFromBuffer, self.raw, source.address, len(source.data))
        stack.callback(api.LiteRtDestroyModel, model)
        options = create(api.LiteRtCreateOptions)
        stack.callback(api.LiteRtDestroyOptions, options)
        check(api.LiteRtSetOptionsHardwareAccelerators, options, self.hardware | c.kLiteRtHwAcceleratorCpu)
        texts = {self.options_name.encode(): toml.encode(), **(_BUFFERED_LOG if buffered_log else {})}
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
        """Accelerators are applied in the order of registration, so this one sees what the other left."""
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


def _option(tag: int, value: int | str) -> c.LiteRtEnvOption:
    option = c.LiteRtEnvOption(tag)
    if isinstance(value, str):
        option.value.type, option.value.value.str_value = c.kLiteRtAnyTypeString, os.fsencode(value)
    else:
        option.value.type, option.value.value.int_value = c.kLiteRtAnyTypeInt, value
    return option
