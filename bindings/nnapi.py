"""The NNAPI delegate: tflite/delegates/nnapi/nnapi_delegate_c_api.h."""

from __future__ import annotations

from ctypes import POINTER, Structure, c_char_p, c_int, c_void_p

from .loader import Function
from .tflite import TfLiteLibrary


class TfLiteNnapiDelegateOptions(Structure):
    _fields_ = (
        ("execution_preference", c_int),
        ("accelerator_name", c_char_p),
        ("cache_dir", c_char_p),
        ("model_token", c_char_p),
        ("disallow_nnapi_cpu", c_int),
        ("allow_fp16", c_int),
        ("max_number_delegated_partitions", c_int),
        ("nnapi_support_library_handle", c_void_p),
    )


class Nnapi(TfLiteLibrary):
    cure = "NNAPI needs Android and an Android build of the TFLite C library, named with --tflite-lib"

    TfLiteNnapiDelegateOptionsDefault = Function(TfLiteNnapiDelegateOptions)
    TfLiteNnapiDelegateCreate = Function(c_void_p, POINTER(TfLiteNnapiDelegateOptions))
    TfLiteNnapiDelegateDelete = Function(None, c_void_p)
