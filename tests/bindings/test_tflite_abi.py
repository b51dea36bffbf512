"""Our declarations against the real libraries."""

import ctypes
from ctypes import c_char_p, c_int32, c_size_t, c_void_p

import numpy as np
import pytest

from liteprobe.bindings import gl_delegate, litert, tflite, xnnpack
from liteprobe.bindings.gpu_delegate import TfLiteGpuDelegateOptionsV2
from liteprobe.bindings.loader import Function
from liteprobe.bindings.mediapipe_ops import VERSIONS, MediaPipeOps
from liteprobe.bindings.tflite import TfLiteDelegate, TfLiteQuantizationParams, TfLiteStatus
from liteprobe.lowlevel import Interpreter, open_runner
from tests import models


class Witness(tflite.TfLite):
    """With the functions that only these tests call."""

    TfLiteTensorCopyFromBuffer = Function(TfLiteStatus, c_void_p, c_void_p, c_size_t)
    TfLiteTensorCopyToBuffer = Function(TfLiteStatus, c_void_p, c_void_p, c_size_t)
    TfLiteTensorQuantizationParams = Function(TfLiteQuantizationParams, c_void_p)
    TfLiteInterpreterGetSignatureCount = Function(c_int32, c_void_p)
    TfLiteInterpreterGetSignatureKey = Function(c_char_p, c_void_p, c_int32)
    TfLiteInterpreterGetSignatureRunner = Function(c_void_p, c_void_p, c_char_p)
    TfLiteXNNPackDelegateGetOptions = Function(ctypes.POINTER(xnnpack.TfLiteXNNPackDelegateOptions), c_void_p)
    TfLiteDelegateCreate = Function(TfLiteDelegate)
    TfLiteSignatureRunnerDelete = Function(None, c_void_p)
    TfLiteSignatureRunnerGetInputCount = Function(c_size_t, c_void_p)
    TfLiteSignatureRunnerGetInputName = Function(c_char_p, c_void_p, c_int32)
    TfLiteSignatureRunnerGetInputTensor = Function(c_void_p, c_void_p, c_char_p)
    TfLiteSignatureRunnerAllocateTensors = Function(TfLiteStatus, c_void_p)
    TfLiteSignatureRunnerInvoke = Function(TfLiteStatus, c_void_p)
    TfLiteSignatureRunnerGetOutputName = Function(c_char_p, c_void_p, c_int32)
    TfLiteSignatureRunnerGetOutputTensor = Function(c_void_p, c_void_p, c_char_p)


@pytest.mark.parametrize(
    "library", [tflite.TfLite, xnnpack.Xnnpack, litert.LiteRt, gl_delegate.GlDelegateLibrary]
)
def test_every_declared_function_exists(library):
    assert len(library._declared()) >= 3
    missing = {name for name in library._declared() if not library.get().has(name)}
    assert missing == ({"LiteRtGetRuntimeAbiVersion"} if library is litert.LiteRt else set())  # it came later


def test_mediapipe_has_the_custom_ops_of_the_sample_models():
    assert set(VERSIONS) - set(filter(MediaPipeOps.get().has, VERSIONS)) <= {"Resampler"}


def bytes_written(library, name):
    """How much of a struct that is returned by value the library fills, seen through a far larger one."""

    class Roomy(ctypes.Structure):
        _fields_ = (("bytes", ctypes.c_ubyte * 512),)

    # Large structs come back through a hidden pointer, which x86-64 passes as the first argument.
    result = Roomy((0xEE,) * 512)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address(name))(ctypes.addressof(result))
    return len(bytes(result).rstrip(b"\xee"))


def test_struct_sizes_are_what_the_libraries_write():
    delegate = bytes_written(Witness.get(), "TfLiteDelegateCreate")
    assert delegate == ctypes.sizeof(tflite.TfLiteDelegate)
    options = bytes_written(gl_delegate.GlDelegateLibrary.get(), "TfLiteGpuDelegateOptionsDefault")
    assert options == ctypes.sizeof(gl_delegate.TfLiteGpuDelegateOptions)
    declared = xnnpack.TfLiteXNNPackDelegateOptions
    written = bytes_written(xnnpack.Xnnpack.get(), "TfLiteXNNPackDelegateOptionsDefault")
    assert declared.reserved.offset < written <= ctypes.sizeof(declared)


def test_struct_sizes_are_what_the_headers_assert():
    structs = litert.LiteRtLayout, litert.LiteRtRankedTensorType, litert.LiteRtAny, litert.LiteRtEnvOption
    assert [ctypes.sizeof(struct) for struct in structs] == [68, 72, 16, 24]
    assert TfLiteGpuDelegateOptionsV2.reserved.offset == 56


def test_gl_defaults():
    library = gl_delegate.GlDelegateLibrary.get()
    options = library.TfLiteGpuDelegateOptionsDefault()
    assert options.metadata is None
    assert bytes(options.compile_options) == bytes(16)


def test_xnnpack_defaults_and_options_reach_the_delegate():
    api = xnnpack.Xnnpack.get()
    options = api.TfLiteXNNPackDelegateOptionsDefault()
    assert options.num_threads == 0
    assert options.flags & xnnpack.TFLITE_XNNPACK_DELEGATE_FLAG_QS8
    assert not options.flags & xnnpack.TFLITE_XNNPACK_DELEGATE_FLAG_FORCE_FP16
    options.num_threads = 2
    delegate = api.TfLiteXNNPackDelegateCreate(options)
    assert Witness.get().TfLiteXNNPackDelegateGetOptions(delegate).contents.num_threads == 2
    api.TfLiteXNNPackDelegateDelete(delegate)


def test_quantization_parameters_come_back_by_value():
    api = Witness.get()
    with Interpreter(models.image("uint8")) as interpreter:
        found = api.TfLiteTensorQuantizationParams(api.TfLiteInterpreterGetInputTensor(interpreter.raw, 0))
    assert (found.scale, found.zero_point) == (1 / 128, 128)


def test_a_selected_signature_gives_what_the_real_signature_runner_gives():
    api, model = Witness.get(), models.two_signatures()
    arrays = dict(
        zip(("left", "right"), np.random.default_rng(0).random((2, *models.SHAPE), "float32"), strict=True)
    )
    expected = np.empty(models.SHAPE, "float32")
    with Interpreter(model) as interpreter:
        count = api.TfLiteInterpreterGetSignatureCount(interpreter.raw)
        assert [api.TfLiteInterpreterGetSignatureKey(interpreter.raw, i) for i in range(count)] == [
            b"double",
            b"minus",
        ]
        real = api.TfLiteInterpreterGetSignatureRunner(interpreter.raw, b"minus")
        assert api.TfLiteSignatureRunnerAllocateTensors(real) == 0
        for index in range(api.TfLiteSignatureRunnerGetInputCount(real)):
            name = api.TfLiteSignatureRunnerGetInputName(real, index)
            tensor, array = api.TfLiteSignatureRunnerGetInputTensor(real, name), arrays[name.decode()]
            assert api.TfLiteTensorCopyFromBuffer(tensor, array.ctypes.data, array.nbytes) == 0
        assert api.TfLiteSignatureRunnerInvoke(real) == 0
        tensor = api.TfLiteSignatureRunnerGetOutputTensor(
            real, api.TfLiteSignatureRunnerGetOutputName(real, 0)
        )
        assert api.TfLiteTensorCopyToBuffer(tensor, expected.ctypes.data, expected.nbytes) == 0
        api.TfLiteSignatureRunnerDelete(real)
    with open_runner(model, signature="minus") as runner:
        np.testing.assert_array_equal(runner.infer(arrays)[0], expected)
    np.testing.assert_array_equal(expected, arrays["left"] - arrays["right"])
