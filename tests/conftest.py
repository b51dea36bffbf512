import ctypes
import os
import subprocess
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from liteprobe.bindings import system
from liteprobe.harness.samples import fetch_samples
from tests import forking

TESTS = Path(__file__).parent

pytest_plugins = ["pytester"]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Tests patch the reference. What it gives then must neither come from the user's cache nor end up there.
os.environ["LITEPROBE_EXPECTATIONS_MB"] = "0"
# pytester moves the home folder, and with it the caches: its runs would compile everything anew.
os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
# For xdist's workers: OpenBLAS's idle threads would spin on the other worker's core.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A skip would turn a missing driver into a green run."""
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"skipping is not allowed: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"skipping is not allowed: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def sample_model():
    """A sample model's path. On a host without a network, MODELS names a folder that holds them."""

    def find(name):
        if folder := os.environ.get("MODELS"):
            return Path(folder) / f"{name}.tflite"
        return fetch_samples([name])[0]

    return find


@pytest.fixture(scope="session")
def case():
    return lambda name: TESTS / "cases" / f"{name}.tflite"


@pytest.fixture(scope="session")
def compile_c(tmp_path_factory):
    built = {}

    def build(source, *flags):
        if (source, flags) not in built:
            library = tmp_path_factory.mktemp("c") / f"lib{Path(source).stem}.so"
            subprocess.run(
                ["gcc", "-shared", "-fPIC", "-O1", "-Wall", "-o", library, source, *flags], check=True
            )
            built[source, flags] = library
        return built[source, flags]

    return build


@pytest.fixture(scope="session")
def plugin(compile_c):
    """The spec of the test plugin in a given mode."""
    library = compile_c(TESTS / "native" / "plugin.c")
    return lambda mode: f"external:lib={library},mode={mode}"


@pytest.fixture
def layer(compile_c, monkeypatch):
    """Puts tests/native/cl_layer.c over the driver in the given modes, and gives a reader of its counters."""
    source = TESTS / "native" / "cl_layer.c"
    linked = "-Wl,--no-as-needed,-Bsymbolic", "-l:libOpenCL.so.1", "-l:libEGL.so.1", "-l:libGLESv2.so.2"
    library = str(compile_c(source, *linked))

    def enter(modes):
        monkeypatch.setenv("LITEPROBE_OPENCL_LIB", library)
        monkeypatch.setenv("CL_LAYER", modes)
        return lambda name: ctypes.c_int.in_dll(ctypes.CDLL(library), f"layer_{name}").value

    return enter


@pytest.fixture(scope="session", autouse=True)
def starter():
    with closing(forking.Starter()) as starter, pytest.MonkeyPatch.context() as patch:
        patch.setattr(system, "start_apart", forking.forking_agents(lambda: starter.templates(forking.AGENT)))
        yield starter


@pytest.fixture(scope="session")
def cli(starter):
    """Runs the command as a user would, and checks what holds for every run."""

    def run(*arguments, expect=None, cwd=None, env=None):
        with mock.patch.dict(os.environ, env or {}):
            done = starter.run_command([*map(str, arguments)], cwd, timeout=600)
        assert "Traceback" not in done.stderr, done.stderr
        assert "internal error" not in done.stderr, done.stderr
        assert expect is None or done.returncode == expect, done.stdout + done.stderr
        return done

    return run
