import os

import numpy as np
import pytest

from liteprobe.bindings import gles as c
from liteprobe.lowlevel.errors import ClosedError, UnavailableError, UsageError, WaitTimeoutError
from liteprobe.lowlevel.gl import Buffer, EglFence, Fence, GlContext, GlError, NativeFence, Program, Texture
from tests.lowlevel.gl import support
from tests.lowlevel.gl.support import COPY_WORDS, in_thread, is_buffer, raw_buffer, raw_read

gl = support.gl


def test_a_buffer_is_written_copied_mapped_and_read_at_offsets(gl):
    first, second = Buffer(gl, 10), Buffer(gl, 10)
    first.write(np.arange(20, dtype=np.uint8)[::2])
    second.write(np.zeros(10, np.uint8))
    second.copy_from(first, 3, offset=1, source_offset=5)
    with second.mapped(write=True) as memory:
        memory[9] = 7
    assert raw_read(gl, second.name, np.uint8, 10).tolist() == [0, 10, 12, 14, 0, 0, 0, 0, 0, 7]
    part = np.empty(2, np.uint8)
    second.read_into(part, offset=2)
    assert part.tolist() == [12, 14]
    assert (gl.transfers.uploads, gl.transfers.downloads, gl.transfers.gpu_copies) == (3, 1, 1)
    assert (gl.transfers.uploaded_bytes, gl.transfers.downloaded_bytes) == (30, 2)


def test_ranges_and_sizes_are_checked_before_the_driver_sees_them(gl):
    buffer = Buffer(gl, 8)
    for misuse in (
        lambda: buffer.write(np.zeros(9, np.uint8)),
        lambda: buffer.write(np.zeros(1, np.uint8), -1),
        lambda: buffer.read_into(np.zeros(2, np.uint8), 7),
        lambda: buffer.read_into(np.zeros(8, np.uint8)[::2]),
        lambda: buffer.copy_from(Buffer(gl, 9)),
        lambda: Buffer(gl, -1),
        lambda: Buffer(gl, 1.5),
        lambda: Buffer.wrap(gl, 4321),
        lambda: Buffer.wrap(gl, "one"),
        lambda: Texture(gl, 0, 1),
        lambda: Texture(gl, 1, 10**6),
    ):
        with pytest.raises(UsageError):
            misuse()
    assert Buffer(gl, 0).read().size == 0


def test_a_wrapped_buffer_is_not_deleted(gl):
    name = raw_buffer(gl, np.float32([1, 2]))
    with Buffer.wrap(gl, name) as buffer:
        assert buffer.read(np.float32).tolist() == [1, 2]
    assert is_buffer(gl, name)


def test_the_pool_reuses_by_size_within_its_limits(gl):
    names = [buffer.name for buffer in [Buffer(gl, size, pooled=True) for size in (8, 16)]]
    assert (len(gl.pool), gl.pool.nbytes) == (2, 24)
    again, other = Buffer(gl, 16, pooled=True), Buffer(gl, 16, pooled=True)
    assert again.name == names[1] != other.name
    assert (gl.pool.hits, gl.pool.misses) == (1, 3)
    gl.pool.max_bytes = 32
    again.close()
    other.close()
    assert gl.pool.nbytes == 32
    assert [is_buffer(gl, name) for name in names] == [False, True]
    gl.pool.clear()
    assert not is_buffer(gl, names[1])


def test_objects_are_deleted_in_the_driver(gl):
    for handle, exists in (
        (Buffer(gl, 4), gl.api.glIsBuffer),
        (Texture(gl, 2, 2), gl.api.glIsTexture),
        (Program(gl, COPY_WORDS), gl.api.glIsProgram),
        (Fence(gl), gl.api.glIsSync),
    ):
        raw = handle.raw
        assert gl.run(exists, raw)
        handle.close()
        assert not gl.run(exists, raw)


def test_a_shader_that_does_not_compile_gives_the_log(gl):
    with pytest.raises(GlError, match=r"(?s)glCompileShader failed: .*mystery"):
        Program(gl, "#version 310 es\nlayout(local_size_x = 1) in;\nvoid main() { mystery = 1; }")


@pytest.mark.parametrize("kind", [Fence, EglFence])
def test_a_fence_orders_two_contexts(gl, kind):
    source, target = Buffer(gl, 256), Buffer(gl, 256)
    source.write(np.arange(64, dtype=np.int32))
    with GlContext(share=gl) as other:
        Program(gl, COPY_WORDS).dispatch([1], [source, target], uniforms=[64])
        gl.run(gl.api.glMemoryBarrier, c.GL_ALL_BARRIER_BITS)
        with kind(gl) as fence:
            fence.wait_on_gpu(other)
            assert raw_read(other, target.name, np.int32, 64).tolist() == list(range(64))
            in_thread(fence.wait, 20).result(30)
            assert fence.signalled
    with pytest.raises(ClosedError):
        fence.wait()


def test_a_fence_of_an_unrelated_context_is_waited_for_on_the_host(gl):
    with GlContext() as unrelated, Fence(unrelated) as fence:
        fence.wait_on_gpu(gl)
        assert fence.signalled


def test_a_wait_has_a_time_limit():
    descriptor = os.eventfd(0)
    with NativeFence(descriptor) as fence:
        assert not fence.signalled
        with pytest.raises(WaitTimeoutError, match=r"0\.15 s"):
            fence.wait(0.15)
        with pytest.raises(UsageError):
            fence.wait(float("nan"))
        os.eventfd_write(descriptor, 1)
        os.close(descriptor)
        fence.wait(20)
    with pytest.raises(UsageError, match="fence descriptor"):
        NativeFence(-1)


def test_a_missing_extension_is_named(gl, monkeypatch):
    monkeypatch.setattr(gl, "has", lambda extension: False)
    with pytest.raises(UnavailableError, match="EGL_KHR_fence_sync"):
        EglFence(gl)
