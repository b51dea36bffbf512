import json
import os
from xml.etree import ElementTree

import numpy as np
import pytest

from liteprobe.harness import samples
from liteprobe.lowlevel import UnavailableError
from tests import models


@pytest.fixture
def model(tmp_path):
    return models.saved(models.add(), tmp_path, "mön modèle.tflite")


def results(done):
    return json.loads(done.stdout, parse_constant=pytest.fail)["results"]


def test_reports_hold_the_contract(cli, case, tmp_path):
    report, junit = tmp_path / "new folder" / "r.json", tmp_path / "r.xml"
    done = cli(
        "check",
        case("div_then_conv"),
        "-b",
        "xnnpack",
        "-b",
        "gl",
        "--json",
        report,
        "--junit",
        junit,
        expect=1,
    )
    assert "1 pass, 1 fail" in done.stdout
    document = json.loads(report.read_text(), parse_constant=pytest.fail)
    assert (document["format"], list(document["environment"]["devices"])) == (1, ["xnnpack", "gl"])
    good, bad = document["results"]
    assert {"model", "backend", "status", "reason", "device", "delegated_ops", "total_ops", "outputs"} <= set(
        good
    )
    figures = "max_abs_error max_rel_error relative_l2 cosine bad_fraction worst_index passing_atol"
    assert all(good["outputs"][0][key] is not None for key in figures.split())
    assert (bad["status"], "NaN" in bad["reason"]) == ("fail", True)
    root = ElementTree.parse(junit).getroot()
    assert (root.get("tests"), root.get("failures")) == ("2", "1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.tflite"], "missing.tflite: No such file"),
        (["-b", "vulkan"], "unknown backend 'vulkan'"),
        (["--range", "1"], "LOW,HIGH"),
        (["--shape", "a=1,two"], "--shape"),
        (["--input", "a=nowhere.npy"], "nowhere.npy: No such file"),
        (["--signature", "other"], "no signature 'other'"),
        (["--json", "."], "names a folder"),
        (["--json", "mön modèle.tflite"], "it is a model"),
        (["--update-baseline"], "needs --baseline"),
        (["--golden", "mön modèle.tflite"], "golden"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(cli, model, arguments, message):
    done = cli("check", model, *arguments, expect=2, cwd=model.parent)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert message in done.stderr


def test_benchmark_model_flags(cli, model, plugin, tmp_path):
    np.ones(models.SHAPE, "float32").tofile(tmp_path / "a.bin")
    library = plugin("correct").removeprefix("external:lib=").split(",")[0]
    flags = [
        f"--input_layer_value_files=a:{tmp_path}/a.bin",
        "--use_xnnpack=true",
        "--gpu_backend=gl",
        "--use_gpu=true",
    ]
    done = cli(
        "check", f"--graph={model}", *flags, f"--external_delegate_path={library}", "--json", "-", expect=0
    )
    assert [result["backend"] for result in results(done)] == ["gl", "xnnpack", f"external:lib={library}"]
    assert [result["backend"] for result in results(cli("check", "--use_xnnpack", model, "--json=-"))] == [
        "xnnpack"
    ]


def test_a_missing_driver_is_unavailable_with_its_cure(cli, model):
    nothing = {
        "__EGL_VENDOR_LIBRARY_FILENAMES": "/none",
        "VK_ICD_FILENAMES": "/none",
        "LITEPROBE_OPENCL_LIB": "/none",
    }
    done = cli(
        "check",
        model,
        "-b",
        "gl",
        "-b",
        "cl",
        "-b",
        "webgpu",
        "--json",
        "-",
        expect=3,
        env={**os.environ, **nothing},
    )
    assert [(result["status"], len(result["reason"]) > 30) for result in results(done)] == [
        ("unavailable", True)
    ] * 3


def test_devices(cli):
    done = cli("devices", "--json", "-", expect=0)
    found = json.loads(done.stdout)["environment"]
    assert all(os.path.exists(library["path"]) for library in found["libraries"])
    assert found["gl"][0]["renderer"] in done.stderr
    assert found["opencl"][0]["extensions"]
    missing = [result["backend"] for result in results(done) if result["status"] != "pass"]
    assert missing == ["gpu", "nnapi", "external"]


def test_a_golden_fits_only_its_own_model(cli, model, plugin, case, tmp_path):
    cli("record", model, "-o", tmp_path / "golden", "--range", "0,2", expect=0)
    done = cli(
        "check",
        model,
        "--golden",
        tmp_path / "golden",
        "-b",
        "cpu",
        "-b",
        plugin("wrong"),
        "--json",
        "-",
        expect=1,
    )
    assert [result["status"] for result in results(done)] == ["pass", "fail"]
    assert "model" in cli("check", case("pad_rank3"), "--golden", tmp_path / "golden", expect=2).stderr


def test_a_tampered_sample_wheel_is_not_used(tmp_path, monkeypatch):
    (tmp_path / "mediapipe-0.10.21-cp311-cp311-manylinux_2_28_x86_64.whl").write_bytes(b"something else")
    monkeypatch.setenv("LITEPROBE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    (tmp_path / "models").mkdir()
    (tmp_path / "models/hand_recrop.tflite").write_bytes(b"a damaged copy")
    with pytest.raises(UnavailableError, match="SHA-256"):
        samples.fetch_samples(["hand_recrop"])
