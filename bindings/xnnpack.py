"""The XNNPACK delegate: tflite/delegates/xnnpack/xnnpack_delegate.h."""

from __future__ import annotations

import re
from ctypes import POINTER, Structure, c_int32, c_uint32, c_void_p

from .loader import Function
from .tflite import TfLiteLibrary

TFLITE_XNNPACK_DELEGATE_FLAG_QS8 = 0x1
TFLITE_XNNPACK_DELEGATE_FLAG_QU8 = 0x2
TFLITE_XNNPACK_DELEGATE_FLAG_FORCE_FP16 = 0x4
OLD_DEFAULT_FLAGS = TFLITE_XNNPACK_DELEGATE_FLAG_QS8 | TFLITE_XNNPACK_DELEGATE_FLAG_QU8


class TfLiteXNNPackDelegateOptions(Structure):
    """Only `num_threads` has kept its place in every release."""

    _fields_ = (
        ("num_threads", c_int32),
        ("runtime_flags", c_uint32),
        ("flags", c_uint32),
        ("reserved", c_void_p * 32),  # the defaults come back by value, and the struct keeps growing
    )


class Xnnpack(TfLiteLibrary):
    TfLiteXNNPackDelegateOptionsDefault = Function(TfLiteXNNPackDelegateOptions)
    TfLiteXNNPackDelegateCreate = Function(c_void_p, POINTER(TfLiteXNNPackDelegateOptions))
    TfLiteXNNPackDelegateDelete = Function(None, c_void_p)


def has_old_options(version: str) -> bool:
    """Up to TFLite 2.12 the flags are the second field, and the defaults may come back in registers."""
    found = re.match(r"2\.(\d+)", version)
    return found is not None and int(found[1]) <= 12
