"""The XNNPACK delegate: tflite/delegates/xnnpack/xnnpack_delegate.h."""

from __future__ import annotations

import re
from ctypes import POINTER, Structure, c_bool, c_byte, c_char_p, c_int, c_int32, c_uint32, c_void_p

from .loader import Function
from .tflite import TfLiteLibrary

__all__ = ["TfLiteXNNPackDelegateOptions", "Xnnpack"]

TFLITE_XNNPACK_DELEGATE_FLAG_QS8 = 0x1
TFLITE_XNNPACK_DELEGATE_FLAG_QU8 = 0x2
TFLITE_XNNPACK_DELEGATE_FLAG_FORCE_FP16 = 0x4
OLD_DEFAULT_FLAGS = TFLITE_XNNPACK_DELEGATE_FLAG_QS8 | TFLITE_XNNPACK_DELEGATE_FLAG_QU8


class TfLiteXNNPackDelegateOptions(Structure):
    """Only `num_threads` has kept its place in every release, so nothing else is ever set."""

    _fields_ = (
        ("num_threads", c_int32),
        ("runtime_flags", c_uint32),
        ("flags", c_uint32),
        ("weights_cache", c_void_p),
        ("handle_variable_ops", c_bool),
        ("weight_cache_file_path", c_char_p),
        ("weight_cache_file_descriptor", c_int),
        ("weight_cache_provider", c_void_p),
        ("weight_cache_lock_memory", c_bool),
        ("reserved", c_byte * 127),  # the defaults come back by value, and the struct keeps growing
    )


class Xnnpack(TfLiteLibrary):
    TfLiteVersion = Function(c_char_p)
    TfLiteXNNPackDelegateOptionsDefault = Function(TfLiteXNNPackDelegateOptions)
    TfLiteXNNPackDelegateCreate = Function(c_void_p, POINTER(TfLiteXNNPackDelegateOptions))
    TfLiteXNNPackDelegateGetOptions = Function(POINTER(TfLiteXNNPackDelegateOptions), c_void_p)
    TfLiteXNNPackDelegateDelete = Function(None, c_void_p)

    def default_options(self) -> TfLiteXNNPackDelegateOptions:
        if has_old_options(self.TfLiteVersion().decode()):
            return TfLiteXNNPackDelegateOptions(1, OLD_DEFAULT_FLAGS)
        options: TfLiteXNNPackDelegateOptions = self.TfLiteXNNPackDelegateOptionsDefault()
        return options


def has_old_options(version: str) -> bool:
    """Up to TFLite 2.12 the flags are the second field, and the defaults may come back in registers."""
    found = re.match(r"2\.(\d+)", version)
    return found is not None and int(found[1]) <= 12
