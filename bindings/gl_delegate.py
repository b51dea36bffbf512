"""Google's OpenGL delegate: tflite/delegates/gpu/gl_delegate.h."""

from __future__ import annotations

from ctypes import POINTER, Structure, c_int, c_int32, c_uint, c_void_p

from .loader import Function, Library
from .tflite import TfLiteStatus

OBJECT_TYPES = {"fastest": 0, "texture": 1, "buffer": 2}  # TfLiteGlObjectType


class TfLiteGlCompileOptions(Structure):
    _fields_ = (
        ("precision_loss_allowed", c_int32),
        ("preferred_gl_object_type", c_int32),
        ("dynamic_batch_enabled", c_int32),
        ("inline_parameters", c_int32),
    )


class TfLiteGpuDelegateOptions(Structure):
    _fields_ = (("metadata", c_void_p), ("compile_options", TfLiteGlCompileOptions))


class GlDelegateLibrary(Library):
    title = "the GL delegate"
    linux_only = True
    cure = (
        "apt install libegl1 libgles2 and pip install mediapipe==0.10.35 (1.0.1 on aarch64), "
        "or name your own build with --gl-delegate-lib"
    )
    variable = "LITEPROBE_GL_DELEGATE_LIB"
    packaged = "mediapipe/tasks/c/libmediapipe.so"
    sonames = ("libtensorflowlite_gpu_gl.so",)

    TfLiteGpuDelegateOptionsDefault = Function(TfLiteGpuDelegateOptions)
    TfLiteGpuDelegateCreate = Function(c_void_p, POINTER(TfLiteGpuDelegateOptions))
    TfLiteGpuDelegateDelete = Function(None, c_void_p)
    TfLiteGpuDelegateBindBufferToTensor = Function(TfLiteStatus, c_void_p, c_uint, c_int)
