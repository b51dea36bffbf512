"""LiteRT's compiled-model API (litert/c/), as far as every stock libLiteRt from 2.1.5 on exports it."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    Union,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint,
    c_uint32,
    c_void_p,
)
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from . import system
from .errors import UnavailableError
from .loader import Function
from .tflite import TfLiteLibrary

LiteRtStatus = c_int
Out = POINTER(c_void_p)

kLiteRtHwAcceleratorCpu = 1
kLiteRtHwAcceleratorGpu = 2
kLiteRtHwAcceleratorNpu = 4
PRECISIONS = {"fp16": 1, "fp32": 2, "mixed": 3}  # LiteRtDelegatePrecision; the last is Fp16WithFp32Accum
kLiteRtGpuBackendOpenCl = 1
kLiteRtGpuBackendWebGpu = 2
kLiteRtDelegateBufferStorageTypeDefault = 0
kLiteRtDelegateBufferStorageTypeBuffer = 1
kLiteRtDelegateBufferStorageTypeTexture2D = 2
kLiteRtTensorBufferLockModeRead = 0
kLiteRtTensorBufferLockModeWrite = 1
kLiteRtAnyTypeInt = 2
kLiteRtAnyTypeString = 8
kLiteRtEnvOptionTagCompilerPluginLibraryDir = 0
kLiteRtEnvOptionTagDispatchLibraryDir = 1
kLiteRtEnvOptionTagOpenClContext = 4
kLiteRtEnvOptionTagWebGpuDevice = 8
kLiteRtEnvOptionTagMetalDevice = 10
kLiteRtEnvOptionTagRuntimeLibraryDir = 22
kLiteRtEnvOptionTagAutoRegisterAccelerators = 24
kLiteRtEnvOptionTagMinLoggerSeverity = 25
kLiteRtErrorReporterModeBuffer = 2
kLiteRtLogSeverityError = 3
LITERT_TENSOR_MAX_RANK = 8

# The commoner values of LiteRtStatus.
STATUSES = {
    1: "kLiteRtStatusErrorInvalidArgument",
    2: "kLiteRtStatusErrorMemoryAllocationFailure",
    3: "kLiteRtStatusErrorRuntimeFailure",
    5: "kLiteRtStatusErrorUnsupported",
    6: "kLiteRtStatusErrorNotFound",
    7: "kLiteRtStatusErrorTimeoutExpired",
    8: "kLiteRtStatusErrorWrongVersion",
    500: "kLiteRtStatusErrorFileIO",
    501: "kLiteRtStatusErrorInvalidFlatbuffer",
    502: "kLiteRtStatusErrorDynamicLoading",
    504: "kLiteRtStatusErrorCompilation",
}

WGPUStatus_Success = 1
WGPUAdapterType_CPU = 3


class LiteRtApiVersion(Structure):
    _fields_ = (("major", c_int), ("minor", c_int), ("patch", c_int))


class LiteRtLayout(Structure):
    _fields_ = (
        ("rank", c_uint, 7),
        ("has_strides", c_uint, 1),
        ("dimensions", c_int32 * LITERT_TENSOR_MAX_RANK),
        ("strides", c_uint32 * LITERT_TENSOR_MAX_RANK),
    )


class LiteRtRankedTensorType(Structure):
    _fields_ = (("element_type", c_int), ("layout", LiteRtLayout))  # element types are TfLiteType's


class _AnyValue(Union):
    _fields_ = (
        ("int_value", c_int64),
        ("real_value", c_double),
        ("str_value", c_char_p),
        ("ptr_value", c_void_p),
    )


class LiteRtAny(Structure):
    _fields_ = (("type", c_int), ("value", _AnyValue))


class LiteRtEnvOption(Structure):
    _fields_ = (("tag", c_int), ("value", LiteRtAny))


class WGPUStringView(Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t))


class WGPUAdapterInfo(Structure):
    _fields_ = (
        ("nextInChain", c_void_p),
        ("vendor", WGPUStringView),
        ("architecture", WGPUStringView),
        ("device", WGPUStringView),
        ("description", WGPUStringView),
        ("backendType", c_uint32),
        ("adapterType", c_uint32),
        ("vendorID", c_uint32),
        ("deviceID", c_uint32),
        ("subgroupMinSize", c_uint32),
        ("subgroupMaxSize", c_uint32),
    )


GetName = CFUNCTYPE(LiteRtStatus, c_void_p, POINTER(c_char_p))
GetVersion = CFUNCTYPE(LiteRtStatus, c_void_p, POINTER(LiteRtApiVersion))
GetHardwareSupport = CFUNCTYPE(LiteRtStatus, c_void_p, POINTER(c_int))
CreateDelegate = CFUNCTYPE(LiteRtStatus, c_void_p, c_void_p, c_void_p, c_void_p, Out)
Deleter = CFUNCTYPE(None, c_void_p)


DestroyDelegate = CFUNCTYPE(None, c_void_p, c_void_p)


@dataclass(frozen=True)
class Abi:
    """Three signatures changed between 2.1.5 and 2.1.6, and no library of that time tells its version.

    So it is known by functions that came or went before and after those commits. A build from between
    them, or an older one, fits neither.
    """

    is_first: bool
    has: tuple[str, ...]
    lacks: tuple[str, ...]


ABIS = (
    Abi(
        False,
        ("LiteRtDestroyDelegateWrapper", "LiteRtGetBlockWiseQuantization"),
        ("LiteRtSetEnvironmentOptionsValue",),
    ),
    Abi(
        True,
        ("LiteRtEnvironmentSupportsFP16", "LiteRtGetSubgraphName", "LiteRtSetEnvironmentOptionsValue"),
        ("LiteRtCreateModelFromFd", "LiteRtDestroyDelegateWrapper"),
    ),
)
ABI_MAJOR = "1."  # how LiteRtGetRuntimeAbiVersion's answer starts, from 2.4 on
UNKNOWN_ABI = "is no LiteRT with the ABI of a release from 2.1.5 to 2.4, so it is not called"


class LiteRt(TfLiteLibrary):
    """By default the pinned wheel's library. Ask for `abi` before any call."""

    title = "LiteRT"
    cure = "pip install litert-lm-api==0.18.1, or name another LiteRT with release= or lib="
    needs = system.by_system(linux="", macos="", windows=", such as Microsoft's Visual C++ Redistributable")
    variable = ""
    sonames = ()
    contested = "LiteRtCreateCompiledModel"  # importing ai_edge_litert does that

    @cached_property
    def abi(self) -> Abi:
        fitting = (a for a in ABIS if all(map(self.exported, a.has)) and not any(map(self.exported, a.lacks)))
        abi, version = next(fitting, None), c_char_p(ABI_MAJOR.encode())
        if abi and self.exported("LiteRtGetRuntimeAbiVersion"):
            self.LiteRtGetRuntimeAbiVersion(version)
        if abi is None or not (version.value or b"").startswith(ABI_MAJOR.encode()):
            raise UnavailableError(f"{self.path} {UNKNOWN_ABI}")
        return abi

    def wrap(self, name: str, function: Any) -> Any:
        """Each function is called as in the later ABI."""
        if name not in _FROM_FIRST_ABI or not self.abi.is_first:
            return function
        first = getattr(self, f"first_{name}")

        def adapted(*arguments: Any) -> Any:
            return first(*_FROM_FIRST_ABI[name](*arguments))

        adapted.__name__ = name
        return adapted

    LiteRtGetRuntimeAbiVersion = Function(LiteRtStatus, POINTER(c_char_p))

    LiteRtCreateEnvironment = Function(LiteRtStatus, c_int, POINTER(LiteRtEnvOption), Out)
    LiteRtDestroyEnvironment = Function(None, c_void_p)
    LiteRtGetEnvironmentOptions = Function(LiteRtStatus, c_void_p, Out)
    LiteRtGetEnvironmentOptionsValue = Function(LiteRtStatus, c_void_p, c_int, POINTER(LiteRtAny))

    LiteRtCreateModelFromBuffer = Function(LiteRtStatus, c_void_p, c_void_p, c_size_t, Out)
    LiteRtDestroyModel = Function(None, c_void_p)

    LiteRtCreateOptions = Function(LiteRtStatus, Out)
    LiteRtDestroyOptions = Function(None, c_void_p)
    LiteRtSetOptionsHardwareAccelerators = Function(LiteRtStatus, c_void_p, c_int)
    LiteRtCreateOpaqueOptions = Function(LiteRtStatus, c_char_p, c_char_p, Deleter, Out)
    LiteRtAddOpaqueOptions = Function(LiteRtStatus, c_void_p, c_void_p)

    LiteRtCreateCompiledModel = Function(LiteRtStatus, c_void_p, c_void_p, c_void_p, Out)
    LiteRtDestroyCompiledModel = Function(None, c_void_p)
    LiteRtGetCompiledModelInputBufferRequirements = Function(LiteRtStatus, c_void_p, c_size_t, c_size_t, Out)
    LiteRtGetCompiledModelOutputBufferRequirements = Function(LiteRtStatus, c_void_p, c_size_t, c_size_t, Out)
    LiteRtGetCompiledModelOutputTensorLayouts = Function(
        LiteRtStatus, c_void_p, c_size_t, c_size_t, POINTER(LiteRtLayout), c_bool
    )
    LiteRtCompiledModelGetErrorMessages = Function(LiteRtStatus, c_void_p, Out)  # the caller frees them
    LiteRtRunCompiledModel = Function(LiteRtStatus, c_void_p, c_size_t, c_size_t, Out, c_size_t, Out)

    LiteRtCreateManagedTensorBufferFromRequirements = Function(
        LiteRtStatus, c_void_p, POINTER(LiteRtRankedTensorType), c_void_p, Out
    )
    LiteRtGetTensorBufferPackedSize = Function(LiteRtStatus, c_void_p, POINTER(c_size_t))
    LiteRtLockTensorBuffer = Function(LiteRtStatus, c_void_p, Out, c_int)
    LiteRtUnlockTensorBuffer = Function(LiteRtStatus, c_void_p)
    LiteRtDestroyTensorBuffer = Function(None, c_void_p)

    # internal/litert_accelerator_registration.h and litert_delegate_wrapper.h
    LiteRtCreateAccelerator = Function(LiteRtStatus, Out)
    LiteRtRegisterAccelerator = Function(LiteRtStatus, c_void_p, c_void_p, c_void_p, c_void_p)
    LiteRtSetAcceleratorGetName = Function(LiteRtStatus, c_void_p, GetName)
    LiteRtSetAcceleratorGetVersion = Function(LiteRtStatus, c_void_p, GetVersion)
    LiteRtSetAcceleratorGetHardwareSupport = Function(LiteRtStatus, c_void_p, GetHardwareSupport)
    LiteRtSetDelegateFunction = Function(LiteRtStatus, c_void_p, CreateDelegate)
    LiteRtWrapDelegate = Function(LiteRtStatus, c_void_p, Deleter, Out)

    first_LiteRtCreateModelFromBuffer = Function(
        LiteRtStatus, c_void_p, c_size_t, Out, symbol="LiteRtCreateModelFromBuffer"
    )
    first_LiteRtSetDelegateFunction = Function(
        LiteRtStatus, c_void_p, CreateDelegate, DestroyDelegate, symbol="LiteRtSetDelegateFunction"
    )
    first_LiteRtWrapDelegate = Function(LiteRtStatus, c_void_p, Out, symbol="LiteRtWrapDelegate")

    # webgpu.h, which only a library with the accelerator built in has
    wgpuDeviceGetAdapterInfo = Function(c_uint32, c_void_p, POINTER(WGPUAdapterInfo))
    wgpuAdapterInfoFreeMembers = Function(None, WGPUAdapterInfo)


_KEEP_DELEGATE = DestroyDelegate(lambda context, wrapper: None)
_FROM_FIRST_ABI: dict[str, Callable[..., tuple[Any, ...]]] = {
    "LiteRtCreateModelFromBuffer": lambda environment, *rest: rest,
    "LiteRtSetDelegateFunction": lambda accelerator, create: (accelerator, create, _KEEP_DELEGATE),
    "LiteRtWrapDelegate": lambda delegate, deleter, wrapper: (delegate, wrapper),
}
