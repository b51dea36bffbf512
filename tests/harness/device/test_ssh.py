"""Both agents through a real sshd."""

import getpass
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from liteprobe.harness import check
from liteprobe.lowlevel.model import GraphBuilder
from tests import models

AGENTS = ["python", "native"]
VERDICT = ("model", "backend", "status", "delegated_ops", "total_ops", "precision", "device", "cpu_ops")


def verdicts(results):
    return [{key: result.get(key) for key in VERDICT} for result in results]


def has_ended(pid):
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.05)
    return False


def test_check_gives_the_local_verdicts_with_each_agent(results, ssh, case, plugin, tmp_path):
    partly = models.saved(models.add(then="TANH"), tmp_path)
    specs = ["cpu", "xnnpack:threads=2", "cl", "litert-gpu", plugin("wrong")]
    command = ["check", partly, case("softmax_beta"), case("rows_kept"), *(f"-b{spec}" for spec in specs)]
    local = results(*command, expect=1)
    assert {"pass", "fail", "unsupported"} <= {result["status"] for result in local}
    for agent in AGENTS:
        remote = results(*command, "--on", ssh, "--agent", agent, expect=1)
        assert verdicts(remote) == verdicts(local), agent
        assert {result["on"] for result in remote} == {ssh}


def test_a_slice_of_conform_gives_the_local_verdicts_with_each_agent(results, ssh):
    filters = ["/CONV_2D/", "/SOFTMAX/", "/QUANTIZE/", "/MEAN/", "/SPLIT/"]
    command = [
        "conform",
        "--suite=ops",
        "--quick",
        "-bxnnpack",
        "-bcl",
        *(f"--filter={text}" for text in filters),
    ]
    local = results(*command, expect=0)
    assert len(local) >= 2 * len(filters)
    for agent in AGENTS:
        assert verdicts(results(*command, "--on", ssh, "--agent", agent, expect=0)) == verdicts(local), agent


@pytest.mark.parametrize("agent", AGENTS)
def test_bisect_names_the_op(cli, ssh, plugin, agent, tmp_path):
    builder = GraphBuilder()
    middle = builder.op("TANH", builder.input(models.SHAPE))
    path = models.saved(builder.model(builder.op("ABS", builder.op("ADD", middle, middle))), tmp_path)
    flags = ["--on", ssh, "--agent", agent, "--out", tmp_path / "out", "--json", tmp_path / "r.json"]
    done = cli("bisect", path, "-b", plugin("wrong"), *flags, expect=1)
    (result,) = json.loads((tmp_path / "r.json").read_text())["results"]
    assert (result["culprit"]["index"], result["culprit"]["op"]) == (1, "ADD")
    assert f"--on {ssh}" in done.stdout


def test_the_python_agent_is_found_and_runs_the_driver_suite(cli, ssh):
    done = cli(
        "conform", "--suite=driver", "--quick", "--filter=gl/barriers", "--on", ssh, "--json=-", expect=0
    )
    assert [(result["status"], result["on"]) for result in json.loads(done.stdout)["results"]] == [
        ("pass", ssh)
    ]


def test_the_faulty_plugins_modes_get_their_statuses_through_the_native_agent(ssh, plugin, model):
    expected = {
        "correct": "pass",
        "opaque": "pass",
        "moves-output": "pass",
        "wrong": "fail",
        "zeros": "fail",
        "stale": "fail",
        "unwritten": "fail",
        "prepares-once": "fail",  # it is wrong on purpose, so a pass would be the CPU's
        "flaky": "flaky",
        "error": "error",
        "refuse": "unsupported",
        "idle": "unsupported",
        "segfault": "crash",
        "abort-on-close": "crash",
        "crash-when-applied": "crash",
    }
    report = check(model, [*map(plugin, expected), f"{plugin('correct')},speed=11"], on=ssh, agent="native")
    found = dict(zip([*expected, "unknown key"], report.results, strict=True))
    assert {mode: result.status for mode, result in found.items()} == {
        **expected,
        "unknown key": "unavailable",
    }
    assert "never written" in found["unwritten"].reason
    assert "device 7 is lost" in found["error"].reason
    assert "SIGSEGV" in found["segfault"].reason
    assert found["segfault"].stderr.endswith("about to fall over")
    assert "--tflite-lib" in found["crash-when-applied"].reason
    assert "the only option is mode" in found["unknown key"].reason


@pytest.mark.parametrize("agent", AGENTS)
def test_a_hang_costs_one_result_and_leaves_no_process(ssh, plugin, model, agent):
    hung, healthy = check(model, [plugin("hang"), "xnnpack"], on=ssh, agent=agent, timeout=5).results
    assert (hung.status, healthy.status) == ("timeout", "pass")
    assert has_ended(re.search(r"hanging in process (\d+)", hung.stderr)[1])


def descendants(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    try:
        children = [int(word) for file in files for word in file.read_text().split()]
    except OSError:  # it has just ended
        return []
    return [*children, *(below for child in children for below in descendants(child))]


def loaded(pid, library):
    try:
        return library in Path(f"/proc/{pid}/maps").read_text()
    except OSError:
        return False


@pytest.mark.parametrize("agent", AGENTS)
def test_a_cut_link_is_no_result_and_leaves_no_process(sshd, ssh, plugin, model, agent):
    command = [sys.executable, "-m", "liteprobe.harness", "check", model, "-b", plugin("hang"), "--json=-"]
    with subprocess.Popen([*command, "--on", ssh, "--agent", agent], stdout=-1, stderr=-1, text=True) as host:
        while not (agents := [pid for pid in descendants(sshd.process.pid) if loaded(pid, "libplugin")]):
            assert host.poll() is None
            time.sleep(0.05)
        for pid in descendants(host.pid):
            if loaded(pid, "/bin/ssh"):
                os.kill(pid, signal.SIGKILL)
        report, errors = host.communicate(timeout=60)
    assert (host.returncode, json.loads(report)["results"], json.loads(report)["complete"]) == (2, [], False)
    assert f"no link to {ssh}" in errors
    assert has_ended(agents[0])


def test_host_keys_are_checked(cli, ssh, model, monkeypatch):
    monkeypatch.setenv("KNOWN_HOSTS", "/dev/null")
    assert "accept its host key" in cli("check", model, "--on", ssh, expect=2).stderr


@pytest.fixture
def project(pytester):
    models.saved(models.add(), pytester.path)
    pytester.makepyfile("def test_it(backend, assert_parity): assert_parity('model.tflite', backend)")
    return pytester


def test_two_xdist_workers_share_a_device(project, ssh, plugin):
    (project.path / "known.txt").write_text(f"fail {plugin('stale')} model.tflite on={ssh}\n")
    specs = [f"--liteprobe-backend={spec}" for spec in ("xnnpack", plugin("stale"), plugin("wrong"), "gl")]
    flags = [f"--liteprobe-on={ssh}", "--liteprobe-agent=native", "--liteprobe-baseline=known.txt"]
    done = project.runpytest_subprocess("-n2", *specs, *flags)
    done.assert_outcomes(passed=1, xfailed=1, failed=1, errors=1)
    done.stdout.fnmatch_lines(["*gl needs the Python agent*"])


def test_two_xdist_workers_run_over_ssh(project, sshd, ssh):
    worker = (
        f"ssh=-p {sshd.port} {getpass.getuser()}@127.0.0.1//python={sys.executable}//chdir={project.path}"
    )
    flags = ["--dist=each", f"--tx={worker}", f"--tx={worker}", "--liteprobe-backend=xnnpack"]
    project.runpytest_subprocess(*flags, "-p", "no:cacheprovider").assert_outcomes(passed=2)
