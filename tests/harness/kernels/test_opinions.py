"""Second opinions and kernel reproducers, on real faults of drivers and of delegates."""

import json
import os
import subprocess

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.backends import Backend
from liteprobe.harness.device.agent import Agent
from liteprobe.harness.device.agents import agent_on
from liteprobe.harness.device.remote import Remote
from liteprobe.harness.inputs.subjects import Subject
from liteprobe.harness.kernels.capture import capture
from liteprobe.harness.kernels.opinions import Opinion, _decided, with_opinions
from liteprobe.harness.kernels.replay import Replayed
from liteprobe.harness.result import Result
from liteprobe.lowlevel.model import GraphBuilder, Model
from tests import models
from tests.harness.helpers import bisect, make_oracle

NATIVE = "--on", "exec:sh -c", "--agent", "native"


def test_pocls_optimizer_is_blamed_down_to_one_kernel(cli, tmp_path):
    """What the culprit of hand_recrop shrinks to."""
    builder, weights = GraphBuilder(), np.random.default_rng(0).uniform(-1, 1, (4, 1, 1, 4))
    model = builder.model(builder.op("CONV_2D", builder.input((1, 2, 2, 4)), weights, np.ones(4)))
    flags = "-b", "litert-gpu:as=mali,optimize=true", *NATIVE, "--out", tmp_path / "out", "--json", "-"
    (result,) = json.loads(cli("bisect", models.saved(model, tmp_path), *flags, expect=1).stdout)["results"]
    assert (result["blame"], result["evidence"], result["sanitizer"]) == ("driver", "driver", [])
    right = " ".join(each["driver"] for each in result["second_opinions"] if each["status"] == "pass")
    assert all(word in right for word in ("optimizer off", "rusticl"))
    kernel = tmp_path / "out/kernel"
    assert [path.name for path in kernel.glob("*.cl")] == ["kernel_0.cl"]
    assert "rusticl" in cli("replay", kernel, "--device", "rusticl", expect=0).stdout
    subprocess.run(["gcc", "-Wall", "-Werror", "repeat.c", "-o", "repeat", "-ldl"], cwd=kernel, check=True)
    with_rusticl = {**os.environ, "RUSTICL_ENABLE": "llvmpipe"}
    runs = (["./repeat", "--device", name] for name in ("portable", "rusticl"))
    assert [subprocess.run(run, cwd=kernel, env=with_rusticl).returncode for run in runs] == [1, 0]


def test_a_rank_3_pad_is_the_delegates_fault_also_on_a_phone(case):
    """The phone is this machine, so the kernels that are made for it here fail there."""
    phone, spec = Remote("exec:sh -c", "native"), "litert-gpu"
    phone.prepare([spec])
    phone.is_phone = True
    failed = Result("pad", spec, "fail", blame="backend")
    with agent_on(phone, 60) as agent, make_oracle(Model.load(case("pad_rank3")), samples=1) as oracle:
        result = with_opinions(failed, agent, oracle, failed)
    assert (result.blame, result.evidence) == ("backend", "delegate"), result.notes
    assert "pass" not in [opinion.status for opinion in result.second_opinions]


def test_check_blames_llvmpipe_for_ending_a_long_loop_early():
    builder = GraphBuilder()
    mean = builder.op(
        "MEAN", builder.input((1, 260, 260, 1)), builder.constant([1, 2], "int32"), keep_dims=True
    )
    (result,) = check(builder.model(mean), "gl:device=llvmpipe", ranges=(1, 2), samples=1).results
    assert (result.status, result.blame) == ("fail", "driver"), result.notes
    assert ("softpipe", "pass") in [(opinion.driver, opinion.status) for opinion in result.second_opinions]


def test_a_build_that_fails_is_captured(layer):
    layer("reject_all")  # which spoils each source
    with Agent() as agent, make_oracle(models.add(), samples=1) as oracle:
        files = capture(agent, Backend("cl"), oracle, 0).recording.files()
    assert files["kernel_0.cl"].startswith(b"#error")
    assert b"\nlaunch " not in files["launch.txt"]


def test_webgpu_saves_its_shaders(case, tmp_path):
    bisect(Subject(Model.load(case("pad_rank3"))), "webgpu", tmp_path)
    assert {path.read_bytes()[:4] for path in tmp_path.glob("kernel/*.spv")} == {b"\x03\x02\x23\x07"}


@pytest.mark.parametrize(
    ("others", "more", "evidence"),
    [
        (["pass", "error"], {}, "driver"),
        (["pass", "fail"], {}, "undecided"),
        (["error"], {}, "undecided"),
        (["pass"], {"doubt": "it may"}, "undecided"),
        (["fail"], {}, "delegate"),
        (["pass"], {"known_fault": "padding-lanes"}, "delegate"),
        (["pass"], {"sanitized": Replayed("fail", "Oclgrind", "a race", findings=["race"])}, "delegate"),
    ],
)
def test_only_clear_evidence_blames_the_driver(others, more, evidence):
    failed = Result("model", "cl", "fail", blame="backend", known_fault=more.get("known_fault"))
    opinions = [Opinion(status, Replayed(status, status, ""), True, None, None) for status in others]
    result = _decided(
        failed, Replayed("fail", "home", ""), opinions, more.get("sanitized"), more.get("doubt")
    )
    assert (result.evidence, result.blame) == (evidence, "driver" if evidence == "driver" else "backend")
