"""Every kind of object, layout and type, in both directions, against layouts written out in NumPy."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from liteprobe.lowlevel.cl import ClBuffer, ClBuilder, ClEnvironment, ClImage, ObjectDef
from liteprobe.lowlevel.errors import ClosedError, MisuseError, UnsupportedError, UsageError
from liteprobe.lowlevel.gl import Buffer, EglFence
from liteprobe.lowlevel.model import GraphBuilder, Quantization
from tests.lowlevel.cl.support import counting, doubling

LAYOUTS = ("bhwc", "hwdc4", "hdwc4", "dhwc4")
FORMS = list(itertools.product(LAYOUTS, ("float32", "float16")))
X = counting()


def laid_out(array, layout, dtype, fill=0):
    if layout != "bhwc":
        padded = np.pad(array, [(0, 0)] * 3 + [(0, -array.shape[3] % 4)], constant_values=fill)
        sliced = padded.reshape(*array.shape[:3], -1, 4)
        array = np.einsum(f"bhwdc->b{layout[:4]}", sliced)
    return np.ascontiguousarray(array, dtype)


def make_object(env, tensor):
    if tensor.object.kind == "texture":
        return ClImage(env.context, *tensor.extent, tensor.object.dtype)
    if tensor.object.kind == "cpu":
        return np.ones(tensor.object_shape, tensor.object.dtype)
    return (
        Buffer(env.gl, tensor.nbytes)
        if tensor.object.kind == "ssbo"
        else ClBuffer(env.context, tensor.nbytes)
    )


def put(env, target, array):
    if isinstance(target, np.ndarray):
        target[...] = array
    elif isinstance(target, Buffer):
        target.write(array)
    else:
        env.queue.write(target, array)


def get(env, source, like):
    if isinstance(source, np.ndarray):
        return source
    if isinstance(source, Buffer):
        return source.read(like.dtype).reshape(like.shape)
    return env.queue.read(source, np.empty_like(like))


def tied(env, given, taken=None):
    builder = ClBuilder(env, doubling())
    builder.define_input(0, given)
    builder.define_output(0, taken or given)
    inference = builder.build()
    if given.user_provided:
        inference.set_input(0, make_object(env, inference.inputs[0]))
    if (taken or given).user_provided:
        inference.set_output(0, make_object(env, inference.outputs[0]))
    return inference


def check_round_trip(env, definition, tie):
    with tied(env, definition) as inference:
        assert inference.ties == [tie, tie]
        for x in (X, X[::-1] + 3):
            # Rubbish in the input's padding lanes must not come out.
            put(env, inference.get_input(0), laid_out(x, definition.layout, definition.dtype, np.nan))
            inference.run()
            expected = laid_out(2 * x + 1, definition.layout, definition.dtype)
            np.testing.assert_array_equal(get(env, inference.get_output(0), expected), expected)


@pytest.fixture(scope="module")
def env(gl):
    with ClEnvironment(gl=gl) as environment:
        yield environment


@pytest.mark.parametrize("provided", [False, True])
@pytest.mark.parametrize(
    ("kind", "layout", "dtype"),
    [
        (kind, *form)
        for kind in ("cpu", "buffer", "texture", "ssbo")
        for form in FORMS
        if (kind, form[0]) != ("texture", "bhwc")
    ],
)
def test_every_tie_in_both_directions(env, kind, layout, dtype, provided):
    dense = (layout, dtype) == ("bhwc", "float32")
    ties = ("none", "one-step") if kind in ("buffer", "texture") else ("one-step", "two-step")
    check_round_trip(env, ObjectDef(kind, layout, dtype, provided), ties[not dense])


@pytest.mark.parametrize("modes", ["sharing", "sharing egl_event"])
def test_shared_ssbos_are_fenced_acquired_and_released(gl, layer, modes, monkeypatch):
    counter, waits, wait = layer(modes), [], EglFence.wait
    acquired, released, events = map(counter, ("acquired", "released", "events_waited"))
    monkeypatch.setattr(EglFence, "wait", lambda fence: (wait(fence), waits.append(counter("acquired"))))
    with ClEnvironment(gl=gl) as env:
        assert (env.gl_sharing, env.gl_to_cl_fast_sync, env.notes) == (True, "egl_event" in modes, [])
        for index, form in enumerate(FORMS):
            check_round_trip(env, ObjectDef("ssbo", *form, user_provided=index % 3 > 0), "gl-shared")
        runs = 2 * len(FORMS)
        check_round_trip(env, ObjectDef("cpu"), "one-step")  # without a GL object there is no hand-over
    assert (counter("acquired") - acquired, counter("released") - released) == (runs, runs)
    if "egl_event" in modes:
        assert (counter("events_waited") - events, waits) == (runs, [])
    else:
        assert waits == list(range(acquired, acquired + runs))


def test_a_driver_that_refuses_to_share_gets_mapped_copies(gl, layer):
    layer("sharing glx_only")
    with ClEnvironment(gl=gl) as env:
        assert not env.gl_sharing
        assert "CL_INVALID_GL_SHAREGROUP_REFERENCE_KHR" in env.notes[0]
        check_round_trip(env, ObjectDef("ssbo"), "one-step")


def test_an_ssbo_can_be_given_by_name(env, gl):
    with (
        tied(env, ObjectDef("ssbo", user_provided=True), ObjectDef("cpu")) as inference,
        Buffer(gl, 4096) as ssbo,
    ):
        inference.set_input(0, ssbo.name, nbytes=X.nbytes)
        ssbo.write(X)
        inference.run()
        np.testing.assert_array_equal(inference.get_output(0), 2 * X + 1)


def test_the_three_steps_can_be_taken_apart(env):
    with tied(env, ObjectDef("cpu")) as inference:
        inference.get_input(0)[...] = X
        inference.copy_input(0)
        inference.get_input(0)[...] = -1
        inference.run_without_copies()
        assert not inference.get_output(0).any()
        inference.copy_output(0)
        np.testing.assert_array_equal(inference.get_output(0), 2 * X + 1)


def test_a_tensor_wider_than_an_image_is_wrapped_into_rows(env):
    width = env.device.max_image[0] + 3
    builder = ClBuilder(env, doubling((1, 1, width, 3)))
    builder.define_input(0, ObjectDef("cpu"))
    builder.define_output(0, ObjectDef("texture", "hwdc4"))
    with builder.build() as inference:
        inference.get_input(0)[...] = x = counting((1, 1, width, 3))
        inference.run()
        image = inference.get_output(0)
        pixels = env.queue.read(image, np.empty((image.height * image.width, 4), np.float32))
    assert image.height > 1
    np.testing.assert_array_equal(pixels[:width, :3], 2 * x[0, 0] + 1)


def test_a_quantized_tensor_keeps_its_type_or_converts_to_real_numbers(env):
    b = GraphBuilder()
    x = b.input((1, 1, 2, 3), "int8", quantization=Quantization((0.5,), (10,)))
    builder = ClBuilder(env, b.model(b.op("ADD", x, x)))
    builder.define_input(0, ObjectDef("cpu", "bhwc", "float32"))
    builder.define_output(0, ObjectDef("cpu", "hwdc4", "int8"))
    with builder.build() as inference:
        inference.get_input(0).flat = [-100, -1, 0.2, 0.5, 3, 100]
        inference.run()
        assert inference.get_output(0).ravel().tolist() == [-128, 6, 10, 10, 12, 22, 127, 10]


@pytest.mark.parametrize(
    ("definition", "reason"),
    [(ObjectDef("texture"), "4-channel layout"), (ObjectDef(dtype="int8"), "converts only to")],
)
def test_a_definition_without_a_tie_is_refused_and_changes_nothing(env, definition, reason):
    builder = ClBuilder(env, doubling())
    with pytest.raises(UnsupportedError, match=reason):
        builder.define_output(0, definition)
    assert builder.outputs[0].object == ObjectDef()


def test_an_ssbo_needs_gl():
    with ClEnvironment() as plain, pytest.raises(UnsupportedError, match="gl="):
        ClBuilder(plain, doubling()).define_input(0, ObjectDef("ssbo"))


@pytest.mark.parametrize("index", [1, -1, "x"])
def test_indices_are_checked_exactly(env, index):
    builder = ClBuilder(env, doubling())
    with builder.build() as inference:
        for method in (
            inference.get_input,
            inference.get_output,
            inference.copy_input,
            inference.copy_output,
        ):
            with pytest.raises(UsageError, match="there is no"):
                method(index)
        for method in (
            builder.define_input,
            builder.define_output,
            inference.set_input,
            inference.set_output,
        ):
            with pytest.raises(UsageError, match="there is no"):
                method(index, ObjectDef())


def test_unfit_objects_are_refused(env, gl):
    with ClEnvironment() as other, ClImage(env.context, 64, 64) as image:
        unfit = [
            ("buffer", ClBuffer(env.context, X.nbytes - 1), "720 bytes"),
            ("buffer", ClBuffer(other.context, X.nbytes), "another OpenCL context"),
            ("buffer", image.raw, "not a buffer"),
            ("buffer", X, "expected an OpenCL buffer"),
            ("texture", ClImage(env.context, 10, 7), "10×6"),
            ("texture", ClImage(env.context, 10, 6, "float16"), "float32 image"),
            ("ssbo", Buffer(gl, 16), "720 bytes"),
            ("ssbo", Buffer(gl, X.nbytes * 2), "remove any padding"),
            ("buffer", ClBuffer(env.context, X.nbytes * 2), "nbytes=720"),
            ("ssbo", "name", "GL name"),
            ("cpu", X.astype(np.float64), "float32 array"),
            ("cpu", np.asfortranarray(X), "contiguous"),
        ]
        for kind, given, reason in unfit:
            definition = ObjectDef(kind, "hwdc4" if kind == "texture" else "bhwc", user_provided=True)
            with tied(env, definition) as inference, pytest.raises(UsageError, match=reason):
                inference.set_output(0, given)


def test_a_larger_buffer_is_taken_with_its_range(env):
    with tied(env, ObjectDef(user_provided=True), ObjectDef("cpu")) as inference:
        inference.set_input(0, ClBuffer(env.context, np.stack([X, -X])), nbytes=X.nbytes)
        inference.run()
        np.testing.assert_array_equal(inference.get_output(0), 2 * X + 1)


def test_misuse_of_objects_is_named(env):
    builder, provided = ClBuilder(env, doubling()), ObjectDef(user_provided=True)
    builder.define_input(0, provided)
    with builder.build() as inference:
        with pytest.raises(MisuseError, match="no object has been set"):
            inference.run_without_copies()
        with pytest.raises(MisuseError, match="user_provided=True"):
            inference.set_output(0, ClBuffer(env.context, X))
        inference.set_input(0, inference.get_output(0))
        with pytest.raises(UsageError, match="a buffer of its own"):
            inference.run()
    with pytest.raises(ClosedError):
        inference.run()
    with tied(env, replace(provided, kind="ssbo")) as inference:
        inference.get_input(0).close()
        with pytest.raises(ClosedError):
            inference.run()


def test_closing_a_bound_buffer_leaves_the_runner_its_own_reference(env):
    with tied(env, ObjectDef(user_provided=True), ObjectDef("cpu")) as inference:
        with ClBuffer(env.context, X) as buffer:
            inference.set_input(0, buffer)
        inference.run()
        np.testing.assert_array_equal(inference.get_output(0), 2 * X + 1)
