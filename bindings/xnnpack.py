"""The XNNPACK delegate: tflite/delegates/xnnpack/xnnpack_delegate.h."""

from __future__ import annotations

import re
from ctypes import POINTER, Structure, c_bool, c_byte, c_char_p, c_int, c_int32, c_uint32, c_void_p
from typing import Any

from .loader import Function
from .tflite import TfLiteLibrary

__all__ = ["TfLiteXNNPackDelegateOptions", "Xnnpack"]

TFLITE_XNNPACK_DELEGATE_FLAG_QS8 = 0x1
TFLITE_XNNPACK_DELEGATE_FLAG_QU8 = 0x2
TFLITE_XNNPACK_DELEGATE_FLAG_FORCE_FP16 = 0x4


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


class OldXnnpackOptions(Structure):
    """Up to TFLite 2.12. Until then they could be small enough to come back in registers."""

    _fields_ = (("num_threads", c_int32), ("flags", c_uint32), ("reserved", c_void_p * 4))


class Xnnpack(TfLiteLibrary):
    TfLiteVersion = Function(c_char_p)
    TfLiteXNNPackDelegateOptionsDefault = Function(TfLiteXNNPackDelegateOptions)
    TfLiteXNNPackDelegateCreate = Function(c_void_p, c_void_p)
    TfLiteXNNPackDelegateGetOptions = Function(POINTER(TfLiteXNNPackDelegateOptions), c_void_p)
    TfLiteXNNPackDelegateDelete = Function(None, c_void_p)

    def default_options(self) -> Any:
        """The right struct for this library's version."""
        if not has_old_options(self.TfLiteVersion().decode()):
            return self.TfLiteXNNPackDelegateOptionsDefault()
        return OldXnnpackOptions(1, TFLITE_XNNPACK_DELEGATE_FLAG_QS8 | TFLITE_XNNPACK_DELEGATE_FLAG_QU8)


def has_old_options(version: str) -> bool:
    found = re.match(r"2\.(\d+)", version)
    return found is not None and int(found[1]) <= 12
