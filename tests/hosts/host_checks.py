"""What must work on every host, with only liteprobe's wheel and pytest installed.

    pytest tests/hosts/host_checks.py

The device is the phone of adb_server.py. HOSTS_ADB_SERVER, as "PORT SERIAL", names one that runs already.
"""

import _thread
import hashlib
import importlib.util
import json
import os
import runpy
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from liteprobe.bindings import system
from liteprobe.bindings.platforms import Platform, misfit
from liteprobe.harness.device import adb_shell
from liteprobe.harness.device.agent import Agent, Stopped
from liteprobe.harness.device.remote import Remote, build_agent
from liteprobe.harness.jobs.runner import Batch, Job, JobRunner
from liteprobe.lowlevel.model import GraphBuilder, Model

LITEPROBE = (sys.executable, "-m", "liteprobe.harness")
RIGHT = os.path.join("my models", "é", "right.tflite")
WRONG_ON_CPU = "one-scale/dynamic-range/depthwise"  # a known fault of TFLite's own kernel


def cli(*arguments, expect=0):
    command = [*LITEPROBE, *map(str, arguments)]
    done = subprocess.run(command, input=b"", capture_output=True, timeout=600)
    said = (done.stdout + done.stderr).decode(errors="replace")
    assert "Traceback" not in said, said
    assert "internal error" not in said, said
    assert done.returncode == expect, said
    return done


def results(*arguments, expect=0):
    return json.loads(cli(*arguments, "--json", "-", expect=expect).stdout)["results"]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


@pytest.fixture(scope="session")
def adb_server():
    if running := os.environ.get("HOSTS_ADB_SERVER"):
        yield running.split()
        return
    with runpy.run_path(str(Path(__file__).with_name("adb_server.py")))["serving"]() as found:
        yield found


@pytest.fixture
def phone(adb_server, monkeypatch):
    """Only on Windows does `adb:` talk to the server itself. Elsewhere that client is run by name."""
    port, serial = adb_server
    monkeypatch.setenv("ADB_SERVER_SOCKET", f"tcp:127.0.0.1:{port}")
    by_name = f"exec:{system.join_command([sys.executable, '-I', adb_shell.__file__, serial])}"
    return f"adb:{serial}" if system.WINDOWS else by_name


@pytest.fixture(params=["here", "on a device"])
def where(request):
    return [] if request.param == "here" else ["--on", request.getfixturevalue("phone")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with a model that is right and one that `cpu` gets wrong."""
    monkeypatch.chdir(tmp_path)
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    total = builder.op("CONV_2D", builder.input((1, 4, 4, 4)), rng.uniform(-1, 1, (8, 3, 3, 4)), np.zeros(8))
    Path("my models/é").mkdir(parents=True)
    Path("my models/é/right.tflite").write_bytes(builder.model(builder.op("RELU", total)).data)
    return tmp_path


@pytest.fixture(scope="session")
def wrong(tmp_path_factory):
    cli(
        "conform",
        "--suite=ops",
        "--filter",
        WRONG_ON_CPU,
        "--export",
        into := tmp_path_factory.mktemp("case"),
    )
    return next(into.glob("*.tflite"))


def test_check_needs_no_flag_and_its_advice_fits_the_system():
    found = {result["backend"]: result for result in results("check", RIGHT, "--html", "r.html")}
    assert [found[name]["status"] for name in ("cpu", "xnnpack", "tflite-runtime")] == ["pass"] * 3
    assert "é" in Path("r.html").read_text("utf-8")
    advice = " ".join(result["reason"] for result in found.values())
    assert system.LINUX or not any(word in advice for word in ("apt ", ".so", "libvulkan1", "pocl"))


def test_check(where, wrong):
    found = results("check", RIGHT, wrong, "-b", "cpu", *where, expect=1)
    assert [result["status"] for result in found] == ["pass", "fail"]
    assert b"1 pass" in cli("check", RIGHT, "-b", "xnnpack", "-v", *where).stdout


def test_devices(where):
    assert b"TFLite C API" in cli("devices", "-b", "xnnpack", *where).stdout


def test_bisect(where, wrong):
    (result,) = results("bisect", wrong, "-b", "cpu", "--out", "my repro", *where, expect=1)
    assert result["culprit"]["op"] == "DEPTHWISE_CONV_2D"
    readme = Path("my repro/README.md").read_text("utf-8")
    (command,) = (line for line in readme.splitlines() if line.strip().startswith("liteprobe check"))
    os.chdir("my repro")
    cli(*system.split_command(command)[1:], expect=1)


def test_fix(where, wrong):
    (result,) = results("fix", wrong, "-b", "cpu", "-o", "fixed.tflite", *where)
    assert (result["before"]["status"], result["status"]) == ("fail", "pass")
    cli("check", "fixed.tflite", "-b", "cpu")


def test_conform(where):
    found = results(
        "conform", "--quick", "-b", "xnnpack", "--filter=ops/ADD", "--filter=driver/model", *where
    )
    passed = {result["model"] for result in found if result["status"] == "pass"}
    assert {"driver/model/drift", "driver/model/memory-growth"} < passed
    assert not any("\\" in result["model"] for result in found)


def test_bench(where):
    (result,) = results("bench", RIGHT, "-b", "xnnpack", "--runs", 3, *where)
    assert (result["status"], result["median_ms"] > 0, result["peak_memory_mb"] >= 0) == ("pass", True, True)


def test_fuzz(where):
    assert results("fuzz", "-b", "xnnpack", "--cases", 2, "--seed", 1, *where)[-1]["graphs"] == 2


def test_record_and_diff(where):
    Path("golden.npz").write_bytes(cli("record", RIGHT, "-o", "-").stdout)
    for name in ("a.json", "a.json", "b.json"):  # the second replaces a file
        cli("check", RIGHT, "-b", "cpu", "--golden", "golden.npz", "--json", name, *where)
    cli("diff", "a.json", "b.json")


def test_the_native_agent_runs_there(phone):
    remote = Remote(phone)
    remote.prepare([])
    if remote.facts.platform is None:  # the stand-in's phone is this Mac or Windows machine
        assert b"wrong architecture" in cli("check", RIGHT, "--on", phone, "--agent=native", expect=2).stderr
    else:
        assert results("check", RIGHT, "-bxnnpack", "--on", phone, "--agent=native")[0]["status"] == "pass"


def test_the_android_agent_is_built_here(monkeypatch, tmp_path):
    monkeypatch.setenv("LITEPROBE_CACHE_DIR", str(tmp_path))
    android = Platform("aarch64", True)
    assert misfit(build_agent(android).read_bytes(), android) == ""


def test_the_link_carries_every_byte(phone):
    remote, data = Remote(phone), bytes(range(256)) * 4096 + b"\r\n\x1a\n"
    said = remote.store.shell(f"cksum <{shlex.quote(remote.store.push('bytes', data))}", "testing").output
    assert int(said.split()[1]) == len(data)


def test_adb_says_why_it_refuses(phone, adb_server):
    done = cli("check", RIGHT, "--on", phone.replace(adb_server[1], "other"), expect=2)
    assert b"device not found" in done.stderr


def test_what_is_stored_is_the_same_bytes_as_on_the_device(phone):
    """The golden's model only adds. A long sum's last bit is the BLAS library's, and so the processor's."""
    builder = GraphBuilder()
    total = builder.op("ADD", builder.input((1, 8)), builder.input((1, 8)))
    partly_delegated = builder.model(builder.op("CUMSUM", total, builder.constant(1, "int32")))
    files = {"m/exact.tflite": builder.model(total).data, "m/deep/Partly.tflite": partly_delegated.data}
    sweep = ["conform", "--suite=ops", "--filter=CUMSUM/float"]
    commands = [
        ["record", "m/exact.tflite", "-o", "golden.npz"],
        ["check", "m", "-bxnnpack", "--baseline=m/known.txt", "--update-baseline"],
        [*sweep, "--filter=ops/NEG/float/rank1", "-bxnnpack", "--baseline=ops.txt", "--update-baseline"],
    ]
    remote, stored = Remote(phone), ["golden.npz", "m/known.txt", "ops.txt"]
    remote.prepare([])
    there = f"{shlex.quote(remote.facts.python)} -m liteprobe.harness"
    script = ['d=$(mktemp -d) && trap "rm -r $d" EXIT && cd $d && mkdir -p m/deep']
    Path("m/deep").mkdir(parents=True)
    for name, data in files.items():
        Path(name).write_bytes(data)
        script.append(f"cp {shlex.quote(remote.store.push('model', data))} {name}")
    for command in commands:
        cli(*command)
        script.append(f"{there} {shlex.join(command)} >&2")
    Path("ids").write_bytes(cli("conform", "--list").stdout.replace(os.linesep.encode(), b"\n"))
    script += [f"{there} conform --list | tr -d '\\r' >ids", f"openssl sha256 -r ids {' '.join(stored)}"]
    theirs = remote.store.shell(" && ".join(script), "testing").output.split()
    ours = {name: hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ["ids", *stored]}
    assert ours == dict(zip(ours, theirs[::2], strict=True))
    assert "ops/CUMSUM/float/" in Path("ops.txt").read_text("utf-8")
    assert " deep/Partly.tflite " in Path("m/known.txt").read_text("utf-8")


def test_a_refusal_keeps_tflites_words():
    builder = GraphBuilder()
    model = builder.model(builder.op("LOGISTIC", builder.input((1, 4), "int32")))
    with Agent() as agent, pytest.raises(Stopped, match="INT32"):  # noqa: PT012 (it went through vsnprintf)
        agent.open(model, "cpu")
        agent.run([np.zeros((1, 4), np.int32)])


def test_a_native_fault_is_a_crash_and_the_log_starts_anew(monkeypatch):
    Path("sitecustomize.py").write_text(
        "import ctypes, os\n"
        "from liteprobe.harness.agent.requests import Requests\n"
        "answer = Requests.answer\n"
        "def faulty(self, message):\n"
        "    os.write(2, message['request'].encode())\n"
        "    if message['request'] == 'run':\n"
        "        ctypes.memset(0, 0, 8)\n"
        "    return answer(self, message)\n"
        "Requests.answer = faulty\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    with Agent() as agent:
        agent.open(Model.load(RIGHT), "cpu")
        agent.clear_stderr()
        with pytest.raises(Stopped, match=r"died of (SIGSEGV|an access violation)") as stopped:
            agent.run([np.zeros((1, 4, 4, 4), np.float32)])
    assert (stopped.value.status, stopped.value.stderr) == ("crash", "run")


def slow_run():
    """A sweep that has begun to journal its results, and its agents."""
    command = [*LITEPROBE, "conform", "--suite=ops", "-bcpu", "--jobs=1", "--json=r.json"]
    environment = {**os.environ, "LITEPROBE_CACHE_DIR": os.getcwd()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    if Path("sitecustomize.py").exists():
        environment["PYTHONPATH"] = os.getcwd()
    process = subprocess.Popen(command, env=environment, **pipes)
    wait_until(lambda: any(b'"pass"' in path.read_bytes() for path in Path().glob("journals/*")))
    family = psutil.Process(process.pid).children(recursive=True)
    return process, family


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_agents_end_when_the_command_is_killed():
    process, family = slow_run()
    with process:
        process.kill()
    assert family
    wait_until(lambda: all(map(is_gone, family)))


def test_ctrl_c_keeps_the_results():
    """Windows delivers it on a thread of its own. So does this, which needs no console."""
    Path("sitecustomize.py").write_text(
        "import os, signal, sys, threading, time\n"
        "def press():\n"
        "    while not os.path.exists('ctrl-c'):\n"
        "        time.sleep(0.1)\n"
        "    signal.raise_signal(signal.SIGINT) if os.name == 'nt' else os.kill(os.getpid(), signal.SIGINT)\n"
        "threading.Thread(target=press, daemon=True).start()\n"
    )
    process, family = slow_run()
    Path("ctrl-c").touch()
    assert b"--resume" in process.communicate(timeout=60)[0]
    report = json.loads(Path("r.json").read_bytes())
    assert (process.returncode, report["complete"]) == (130, False)
    assert "pass" in {result["status"] for result in report["results"]}
    wait_until(lambda: all(map(is_gone, family)))


def test_ctrl_c_is_heard_while_every_job_hangs():
    release = threading.Event()

    def hang():
        time.sleep(0.5)
        _thread.interrupt_main() if system.WINDOWS else os.kill(os.getpid(), 2)
        assert release.wait(60)
        return []

    with pytest.raises(KeyboardInterrupt), JobRunner() as runner:  # noqa: PT012
        runner.run([Batch("batch", [Job("model", ("cpu",), hang)])])
        assert [thread.is_alive() for thread in runner._threads.values()] == [True]
        release.set()


def test_the_schemas_need_no_installed_package(phone):
    """As on an Intel Mac, which has none of Google's wheels."""
    hidden = ["ai_edge_litert", "litert_lm", "mediapipe"]
    assert importlib.util.find_spec(hidden[0])
    code = (
        "import importlib.util as util; find = util.find_spec\n"
        f"util.find_spec = lambda name, *rest: None if name in {hidden} else find(name, *rest)\n"
        "from liteprobe.bindings.wheels import generated_schema\n"
        "from liteprobe.harness import check\n"
        "generated_schema('mediapipe', 'tasks/metadata/metadata_schema_py_generated.py')\n"
        f"report = check({RIGHT!a}, 'xnnpack', on={phone!a})\n"
        "assert report.ok, report\n"
        "from liteprobe.lowlevel.model.schema import schema\n"
        "assert 'schemas' in schema().__file__\n"
    )
    done = subprocess.run([sys.executable, "-c", code], input=b"", capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
