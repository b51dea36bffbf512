import ctypes
from dataclasses import replace
from pathlib import Path

import pytest

from liteprobe.lowlevel.cl import ClEnvironment, builder
from liteprobe.lowlevel.gl import GlContext


@pytest.fixture(scope="module")
def env():
    """One for a module, so that its tests share built programs."""
    with ClEnvironment() as environment:
        yield environment


@pytest.fixture(scope="module")
def gl():
    with GlContext() as context:
        yield context


@pytest.fixture
def layer(compile_c, monkeypatch):
    """Puts tests/native/cl_layer.c over the driver in the given modes, and gives a reader of its counters."""
    source = Path(__file__).parents[2] / "native" / "cl_layer.c"
    linked = "-Wl,--no-as-needed,-Bsymbolic", "-l:libOpenCL.so.1", "-l:libEGL.so.1", "-l:libGLESv2.so.2"
    library = str(compile_c(source, *linked))

    def enter(modes):
        monkeypatch.setenv("LITEPROBE_OPENCL_LIB", library)
        monkeypatch.setenv("CL_LAYER", modes)
        return lambda name: ctypes.c_int.in_dll(ctypes.CDLL(library), f"layer_{name}").value

    return enter


@pytest.fixture
def as_gpu(monkeypatch):
    """Gives any device the work groups of a small GPU, so that a CPU driver runs those kernels too."""
    choose = builder.choose_target

    def choose_gpu(context, options):
        target, notes = choose(context, options)
        return replace(target, serial=False, compute_units=8, max_work_group=64, local_memory=8192), notes

    monkeypatch.setattr(builder, "choose_target", choose_gpu)
