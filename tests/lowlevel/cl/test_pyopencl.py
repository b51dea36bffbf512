"""A caller's pyopencl objects are adopted as they are. pyopencl also witnesses our bindings."""

import numpy as np
import pyopencl
import pytest

from liteprobe.lowlevel.cl import ClBuilder, ClEnvironment, ObjectDef, list_devices
from liteprobe.lowlevel.errors import UsageError
from liteprobe.lowlevel.runners.registry import open_runner
from liteprobe.lowlevel.tensor import Tensor
from tests.lowlevel.cl.support import counting, doubling

X = counting()
FLAGS = pyopencl.mem_flags


@pytest.fixture
def queue():
    ours = list_devices()[0]
    devices = [
        device for p in pyopencl.get_platforms() if p.name == ours.platform for device in p.get_devices()
    ]
    return pyopencl.CommandQueue(pyopencl.Context(devices[:1]))


def test_both_libraries_describe_a_device_alike(queue):
    theirs = queue.device
    with ClEnvironment(theirs) as env:
        ours = env.device
    assert (ours.name, ours.driver_version) == (theirs.name.strip(), theirs.driver_version)
    assert ours.extensions == tuple(theirs.extensions.split())
    assert (ours.compute_units, ours.local_memory) == (theirs.max_compute_units, theirs.local_mem_size)
    assert ours.max_image == (theirs.image2d_max_width, theirs.image2d_max_height)


def test_a_model_runs_on_the_callers_queue_buffer_and_image(queue):
    context = queue.context
    source = pyopencl.Buffer(context, FLAGS.READ_ONLY | FLAGS.COPY_HOST_PTR, hostbuf=X)
    rgba = pyopencl.ImageFormat(pyopencl.channel_order.RGBA, pyopencl.channel_type.FLOAT)
    image = pyopencl.create_image(context, FLAGS.WRITE_ONLY, rgba, shape=(10, 6))
    references = source.reference_count
    with ClEnvironment(queue=queue) as env:
        builder = ClBuilder(env, doubling())
        builder.define_input(0, ObjectDef("buffer", user_provided=True))
        builder.define_output(0, ObjectDef("texture", "hwdc4", user_provided=True))
        inference = builder.build()
        inference.set_input(0, source)
        inference.set_output(0, image)
        inference.run()
        pixels = np.empty((2, 3, 5, 8), np.float32)
        pyopencl.enqueue_copy(queue, pixels, image, origin=(0, 0), region=(10, 6))
    np.testing.assert_array_equal(pixels[..., :6], 2 * X + 1)
    assert source.reference_count == references


def test_closing_gives_back_exactly_the_references_taken(queue):
    context = queue.context
    before = context.reference_count, queue.reference_count
    for given in (
        {"queue": queue},
        {"context": context},
        {"context": context.int_ptr, "device": queue.device},
    ):
        with ClEnvironment(**given) as env:
            assert env.context.raw == context.int_ptr
            assert context.reference_count > before[0]
    assert (context.reference_count, queue.reference_count) == before


def test_a_kernel_of_the_callers_feeds_a_runner_through_a_tensor(queue):
    fill = (
        pyopencl.Program(queue.context, "__kernel void f(__global float* p) { p[get_global_id(0)] = 4; }")
        .build()
        .f
    )
    with ClEnvironment(queue=queue) as env, open_runner(doubling(), "cl:io=buffer", cl=env) as runner:
        frame = Tensor("float32", X.shape, cl=env)
        with frame.cl_write() as buffer:
            fill(queue, (X.size,), None, pyopencl.Buffer.from_int_ptr(buffer.int_ptr))
        (result,) = runner.run([frame])
        with result.cl_read() as buffer:
            read = np.empty_like(X)
            pyopencl.enqueue_copy(queue, read, pyopencl.Buffer.from_int_ptr(buffer.int_ptr))
        assert frame.allocated == result.allocated == {"cl"}
    assert (read == 9).all()


def test_runners_and_tensors_take_a_bare_queue(queue):
    with open_runner(doubling(), "cl:io=buffer", cl=queue) as runner, Tensor.wrap(X, cl=queue) as frame:
        with frame.cl_read():
            pass
        (result,) = runner.run([frame])
        assert frame.conversions == {("cpu", "cl"): 1}
        assert result.valid == {"cl"}
    np.testing.assert_array_equal(result.numpy(), 2 * X + 1)


def test_objects_that_dont_fit_are_refused(queue):
    unordered = pyopencl.CommandQueue(
        queue.context, properties=pyopencl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    )
    for given, reason in [
        ({"queue": unordered}, "out of order"),
        ({"queue": queue, "context": pyopencl.Context([queue.device])}, "another context"),
        ({"queue": queue.context}, "expected an OpenCL queue"),
        ({"context": queue}, "expected an OpenCL context"),
    ]:
        with pytest.raises(UsageError, match=reason):
            ClEnvironment(**given)
    with ClEnvironment(queue=queue) as env:
        builder = ClBuilder(env, doubling())
        builder.define_output(0, ObjectDef(user_provided=True))
        with pytest.raises(UsageError, match="kernels can write"):
            builder.build().set_output(0, pyopencl.Buffer(queue.context, FLAGS.READ_ONLY, X.nbytes))
