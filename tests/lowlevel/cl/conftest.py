from dataclasses import replace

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
def as_gpu(monkeypatch):
    """Gives any device the work groups of a small GPU, so that a CPU driver runs those kernels too."""
    choose = builder.choose_target

    def choose_gpu(*arguments):
        target, notes = choose(*arguments)
        return replace(target, serial=False, compute_units=8, max_work_group=64, local_memory=8192), notes

    monkeypatch.setattr(builder, "choose_target", choose_gpu)
