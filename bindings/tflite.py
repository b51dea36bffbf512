"""The TFLite C API: tflite/core/c/{c_api,c_api_experimental,common}.h."""

from __future__ import annotations

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_void_p,
)
from typing import ClassVar

from . import system
from .loader import Function, Library

TfLiteStatus = c_int
kTfLiteOk = 0
kTfLiteError = 1
kTfLiteDynamic = 4  # a TfLiteAllocationType
kTfLiteBuiltinDelegate = 51
kTfLiteDelegateFlagsAllowDynamicTensors = 1

# TfLiteType, for the types that NumPy has.
TYPE_NAMES = {
    1: "float32",
    2: "int32",
    3: "uint8",
    4: "int64",
    6: "bool",
    7: "int16",
    8: "complex64",
    9: "int8",
    10: "float16",
    11: "float64",
    12: "complex128",
    13: "uint64",
    16: "uint32",
    17: "uint16",
}
TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}

# A va_list parameter arrives as a pointer on x86-64 and on AArch64.
ErrorReporter = CFUNCTYPE(None, c_void_p, c_char_p, c_void_p)


class TfLiteQuantizationParams(Structure):
    _fields_ = (("scale", c_float), ("zero_point", c_int32))


# TfLiteIntArray is a count followed by that many ints, so it is declared as int*.
TfLiteIntArrayPointer = POINTER(c_int)


class TfLiteTensor(Structure):
    """The fields after `name` are as in LiteRT 2, and only give an array's element its size."""

    _fields_ = (
        ("type", c_int),
        ("data", c_void_p),
        ("dims", TfLiteIntArrayPointer),
        ("params", TfLiteQuantizationParams),
        ("allocation_type", c_int),
        ("bytes", c_size_t),
        ("allocation", c_void_p),
        ("name", c_char_p),
        ("delegate", c_void_p),
        ("buffer_handle", c_int),
        ("flags", c_bool * 2),
        ("quantization_type", c_int),
        ("others", c_void_p * 3),
    )


class TfLiteNode(Structure):
    """Its leading fields; only ever read through a pointer."""

    _fields_ = (
        ("inputs", TfLiteIntArrayPointer),
        ("outputs", TfLiteIntArrayPointer),
        ("others", c_void_p * 3),
        ("builtin_data", POINTER(TfLiteIntArrayPointer)),  # as a delegate's kernel has it
    )


class TfLiteRegistration(Structure):
    """Its leading fields; only ever read through a pointer."""

    _fields_ = (("functions", c_void_p * 5), ("builtin_code", c_int32))


GetExecutionPlan = CFUNCTYPE(TfLiteStatus, c_void_p, POINTER(TfLiteIntArrayPointer))
GetNodeAndRegistration = CFUNCTYPE(
    TfLiteStatus, c_void_p, c_int, POINTER(POINTER(TfLiteNode)), POINTER(POINTER(TfLiteRegistration))
)


class TfLiteContext(Structure):
    """Its leading fields; only ever read through a pointer."""

    _fields_ = (
        ("tensors_size", c_size_t),
        ("GetExecutionPlan", c_void_p),
        ("tensors", POINTER(TfLiteTensor)),
        ("others", c_void_p * 4),
        ("GetNodeAndRegistration", c_void_p),
    )


DelegatePrepare = CFUNCTYPE(TfLiteStatus, c_void_p, c_void_p)


class TfLiteOpaqueDelegateBuilder(Structure):
    """What stands in for the fields of a TfLiteDelegate that has no Prepare of its own."""

    _fields_ = (
        ("data", c_void_p),
        ("Prepare", CFUNCTYPE(TfLiteStatus, c_void_p, c_void_p, c_void_p)),
        ("buffer_callbacks", c_void_p * 3),
        ("flags", c_int64),
    )


class TfLiteDelegate(Structure):
    _fields_ = (
        ("data_", c_void_p),
        ("Prepare", DelegatePrepare),
        ("buffer_callbacks", c_void_p * 3),
        ("flags", c_int64),
        ("opaque_delegate_builder", c_void_p),
    )


class TfLiteLibrary(Library):
    """The library that holds the C API, and the delegates that are built into it."""

    title = "the TFLite C library"
    cure = (
        "pip install litert-lm-api==0.18.1 (Google has none for Intel Macs or Windows on Arm), "
        "or name your own build with --tflite-lib"
    )
    variable = "LITEPROBE_TFLITE_LIB"
    packaged = f"litert_lm/{system.library_name('litert-lm')}"
    sonames: ClassVar[tuple[str, ...]] = (system.library_name("tensorflowlite_c"),)


class TfLite(TfLiteLibrary):
    TfLiteVersion = Function(c_char_p)

    TfLiteModelCreate = Function(c_void_p, c_void_p, c_size_t)
    TfLiteModelCreateWithErrorReporter = Function(c_void_p, c_void_p, c_size_t, ErrorReporter, c_void_p)
    TfLiteModelDelete = Function(None, c_void_p)

    TfLiteInterpreterOptionsCreate = Function(c_void_p)
    TfLiteInterpreterOptionsDelete = Function(None, c_void_p)
    TfLiteInterpreterOptionsSetNumThreads = Function(None, c_void_p, c_int32)
    TfLiteInterpreterOptionsSetErrorReporter = Function(None, c_void_p, ErrorReporter, c_void_p)

    TfLiteInterpreterCreate = Function(c_void_p, c_void_p, c_void_p)
    TfLiteInterpreterDelete = Function(None, c_void_p)
    TfLiteInterpreterGetInputTensor = Function(c_void_p, c_void_p, c_int32)
    TfLiteInterpreterResizeInputTensor = Function(TfLiteStatus, c_void_p, c_int32, POINTER(c_int), c_int32)
    TfLiteInterpreterAllocateTensors = Function(TfLiteStatus, c_void_p)
    TfLiteInterpreterInvoke = Function(TfLiteStatus, c_void_p)
    TfLiteInterpreterGetOutputTensor = Function(c_void_p, c_void_p, c_int32)

    # c_api_experimental.h
    TfLiteInterpreterOptionsAddCustomOp = Function(None, c_void_p, c_char_p, c_void_p, c_int32, c_int32)
    TfLiteInterpreterModifyGraphWithDelegate = Function(TfLiteStatus, c_void_p, c_void_p)
    TfLiteSetAllowBufferHandleOutput = Function(None, c_void_p, c_bool)
