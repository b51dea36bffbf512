"""`Tensor.cl_read` and `cl_write`, to and from every other storage."""

import numpy as np
import pytest

from liteprobe.lowlevel.cl import ClEnvironment
from liteprobe.lowlevel.errors import ClosedError, MisuseError, WrongContextError
from liteprobe.lowlevel.tensor import Tensor
from tests.lowlevel.cl.support import counting

X = counting((1, 3, 5, 3))


@pytest.fixture(params=["mapped", "shared"])
def env(request, gl):
    if request.param == "shared":
        request.getfixturevalue("layer")("sharing")
    with ClEnvironment(gl=gl) as environment:
        assert environment.gl_sharing == (request.param == "shared")
        yield environment


def only_valid_in(kind, tensor):
    """A read view fills the storage, and a write view then leaves no other valid."""
    for view in ("read", "write"):
        with getattr(tensor, f"{kind}_{view}")():
            pass
    assert tensor.valid in ({kind}, {"shared"})  # shared memory can stand for the CPU and an SSBO


@pytest.mark.parametrize("other", ["cpu", "ssbo", "texture", "shared"])
def test_opencl_converts_to_and_from_each_storage(env, gl, other):
    with Tensor("float32", X.shape, gl=gl, cl=env) as tensor:
        with tensor.cl_write() as buffer:
            env.queue.write(buffer, X)
        only_valid_in(other, tensor)
        np.testing.assert_array_equal(tensor.numpy(), X)
        with tensor.cpu_write() as array:
            array[...] = -X
        only_valid_in(other, tensor)
        with tensor.cl_read() as buffer:
            np.testing.assert_array_equal(env.queue.read(buffer, np.empty_like(X)), -X)
        assert ("cpu", "cl") not in tensor.conversions or other == "cpu"


@pytest.mark.parametrize(("dtype", "shape"), [("uint8", (7,)), ("int64", ()), ("float16", (0, 3))])
def test_any_type_and_size_goes_through(env, gl, dtype, shape):
    data = np.full(shape, 3, dtype)
    with Tensor(dtype, shape, gl=gl, cl=env) as tensor:
        with tensor.cpu_write() as array:
            array[...] = data
        for kind in ("cl", "ssbo", "cl"):
            only_valid_in(kind, tensor)
        np.testing.assert_array_equal(tensor.numpy(), data)


def test_a_view_on_another_queue_is_ordered_with_the_tensors(env):
    with ClEnvironment(context=env.context) as second, Tensor.wrap(X.copy(), cl=env) as tensor:
        with Tensor.wrap(-X, cl=env).cl_read(second) as source, tensor.cl_write(second) as target:
            second.queue.copy(source, target, X.nbytes)
        np.testing.assert_array_equal(tensor.numpy(), -X)


def test_misuse_is_named(env):
    with pytest.raises(MisuseError, match="no OpenCL environment"), Tensor.wrap(X).cl_read():
        pass
    tensor = Tensor.wrap(X, cl=env)
    with tensor.cl_read() as kept:
        pass
    with pytest.raises(ClosedError):
        env.queue.read(kept, np.empty_like(X))
    with ClEnvironment() as other, pytest.raises(WrongContextError), tensor.cl_read(other):
        pass
