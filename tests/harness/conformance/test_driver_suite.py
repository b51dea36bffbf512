import json
import os

import pytest

from liteprobe.bindings import gles
from liteprobe.harness.agent.checks import suite
from liteprobe.harness.backends import named_backends
from liteprobe.harness.conformance.driver_suite import COLD_AND_WARM, check_ids, planned
from liteprobe.harness.device.agent import Agent
from liteprobe.lowlevel.gl import devices
from tests.harness.conformance.faults import FAULTS, intercept
from tests.harness.helpers import run_driver_suite
from tests.patched import PatchedDevice


def test_every_check_has_a_fault():
    assert {check for check, *_ in FAULTS.values()} | {COLD_AND_WARM} == set(check_ids())


@pytest.mark.parametrize("name", FAULTS)
def test_a_check_passes_and_then_finds_its_fault(name, monkeypatch):
    check, backend, inject, message = FAULTS[name]
    healthy = suite.run_check(check, backend, True)
    assert (healthy.status, healthy.reason) == ("pass", "")
    assert healthy.device
    inject(monkeypatch)
    result = suite.run_check(check, backend, True)
    assert result.status == "fail"
    assert message in result.reason


def test_a_warm_cache_that_changes_one_bit_is_found():
    spoiled = PatchedDevice("from tests.harness.conformance import faults; faults.spoil_warm_starts()")
    with Agent() as healthy, Agent(device=spoiled) as faulty:
        results = [run_driver_suite(["gl"], "cold-and-warm", worker)[0] for worker in (healthy, faulty)]
    assert [result.status for result in results] == ["pass", "fail"]
    assert "1 of 630 elements differ between cold and warm" in results[1].reason


def test_a_time_out_that_cannot_be_provoked_is_no_pass(monkeypatch):
    for name in ("glDispatchCompute", "glClearBufferfv"):
        intercept(monkeypatch, name, lambda *_: None)
    intercept(monkeypatch, "glClientWaitSync", lambda *_: gles.GL_ALREADY_SIGNALED)
    assert suite.run_check("driver/gl/fence-timeout", "gl", True).status == "inconclusive"


def test_a_missing_extension_is_unsupported(monkeypatch):
    monkeypatch.setitem(vars(devices.choose_device()), "extensions", ())
    result = suite.run_check("driver/gl/shared-memory", "gl", True)
    assert result.status == "unsupported"
    assert "GL_EXT_buffer_storage" in result.reason


def test_api_checks_run_once_a_device_and_model_checks_on_every_backend():
    backends = ["cpu", "gl", "gl:io=ssbo", "gl:device=7", "cl"]

    def where(part):
        return [
            backend for _, backend in planned(named_backends(backends), [c for c in check_ids() if part in c])
        ]

    assert where("barriers") == ["gl", "gl:device=7"]
    assert where("hand-over") == ["cl"]
    assert where("drift") == backends
    assert where("cold") == backends[1:]


def test_a_crash_costs_one_check(plugin):
    with Agent() as worker:
        results = run_driver_suite(
            [plugin("segfault"), plugin("stale"), "gl:device=99", "cpu"], "drift", worker
        )
    assert [result.status for result in results] == ["crash", "fail", "unavailable", "pass"]


def test_from_the_command_line_without_a_driver_nothing_passes(cli):
    arguments = "conform", "--suite", "driver", "--quick", "--filter", "ssbo-sizes", "-b", "gl", "--json", "-"
    results = json.loads(cli(*arguments, expect=0).stdout)["results"]
    assert [(result["model"], result["status"]) for result in results] == [("driver/gl/ssbo-sizes", "pass")]
    done = cli(*arguments, expect=3, env={**os.environ, "__EGL_VENDOR_LIBRARY_FILENAMES": os.devnull})
    assert [result["status"] for result in json.loads(done.stdout)["results"]] == ["unavailable"]
