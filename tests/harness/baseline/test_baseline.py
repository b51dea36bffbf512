import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from liteprobe.harness import Report, Result
from liteprobe.harness.baseline.baseline import Baseline
from liteprobe.harness.baseline.diff import read_report
from liteprobe.harness.reports.output import render
from liteprobe.lowlevel import UsageError
from tests import models

FORMATS = Path(__file__).parents[2] / "formats"


def result(status, ops=10, model="ops/A/x", backend="gl"):
    return Result(model, backend, status, "" if status == "pass" else "because", "GPU", ops, 10)


def load(tmp_path, content):
    (tmp_path / "known.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Baseline.load(str(tmp_path / "known.txt"))


@pytest.mark.parametrize(
    ("line", "now", "change", "worse"),
    [
        ("", result("pass"), None, False),
        ("", result("fail"), "new failure", True),
        ("", result("unsupported"), "unsupported, was pass", True),
        ("", result("inconclusive"), "inconclusive, was pass", True),
        ("", result("pass", 9), "fewer delegated ops: 9, was 10", True),
        ("pass gl ops/A/x ops=6", result("pass", 6), None, False),
        ("pass gl ops/A/x ops=6", result("pass", 5), "fewer", True),
        ("pass gl ops/A/x ops=6", result("pass", 7), "more", False),
        ("fail gl ops/A/x", result("fail"), None, False),
        ("fail gl ops/A/x", result("crash"), "new failure", True),
        ("fail gl ops/A/x", result("pass"), "unexpected pass", False),
        ("fail gl ops/A/x", result("unavailable"), "unavailable", True),
        ("fail cl ops/A/x", result("fail"), "new failure", True),
        ("flaky gl ops/A/x", result("pass"), None, False),
        ("flaky gl ops/A/x", result("fail"), None, False),
        ("unsupported gl ops/A/x", result("fail"), "new failure", True),
    ],
)
def test_only_changes_for_the_worse_fail(tmp_path, line, now, change, worse):
    report = Report([now], changes=load(tmp_path, line).compare([now]))
    assert [change in found.description for found in report.changes] == [True] * bool(change)
    assert report.exit_code == worse
    assert ("<failure" in render("junit", report)) == worse


def test_a_baseline_cannot_turn_nothing_into_a_pass(tmp_path):
    results = [result("unsupported"), result("unavailable", backend="cl")]
    baseline = load(tmp_path, "")
    baseline.update(results)
    assert "unavailable" not in (tmp_path / "known.txt").read_text()
    report = Report(results, ("gl", "cl"), changes=baseline.compare(results))
    assert report.exit_code == 3
    assert "gl, cl passed nothing" in render("junit", report)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_hand_editing_is_survived(tmp_path, encoding):
    text = " format  1 \r\n\r\n# it's known\r\n"
    text += '\tFAIL\xa0gl:precision=fp16,io=ssbo   "my é#1.tflite"  #don\'t ask \r\n'
    now = result("fail", model="./my é#1.tflite", backend="gl:io=ssbo,precision=fp16")
    assert load(tmp_path, text.encode(encoding)).compare([now]) == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"failed gl a", "did you mean fail"),
        (b"fail gl", "STATUS BACKEND MODEL"),
        (b"fail opengl a", "unknown backend"),
        (b"fail gl a it is broken", "put # before a reason"),
        (b'fail gl "a', "quotation"),
        (b"crash gl b", "already on line 2"),
        (b"format 4", "reads format 1 to 3"),
        (b"fail gl a out0=large", "ERROR"),
        (b"fail gl a colour=red", "unexpected"),
        (b"fail gl caf\xe9", "UTF-8"),
    ],
)
def test_a_bad_line_is_reported_by_number(tmp_path, line, message):
    with pytest.raises(UsageError, match=f"known.txt, line 3: .*{message}"):
        load(tmp_path, b"# known\nfail gl b\n" + line)


def test_an_update_keeps_what_people_wrote(tmp_path):
    kept = (
        "# ask the vendor\nflaky gl ops/A/1  # only when hot\nfail gl ops/A/2 # ticket 12\nfail cl ops/A/3\n"
    )
    now = [
        result(status, model=f"ops/A/{n}") for n, status in enumerate(("pass", "fail", "crash", "pass"), 1)
    ]
    baseline = load(tmp_path, kept + "fail gl ops/A/4\n")
    baseline.update(now)
    assert (tmp_path / "known.txt").read_text().splitlines() == [
        "format 3",
        "# ask the vendor",
        "flaky gl ops/A/1  # only when hot",
        "fail         gl  ops/A/2  out=none  # ticket 12",
        "fail cl ops/A/3",
        "crash        gl  ops/A/3  # because",
    ]
    assert baseline.compare(now) == []


def test_the_gate_from_the_command_line_in_any_folder(cli, plugin, tmp_path):
    (tmp_path / "my models").mkdir()
    model, known = models.saved(models.add(), tmp_path / "my models"), tmp_path / "known.txt"
    assert "--update-baseline" in cli("check", model, "--baseline", known, expect=2).stderr
    cli("check", model, "-b", plugin("wrong"), "--baseline", known, "--update-baseline", expect=0)
    assert "'my models/model.tflite'  out0=" in known.read_text()
    cli("check", model.name, "-b", plugin("wrong"), "--baseline", "../known.txt", cwd=model.parent, expect=0)
    assert "new failure" in cli("check", model, "-b", plugin("stale"), "--baseline", known, expect=1).stdout


def test_updates_at_once_keep_every_line_and_leave_no_other_file(tmp_path):
    path = str(tmp_path / "known.txt")
    shards = [(Baseline.load(path, True), [result("fail", model=f"ops/A/{n}")]) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda shard: shard[0].update(shard[1]), shards))
    assert Baseline.load(path).compare(results[0] for _, results in shards) == []
    assert os.listdir(tmp_path) == ["known.txt"]


def test_the_lock_of_a_killed_run_is_taken_over(tmp_path):
    path = str(tmp_path / "known.txt")
    code = (
        "import os, sys, liteprobe.harness.baseline.baseline as b\nwith b._locked(sys.argv[1]): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)
    assert os.listdir(tmp_path) == [".known.txt.lock"]
    Baseline.load(path, True).update([result("fail")])
    assert os.listdir(tmp_path) == ["known.txt"]


COMPOSED, DECOMPOSED = "caf\xe9", "cafe\u0301"
ODD_NAMES = ["two\nlines", "no\xa0break", "no break", os.fsdecode(b"caf\xe9"), COMPOSED, DECOMPOSED]
ODD_NAMES += [
    "100%0A",
    "100%0A\t",
    "it's #1 \"",
    "back\\slash",
    " edge ",
    "\ufeffmark",
    "sep\u2028\r",
    "escaped",
]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_file_name_survives_and_is_told_from_its_neighbours(tmp_path, name):
    for each in ODD_NAMES:
        (tmp_path / each).touch()
    results = [result("fail" if each == name else "pass", model=str(tmp_path / each)) for each in ODD_NAMES]
    path = tmp_path / "known.txt"
    for _ in range(2):
        Baseline.load(str(path), True).update(results)
        assert Baseline.load(str(path)).compare(results) == []
        assert path.read_text().splitlines()[2:-1] == ["format 3"]


@pytest.mark.parametrize(("listed", "on_disk"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)])
def test_a_name_matches_in_the_other_normal_form(tmp_path, listed, on_disk):
    (tmp_path / on_disk).touch()
    assert load(tmp_path, f"fail gl {listed}").compare([result("fail", model=str(tmp_path / on_disk))]) == []


def test_a_baseline_knows_which_backends_it_lists(tmp_path):
    baseline = load(tmp_path, "fail gl:io=ssbo,precision=fp16 a")
    assert [baseline.lists(spec) for spec in ("gl:precision=fp16,io=ssbo", "gl")] == [True, False]


def test_diff_ends_with_the_backends_that_only_one_report_has(cli, tmp_path):
    old = write_report(tmp_path / "a.json", result("pass"), result("pass", backend="cl"))
    new = write_report(tmp_path / "b.json", result("pass"), result("pass", backend="webgpu"))
    assert cli("diff", old, new, expect=1).stdout.splitlines()[-2:] == [
        "Only A has: cl",
        "Only B has: webgpu",
    ]


def test_format_2_baselines_open():
    known = [result("fail", model="two\nlines.tflite"), result("pass", 7, os.fsdecode(b"caf\xe9.tflite"))]
    assert Baseline.load(str(FORMATS / "baseline-2.txt")).compare(known) == []


def write_report(path, *results):
    path.write_text(render("json", Report(list(results))))
    return path


def test_diff_matches_models_across_machines(cli, tmp_path):
    old = write_report(tmp_path / "a.json", result("pass", model="/one/m.tflite"), result("fail"))
    new = write_report(tmp_path / "b.json", result("pass", 8, "/two/m.tflite"), result("pass"))
    changes = json.loads(cli("diff", old, new, "--json", "-", expect=1).stdout)["changes"]
    assert [(change["description"], change["regression"]) for change in changes] == [
        ("fewer delegated ops: 8, was 10", True),
        ("unexpected pass, was fail", False),
    ]
    cli("diff", old, old, expect=0)
    cli("diff", old, write_report(tmp_path / "c.json", result("pass", model="other.tflite")), expect=3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<html>", "not JSON"),
        ("[]", "not a liteprobe report"),
        ('{"format": 2, "results": []}', "format 2"),
        ('{"format": 1, "results": [{"model": 1}]}', "result 0 is damaged"),
    ],
)
def test_diff_refuses_other_files(tmp_path, text, message):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_report(str(tmp_path / "r.json"))


def test_format_1_reports_and_baselines_open():
    report = read_report(str(FORMATS / "report-1.json"))
    assert [found.status for found in report.results] == ["pass", "fail", "unsupported", "unsupported"]
    assert Baseline.load(str(FORMATS / "baseline-1.txt")).compare(report.results) == []


def test_a_report_with_a_name_that_is_not_utf_8_is_read_back(tmp_path):
    written = Result("caf\udce9.tflite", "gl", "fail", "caf\udce9")
    (tmp_path / "r.json").write_text(render("json", Report([written])))
    assert read_report(str(tmp_path / "r.json")).results == [written]
