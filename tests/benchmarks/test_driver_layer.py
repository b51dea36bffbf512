"""The cost of calls, views, ties and fences: pytest tests/benchmarks --benchmark-enable

Without that flag each runs once, as a test of its result.
"""

import itertools

import numpy as np
import pytest

from liteprobe.bindings import gles
from liteprobe.lowlevel import GlContext, Tensor, open_runner
from liteprobe.lowlevel.cl import ClBuilder, ClEnvironment, ObjectDef
from liteprobe.lowlevel.gl import EglFence, Fence
from tests import models

FRAME = (1, 128, 128, 3)
KINDS = ["cpu", "ssbo", "texture", "shared", "cl"]


@pytest.fixture(scope="module")
def gl():
    with GlContext() as context:
        yield context


@pytest.fixture(scope="module")
def cl(gl):
    with ClEnvironment(gl=gl) as environment:
        yield environment


def touch(tensor, view):
    with getattr(tensor, view)():
        pass


def frame(gl, cl):
    tensor = Tensor("float32", FRAME, gl=gl, cl=cl)
    with tensor.cpu_write() as array:
        array[...] = 1
    return tensor


@pytest.mark.benchmark(group="calls")
@pytest.mark.parametrize("checked", [False, True])
def test_gl_call(benchmark, gl, checked):
    assert gl.run(benchmark, (gl.api if checked else gles.Gles.get()).glIsBuffer, 0) == 0


@pytest.mark.benchmark(group="calls")
@pytest.mark.parametrize("kind", ["threaded", "threadless", "lingering"])
def test_entering_a_context(benchmark, kind):
    with GlContext(threaded=kind == "threaded", linger=kind == "lingering") as context:
        assert benchmark(context.run, abs, -1) == 1


@pytest.mark.benchmark(group="one-op model")
@pytest.mark.parametrize("backend", ["cpu", "xnnpack", "tflite-runtime", "gl", "gl:io=ssbo", "cl", "webgpu"])
def test_inference(benchmark, backend):
    with open_runner(models.add(), backend) as runner:
        (result,) = benchmark(runner.infer, [np.ones(models.SHAPE, np.float32)] * 2)
    assert (result == 2).all()


@pytest.mark.benchmark(group="views")
@pytest.mark.parametrize("kind", KINDS)
def test_view_of_a_valid_storage(benchmark, gl, cl, kind):
    with frame(gl, cl) as tensor:
        touch(tensor, f"{kind}_read")
        copies = tensor.conversions.total()
        gl.run(benchmark, touch, tensor, f"{kind}_read")
        assert tensor.conversions.total() == copies


@pytest.mark.benchmark(group="conversions")
@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(KINDS, 2)))
def test_conversion(benchmark, gl, cl, source, target):
    def convert():
        touch(tensor, f"{source}_write")
        touch(tensor, f"{target}_read")
        gl.finish()
        cl.queue.finish()

    with frame(gl, cl) as tensor:
        touch(tensor, f"{source}_read")
        gl.run(benchmark, convert)
        assert (tensor.numpy() == 1).all()


@pytest.mark.benchmark(group="ties")
@pytest.mark.parametrize(
    ("kind", "layout"),
    [("cpu", "bhwc"), ("buffer", "bhwc"), ("buffer", "dhwc4"), ("texture", "hwdc4"), ("ssbo", "bhwc")],
)
def test_tie(benchmark, cl, kind, layout):
    """Copies in, runs one addition and copies out."""
    builder = ClBuilder(cl, models.image(shape=FRAME))
    builder.define_input(0, ObjectDef("cpu", "bhwc", "float32"))
    builder.define_output(0, ObjectDef(kind, layout, "float32"))
    with builder.build() as inference:
        inference.get_input(0)[...] = 1
        benchmark(lambda: (inference.run(), cl.queue.finish()))
        output = inference.get_output(0)
        if kind in ("buffer", "texture"):
            output = cl.queue.read(output, np.empty(output.nbytes // 4, np.float32))
        assert (output.read(np.float32) if kind == "ssbo" else output).sum() == 2 * np.prod(FRAME)


@pytest.mark.benchmark(group="fences")
@pytest.mark.parametrize("kind", [Fence, EglFence])
def test_fence(benchmark, gl, kind):
    def round_trip():
        with kind(gl) as fence:
            fence.wait()
            return fence.signalled

    assert gl.run(benchmark, round_trip)


@pytest.mark.benchmark(group="fences")
def test_cl_event(benchmark, cl):
    def round_trip():
        with cl.queue.marker() as event:
            event.wait()
            return event.done

    assert benchmark(round_trip)
