import ctypes

import numpy as np
import pytest

from liteprobe.bindings import gles as c
from liteprobe.lowlevel import SsboRunner, Tensor
from liteprobe.lowlevel.errors import (
    ClosedError,
    MisuseError,
    UnsupportedError,
    UsageError,
    WrongContextError,
)
from liteprobe.lowlevel.gl import Buffer, GlContext
from liteprobe.lowlevel.model import GraphBuilder
from tests import models
from tests.lowlevel.gl import support
from tests.lowlevel.gl.support import Shaders, is_buffer, raw_buffer, raw_read

gl = support.gl
SHAPE = (1, 3, 5, 3)


def bound(gl, model=None, make=None):
    runner = SsboRunner(model or models.add(SHAPE), gl=gl)
    buffers = [(make or (lambda size: Buffer(gl, size)))(runner.inputs[0].nbytes) for _ in range(3)]
    runner.bind_input("a", buffers[0])
    runner.bind_input(1, buffers[1])
    runner.bind_output(0, buffers[2])
    return runner, buffers


def ending_on_the_cpu():
    builder = GraphBuilder()
    total = builder.op("ADD", builder.input(SHAPE, name="a"), builder.input(SHAPE))
    return builder.model(builder.op("SOFTMAX", total, beta=2.0))


@pytest.mark.parametrize("shape", [SHAPE, (1, 2, 2, 4), (3, 2, 2, 4)])
def test_the_life_cycle_on_the_callers_buffers_copies_nothing(gl, shape):
    runner, (a, b, total) = bound(
        gl, models.add(shape), lambda size: raw_buffer(gl, np.ones(size // 4, np.float32))
    )
    assert runner.input_elements("b") == runner.output_elements(0) == np.prod(shape)
    assert runner.build().delegated_ops == 1
    shaders, rng = Shaders(gl), np.random.default_rng(0)
    for _ in range(3):
        frame = rng.standard_normal(shape).astype(np.float32)
        shaders.write_ssbo(a, frame)
        before = vars(gl.transfers).copy()
        runner.invoke()
        assert vars(gl.transfers) == before
        np.testing.assert_array_equal(raw_read(gl, total, np.float32, shape), frame + 1)
    runner.close()
    assert all(is_buffer(gl, name) for name in (a, b, total))


def test_buffers_are_fenced_for_a_shared_context(gl):
    runner, (a, b, total) = bound(gl)
    runner.build()
    b.write(np.ones(45, np.float32))
    with GlContext(share=gl) as other:
        for step in range(20):
            other.run(a.write, np.full(45, step, np.float32))
            runner.invoke()
            assert (other.run(total.read, np.float32) == step + 1).all()


def test_building_keeps_the_applications_drawing_state(gl):
    def state():
        viewport = (ctypes.c_int * 4)()
        gl.api.glGetIntegerv(c.GL_VIEWPORT, viewport)
        return (
            *viewport,
            gl.api.integer(c.GL_DRAW_FRAMEBUFFER_BINDING),
            gl.api.integer(c.GL_TEXTURE_BINDING_2D),
        )

    gl.run(gl.api.glViewport, 1, 2, 30, 40)
    runner, _ = bound(gl)
    runner.build()
    assert gl.run(state) == (1, 2, 30, 40, 0, 0)


def test_steps_out_of_order(gl):
    runner = SsboRunner(models.add(SHAPE), gl=gl)
    with pytest.raises(MisuseError, match=r"call build\(\) before invoke"):
        runner.invoke()
    with pytest.raises(MisuseError, match=r"'a' has no SSBO: call bind_input\(\)"):
        runner.build()
    runner, buffers = bound(gl)
    runner.build()
    for late in (runner.build, lambda: runner.bind_input(0, buffers[0])):
        with pytest.raises(MisuseError, match="another SsboRunner"):
            late()
    runner.close()
    with pytest.raises(ClosedError):
        runner.invoke()


def test_bad_buffers_and_options_are_refused_when_they_are_given(gl):
    runner, (a, _, total) = bound(gl)
    for misuse, message in (
        (
            lambda: runner.bind_input(0, Buffer(gl, 176)),
            "has 176 bytes, and 'a' needs 180: allocate a larger",
        ),
        (lambda: runner.bind_input(0, 4321), "not a buffer of this GL context"),
        (lambda: runner.bind_input(2, a), "no input 2"),
        (lambda: runner.bind_output(0, a), "a buffer of its own"),
        (lambda: runner.bind_input(0, total), "a buffer of its own"),
        (
            lambda: SsboRunner(models.add((2, 1, 1, 4)), gl=gl).bind_input(0, Buffer(gl, 48), nbytes=32),
            "exactly 32 bytes",
        ),
        (lambda: SsboRunner(models.add(), gl=gl, options={"io": "host"}), "no key 'io'"),
        (lambda: SsboRunner(models.add(), gl=None), "must be a GlContext"),
    ):
        with pytest.raises(UsageError, match=message):
            misuse()
    with GlContext() as unrelated, pytest.raises(WrongContextError):
        runner.bind_input(0, Buffer(unrelated, 180))


def test_a_buffer_outside_the_delegated_part_is_refused(gl):
    runner, _ = bound(gl, ending_on_the_cpu())
    with pytest.raises(UnsupportedError, match="outside the delegated part"):
        runner.build()


@pytest.mark.parametrize("fate", ["deleted", "shrunk", "closed"])
def test_a_buffer_that_changes_after_binding_is_noticed(gl, fate):
    runner, (a, _, _) = bound(
        gl, make=None if fate == "closed" else lambda n: raw_buffer(gl, np.zeros(n, np.uint8))
    )
    runner.build()
    if fate == "deleted":
        gl.run(gl.api.glDeleteBuffers, 1, ctypes.c_uint(a))
    elif fate == "shrunk":
        gl.run(gl.api.glBindBuffer, c.GL_SHADER_STORAGE_BUFFER, a)
        gl.run(gl.api.glBufferData, c.GL_SHADER_STORAGE_BUFFER, 4, None, c.GL_DYNAMIC_COPY)
    else:
        a.close()
    with pytest.raises(MisuseError, match=r"closed|deleted or made smaller"):
        runner.invoke()


def test_a_larger_buffer_is_refused_unless_its_range_is_stated(gl):
    dense = 4 * int(np.prod(SHAPE))
    runner, (_, b, total) = bound(gl)
    padded = Buffer(gl, dense // 3 * 4)
    for use in (
        lambda **stated: runner.bind_input("a", padded, **stated),
        lambda **stated: runner.bind_output(0, padded.name, **stated),
        lambda **stated: Tensor.wrap_ssbo(padded, "f", SHAPE, gl=gl, **stated),
    ):
        with pytest.raises(UsageError, match=r"has 240 bytes.*needs 180: remove any padding.*nbytes=180"):
            use()
        with pytest.raises(UsageError, match="nbytes=240 is not the tensor's size"):
            use(nbytes=padded.nbytes)
    padded.write(np.arange(60, dtype=np.float32))
    b.write(np.ones(45, np.float32))
    runner.bind_input("a", padded, nbytes=dense)
    runner.build()
    runner.invoke()
    np.testing.assert_equal(total.read(np.float32), np.arange(45) + 1)
    np.testing.assert_equal(Tensor.wrap_ssbo(padded, "f", (45,), gl=gl, nbytes=dense).numpy(), np.arange(45))
