"""The plugin ABI: tflite/delegates/external/external_delegate_interface.h."""

from __future__ import annotations

from ctypes import CFUNCTYPE, POINTER, c_char_p, c_size_t, c_void_p

from .loader import Function, Library

ReportError = CFUNCTYPE(None, c_char_p)


class ExternalDelegateLibrary(Library):
    title = "the delegate plugin"
    cure = "external:lib= must name a TFLite external delegate"

    tflite_plugin_create_delegate = Function(
        c_void_p, POINTER(c_char_p), POINTER(c_char_p), c_size_t, ReportError
    )
    tflite_plugin_destroy_delegate = Function(None, c_void_p)
