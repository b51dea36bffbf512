"""MediaPipe's custom ops: mediapipe/util/tflite/operations/. Each function returns a TfLiteRegistration."""

from __future__ import annotations

from ctypes import c_void_p

from .gl_delegate import GlDelegateLibrary
from .loader import Function, Library


def _register(function: str) -> Function:
    """`mediapipe::tflite_operations::function()`, by its mangled name."""
    return Function(c_void_p, symbol=f"_ZN9mediapipe17tflite_operations{len(function)}{function}Ev")


# The version of each op that the library implements, by its name in a model.
VERSIONS = {
    "Convolution2DTransposeBias": 1,
    "MaxPoolingWithArgmax2D": 1,
    "MaxUnpooling2D": 1,
    "Resampler": 1,
    "Landmarks2TransformMatrix": 2,
    "TransformLandmarks": 2,
    "TransformTensorBilinear": 2,
}


class MediaPipeOps(Library):
    title = "MediaPipe's custom ops"
    linux_only = True
    cure = "apt install libegl1 libgles2 and pip install mediapipe==0.10.35 (1.0.1 on aarch64)"
    packaged = GlDelegateLibrary.packaged

    Convolution2DTransposeBias = _register("RegisterConvolution2DTransposeBias")
    MaxPoolingWithArgmax2D = _register("RegisterMaxPoolingWithArgmax2D")
    MaxUnpooling2D = _register("RegisterMaxUnpooling2D")
    Resampler = _register("RegisterResampler")
    Landmarks2TransformMatrix = _register("RegisterLandmarksToTransformMatrixV2")
    TransformLandmarks = _register("RegisterTransformLandmarksV2")
    TransformTensorBilinear = _register("RegisterTransformTensorBilinearV2")
