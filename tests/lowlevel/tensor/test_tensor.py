import copy
import gc
import threading

import numpy as np
import pytest

from liteprobe.bindings import gles as c
from liteprobe.lowlevel.errors import (
    ClosedError,
    MisuseError,
    UnsupportedError,
    UsageError,
    WaitTimeoutError,
    WrongContextError,
)
from liteprobe.lowlevel.gl import Buffer, GlContext, Program, Texture
from liteprobe.lowlevel.gl.egl_context import Current, EglContext
from liteprobe.lowlevel.tensor import Tensor, TextureLayout
from liteprobe.lowlevel.tensor.layout import bhwc
from tests.lowlevel.gl import support
from tests.lowlevel.gl.support import COPY_WORDS, in_thread, is_buffer, raw_buffer, raw_read

gl = support.gl
KINDS = ["cpu", "ssbo", "texture", "shared"]


def filled(gl=None, **options):
    tensor = Tensor("float32", (1, 2, 3), gl=gl, **options)
    with tensor.cpu_write() as array:
        array[...] = np.arange(6).reshape(2, 3)
    return tensor


def touch(view):
    with view:
        pass


@pytest.mark.parametrize(
    ("dtype", "size"),
    {"float16": 2, "float32": 4, "uint8": 1, "int8": 1, "int32": 4, "int64": 8, "char": 1, "bool": 1}.items(),
)
def test_nothing_is_allocated_before_a_view(gl, dtype, size):
    tensor = Tensor(dtype, [2, 3], gl=gl)
    assert (tensor.shape, tensor.size, tensor.nbytes) == ((2, 3), 6, 6 * size)
    assert (tensor.allocated, tensor.valid, gl.pool.misses) == (set(), set(), 0)
    touch(tensor.ssbo_write())
    assert tensor.allocated == {"ssbo"}


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("float33", (1,)), {}, "can't hold"),
        ((object, (1,)), {}, "can't hold"),
        ((">f4", (1,)), {}, "byte order"),
        ((None, (1,)), {}, "can't hold"),
        (("int8", (1, -1)), {}, "negative"),
        (("int8", (1.5,)), {}, "whole numbers"),
        (("int8", 4), {}, "whole numbers"),
        (("int8", (2**30, 2**30)), {}, "limit"),
        (("int8", (1,)), {"gl": "yes"}, "must be a GlContext"),
        (("int8", (1,)), {"alignment": 48}, "power of two"),
        (("int8", (1,)), {"timeout": float("inf")}, "finite"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(UsageError, match=message):
        Tensor(*arguments, **options)


@pytest.mark.parametrize("alignment", [16, 64, 4096])
def test_cpu_memory_is_aligned(gl, alignment):
    tensor = filled(gl, alignment=alignment)
    for _ in range(2):  # the second time it may lie in shared memory
        with tensor.cpu_read() as array:
            assert array.ctypes.data % alignment == 0
        with tensor.shared_read() as view:
            assert view.array.ravel().tolist() == list(range(6))


def test_quantization_parameters_are_kept():
    tensor = Tensor("uint8", (2,), quantization=(0.5, 128))
    assert tensor.quantization.dequantize(np.uint8([128, 130])).tolist() == [0, 1]


def test_a_read_adds_a_validity_bit_and_a_write_leaves_one(gl):
    tensor = filled(gl)

    def ready():
        return tensor.ready_on_cpu, tensor.ready_on_gpu, tensor.ready_as_ssbo, tensor.ready_as_texture

    assert ready() == (True, False, False, False)
    touch(tensor.ssbo_read())
    touch(tensor.ssbo_read())
    assert ready() == (True, True, True, False)
    touch(tensor.texture_read())
    assert tensor.conversions == {("cpu", "ssbo"): 1, ("ssbo", "texture"): 1}
    touch(tensor.texture_write())
    assert ready() == (False, True, False, True)
    touch(tensor.shared_write())
    assert (*ready(), tensor.ready_as_shared) == (True, True, True, False, True)


def test_cpu_views_are_writable_only_inside_a_write():
    tensor = Tensor("int32", (2,))
    with tensor.cpu_write() as written:
        written[...] = 1
    with tensor.cpu_read() as read, pytest.raises(ValueError, match="read-only"):
        read[...] = 2
    with pytest.raises(ValueError, match="read-only"):
        written[...] = 3
    tensor.numpy()[...] = 4
    assert np.asarray(tensor).tolist() == [1, 1]


@pytest.mark.parametrize("shared", [False, True])
def test_an_array_outlives_its_view_tensor_and_context(shared):
    with GlContext() as context:
        tensor = Tensor("int32", (1 << 20,), gl=context)  # big enough to be unmapped when it is freed
        if shared:
            touch(tensor.shared_write())
        with tensor.cpu_write() as array:
            array[...] = 7
        assert tensor.allocated == {"shared" if shared else "cpu"}
        kept = array[::1000]
        del array
        tensor.close()
        with Tensor("int32", (1 << 20,), gl=context).shared_write() as other:
            other.array[...] = 8
    gc.collect()
    assert (kept == 7).all()


def test_a_wrapped_array_is_used_in_place(gl):
    backing = np.zeros((2, 6), np.float32)
    tensor = Tensor.wrap(backing[:, ::2], gl=gl)
    with tensor.shared_write() as view:
        view.array[...] = 5
    with tensor.cpu_read() as array:
        assert np.shares_memory(array, backing)
    tensor.close()
    assert backing.tolist() == [[5, 0] * 3] * 2
    with pytest.raises(MisuseError, match="read-only array"):
        touch(Tensor.wrap(np.frombuffer(b"abcd", np.uint8), gl=gl).ssbo_write())
    with pytest.raises(UsageError, match="NumPy array"):
        Tensor.wrap([1.0])


def test_a_wrapped_ssbo_is_used_in_place_and_not_deleted(gl):
    name = raw_buffer(gl, np.float32([1, 2, 3]))
    with Tensor.wrap_ssbo(name, "float32", (2,), gl=gl, nbytes=8) as tensor:
        assert tensor.numpy().tolist() == [1, 2]
        with tensor.shared_write() as view:
            view.array[...] = 9
        with tensor.ssbo_read() as view:
            assert view.name == name
    assert raw_read(gl, name, np.float32, 3).tolist() == [9, 9, 3]
    with pytest.raises(UsageError, match="has 12 bytes, and the tensor needs 16: allocate a larger"):
        Tensor.wrap_ssbo(name, "float32", (4,), gl=gl)
    buffer = Buffer(gl, 8)
    Tensor.wrap_ssbo(buffer, "float32", (2,), gl=gl).close()
    assert is_buffer(gl, buffer.name)


def test_buffers_return_to_the_pool_when_closed_or_dropped(gl):
    names = set()
    for step in range(6):
        tensor = Tensor("float32", (4,), gl=gl)
        with tensor.ssbo_write() as view:
            names.add(view.name)
        if step % 2:
            tensor.close()
        del tensor, view
    assert (len(names), gl.pool.hits) == (1, 5)


def test_only_a_dynamic_tensor_resizes(gl):
    with pytest.raises(MisuseError, match="dynamic=True"):
        filled().resize((4,))
    tensor = filled(gl, dynamic=True)
    tensor.resize((4,))
    assert (tensor.nbytes, tensor.valid) == (16, set())


@pytest.mark.parametrize(
    ("shape", "expected"),
    {
        (): (1, 1, 1, 1),
        (5,): (5, 1, 1, 1),
        (2, 5): (2, 1, 1, 5),
        (2, 3, 5): (2, 1, 3, 5),
        (2, 3, 4, 5): (2, 3, 4, 5),
    }.items(),
)
def test_bhwc(shape, expected):
    assert bhwc(shape) == expected


def test_texture_layouts():
    assert TextureLayout.of((2, 3, 5, 6), 10) == TextureLayout("aligned", 10, 6)
    assert TextureLayout.of((1, 3, 11, 6), 16) == TextureLayout("linearized", 8, 9)
    for shape in ((1, 3, 11, 6), (1, 1, 1, 1, 1), (0, 4)):
        with pytest.raises(UnsupportedError, match="use an ssbo view"):
            TextureLayout.of(shape, 8)


def test_only_float32_goes_into_a_texture(gl):
    tensor = Tensor.wrap(np.uint8([1]), gl=gl)
    with pytest.raises(UnsupportedError, match="float32, not uint8"):
        touch(tensor.texture_write())
    assert tensor.numpy() == [1]


def test_an_empty_tensor_moves_too(gl):
    tensor = Tensor.wrap(np.zeros((0, 3), np.float32), gl=gl)
    for view in (tensor.ssbo_read, tensor.shared_read, tensor.ssbo_write, tensor.shared_write):
        touch(view())
        assert tensor.numpy().shape == (0, 3)


def test_a_conversion_leaves_the_applications_bindings_alone(gl):
    api, buffer, texture, program = gl.api, Buffer(gl, 1024), Texture(gl, 1, 1), Program(gl, COPY_WORDS)
    whole = (c.GL_CURRENT_PROGRAM, c.GL_TEXTURE_BINDING_2D, c.GL_SHADER_STORAGE_BUFFER_BINDING)
    copies = (c.GL_COPY_READ_BUFFER, c.GL_COPY_WRITE_BUFFER)  # each is also its own query
    indexed = (c.GL_SHADER_STORAGE_BUFFER_BINDING, c.GL_SHADER_STORAGE_BUFFER_START, c.GL_IMAGE_BINDING_NAME)

    def state():
        return [api.integer(name) for name in (*whole, *copies)] + [api.integer(name, 0) for name in indexed]

    def application():
        api.glUseProgram(program.raw)
        api.glBindTexture(c.GL_TEXTURE_2D, texture.name)
        api.glBindImageTexture(0, texture.name, 0, False, 0, c.GL_READ_WRITE, c.GL_RGBA32F)
        api.glBindBufferRange(c.GL_SHADER_STORAGE_BUFFER, 0, buffer.name, 256, 16)
        for target in copies:
            api.glBindBuffer(target, buffer.name)
        before, tensor = state(), filled(gl)
        touch(tensor.texture_read())
        touch(tensor.ssbo_read())
        assert 0 not in before
        assert state() == before

    gl.run(application)


@pytest.mark.parametrize("kind", KINDS)
def test_read_before_write_and_use_after_close(gl, kind):
    tensor = Tensor("float32", (4,), gl=gl)
    with pytest.raises(MisuseError, match="read before any write"):
        touch(getattr(tensor, f"{kind}_read")())
    with getattr(tensor, f"{kind}_write")() as view:
        pass
    if kind != "cpu":
        with pytest.raises(ClosedError, match="view has ended"):
            int(view)
    tensor.close()
    tensor.close()
    for use in (tensor.numpy, lambda: touch(getattr(tensor, f"{kind}_write")())):
        with pytest.raises(ClosedError, match="Tensor is closed"):
            use()


def test_closing_inside_a_view_takes_effect_when_it_ends(gl):
    tensor = filled(gl)
    with tensor.ssbo_read() as view:
        tensor.close()
        assert raw_read(gl, view.name, np.float32, 6)[5] == 5
        assert len(gl.pool) == 0
    assert len(gl.pool) == 1


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_closed_context_takes_only_its_own_storages(kind):
    with GlContext() as context:
        kept, lost = filled(context), filled(context)
        touch(getattr(lost, f"{kind}_write")())
        with kept.ssbo_read():
            context.close()
    assert kept.numpy().sum() == 15
    for use in (lost.numpy, lambda: touch(kept.ssbo_read())):
        with pytest.raises(ClosedError):
            use()


@pytest.mark.parametrize("kind", KINDS)
def test_a_second_view_from_the_same_thread_raises(gl, kind):
    tensor = filled(gl)
    with getattr(tensor, f"{kind}_read")():
        for second in (
            lambda: touch(tensor.cpu_read()),
            tensor.numpy,
            lambda: gl.run(touch, tensor.ssbo_read()),
        ):
            with pytest.raises(MisuseError, match="already holds a view"):
                second()
    assert tensor.numpy().sum() == 15


def test_another_thread_waits_for_a_view_but_not_for_ever():
    tensor = filled(timeout=0.05)
    with tensor.cpu_write() as array:
        with pytest.raises(WaitTimeoutError, match=r"held a view of the tensor for 0\.05 s"):
            in_thread(tensor.numpy).result(20)
        tensor.timeout = 20
        waiting = in_thread(tensor.numpy)
        array[...] = 1
    assert waiting.result(20).sum() == 6


def test_a_job_that_waits_for_a_view_does_not_block_its_holder(gl):
    tensor, blocked = filled(gl), threading.Event()

    def reader():
        blocked.set()
        return tensor.numpy()

    with tensor.ssbo_write() as view:
        waiting = in_thread(gl.run, reader)
        assert blocked.wait(20)
        view.buffer.write(np.ones(6, np.float32))
    assert waiting.result(20).sum() == 6


def test_gl_views_need_the_right_context(gl):
    with pytest.raises(UsageError, match="gl=GlContext"):
        touch(filled().ssbo_read())
    tensor = filled()
    gl.run(touch, tensor.ssbo_read())
    assert tensor.gl is gl
    with GlContext() as unrelated:
        for misuse in (
            lambda: unrelated.run(touch, tensor.ssbo_read()),
            lambda: touch(tensor.texture_read(unrelated)),
        ):
            with pytest.raises(WrongContextError, match="unrelated GL context"):
                misuse()

    def under_a_foreign_context():
        foreign = EglContext(gl.display)
        foreign.current.restore()
        try:
            touch(tensor.ssbo_read())
        finally:
            Current(None, None, None, None).restore()

    with pytest.raises(WrongContextError, match="adopt"):
        in_thread(under_a_foreign_context).result(20)


def test_a_storage_made_by_a_shared_context_outlives_it(gl):
    tensor = filled(gl)
    with GlContext(share=gl) as other, tensor.ssbo_write(other) as view:
        support.Shaders(other).write_ssbo(view, np.ones(6, np.float32))
    assert tensor.numpy().sum() == 6


def test_a_tensor_is_not_copied_by_accident():
    with pytest.raises(UsageError, match=r"numpy\(\)"):
        copy.copy(filled())
