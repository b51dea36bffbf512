"""test_large.py's kernels under Oclgrind, which checks each access. The tensor cores are a stand-in."""

from pathlib import Path

import pytest

from liteprobe.bindings.opencl import OpenCL
from liteprobe.harness.cases import Draft
from liteprobe.harness.kernels import oclgrind
from liteprobe.lowlevel.cl import ClEnvironment, device
from liteprobe.lowlevel.cl.compiler import templates
from tests.lowlevel.cl.test_large import (  # noqa: F401
    KINDS,
    MIXED,
    ROUNDS,
    first_keys_masked,
    kernels,
    strided_convolution,
)

STAND_IN = Path(__file__).parents[2] / "native" / "tensor_cores.cl"


@pytest.fixture
def sanitized(monkeypatch, tmp_path):
    """An environment on Oclgrind, which must find nothing."""
    log = tmp_path / "log"
    for name, value in {**oclgrind.VARIABLES, **oclgrind.AS_LARGE_AS_ANY, "OCLGRIND_LOG": str(log)}.items():
        monkeypatch.setenv(name, value)
    sections, shared = templates._sections(), "(PARAMS) {\n  __local uint lanes[6 * $threads];"
    monkeypatch.setitem(sections, "TENSOR_CORES", STAND_IN.read_text())
    for name in ("TENSOR_PRODUCT", "TENSOR_ATTENTION"):
        monkeypatch.setitem(sections, name, sections[name].replace("(PARAMS) {", shared))
    with ClEnvironment(*device._devices_of(OpenCL.get(oclgrind.runtime()))) as environment:
        yield environment
    assert not log.read_text()


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(
    ("write", "backend", "launches", "expected"),
    [
        *KINDS,
        (strided_convolution, MIXED, 0, ["TENSOR_PRODUCT"]),
        (first_keys_masked, MIXED, 0, ["TENSOR_ATTENTION"]),
    ],
)
def test_under_the_sanitizer(write, backend, launches, expected, seed, kernels, sanitized):  # noqa: F811
    d = Draft([seed, 1])
    assert kernels(d, write(d, size=1), backend=backend, cl=sanitized, launches=launches) == expected
