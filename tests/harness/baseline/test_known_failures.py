"""A baseline's line excuses one failure, and no other."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from liteprobe.harness import Report, Result, assert_parity
from liteprobe.harness.baseline.baseline import Baseline
from liteprobe.harness.fuzzing.campaign import Campaign, FuzzOptions, Lesson
from liteprobe.harness.jobs.runner import JobRunner
from liteprobe.harness.reports.output import render
from liteprobe.harness.result import Culprit, FuzzFigures, UnprovedOp
from liteprobe.harness.verdict.output import OutputResult
from tests import models

FORMATS = Path(__file__).parents[2] / "formats"
RIGHT = OutputResult("right", (4,), "float32")


def wrong(error=0.03, share=0.1, ratio=500, diagnosis=None):
    figures = {"relative_l2": error, "bad_fraction": share, "ratio": ratio, "diagnosis": diagnosis}
    return OutputResult("wrong", (4,), "float32", "fail", **figures)


def failed(*outputs, model="m.tflite", ops=10, **fields):
    return Result(model, "gl", "fail", "because", "GPU", ops, 10, list(outputs), **fields)


def culprit(index, others):
    return Culprit(index, "ADD", [], others, None)


def recorded(tmp_path, *results, **options):
    Baseline.load(str(tmp_path / "known.txt"), True).update(results, **options)
    return Baseline.load(str(tmp_path / "known.txt"))


KNOWN = failed(wrong(), RIGHT, culprit=culprit(3, []))
LATER = [
    ({}, False),
    ({"outputs": [wrong(0.041, 0.13), RIGHT]}, False),
    ({"outputs": [wrong(0.001), RIGHT]}, False),
    ({"outputs": [wrong(), wrong(1e-6, 0.01, ratio=1.02)]}, False),
    ({"outputs": [wrong(0.3), RIGHT]}, True),
    ({"outputs": [wrong(share=0.9), RIGHT]}, True),
    ({"outputs": [wrong(float("inf"), diagnosis="not finite"), RIGHT]}, True),
    ({"outputs": [wrong(diagnosis="stale"), RIGHT]}, True),
    ({"outputs": [wrong(), wrong()]}, True),
    ({"culprit": culprit(5, [])}, True),
    ({"culprit": culprit(3, [8])}, True),
    ({"blame": "model"}, True),
    ({"delegated_ops": 4}, True),
]


@pytest.mark.parametrize(("fields", "worse"), LATER)
def test_a_different_or_much_worse_failure_is_a_regression(tmp_path, fields, worse):
    now = replace(KNOWN, **fields)
    assert any(change.regression for change in recorded(tmp_path, KNOWN).compare([now])) == worse
    assert recorded(tmp_path, now).compare([now]) == []


@pytest.mark.parametrize("error", [0, 1e-9, 0.0899, 0.101, 0.9, 1.01, 7, 1e30, float("nan")])
def test_a_tenth_more_or_less_is_never_worse(tmp_path, error):
    baseline = recorded(tmp_path, failed(wrong(error)))
    changes = baseline.compare(failed(wrong(error * factor)) for factor in (0.9, 1.1))
    assert not any(change.regression for change in changes)


def test_an_old_line_matches_as_it_did_and_the_run_says_so(cli, plugin, tmp_path):
    model, known = models.saved(models.add(), tmp_path), tmp_path / "known.txt"
    slight, zeros = plugin("wrong"), plugin("zeros")
    known.write_text(f"format 1\nfail {slight} model.tflite  # mine\n")
    run = "check", model, "--baseline", known, "-b"
    assert "--update-baseline" in cli(*run, slight, expect=0).stdout
    with pytest.warns(UserWarning, match="--update-baseline"):
        assert_parity(model, slight, baseline=known)
    assert "--update-baseline" not in cli(*run, slight, "--update-baseline", expect=0).stdout
    assert known.read_text().endswith("# mine\n")
    known.write_text(known.read_text().replace(slight, zeros))
    assert "different or worse" in cli(*run, zeros, expect=1).stdout


def test_a_line_of_fuzz_hides_no_worse_fault_of_the_same_name(tmp_path):
    def found(*outputs):
        campaign = Campaign(JobRunner(), "gl", FuzzOptions())
        for output in outputs:
            campaign.take(Lesson(failed(output, model="fuzz/ADD/float/wrong"), "fail", [], []))
        return campaign.results()[1:]

    baseline = recorded(tmp_path, *found(wrong(0.001), wrong(0.01)))
    later = [wrong(0.04, share=1), wrong(0.9), wrong(0.01, diagnosis="stale")]
    assert [len(baseline.compare(found(wrong(0.001), output))) for output in later] == [0, 1, 1]


@pytest.mark.parametrize("name", ["m.tflite", "{a,b}.tflite"])
def test_a_users_model_under_ops_is_like_any_other(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("ops/X/Y").mkdir(parents=True)
    now = failed(wrong(), model=str(models.saved(models.add(), Path("ops/X/Y"), name)))
    assert [change.regression for change in Baseline("known.txt", []).compare([now])] == [True]
    baseline = recorded(tmp_path, now, failed(wrong(), model="ops/ADD/float/rank1"))
    assert baseline.compare([now]) == []
    assert baseline.compare([replace(now, model="ops/X/Y/a.tflite")]) != []


def test_a_line_is_not_for_a_namesake_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    for folder in (tmp_path, tmp_path / "other"):
        models.saved(models.add(), folder, "m.tflite")
    baseline = Baseline(str(tmp_path / "known.txt"), ["fail gl m.tflite"])
    assert [change.regression for change in baseline.compare([KNOWN])] == [True]


def test_strict_fails_on_unproved_ops_unless_the_baseline_knows_them(tmp_path):
    def exit_code(unproved, baseline=None, strict=True):
        ops = [UnprovedOp(index, "RELU", "unexercised") for index in range(unproved)]
        report = Report([Result("m", "gl", "pass", resolution=0, unproved_ops=ops)], strict=strict)
        if baseline:
            baseline.apply(report)
        assert ("<failure" in render("junit", report)) == (report.exit_code == 1)
        return report.exit_code

    assert [exit_code(0), exit_code(1), exit_code(1, strict=False)] == [0, 1, 0]
    assert exit_code(1, recorded(tmp_path)) == 1
    known = recorded(tmp_path, Result("m", "gl", "pass", unproved_ops=[{}]), strict=True)
    assert [exit_code(count, known) for count in (0, 1, 2)] == [0, 0, 1]


def test_format_3_baselines_open():
    baseline = Baseline.load(str(FORMATS / "baseline-3.txt"))
    outputs = wrong(0.2, 0.3), RIGHT, wrong(1e9, 1, diagnosis="not finite")
    known = [
        failed(*outputs, model="a.tflite", ops=9, culprit=culprit(3, [7]), blame="model"),
        failed(model="fuzz/ADD/float/wrong", fuzz=FuzzFigures(damage="0.3,zeros", triggers=["relu"])),
        Result("b.tflite", "gl", "pass", unproved_ops=[{}, {}]),
        failed(wrong(1, 1, diagnosis="all zeros"), model="ops/NEG/float/rank2"),
        failed(model="driver/gl/barriers"),
    ]
    assert baseline.compare(known, strict=True) == []
    known[1].fuzz.triggers[:] = ["broadcast"]
    assert [change.model for change in baseline.compare(known, strict=True)] == ["fuzz/ADD/float/wrong"]


def passed(model="m.tflite", backend="gl", status="pass"):
    return Result(model, backend, status)


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [
        ([passed()], [passed(), failed(model="new.tflite")], 1),
        ([passed()], [passed(), passed("new.tflite")], 0),
        ([passed(), passed("retired.tflite")], [passed()], 0),
        ([passed(), passed(backend="cl")], [passed()], 1),
        ([passed(), passed(backend="cl", status="unavailable")], [passed()], 0),
        ([KNOWN], [replace(KNOWN, outputs=[wrong(5), RIGHT])], 1),
        ([failed(wrong(), model="a/b.task::x/y")], [failed(wrong(), model="c/b.task::x/y")], 0),
    ],
)
def test_diff_fails_on_whatever_got_worse(cli, tmp_path, first, second, code):
    for name, results in (("a", first), ("b", second)):
        (tmp_path / name).write_text(render("json", Report(results)))
    cli("diff", "a", "b", cwd=tmp_path, expect=code)


def test_diff_proves_too_little_with_a_run_that_was_cut_short(cli, tmp_path):
    (tmp_path / "a").write_text(render("json", Report([passed(), passed("later.tflite")])))
    (tmp_path / "b").write_text(json.dumps(Report([passed()], complete=False).to_json()))
    cli("diff", "a", "b", cwd=tmp_path, expect=3)
