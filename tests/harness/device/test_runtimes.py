"""Other builds of LiteRT than the pinned one, and its NPU path."""

import hashlib
import json
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from liteprobe.bindings import litert, runtime
from liteprobe.bindings.index import fetch_wheel
from liteprobe.bindings.platforms import Platform
from liteprobe.bindings.vendors import VENDORS
from liteprobe.bindings.wheels import litert_library
from liteprobe.harness import check
from liteprobe.harness.device.agent import Stopped
from liteprobe.harness.device.agents import agent_on
from liteprobe.harness.device.device import Device
from liteprobe.harness.device.remote import Remote
from liteprobe.lowlevel import Model, UnavailableError, UnsupportedError, UsageError
from liteprobe.lowlevel.model import GraphBuilder
from liteprobe.lowlevel.model.schema import enum_values
from liteprobe.lowlevel.runners.npu import COMPUTES_IN_FP16, NpuRunner
from liteprobe.lowlevel.runners.registry import parse_spec
from liteprobe.lowlevel.tflite.ahead_of_time import compile_for
from liteprobe.lowlevel.tflite.npu import dispatched
from liteprobe.lowlevel.tflite.plan import ExecutionPlan
from tests import models
from tests.lowlevel.runners.test_litert import nested

HERE, ANDROID = Platform.here(), Platform("x86_64", True)
NPU = "npu:vendor=intel,device=cpu"
ONES = np.ones(models.SHAPE, "float32")


def started(kind):
    device = Remote("exec:sh -c", "native") if kind == "native" else Device()
    device.prepare([])
    return agent_on(device, 120)


@pytest.fixture(scope="module", params=["python", "native"])
def agent(request):
    with started(request.param) as agent:
        yield agent


def chain(*names):
    builder = GraphBuilder()
    x = builder.input(models.SHAPE)
    for name in names:
        x = builder.op(name, x)
    return builder.model(x)


def folder_of(release, vendor, folder, without="nothing"):
    for file in map(Path, runtime.released(release, HERE, vendor).files):
        if file.name.startswith("libLiteRt") and without not in file.name:
            (folder / file.name).symlink_to(file)
    return folder


def test_an_upgrade_says_what_it_changes(cli, tmp_path):
    """The slice of the sweep that runs on stock releases, which are of both ABIs."""
    cases = "CONV_2D/float/rank4$", "ADD/1x5x6x3-1x5x6x3$", "SOFTMAX/7$"
    specs = "-bwebgpu:release=2.1.5", "-bwebgpu:release=2.4.1"
    filters = [f"--filter=ops/{case}" for case in cases]
    done = cli("conform", "--suite=ops", *filters, *specs, "--json", tmp_path / "r.json", expect=1)
    found = {(r["model"], r["runtime"]): r for r in json.loads((tmp_path / "r.json").read_text())["results"]}
    assert {key: result["status"] for key, result in found.items()} == {
        (f"ops/{case[:-1]}", f"ai-edge-litert {release}"): status
        for release, statuses in (("2.1.5", "fail pass fail"), ("2.4.1", "pass pass fail"))
        for case, status in zip(cases, statuses.split(), strict=True)
    }
    assert all("SwiftShader" in result["device"] for result in found.values())
    assert "release=2.1.5 to webgpu:release=2.4.1: 0 worse, 1 otherwise changed, 2 the same" in done.stdout


def test_the_native_agent_runs_both_abis():
    with started("native") as agent:
        for release in ("2.1.5", "2.4.1"):
            info = agent.open(chain("NEG", "ZEROS_LIKE"), f"webgpu:release={release}")
            assert (info.cpu_ops, info.software, "SwiftShader" in info.device) == ((1,), True, True)


def test_an_imported_litert_takes_over_no_call_in_another_release():
    code = (
        "import ai_edge_litert, liteprobe.lowlevel as low, liteprobe.lowlevel.tflite.litert as it\n"
        "print(low.open_runner(it.first_model(), 'webgpu:release=2.1.5').info.delegated_ops)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.endswith("1\n")


def test_the_npu_names_each_op_that_it_leaves(agent):
    model = chain("ABS", "CEIL", "TANH", "ROUND", "ABS")
    for spec in (NPU, f"{NPU},soc=LNL"):
        info = agent.open(model, spec)
        assert (info.cpu_ops, info.delegated_ops, info.partitions, info.precision) == ((1, 3), 3, 3, "fp32")
        np.testing.assert_array_equal(agent.run([-0.3 * ONES]), [ONES])
    assert agent.open(nested(["ABS", 1, 2], ["CEIL", "TANH"], ["TANH"]), NPU).cpu_ops == (1,)
    with pytest.raises(Stopped, match="took none") as stop:
        agent.open(chain("CEIL"), NPU)
    assert stop.value.status == "unsupported"


def test_ops_that_a_plan_can_not_tell_apart_all_count_as_left():
    graph = chain("CEIL", "ABS", "CEIL").graph
    nameless = Model.from_graph(replace(graph, values=tuple(replace(each, name="") for each in graph.values)))
    plan = ExecutionPlan((0,), (1,), 1, labels=((enum_values("BuiltinOperator")["CEIL"], ""),))
    assert dispatched([plan], nameless, "it", "").cpu_ops == (0, 2)


def test_a_precompiled_model_needs_no_compiler_and_any_other_does(tmp_path):
    spec = f"{NPU},lib={folder_of('2.3.0', VENDORS['intel'], tmp_path, without='Compiler')}"
    source = chain("ABS", "TANH")
    flags = [
        "--intel_openvino_graph_backends=cpu",
        "--intel_openvino_configs_map=INFERENCE_PRECISION_HINT=f32",
    ]
    (result,) = check(
        compile_for(source, VENDORS["intel"], "LNL", "2.3.0", flags), spec, reference=source
    ).results
    assert (result.status, result.runtime[:20]) == ("pass", "libLiteRt.so sha256:")
    with pytest.raises(UnavailableError, match="has no libLiteRtCompilerPlugin_IntelOpenvino"):
        NpuRunner.target(parse_spec(spec)).prepared(source, NpuRunner.runtime(parse_spec(spec), HERE))


def test_an_npu_that_hides_fp16_is_judged_at_it():
    def refuses(hint):
        raise UnsupportedError

    spec, model = parse_spec(NPU), models.add()
    assert NpuRunner.precision(spec, model, lambda hint: False) == ("fp16", (COMPUTES_IN_FP16,))
    assert NpuRunner.precision(spec, model, refuses)[0] == "fp32"


def test_what_can_not_run_is_unavailable_and_says_why(agent, tmp_path):
    bare = folder_of("2.4.1", None, tmp_path, without="Accelerator")
    for spec, words in (
        (f"{NPU},release=2.4.1", r"needs OpenVINO 2026\.5\.0, and 2026\.3\.1 is installed"),
        ("npu:vendor=intel", "not even an ADD on the NPU.*device=cpu"),
        (f"webgpu:lib={bare}", "has no WebGPU accelerator"),
    ):
        agent.restart()
        with pytest.raises(Stopped, match=words) as stop:
            agent.open(models.add(), spec)
        assert stop.value.status == "unavailable"
    agent.restart()


def test_a_library_of_an_unknown_abi_is_never_called(agent, tmp_path):
    later, first = (set(abi.has) for abi in litert.ABIS)
    version = 'int LiteRtGetRuntimeAbiVersion(const char **v) { *v = "2.0.0"; return 0; }'
    for number, (names, more) in enumerate([(set(), ""), (later | first, ""), (later, version)]):
        names = names | {"LiteRtCreateEnvironment"}
        source = "".join(f"void {name}(void) {{ __builtin_trap(); }}" for name in names) + more
        library = tmp_path / f"lib{number}.so"
        subprocess.run(["gcc", "-shared", "-xc", "-", "-o", library], input=source, text=True, check=True)
        with pytest.raises(Stopped, match=rf"lib{number}\.so .*is no LiteRT with the ABI") as stop:
            agent.open(models.add(), f"webgpu:lib={library}")
        assert stop.value.status == "unavailable"


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """Made from Google's Android wheel."""
    path = tmp_path_factory.mktemp("app") / "app.apk"
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(litert_library(ANDROID), "lib/x86_64/libLiteRt.so")
        archive.writestr("lib/x86_64/libgame.so", b"not needed")
        archive.writestr("lib/armeabi-v7a/libLiteRt.so", b"another")
    return path


def test_an_apps_litert_runs_and_is_named_by_its_hash(app):
    (result,) = check(models.add(), f"litert-gpu:lib={app}", on="exec:sh -c", agent="native").results
    digest = hashlib.sha256(litert_library(ANDROID).read_bytes()).hexdigest()
    assert (result.status, result.runtime) == ("pass", f"libLiteRt.so sha256:{digest[:16]}")


def test_a_phone_gets_only_litert_and_of_its_own_abi(app):
    assert [Path(file).name for file in runtime.own(str(app), (ANDROID,)).files] == ["libLiteRt.so"]
    with pytest.raises(
        UnavailableError, match=r"wrong architecture.*no lib/arm64-v8a, only armeabi-v7a, x86_64"
    ):
        runtime.own(str(app), (Platform("aarch64", True),))


def test_a_wrong_file_is_a_usage_error(app, tmp_path):
    stock = Path(runtime.released("2.4.1", HERE).library)
    (tmp_path / "text.so").write_text("text")
    (tmp_path / "text.apk").write_text("text")
    (tmp_path / "cut.so").write_bytes(stock.read_bytes()[:-2_000_000])
    (tmp_path / "empty").mkdir()
    for spec, words in (
        (f"webgpu:lib={tmp_path}/text.so", "text.so is no ELF library"),
        (f"webgpu:lib={tmp_path}/cut.so", "cut.so is no ELF library"),
        (f"litert-gpu:lib={tmp_path}/text.apk", "damaged .apk"),
        (f"webgpu:lib={tmp_path}/empty", "has no libLiteRt.so"),
        (f"webgpu:lib={tmp_path}/missing.so", "No such file"),
        (f"webgpu:lib={litert_library(ANDROID)}", "wrong architecture: .* is for x86_64-android"),
        (f"webgpu:lib={app}", "for Android.*--on adb:"),
        ("npu:vendor=qualcomm", "has no libLiteRtDispatch_Qualcomm"),
        ("webgpu:release=2.1.4", "from 2.1.5 on"),
        ("webgpu:lib=", "must be a path"),
        (f"webgpu:release=2.4.1,lib={stock}", "not both"),
    ):
        with pytest.raises(UsageError, match=words):
            check(models.add(), spec)


def test_another_vendors_plugin_is_not_taken_by_mistake(tmp_path):
    folder_of("2.3.0", VENDORS["intel"], tmp_path)
    shutil.copy(tmp_path / "libLiteRtDispatch_IntelOpenvino.so", tmp_path / "libLiteRtDispatch_Other.so")
    with pytest.raises(UsageError, match=r"could take .*Other"):
        check(models.add(), f"{NPU},lib={tmp_path}")


def test_wheels_are_fetched_without_pip_and_held_to_their_hash(tmp_path, monkeypatch, capsys):
    (tmp_path / "demo-1.0-py3-none-any.whl").write_bytes(b"wheel")
    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    assert fetch_wheel("demo==1.0", "any", hashlib.sha256(b"wheel").hexdigest()) == b"wheel"
    assert "downloading demo-1.0-py3-none-any.whl" in capsys.readouterr().err
    for release, sha256, words in (
        ("demo==1.0", "0" * 64, "doesn't have the expected SHA-256"),
        ("demo==1.0", None, "gives no SHA-256"),
        ("demo==2.0", None, "has no such wheel"),
    ):
        with pytest.raises(UnavailableError, match=words):
            fetch_wheel(release, "any", sha256)
