"""The V2 GPU delegate: tflite/delegates/gpu/{delegate,delegate_options}.h."""

from __future__ import annotations

from ctypes import POINTER, Structure, c_byte, c_char_p, c_int32, c_int64, c_void_p

from . import system
from .loader import Function, Library

TFLITE_GPU_INFERENCE_PREFERENCE_FAST_SINGLE_ANSWER = 0
TFLITE_GPU_INFERENCE_PREFERENCE_SUSTAINED_SPEED = 1
TFLITE_GPU_INFERENCE_PREFERENCE_BALANCED = 2

TFLITE_GPU_INFERENCE_PRIORITY_MAX_PRECISION = 1
TFLITE_GPU_INFERENCE_PRIORITY_MIN_LATENCY = 2
TFLITE_GPU_INFERENCE_PRIORITY_MIN_MEMORY_USAGE = 3

TFLITE_GPU_EXPERIMENTAL_FLAGS_ENABLE_QUANT = 1
TFLITE_GPU_EXPERIMENTAL_FLAGS_CL_ONLY = 2
TFLITE_GPU_EXPERIMENTAL_FLAGS_GL_ONLY = 4
TFLITE_GPU_EXPERIMENTAL_FLAGS_ENABLE_SERIALIZATION = 8


class TfLiteGpuDelegateOptionsV2(Structure):
    _fields_ = (
        ("is_precision_loss_allowed", c_int32),  # the priorities count only while this is −1
        ("inference_preference", c_int32),
        ("inference_priority1", c_int32),
        ("inference_priority2", c_int32),
        ("inference_priority3", c_int32),
        ("experimental_flags", c_int64),
        ("max_delegated_partitions", c_int32),
        ("serialization_dir", c_char_p),
        ("model_token", c_char_p),
        ("reserved", c_byte * 64),  # debug builds append fields, and the defaults come back by value
    )


class GpuDelegateLibrary(Library):
    title = "the V2 GPU delegate"
    cure = "build LiteRT's tflite/delegates/gpu and name the library with gpu:lib=PATH"
    sonames = (system.library_name("tensorflowlite_gpu_delegate"),)

    TfLiteGpuDelegateOptionsV2Default = Function(TfLiteGpuDelegateOptionsV2)
    TfLiteGpuDelegateV2Create = Function(c_void_p, POINTER(TfLiteGpuDelegateOptionsV2))
    TfLiteGpuDelegateV2Delete = Function(None, c_void_p)
