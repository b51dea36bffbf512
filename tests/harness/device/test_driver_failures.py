"""A driver's failure is never taken for a delegate's refusal, and a CPU's brand changes no verdict."""

import json
from pathlib import Path

import pytest

from liteprobe.harness import check

NATIVE = Path(__file__).parents[2] / "native"
AGENTS = {"python": {}, "native": {"on": "exec:sh -c", "agent": "native"}}


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("no_queue", "unavailable", "Failed to create a command queue - Out of resources"),
        ("reject_all", "error", "rejects a kernel: out of registers"),
        ("reject_exp", "error", "rejects a kernel: out of registers"),
    ],
)
def test_opencl(layer, case, agent, fault, status, words):
    layer(fault)
    report = check(case("exp_of_log"), ["xnnpack", "litert-gpu"], **AGENTS[agent])
    assert report.results[1].status == status
    assert words in report.results[1].reason
    assert report.exit_code == (1 if status == "error" else 3)


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("no_device", "unavailable", "can't start: Failed to initialize WebGPU"),
        ("reject_pipelines", "error", "CreateComputePipelines failed with VK_ERROR_UNKNOWN"),
    ],
)
def test_vulkan(compile_c, case, tmp_path, monkeypatch, fault, status, words):
    driver = {"library_path": str(compile_c(NATIVE / "vk_driver.c")), "api_version": "1.3.0"}
    (tmp_path / "icd.json").write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "icd.json"))
    monkeypatch.setenv("VK_FAULT", fault)
    (result,) = check(case("exp_of_log"), "webgpu").results
    assert (result.status, words in result.reason) == (status, True), result.reason


@pytest.mark.parametrize("agent", AGENTS)
def test_a_reduction_is_right_on_a_xeon(layer, case, agent):
    layer("xeon")
    report = check(case("matmul_16x16"), "litert-gpu", **AGENTS[agent])
    assert report.ok, report
    assert "Xeon" in report.results[0].device


@pytest.mark.parametrize("brand", ["", "xeon"])
def test_pocls_optimizer_breaks_the_same_kernels_under_any_brand(layer, sample_model, brand):
    layer(brand)
    report = check(sample_model("hand_recrop"), ["litert-gpu:optimize=true", "litert-gpu"], pieces="never")
    assert [result.status for result in report.results] == ["fail", "pass"]
