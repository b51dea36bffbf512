"""GLFW and PyOpenGL under Xvfb. Each test is a process of its own, since both keep global state."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples" / "glfw_zero_copy.py"
WINDOW = """
import glfw, numpy as np, pytest, sys
from liteprobe.lowlevel import GlContext, Tensor, WrongContextError, open_runner

def open_window(api):
    assert glfw.init()
    glfw.window_hint(glfw.CONTEXT_CREATION_API, api)
    window = glfw.create_window(64, 64, "test", None, None)
    glfw.make_context_current(window)
    assert glfw.get_current_context()

def works(runner):
    first, second = (np.full(value.shape, 3, "float32") for value in runner.inputs)
    return (runner.run([first, second])[0].numpy() == 9).all()
"""


@pytest.fixture(scope="module")
def windowed():
    reading, writing = os.pipe()
    command = ["Xvfb", "-displayfd", str(writing), "-nolisten", "tcp"]
    with subprocess.Popen(command, pass_fds=[writing]) as server:
        os.close(writing)
        with open(reading) as pipe:
            environment = {**os.environ, "DISPLAY": f":{int(pipe.readline())}", "XDG_SESSION_TYPE": "x11"}

        def run(*arguments):
            done = subprocess.run(
                [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300
            )
            assert done.returncode == 0, done.stderr
            return done.stdout

        yield run
        server.terminate()


def test_the_example_runs_a_real_model_with_no_copy_through_the_host(windowed, sample_model):
    printed = windowed(EXAMPLE, sample_model("face_detection_short_range"))
    found = re.findall(r"error (\S+) .* (\d+) through the host, (\d+) on the GPU", printed)
    assert [(float(error) < 1e-4, host, gpu) for error, host, gpu in found] == [
        (True, "0", "0"),
        (True, "0", "3"),
    ]


def test_a_desktop_gl_context_is_adopted_and_shared(windowed, case):
    code = """
open_window(glfw.EGL_CONTEXT_API)
with GlContext.adopt() as gl, GlContext(share=gl) as helper:
    assert all(works(open_runner(sys.argv[1], "gl:io=ssbo", gl=context)) for context in (gl, helper))
    tensor = Tensor.wrap(np.ones(4, "float32"), gl=gl)
    with tensor.shared_read(), Tensor("float32", (4,), gl=gl).texture_write():
        print(gl.device.version)
"""
    assert "ES" not in windowed("-c", WINDOW + code, case("mul_broadcast_second"))


def test_runners_and_a_glx_window_get_along_on_one_thread(windowed, case):
    code = """
before = open_runner(sys.argv[1], "gl:io=ssbo")
assert works(before)
open_window(glfw.NATIVE_CONTEXT_API)
with pytest.raises(WrongContextError, match="EGL_CONTEXT_API"):
    GlContext.adopt()
with pytest.raises(WrongContextError, match="a GLX context is current"):
    works(before)
assert works(open_runner(sys.argv[1], "gl:io=ssbo"))
glfw.make_context_current(None)
print(works(before))
"""
    assert windowed("-c", WINDOW + code, case("mul_broadcast_second")).strip() == "True"
