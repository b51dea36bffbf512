"""PyOpenGL writes a model's input in a compute shader and reads its output, with no copy through the host.

python examples/glfw_zero_copy.py MODEL.tflite    (needs glfw and PyOpenGL; without a display, use xvfb-run)
"""

import ctypes
import os
import sys

os.environ.setdefault("PYOPENGL_PLATFORM", "egl")  # read when PyOpenGL is imported

import glfw
import numpy as np
from OpenGL import GLES3 as GL

from liteprobe.lowlevel import GlContext, SsboRunner, Tensor, open_runner

SSBO = GL.GL_SHADER_STORAGE_BUFFER
CAMERA = """#version 310 es
layout(local_size_x = 64) in;
layout(std430, binding = 0) buffer Frame { highp float pixels[]; };
void main() {
  int i = int(gl_GlobalInvocationID.x);
  if (i < pixels.length()) pixels[i] = float(i % 255) / 128.0 - 1.0;
}
"""


def open_window():
    if not glfw.init():
        sys.exit("GLFW found no display: run this under xvfb-run")
    glfw.window_hint(glfw.CONTEXT_CREATION_API, glfw.EGL_CONTEXT_API)  # the delegate can't use GLX
    glfw.window_hint(glfw.CLIENT_API, glfw.OPENGL_ES_API)
    glfw.window_hint(glfw.CONTEXT_VERSION_MAJOR, 3)
    glfw.window_hint(glfw.CONTEXT_VERSION_MINOR, 1)
    glfw.make_context_current(glfw.create_window(320, 240, "liteprobe", None, None))


def capture(program, ssbo, floats):
    GL.glUseProgram(program)
    GL.glBindBufferBase(SSBO, 0, ssbo)
    GL.glDispatchCompute((floats + 63) // 64, 1, 1)


def read(ssbo, floats):
    GL.glBindBuffer(SSBO, ssbo)
    data = ctypes.string_at(GL.glMapBufferRange(SSBO, 0, floats * 4, GL.GL_MAP_READ_BIT), floats * 4)
    GL.glUnmapBuffer(SSBO)
    return np.frombuffer(data, np.float32)


def new_ssbo(floats):
    ssbo = int(GL.glGenBuffers(1))
    GL.glBindBuffer(SSBO, ssbo)
    GL.glBufferData(SSBO, floats * 4, None, GL.GL_DYNAMIC_COPY)
    return ssbo


def on_tensors(model, gl, camera):
    """liteprobe owns the buffers, and every run gives new results."""
    with open_runner(model, "gl:io=ssbo", gl=gl) as runner:
        frame = Tensor("float32", runner.inputs[0].shape, gl=gl)
        with frame.ssbo_write() as view:
            capture(camera, view.name, frame.size)
        result = runner.run([frame])[0]
        with result.ssbo_read() as view:
            return read(view.name, result.size)


def on_own_buffers(model, gl, camera):
    """The application owns the buffers, and the model works on them in place."""
    with SsboRunner(model, gl=gl) as runner:
        frame, results = new_ssbo(runner.input_elements(0)), [new_ssbo(v.size) for v in runner.outputs]
        runner.bind_input(0, frame)
        for index, ssbo in enumerate(results):
            runner.bind_output(index, ssbo)
        runner.build()
        capture(camera, frame, runner.input_elements(0))
        runner.invoke()
        return read(results[0], runner.output_elements(0))


def main(model):
    with open_runner(model, "cpu") as cpu:
        value = cpu.inputs[0]
        expected = cpu.infer(
            [(np.arange(value.size) % 255 / 128 - 1).astype("float32").reshape(value.shape)]
        )[0]
    open_window()
    camera, shader = GL.glCreateProgram(), GL.glCreateShader(GL.GL_COMPUTE_SHADER)
    GL.glShaderSource(shader, CAMERA)
    GL.glCompileShader(shader)
    GL.glAttachShader(camera, shader)
    GL.glLinkProgram(camera)
    with GlContext.adopt() as gl:
        for route in (on_own_buffers, on_tensors):
            error = np.linalg.norm(route(model, gl, camera) - expected.ravel()) / np.linalg.norm(expected)
            copies = f"{gl.transfers.through_host} through the host, {gl.transfers.gpu_copies} on the GPU"
            print(f"{route.__name__}: error {error:.1e} against the CPU; copies so far: {copies}")
    glfw.terminate()


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
