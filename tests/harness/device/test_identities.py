"""`as=`: a delegate makes a phone GPU's kernels on this machine's driver."""

import json
from pathlib import Path

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.lowlevel import UsageError, open_runner
from liteprobe.lowlevel.identity import CHIPS, identity_of
from liteprobe.lowlevel.model import GraphBuilder
from tests import models

AGENTS = {"python": {}, "native": {"on": "exec:sh -c", "agent": "native"}}
MALI = {
    **json.loads(CHIPS["mali-g52"].profile()),
    "CL_DEVICE_TYPE": {"raw": 4, "type": ["CL_DEVICE_TYPE_GPU"]},
}


def convolution():
    builder, weights = GraphBuilder(), np.random.default_rng(0).uniform(-1, 1, (32, 3, 3, 8))
    return builder.model(builder.op("CONV_2D", builder.input((1, 16, 16, 8)), weights, np.zeros(32)))


@pytest.fixture
def tap(compile_c, monkeypatch, tmp_path):
    """Gives the kernels that were built since it was last called."""
    library = compile_c(Path(__file__).parents[2] / "native/tap.c", "-Wl,--no-as-needed", "-l:libOpenCL.so.1")
    for variable in ("LITEPROBE_OPENCL_LIB", "LD_PRELOAD"):
        monkeypatch.setenv(variable, str(library))
    monkeypatch.setenv("TAP", str(tmp_path / "tap"))

    def take():
        texts = (tmp_path / "tap").read_text()
        (tmp_path / "tap").unlink()
        return texts

    return take


@pytest.mark.parametrize(
    ("agent", "family", "mark"),
    [
        ("python", "adreno", "qcom_sub_group_sync(QCOM"),
        ("native", "powervr", "async_work_group_copy(weights"),
    ],
)
def test_the_accelerator_makes_the_familys_own_convolution(tap, agent, family, mark):
    (result,) = check(convolution(), f"litert-gpu:as={family},precision=fp16", **AGENTS[agent]).results
    assert (result.status, result.precision) == ("pass", "fp16"), result
    assert family in result.to_json()["presented_as"].lower()
    assert any("not its vendor's driver" in note for note in result.notes)
    assert mark in tap()


def test_a_kernel_with_many_conversions_fits_pocls_stack():
    builder, weights = GraphBuilder(), np.random.default_rng(0).uniform(-1, 1, (32, 1, 1, 16))
    result = builder.op(
        "CONV_2D", builder.input((1, 16, 16, 16)), weights, np.zeros(32), stride_h=2, stride_w=2
    )
    assert check(builder.model(result), "litert-gpu:as=adreno,precision=mixed").ok


def test_a_saturated_logistic_is_zero_as_mali():
    builder, ones = GraphBuilder(), np.ones((1, 1, 1, 96), "float32")
    total = builder.op("CONV_2D", builder.input(ones.shape), -np.ones((24, 1, 1, 96)), np.zeros(24))
    with open_runner(builder.model(builder.op("LOGISTIC", total)), "litert-gpu:as=mali") as runner:
        assert runner.infer([ones * 2])[0].max() == 0


def test_the_gl_delegate_makes_other_shaders_and_then_its_usual_ones(tap):
    shaders = []
    for spec in ("gl", "gl:as=adreno", "gl:as=mali"):
        (result,) = check(convolution(), spec).results
        assert (result.status, "llvmpipe" in result.device) == ("pass", True), result
        shaders.append(tap())
    assert len(set(shaders)) == 3


@pytest.mark.parametrize("agent", AGENTS)
def test_a_kernel_that_only_the_emulation_breaks_is_not_the_delegates_fault(tap, monkeypatch, agent):
    monkeypatch.setenv("TAP_REJECT", "lp_down")
    report = check(models.add(), "litert-gpu:precision=fp16", **AGENTS[agent])
    assert [(r.status, r.problem, r.blame) for r in report.results] == [("error", "internal", None)]
    assert report.exit_code not in (0, 1)


def test_a_kernel_that_fails_without_the_emulation_too_is_a_finding(tap, monkeypatch):
    monkeypatch.setenv("TAP_REJECT", "main_function")
    (result,) = check(models.add(), "litert-gpu:as=mali").results
    assert (result.status, result.problem, result.presented_as) == ("error", None, "Mali-G610 r0p0")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_phones_gpu_is_found_in_clinfos_json(tmp_path, encoding):
    software = {**MALI, "CL_DEVICE_NAME": "llvmpipe"}
    document = {"platforms": [{}] * 3, "devices": [{"online": [software]}, {}, {"online": [MALI]}]}
    (tmp_path / "phone.json").write_text(json.dumps(document), encoding)
    assert identity_of(str(tmp_path / "phone.json")) == CHIPS["mali-g52"]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("Number of platforms 1", "Expecting value"),
        ('{"devices": []}', "lists none"),
        ("[]", "Expected `object`"),
        (json.dumps({**MALI, "CL_DEVICE_MAX_COMPUTE_UNITS": 0}), "positive"),
    ],
)
def test_a_bad_profile_is_refused_with_the_cause(tmp_path, text, why):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(UsageError, match=f"bad.json describes no GPU .*{why}"):
        check(models.add(), f"litert-gpu:as={tmp_path}/bad.json")


def test_an_unknown_chip_gets_the_list():
    with pytest.raises(UsageError, match=r"one of adreno, mali, powervr, adreno-750"):
        check(models.add(), "gl:as=malli")


def test_a_saved_profile_is_used_and_named_in_a_baseline(cli, tmp_path):
    profile, baseline, model = (
        tmp_path / "phone.json",
        tmp_path / "known.txt",
        models.saved(models.add(), tmp_path),
    )
    flags = "--on", "exec:sh -c", "--agent", "native"
    cli("devices", "-bcpu", *flags, "--save-profile", model, expect=2)
    cli("devices", "-bcpu", *flags, "--save-profile", profile, expect=0)
    name = json.loads(profile.read_text())["CL_DEVICE_NAME"]
    cli("check", model, f"-blitert-gpu:as={profile}", "--baseline", baseline, "--update-baseline", expect=0)
    assert f"is presented as {name}: this tests the delegate's kernels" in baseline.read_text()
