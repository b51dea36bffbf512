"""The agent in C."""

import json
import os
import random
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest

from liteprobe.bindings.platforms import ANDROID_ABIS, Platform, misfit
from liteprobe.bindings.tflite import TfLite
from liteprobe.bindings.wheels import litert_library
from liteprobe.harness import check
from liteprobe.harness.agent import protocol
from liteprobe.harness.device.agent import Run
from liteprobe.harness.device.agents import agent_on
from liteprobe.harness.device.native.engines import model_fields
from liteprobe.harness.device.remote import SOURCES, Remote, build_agent
from liteprobe.lowlevel import Model, UnavailableError, open_runner
from liteprobe.lowlevel.model import GraphBuilder
from tests import models

NATIVE = Path(__file__).parents[2] / "native"
PLATFORMS = [Platform(processor, android) for android in (False, True) for processor in ANDROID_ABIS]
HERE = {"on": "exec:sh -c", "agent": "native"}
FLAGS = ("--on", "exec:sh -c", "--agent", "native")


@pytest.mark.parametrize("platform", PLATFORMS, ids=str)
def test_it_builds_for(platform):
    assert len(PLATFORMS) == 6
    assert misfit(build_agent(platform).read_bytes(), platform) == ""


def test_32_bit_arm_needs_the_users_own_library():
    with pytest.raises(UnavailableError, match=r"32-bit Arm.*--tflite-lib"):
        litert_library(Platform("armv7", True))


def frame(text, data=b""):
    return struct.pack("<4sIIIQ", b"LPRB", 2, len(text), zlib.crc32(text + data), len(data)) + text + data


def malformed_frames(seed, count):
    """Most have a right checksum, or they would never reach the JSON parser."""
    rng, model, ones = random.Random(seed), models.add(), [np.ones(models.SHAPE, "float32")] * 2
    opening = {"request": "open", "engine": "tflite", "library": "/missing", "threads": 1}
    requests = [
        {
            "request": "hello",
            "prefixes": ["MESA_\xe9\U0001f600\udcff\n"],
            "defaults": {"A": "b"},
            "overrides": {},
        },
        {**opening, **model_fields(model, model.graph.varying), "model": [np.frombuffer(model.data, "u1")]},
        {**opening, "model": [ones[0], {"file": __file__, "start": 3, "size": 100}]},
        {"request": "run", "route": "host", "runs": [{"inputs": ones, "reset": True}]},
        {"request": "time", "route": "resident", "runs": 3, "seconds": 1e-3},
        {"request": "opencl_devices", "opencl": ["/missing"], "queries": [1, 2]},
    ]
    pieces = [
        b"{",
        b"}",
        b"[",
        b"]",
        b'"',
        b"\\",
        b"\\u",
        b"\\ud800",
        b",",
        b":",
        b"-",
        b"1e999",
        b"\0",
        b"\xff",
    ]
    pieces += [b"null", b"[" * 5000, b"18446744073709551615", b"4294967296", b"0.5", b'{"$array":"bool"}']
    for _ in range(count):
        _, text, *parts = protocol.encode(rng.choice(requests))
        text, data = bytearray(text), b"".join(parts)
        for _ in range(rng.choice((0, 1, 1, 1, 2, 5))):
            start = rng.randrange(len(text) + 1)
            text[start : start + rng.choice((0, 0, 1, 3, 1000))] = rng.choice([*pieces, b"", b"7"])
        whole = bytearray(frame(bytes(text), data[: rng.choice((None, None, None, rng.randrange(600)))]))
        if rng.random() < 0.1:
            whole[rng.randrange(24)] = rng.randrange(256)
        yield whole[: rng.randrange(len(whole))] if rng.random() < 0.05 else whole


def test_malformed_frames_are_survived_under_the_sanitizers(tmp_path):
    sources = [path for path in SOURCES.glob("*.c") if path.name != "main.c"]
    sanitizers = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-g"]
    build = [
        "gcc",
        "-Wall",
        "-Wextra",
        "-Werror",
        *sanitizers,
        f"-I{SOURCES}",
        NATIVE / "feed_frames.c",
        *sources,
    ]
    subprocess.run([*build, "-o", tmp_path / "feed", "-ldl"], check=True)
    for number, content in enumerate(malformed_frames(0, 4000)):
        (tmp_path / f"{number}.frame").write_bytes(content)
    names = [path.name for path in tmp_path.glob("*.frame")]
    with open(tmp_path / "replies", "w+b") as replies:
        done = subprocess.run([tmp_path / "feed", *names], cwd=tmp_path, stdout=replies, stderr=-1, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        problems, answers = done.stderr.splitlines(), []
        replies.seek(0)
        while replies.peek(1):
            answers.append(protocol.read(replies))
    assert len(problems) + len(answers) == len(names)
    assert len(set(problems)) >= 6
    assert {answer.get("stop") for answer in answers} == {None, "error", "unavailable"}


@pytest.mark.parametrize("backend", ["cpu", "cl"])
def test_state_is_carried_and_reset_as_in_the_driver_layer(case, backend):
    model, device = Model.load(case("streaming")), Remote("exec:sh -c", "native")
    inputs = [np.ones(value.shape, value.dtype) for value in model.inputs]
    with open_runner(model, backend) as runner:
        first, second = runner.infer(inputs), runner.infer(inputs)
    assert not np.array_equal(first[0], second[0])
    device.prepare([])
    with agent_on(device, 60) as agent:
        agent.open(model, backend)
        found = agent.run_batch([Run(inputs), Run(inputs, fresh=False), Run(inputs)])
    np.testing.assert_equal(found, [first, second, first])


def test_cl_folds_constants_and_uses_images():
    builder = GraphBuilder()
    folded = builder.op("EXP", builder.constant(np.linspace(0, 1, 4)))
    value = builder.op("MUL", builder.input(models.SHAPE), folded)
    for _ in range(2):
        value = builder.op("CONV_2D", value, np.random.default_rng(0).normal(size=(4, 3, 3, 4)), np.zeros(4))
    report = check(builder.model(value), ["cl:storage=texture,precision=fp16", "cl:io=buffer"], **HERE)
    images, resident = report.results
    assert (images.status, images.precision) == ("pass", "mixed")
    assert (resident.status, "Python agent" in resident.reason) == ("unavailable", True)


def test_gpu_and_nnapi_options_arrive(results, compile_c, model, tmp_path):
    real = Path(TfLite.get().path)
    library = compile_c(NATIVE / "stand_ins.c", "-Wl,--no-as-needed", str(real), f"-Wl,-rpath,{real.parent}")
    specs = [
        f"gpu:lib={library},precision=fp16,usage=single,cache_dir={tmp_path}/new",
        "nnapi:accelerator=edge,precision=fp16",
    ]
    gpu, nnapi = results(
        "check", model, *(f"-b{spec}" for spec in specs), "--tflite-lib", library, *FLAGS, expect=0
    )
    assert f"loss=-1 usage=0 priorities=231 flags=11 partitions=1 dir={tmp_path}/new token=" in gpu["stderr"]
    assert (gpu["precision"], nnapi["precision"]) == ("fp32", "fp16")  # the stand-in ignores fp16
    assert "preference=-1 accelerator=edge dir=- token=- no_cpu=1 fp16=1 partitions=3" in nnapi["stderr"]


def test_bench_times_on_the_device(results, model, own_disk):
    target, folder = own_disk
    (cl,) = results(
        "bench", model, "-bcl", "--runs=20", "--profile", "--on", target, "--agent=native", expect=0
    )
    assert (cl["status"], cl["host_ms"]["runs"], cl["resident_ms"]["runs"], len(cl["profile"])) == (
        "pass",
        20,
        20,
        1,
    )
    assert min(cl["cold_start_ms"], cl["warm_start_ms"], cl["median_ms"], cl["peak_memory_mb"]) > 0
    assert [name for name in os.listdir(folder) if "caches" in name] == []


def test_devices_lists_what_it_can_run_and_why_not_the_rest(cli, monkeypatch):
    monkeypatch.setenv("MESA_NOTE", "caf\xe9")
    report = json.loads(cli("devices", *FLAGS, "--json=-", expect=0).stdout)
    statuses = {result["backend"]: result["status"] for result in report["results"]}
    assert [backend for backend, status in statuses.items() if status != "unavailable"] == [
        "cpu",
        "xnnpack",
        "cl",
    ]
    assert all(result["reason"] for result in report["results"] if result["status"] == "unavailable")
    environment = report["environment"]
    assert (environment["python"], environment["variables"]["MESA_NOTE"]) == (None, "caf\xe9")
    assert environment["opencl"][0]["platform"] == "Portable Computing Language"
