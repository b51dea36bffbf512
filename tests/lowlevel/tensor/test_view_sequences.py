"""Random sequences of views on the real driver, against a NumPy array."""

import itertools

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from liteprobe.lowlevel.errors import MisuseError
from liteprobe.lowlevel.gl import Buffer, GlContext
from liteprobe.lowlevel.tensor import Tensor
from tests.lowlevel.gl import support
from tests.lowlevel.gl.support import Shaders, pixels_of

gl = support.gl
KINDS = ["cpu", "ssbo", "texture", "shared"]
DTYPES = ["float16", "uint8", "int8", "int32", "int64", "char", "bool"]
LINEARIZED = [(1, 1, 40001, 3), (33001, 5)]
READY = {
    "cpu": "ready_on_cpu",
    "ssbo": "ready_as_ssbo",
    "texture": "ready_as_texture",
    "shared": "ready_as_shared",
}


def random_elements(rng, tensor):
    if tensor.dtype.kind == "f":
        return np.asarray(rng.standard_normal(tensor.shape), tensor.dtype)
    data = rng.integers(0, 2 if tensor.dtype.kind == "b" else 256, tensor.nbytes, np.uint8)
    return data.view(tensor.dtype).reshape(tensor.shape)


def write(tensor, kind, shaders, elements, by_gl=False):
    with tensor.cpu_write() if kind == "cpu" else getattr(tensor, f"{kind}_write")(shaders.gl) as view:
        if kind == "texture":
            shaders.write_texture(view, elements)
        elif kind == "ssbo" or (kind == "shared" and by_gl):
            shaders.write_ssbo(view, elements)
        else:
            (view if kind == "cpu" else view.array)[...] = elements


def assert_holds(tensor, kind, shaders, elements, by_gl=False):
    with tensor.cpu_read() if kind == "cpu" else getattr(tensor, f"{kind}_read")(shaders.gl) as view:
        if kind == "texture":
            seen, elements = shaders.read_texture(view), pixels_of(elements, view.width, view.height)
        elif kind == "ssbo" or (kind == "shared" and by_gl):
            seen = shaders.read_ssbo(view, tensor.dtype, tensor.shape)
        else:
            seen = view if kind == "cpu" else view.array
        np.testing.assert_array_equal(seen, elements, strict=True)


@pytest.mark.parametrize("shape", [(2, 3, 5, 6), LINEARIZED[0]], ids=["aligned", "linearized"])
@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(KINDS, 2)))
def test_every_pair_converts_and_gpu_pairs_stay_on_the_gpu(gl, shape, source, target):
    tensor, shaders = Tensor("float32", shape, gl=gl), Shaders(gl)
    elements = random_elements(np.random.default_rng(0), tensor)
    write(tensor, source, shaders, elements)
    before = gl.transfers.through_host
    assert_holds(tensor, target, shaders, elements)
    assert gl.transfers.through_host - before == (
        "cpu" in (source, target) and "shared" not in (source, target)
    )
    if target == "texture":
        with tensor.texture_read() as view:
            assert view.layout == ("linearized" if shape in LINEARIZED else "aligned")


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(KINDS, 2)))
def test_a_write_view_keeps_what_it_does_not_write(gl, first, second):
    tensor = Tensor("float32", (2, 3, 5, 6), gl=gl)
    elements = random_elements(np.random.default_rng(0), tensor)
    write(tensor, first, Shaders(gl), elements)
    with getattr(tensor, f"{second}_write")():
        pass
    np.testing.assert_array_equal(tensor.numpy(), elements)
    copies = tensor.conversions.total()
    with getattr(tensor, f"{first}_write")(discard=True):
        assert tensor.conversions.total() == copies


def test_random_view_sequences(gl):
    with GlContext(share=gl) as second, GlContext(share=gl, threaded=False) as third:
        witnesses = st.sampled_from([Shaders(context) for context in (gl, second, third)])
        kinds, seen = st.sampled_from(KINDS), set()

        class Views(RuleBasedStateMachine):
            @initialize(
                dtype=st.sampled_from(["float32"] * len(DTYPES) + DTYPES),
                shape=st.lists(st.integers(1, 9), max_size=4) | st.sampled_from(LINEARIZED),
                alignment=st.sampled_from([0, 16, 256]),
                origin=st.sampled_from(["new", "new", "array", "ssbo"]),
                seed=st.integers(0, 99),
            )
            def create(self, dtype, shape, alignment, origin, seed):
                self.rng = np.random.default_rng(seed)
                self.tensor = Tensor(dtype, shape, gl=gl, alignment=alignment)
                self.expected = None if origin == "new" else random_elements(self.rng, self.tensor)
                if origin == "array":
                    self.tensor = Tensor.wrap(self.expected.copy(order="F"), gl=gl)
                elif origin == "ssbo":
                    buffer = Buffer(gl, self.tensor.nbytes)
                    buffer.write(self.expected)
                    self.tensor = Tensor.wrap_ssbo(buffer, dtype, shape, gl=gl)

            def usable(self, kind):
                return "ssbo" if kind == "texture" and self.tensor.dtype != np.float32 else kind

            @rule(kind=kinds, shaders=witnesses, by_gl=st.booleans())
            def write(self, kind, shaders, by_gl):
                kind, self.expected = self.usable(kind), random_elements(self.rng, self.tensor)
                write(self.tensor, kind, shaders, self.expected, by_gl)
                assert len(self.tensor.valid) == 1
                assert getattr(self.tensor, READY[kind])

            @rule(kind=kinds, shaders=witnesses, by_gl=st.booleans())
            def read(self, kind, shaders, by_gl):
                kind = self.usable(kind)
                if self.expected is None:
                    with pytest.raises(MisuseError, match="before any write"):
                        assert_holds(self.tensor, kind, shaders, None)
                    return
                was_valid, copies = kind in self.tensor.valid, self.tensor.conversions.total()
                assert_holds(self.tensor, kind, shaders, self.expected, by_gl)
                assert getattr(self.tensor, READY[kind])
                assert self.tensor.conversions.total() - copies <= (0 if was_valid else 1)
                seen.update(self.tensor.conversions)

            @rule(source=kinds, sink=kinds, writer=witnesses, reader=witnesses, by_gl=st.booleans())
            def hand_over(self, source, sink, writer, reader, by_gl):
                self.write(source, writer, by_gl)
                self.read(sink, reader, not by_gl)

            @rule()
            def copy_out(self):
                if self.expected is not None:
                    np.testing.assert_array_equal(self.tensor.numpy(), self.expected, strict=True)

            @rule()
            def recycle(self):
                old = self.tensor
                old.close()
                self.tensor, self.expected = (
                    Tensor(old.dtype, old.shape, gl=gl, alignment=old.alignment),
                    None,
                )

            @invariant()
            def only_allocated_storages_are_valid(self):
                assert self.tensor.valid <= self.tensor.allocated
                assert bool(self.tensor.valid) == (self.expected is not None)

        run_state_machine_as_test(Views, settings=settings(max_examples=150, stateful_step_count=25))
    assert len(seen) >= 10, f"the sequences are too tame: {seen}"
