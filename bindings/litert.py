"""LiteRT's compiled-model API (litert/c/), and the WebGPU calls that name its device."""

from __future__ import annotations

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    Union,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int8,
    c_int32,
    c_int64,
    c_size_t,
    c_uint,
    c_uint32,
    c_void_p,
)

from .loader import Function
from .tflite import TfLiteLibrary

LiteRtStatus = c_int
Out = POINTER(c_void_p)

kLiteRtHwAcceleratorCpu = 1
kLiteRtHwAcceleratorGpu = 2
PRECISIONS = {"fp16": 1, "fp32": 2, "mixed": 3}  # LiteRtDelegatePrecision; the last is Fp16WithFp32Accum
kLiteRtGpuBackendOpenCl = 1
kLiteRtGpuBackendWebGpu = 2
kLiteRtDelegateBufferStorageTypeDefault = 0
kLiteRtDelegateBufferStorageTypeBuffer = 1
kLiteRtDelegateBufferStorageTypeTexture2D = 2
kLiteRtTensorBufferLockModeRead = 0
kLiteRtTensorBufferLockModeWrite = 1
kLiteRtAnyTypeInt = 2
kLiteRtEnvOptionTagWebGpuDevice = 8
kLiteRtEnvOptionTagAutoRegisterAccelerators = 24
kLiteRtErrorReporterModeBuffer = 2
kLiteRtLogSeverityError = 3
LITERT_TENSOR_MAX_RANK = 8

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
    _fields_ = (("int_value", c_int64), ("real_value", c_double), ("ptr_value", c_void_p))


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


class LiteRt(TfLiteLibrary):
    """Always the pinned wheel's library: this ABI still changes, and offers no version to check."""

    title = "LiteRT"
    cure = "pip install litert-lm-api==0.18.1"
    variable = ""
    sonames = ()
    distribution, release = "litert-lm-api", "0.18."

    LiteRtGetStatusString = Function(c_char_p, LiteRtStatus)
    LiteRtGetDefaultLogger = Function(c_void_p)
    LiteRtSetMinLoggerSeverity = Function(LiteRtStatus, c_void_p, c_int8)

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

    # webgpu.h
    wgpuDeviceGetAdapterInfo = Function(c_uint32, c_void_p, POINTER(WGPUAdapterInfo))
    wgpuAdapterInfoFreeMembers = Function(None, WGPUAdapterInfo)
