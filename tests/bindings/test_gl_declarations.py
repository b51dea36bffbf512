"""Our EGL and GLES declarations against PyOpenGL's, which are generated from the Khronos registry."""

import ctypes
import importlib
import re
from pathlib import Path

import pytest

from liteprobe.bindings import android, egl, gles

GL = ["GLES2.VERSION.GLES2_2_0", "GLES3.VERSION.GLES3_3_0", "GLES3.VERSION.GLES3_3_1", "GLES2.ES.VERSION_3_2"]
GL += [f"GLES2.{name}" for name in ("KHR.debug", "EXT.buffer_storage", "EXT.external_buffer")]
EGL = [f"EGL.VERSION.EGL_1_{minor}" for minor in range(6)]
EGL += [f"EGL.KHR.{name}" for name in ("fence_sync", "reusable_sync", "wait_sync", "cl_event2")]
EGL += [f"EGL.EXT.{name}" for name in ("device_base", "platform_base", "platform_device")]
EGL += [
    "EGL.ANDROID.native_fence_sync",
    "EGL.ANDROID.get_native_client_buffer",
]


@pytest.fixture(scope="module")
def khronos():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYOPENGL_PLATFORM", "egl")
        modules = [importlib.import_module(f"OpenGL.raw.{name}") for name in (*GL, *EGL)]
    return {name: value for module in modules for name, value in vars(module).items()}


@pytest.mark.parametrize("module", [egl, gles, android])
def test_constants(khronos, module):
    ours = {name: value for name, value in vars(module).items() if name.startswith(("GL_", "EGL_"))}
    ours |= {name: code for code, name in getattr(module, "ERROR_NAMES", {}).items()}
    header = Path("/usr/include/EGL/eglext.h").read_text()  # for those that PyOpenGL doesn't know
    khronos |= {
        name: int(code, 16) for name, code in re.findall(r"#define (EGL_PLATFORM_\w+) +(0x\w+)", header)
    }
    assert ours
    assert ours == {name: int(khronos[name]) % 2**64 for name in ours}


def width(kind):
    return (
        0
        if kind is None
        else ctypes.sizeof(kind if hasattr(kind, "_type_") or hasattr(kind, "_flags_") else ctypes.c_void_p)
    )


@pytest.mark.parametrize("library", [egl.Egl, gles.Gles, android.Android])
def test_every_result_and_argument_has_the_right_width(khronos, library):
    declared = {name: each for name, each in library._declared().items() if not name.startswith("AHardware")}
    ours = {name: [width(kind) for kind in (each.result, *each.arguments)] for name, each in declared.items()}
    assert ours == {
        name: [width(kind) for kind in (khronos[name].restype, *khronos[name].argtypes)] for name in ours
    }
