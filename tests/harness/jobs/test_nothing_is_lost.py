import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from liteprobe.harness import Result, check
from liteprobe.harness.device.device import Device
from liteprobe.harness.fuzzing.campaign import Lesson
from liteprobe.harness.fuzzing.experience import Fate
from liteprobe.harness.fuzzing.features import OpUse
from liteprobe.harness.jobs.journal import Journal
from liteprobe.harness.jobs.runner import Batch, Job, JobRunner
from liteprobe.harness.options import Options
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.harness.status import Status
from liteprobe.lowlevel import UsageError
from liteprobe.lowlevel.model import GraphBuilder
from tests import models
from tests.patched import PatchedDevice
from tests.processes import gone, hanging_agent, wait_until


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The test plugin refuses a.tflite, and takes b.tflite."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LITEPROBE_CACHE_DIR", str(tmp_path / "cache"))
    builder = GraphBuilder()
    Path("m").mkdir()
    models.saved(builder.model(builder.op("TANH", builder.input(models.SHAPE))), Path("m"), "a.tflite")
    models.saved(models.add(), Path("m"), "b.tflite")
    return tmp_path


def interrupted(sent, *arguments, everyone=False):
    """Sends the signal once a backend hangs. Returns the exit code and what was printed."""

    def listen():  # a shell starts background jobs deaf to Ctrl-C
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-m", "liteprobe.harness", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, preexec_fn=listen, **pipes) as process:
        try:
            agent = wait_until(lambda: hanging_agent(process.pid))
            if everyone:
                os.kill(int(agent), sent)
        finally:
            process.send_signal(sent)
        printed = process.communicate(timeout=60)[0]
    assert "Traceback" not in printed
    assert wait_until(lambda: gone(agent))
    return process.returncode, printed


def rows(path="r.json"):
    return [(Path(r["model"]).stem, r["status"]) for r in json.loads(Path(path).read_text())["results"]]


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_run_writes_every_report_with_what_there_is(folder, plugin, sent, code):
    reports = "--json", "r.json", "--junit", "r.xml", "--html", "r.html"
    flags = "-j", 1, "-b", "cpu", "-b", plugin("hang"), "--baseline", "known", "--update-baseline"
    ended, printed = interrupted(sent, "check", "m", *flags, *reports, everyone=True)
    assert ended == code
    assert "2 pass, 1 unsupported: the run was cut short" in printed
    assert "--resume" in printed
    assert rows() == [("a", "pass"), ("a", "unsupported"), ("b", "pass")]
    assert json.loads(Path("r.json").read_text())["complete"] is False
    assert ElementTree.parse("r.xml").getroot().get("failures") == "1"
    assert "cut short" in Path("r.html").read_text()
    assert "crash" not in Path("known").read_text()


def test_resume_goes_on_after_sigkill_and_only_for_the_same_models(folder, cli, plugin):
    arguments = "check", "m", "-j", 1, "-b", "cpu", "-b", plugin("hang"), "--timeout", 4, "--json", "r.json"
    assert interrupted(signal.SIGKILL, *arguments)[0] == -9
    (journal,) = (folder / "cache/journals").iterdir()
    marked = journal.read_text().replace('"notes": []', '"notes": ["from before"]') + '\n["1 on cpu", [{"mod'
    journal.write_text(marked)
    cli(*arguments, "--resume", expect=1)
    report = json.loads(Path("r.json").read_text())
    assert rows() == [("a", "pass"), ("a", "unsupported"), ("b", "pass"), ("b", "timeout")]
    assert [result.get("notes") for result in report["results"]] == [["from before"]] * 3 + [None]
    assert (report["complete"], journal.exists()) == (True, False)

    journal.write_text(marked)
    Path("m/b.tflite").write_bytes(Path("m/a.tflite").read_bytes())
    assert "nothing to resume" in cli(*arguments, "--resume").stderr
    assert "from before" not in Path("r.json").read_text()


def test_a_sweep_resumes_with_its_causes(folder, cli, plugin):
    arguments = "conform", "--filter", "ADD/1x5x6x4-1x5x6x4$", "-j", 1, "--timeout", 4, "--json", "r.json"
    arguments += "-b", plugin("wrong"), "-b", plugin("hang")
    assert interrupted(signal.SIGTERM, *arguments)[0] == 143
    (before,) = json.loads(Path("r.json").read_text())["results"]
    cli(*arguments, "--resume", expect=1)
    after, last = json.loads(Path("r.json").read_text())["results"]
    assert (after, bool(after["cause"]), last["status"]) == (before, True, "timeout")


def test_a_journal_gives_back_the_very_results(folder, case):
    results = check(case("div_then_conv"), ["cpu", "gl"]).results
    journal = Journal("name", resume=False)
    journal.add("key", [], results)
    journal.close(keep=True)
    journal = Journal("name", resume=True)
    journal.close(keep=False)
    assert repr(journal.recall("key", Result)) == repr(results)


def test_a_run_does_without_a_journal_where_none_can_be_written(folder, monkeypatch):
    monkeypatch.setenv("LITEPROBE_CACHE_DIR", "/proc/nowhere")
    assert check("m", "cpu").ok


def test_a_late_problem_is_that_models_result_and_spares_the_others(folder, cli):
    builder = GraphBuilder()
    small = builder.model(builder.op("RESHAPE", builder.input((2, 2), "int8", "a"), [4]))
    models.saved(small, Path("m"), "a2.tflite")
    flags = "--range", "0,1000", "--json", "r.json", "--baseline", "known", "--update-baseline"
    done = cli("check", "m", "-b", "cpu", *flags, expect=2)
    assert rows() == [("a", "pass"), ("a2", "error"), ("b", "pass")]
    assert "error: m/a2.tflite: the range of input 'a' doesn't fit int8" in done.stderr
    assert "a2" not in Path("known").read_text()
    with pytest.raises(UsageError, match="doesn't fit int8"):
        check("m/a2.tflite", "cpu", ranges=(0, 1000))


def test_a_bug_in_the_reference_is_an_internal_error(folder, monkeypatch):
    monkeypatch.setattr(Evaluator, "run_steps", lambda *arguments, **options: None + 1)
    report = check("m", "cpu")
    assert [(result.status, result.problem) for result in report.results] == [("error", "internal")] * 2
    assert "m/b.tflite: internal error: TypeError" in report.results[1].reason
    assert report.exit_code == 2


def test_a_crash_of_cpu_is_a_crash_also_when_it_is_the_reference(monkeypatch):
    code = "import os, liteprobe.lowlevel.runners.cpu as m; m.CpuRunner.poison = lambda _: os.abort()"
    command = PatchedDevice(code).command()
    monkeypatch.setattr(Device, "command", lambda self: command)
    report = check(models.with_strings(), ["cpu", "xnnpack"])
    assert [result.status for result in report.results] == ["crash", "inconclusive"]
    assert all("SIGABRT" in result.reason for result in report.results)


def test_one_report_that_cannot_be_written_costs_nothing_else(folder, cli):
    done = cli("check", "m", "-b", "cpu", "--json", "/dev/full", "--html", "r.html", expect=2)
    assert "2 pass" in done.stdout
    assert "2 pass" in Path("r.html").read_text()
    assert "can't write /dev/full: No space left" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "m", "--json", "/proc/r.json"], "can't write /proc/r.json"),
        (["check", "m", "--html", "x" * 300], "too long"),
        (["check", "m", "--json", "r", "--html", "./r"], "same place"),
        (["check", "m", "--input", "x.npy", "--json", "link"], "won't write over link"),
        (["check", "m", "--baseline", "known", "--junit", "./known"], "won't write over ./known"),
        (["check", "m", "--baseline", "new", "--update-baseline", "--json", "new"], "same place"),
        (["check", "m/b.tflite", "--golden", "known", "--json", "known"], "won't write over known"),
        (["record", "m/b.tflite", "--input", "x.npy", "-o", "x.npy"], "won't write over x.npy"),
        (["record", "m/b.tflite", "-o", "g", "--json", "g"], "same place"),
        (["diff", "known", "known", "--json", "known"], "won't write over known"),
    ],
)
def test_a_bad_place_is_refused_before_the_work(folder, cli, arguments, message):
    np.save("x.npy", np.ones(models.SHAPE, "float32"))
    os.symlink("x.npy", "link")
    Path("known").write_text("format 1\n")
    done = cli(*arguments, expect=2)
    assert (done.stdout, message in done.stderr) == ("", True), done.stderr
    assert (np.load("x.npy").shape, Path("known").read_text()) == (models.SHAPE, "format 1\n")


def test_a_linked_folder_is_followed_once(folder):
    Path("all").mkdir()
    os.symlink("../m", "all/linked")
    os.symlink("../all", "m/back")
    assert [result.model for result in check("all", "cpu").results] == [
        "all/linked/a.tflite",
        "all/linked/b.tflite",
    ]


def test_an_unreadable_subfolder_is_an_error(folder):
    Path("m/locked").mkdir(mode=0)
    # Root reads anything for as long as it has these capabilities.
    powerless = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    command = [*powerless, sys.executable, "-m", "liteprobe.harness", "check", "m", "-b", "cpu"]
    done = subprocess.run(command, capture_output=True, text=True)
    Path("m/locked").rmdir()
    assert (done.returncode, done.stderr) == (2, "liteprobe: error: can't read m/locked: Permission denied\n")


def test_a_listed_backend_that_cannot_start_is_worse_unless_it_was_not_asked_for(folder, cli):
    Path("known").write_text("fail gpu m/b.tflite\n")
    assert "on gpu: unavailable" in cli("check", "m/b.tflite", "--baseline", "known", expect=1).stdout
    cli("check", "m/b.tflite", "-b", "cpu", "--baseline", "known", expect=0)


@pytest.mark.parametrize(
    "options",
    [
        {"backends": 3},
        {"backends": [None]},
        {"backends": b"gl"},
        {"samples": "3"},
        {"samples": 2.5},
        {"seed": None},
        {"rtol": "1e-3"},
        {"timeout": "9"},
        {"jobs": 1.5},
        {"ranges": 1},
        {"ranges": (0, 1, 2)},
        {"ranges": {"a": "01"}},
        {"shapes": 4},
        {"shapes": ("1", "4")},
        {"signature": 0},
        {"golden": 7},
        {"inputs": [[[1], [1, 2]]]},
        {"inputs": {1.5: 0}},
        {"inputs": object()},
        {"require_full_delegation": "false"},
        {"model": None},
        {"model": {"a": 1}},
    ],
)
def test_an_argument_of_the_wrong_type_is_a_usage_error(options):
    with pytest.raises(UsageError):
        check(**{"model": models.add(), "backends": "cpu", **options})


def test_a_job_gives_any_payload_and_a_resumed_run_gets_it_back(folder):
    failed = Result("caf\udce9.tflite", "gl", Status.FAIL, resolution=math.inf)
    lesson = Lesson(failed, Status.FAIL, [(Fate.WRONG, OpUse("ADD", "float", ("rank 4",)))], [("ADD", "MUL")])

    def run(work):
        runner = JobRunner(Options(resume=True))
        runner.keep_journal([], "a test")
        found = runner.run([Batch("only", [Job("m", ("gl",), work)])], kind=Lesson)
        runner.close(keep_journal=True)
        return found

    assert run(lambda: [lesson]) == [lesson]
    assert run(list) == [lesson]
