import io
import json
import re
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from liteprobe.harness.agent import protocol
from liteprobe.harness.agent.protocol import ProtocolError
from liteprobe.harness.device.agent import Agent, Cancelled, Run, Stopped
from liteprobe.harness.device.connection import Connection
from liteprobe.harness.device.device import Device, DeviceError
from liteprobe.lowlevel.model import GraphBuilder
from tests import models
from tests.patched import PatchedDevice

ROOT = Path(__file__).parents[3]
ONES = [np.ones(models.SHAPE, "float32")] * 2


def framed(text, data=b"", version=2):
    header = struct.pack("<4sIIIQ", b"LPRB", version, len(text), zlib.crc32(text + data), len(data))
    return io.BytesIO(header + text + data)


def test_arrays_and_any_text_come_back_as_they_went():
    arrays = [
        np.arange(6).reshape(2, 3).T,
        np.float16(np.nan),
        np.zeros((0, 2), "bool"),
        np.array([2**63 - 1]),
    ]
    frame = b"".join(protocol.encode({"name": "a\n\udcff", "runs": [{"inputs": arrays}]}))
    message = protocol.read(io.BytesIO(frame))
    assert message["name"] == "a\n\udcff"
    for sent, got in zip(arrays, message["runs"][0]["inputs"], strict=True):
        assert (got.dtype, got.shape, got.tobytes()) == (sent.dtype, sent.shape, sent.tobytes())


def test_no_changed_or_missing_byte_goes_unnoticed():
    frame = b"".join(protocol.encode({"outputs": [np.arange(5.0)]}))
    for at in range(len(frame)):
        for damaged in (frame[:at], frame[:at] + bytes([frame[at] ^ 0x10]) + frame[at + 1 :]):
            with pytest.raises((ProtocolError, EOFError)):
                protocol.read(io.BytesIO(damaged))


@pytest.mark.parametrize(
    "array",
    [
        {"$array": "object", "shape": [1], "at": 0},
        {"$array": "float32", "shape": [5], "at": 0},
        {"$array": "float32", "shape": [-1], "at": 0},
        {"$array": "float32", "shape": [2**70], "at": 0},
        {"$array": "float32", "shape": "1", "at": 0},
        {"$array": "float32", "shape": [1], "at": 16},
    ],
)
def test_an_array_must_be_numbers_that_are_there(array):
    with pytest.raises(ProtocolError):
        protocol.read(framed(json.dumps({"x": array}).encode(), bytes(16)))


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (framed(b"{}", version=1), "speaks protocol 1"),
        (framed(b"[]"), "no JSON object"),
        (framed(b"[" * 100_000), "malformed"),
        (io.BytesIO(struct.pack("<4sIIIQ", b"LPRB", 2, 2, 0, 2**60)), "claims"),
    ],
)
def test_a_bad_frame_is_named(frame, words):
    with pytest.raises(ProtocolError, match=words):
        protocol.read(frame)


def test_the_agent_imports_nothing_else_of_the_harness():
    code = (
        "import sys, liteprobe.harness.agent.server, liteprobe.harness.agent.checks.suite\n"
        "print(*(name for name in sys.modules if name.startswith('liteprobe.harness.')))"
    )
    names = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert {name.split(".")[2] for name in names} == {"agent"}


def test_nothing_unpickles():
    words = re.compile(r"import pickle|from pickle|multiprocessing|allow_pickle=True|import marshal")
    sources = [path for layer in ("bindings", "lowlevel", "harness") for path in (ROOT / layer).rglob("*.py")]
    assert [
        path for path in sources if re.search(f"(?m)^[^#\"']*(?:{words.pattern})", path.read_text())
    ] == []


def test_a_build_and_a_batch_are_one_message_each(monkeypatch):
    sent, send = [], Connection.send
    monkeypatch.setattr(Connection, "send", lambda *both: sent.append(both[1]["request"]) or send(*both))
    with Agent() as agent:
        agent.open(models.add(), "cpu")
        outputs = agent.run_batch([Run([ONES[0] * n, ONES[1]]) for n in range(3)])
    assert sent == ["hello", "open", "run"]
    assert [output.mean() for (output,) in outputs] == [1, 2, 3]


def test_what_drivers_and_login_scripts_print_does_not_reach_the_frames():
    code = (
        "import os; print('Welcome!', flush=True)\n"
        "from liteprobe.lowlevel.runners.cpu import CpuRunner as r\n"
        "poison = r.poison; r.poison = lambda self: (os.write(1, b'chatter'), poison(self))"
    )
    with Agent(device=PatchedDevice(code)) as agent:
        agent.open(models.add(), "cpu")
        assert agent.run(ONES)[0].mean() == 2
        assert "chatter" in agent.stderr


def test_a_write_that_is_never_read_has_a_deadline():
    code = (
        "import time; from liteprobe.harness.agent import protocol as p\n"
        "reads = [lambda stream: time.sleep(600), p.read]; p.read = lambda stream: reads.pop()(stream)"
    )
    builder = GraphBuilder()
    large = builder.model(builder.op("ADD", builder.input((1,)), np.ones(1 << 20)))
    with Agent(1, PatchedDevice(code)) as agent, pytest.raises(Stopped, match="no answer within 1 s"):
        agent.open(large, "cpu")


def test_a_reply_of_the_wrong_form_is_not_believed():
    code = "from liteprobe.harness.agent.session import Session as s; s.run = lambda *_: ['import os']"
    with Agent(device=PatchedDevice(code)) as agent:
        agent.open(models.add(), "cpu")
        with pytest.raises(Stopped, match=r"garbled.*'outputs'"):
            agent.run(ONES)


@pytest.mark.parametrize(
    ("claim", "words"),
    [
        ("delegated_ops=99", "99 of 1 ops"),
        ("delegated_ops=-1", "-1 of 1 ops"),
        ("delegated_ops=99, total_ops=99", "in a model of 1"),
        ("cpu_ops=(0,)", r"with \[0\] on the CPU"),
        ("precision='fp8'", "the precision 'fp8'"),
    ],
)
def test_a_reply_that_cannot_be_true_is_an_error(claim, words):
    code = (
        "import dataclasses; from liteprobe.harness.agent.session import Session as s; init = s.__init__\n"
        f"s.__init__ = lambda x, *a: init(x, *a) or setattr(x, 'info', dataclasses.replace(x.info, {claim}))"
    )
    with Agent(device=PatchedDevice(code)) as agent, pytest.raises(Stopped, match=words) as caught:
        agent.open(models.add(), "cpu")
    assert caught.value.status == "error"


def test_the_timeout_bounds_an_agent_and_a_link_that_are_silent_from_the_start(cli, tmp_path):
    def start_agent():
        with Agent(1, PatchedDevice("import time; time.sleep(600)")) as agent:
            agent.open(models.add(), "cpu")

    with ThreadPoolExecutor() as pool:  # they wait side by side
        started, model = pool.submit(start_agent), models.saved(models.add(), tmp_path)
        done = cli("check", model, "--on", "exec:sh -c 'sleep 600'", "--timeout", "1", expect=2)
        assert "within 10 s" in " ".join(done.stderr.split())
        with pytest.raises(DeviceError, match="no answer within 10 s while starting"):
            started.result()


def test_an_agent_that_cannot_start_is_no_backends_crash():
    agent = Agent(device=PatchedDevice("import nothing_of_the_kind"))
    with agent, pytest.raises(DeviceError, match=r"while starting.*nothing_of_the_kind"):
        agent.open(models.add(), "cpu")
    with pytest.raises(Cancelled):
        agent.open(models.add(), "cpu")


def test_libraries_travel_in_the_request_and_the_environment_is_the_agents(tmp_path):
    device = Device({"tflite": str(tmp_path / "mine.so")})
    with Agent(device=device) as agent, pytest.raises(Stopped, match=r"mine\.so"):
        agent.describe("cpu")
    assert device.environment["variables"]["LITEPROBE_TFLITE_LIB"] == str(tmp_path / "mine.so")
