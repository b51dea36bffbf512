"""What a phone does differently. No phone is at hand, so each is injected into a real driver or library."""

import ctypes
import os
import platform
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

from liteprobe.harness import check
from liteprobe.harness.device.agents import agent_on
from liteprobe.harness.device.remote import Remote
from liteprobe.harness.reports import terminal
from liteprobe.harness.status import Diagnosis
from liteprobe.harness.verdict.rounding import DeviceJudge
from liteprobe.lowlevel import open_runner
from liteprobe.lowlevel.model import GraphBuilder
from liteprobe.lowlevel.runners import RunnerInfo
from tests import models
from tests.conftest import TESTS
from tests.harness.helpers import make_oracle

HERE = "exec:sh -c"
FE_TONEAREST, FE_TOWARDZERO = 0, 0xC00  # on x86; Arm has them 12 bits higher


@pytest.fixture
def phone():
    remote = Remote(HERE, "native")
    remote.prepare([])
    remote.is_phone = True
    return remote


def test_a_phone_whose_gpu_is_out_of_reach_does_not_pass(phone, layer, model):
    layer("no_platform")
    phone.facts = replace(phone.facts, opencl=os.environ["LITEPROBE_OPENCL_LIB"])
    report = check(model, on=[phone])
    assert {result.backend: result.status for result in report.results} == {
        **dict.fromkeys(("cpu", "xnnpack"), "pass"),
        **dict.fromkeys(("cl", "litert-gpu", "litert-gpu:precision=fp16"), "unavailable"),
    }
    assert (report.exit_code, report.unproven) == (3, f"no GPU backend ran on {HERE}")
    terminal.show_missing_gpus(console := Console(record=True, width=200), report)
    assert console.export_text().startswith(f"No GPU backend ran on {HERE}")
    assert check(model, "xnnpack", on=[phone]).ok
    ran = [replace(result, status="pass") if result.backend == "cl" else result for result in report.results]
    assert replace(report, results=ran).ok


def test_android_is_not_told_to_install_liteprobe(phone, model):
    (result,) = check(model, "gl", on=[phone]).results
    assert result.status == "unavailable"
    assert "install" not in result.reason


def test_opencl_is_found_in_the_sphal_namespace(compile_c, model, monkeypatch, tmp_path):
    (tmp_path / "libvndksupport.so").symlink_to(compile_c(TESTS / "native" / "sphal.c"))
    monkeypatch.setenv("LITEPROBE_OPENCL_LIB", "libOpenCL-vendor.so")
    assert check(model, "cl", on=HERE, agent="native").results[0].status == "unavailable"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert check(model, "cl", on=HERE, agent="native").ok


@pytest.mark.parametrize("agent", ["python", "native"])
def test_the_rounding_mode_is_read(layer, agent):
    for mode, found in (("", ()), ("half_truncates", ("fp16",)), ("toward_zero", ("fp32", "mixed", "fp16"))):
        layer(mode)
        (remote := Remote(HERE, agent)).prepare([])
        with agent_on(remote, 60) as opened:
            assert opened.open(models.add(), "cl").toward_zero == found


@pytest.mark.parametrize(
    ("mode", "status"), [("no_subnormals", "pass"), ("no_subnormals flush", "unsupported")]
)
def test_integers_are_not_given_to_a_compiler_that_flushes_them(layer, mode, status):
    layer(mode)
    builder = GraphBuilder()
    labels = builder.model(builder.op("ADD", *[builder.input((1, 4), "int32")] * 2))
    assert [result.status for result in check([labels, models.add()], "cl").results] == [status, "pass"]


def dense(terms, layers=1):
    """With positive terms, so that the partial sums grow all the way."""
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    weights = [rng.uniform(0, 2 / terms, (terms, terms)).astype(np.float16) for _ in range(layers)]
    value = builder.input((2, terms))
    for each in weights:
        value = builder.op("FULLY_CONNECTED", value, each.astype(np.float32), np.zeros(terms))
    return builder.model(value), weights


def verdict(model, precision, toward_zero, run):
    with make_oracle(model, ranges={0: (0, 1)}) as oracle:
        judge = DeviceJudge(oracle, RunnerInfo("", precision, 1, 1, toward_zero=toward_zero))
        for sample in range(len(oracle)):
            judge.add(sample, [run(*oracle.inputs(sample))])
        return judge.verdict()


def test_fp32_that_really_rounds_toward_zero_passes_only_where_the_device_says_so():
    (model, _), libm = dense(1024), ctypes.CDLL("libm.so.6")
    shift = 12 * (platform.machine() == "aarch64")
    with open_runner(model, "xnnpack") as runner:

        def run(x):
            libm.fesetround(FE_TOWARDZERO << shift)
            try:
                return runner.run([x])[0].numpy()
            finally:
                libm.fesetround(FE_TONEAREST)

        assert verdict(model, "fp32", (), run).status == "fail"
        allowed = verdict(model, "fp32", ("fp32",), run)
        assert (allowed.status, allowed.toward_zero) == ("pass", True)
        assert verdict(model, "fp32", ("fp32",), lambda x: run(x) * np.float32(1.002)).status == "fail"


def in_truncating_halves(weights):
    def truncated(x):
        nearest = x.astype(np.float16)
        return np.where(np.abs(nearest) > np.abs(x), np.nextafter(nearest, np.float16(0)), nearest)

    def run(x):
        x = truncated(x)
        for layer in weights:
            total = np.zeros(x.shape)
            for term in range(x.shape[1]):
                total = truncated(total + np.outer(x[:, term], layer[:, term].astype(float))).astype(float)
            x = total
        return x.astype(np.float32)

    return run


def test_at_fp16_a_small_loss_passes_and_a_ruinous_one_is_named():
    model, weights = dense(128)
    assert verdict(model, "fp16", ("fp16",), in_truncating_halves(weights)).status == "pass"
    model, weights = dense(512)
    run = in_truncating_halves(weights)
    ruined = verdict(model, "fp16", ("fp16",), run)
    assert (ruined.status, ruined.outputs[0].diagnosis) == ("fail", Diagnosis.TOWARD_ZERO)
    assert "toward zero" not in verdict(model, "fp16", (), run).reason
    assert not verdict(model, "fp16", ("fp16",), lambda x: run(x) * 100).has(Diagnosis.TOWARD_ZERO)
