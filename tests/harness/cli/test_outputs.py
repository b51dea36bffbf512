"""No output replaces anything but an earlier one of its kind."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from liteprobe.harness import Report, Result
from liteprobe.harness.cli.outputs import Outputs
from liteprobe.harness.fuzzing.campaign import Campaign, FuzzOptions
from liteprobe.harness.fuzzing.triage import TracedFault
from liteprobe.harness.jobs.runner import JobRunner
from liteprobe.lowlevel import UsageError
from tests import models
from tests.harness.inputs.test_bundles import zipped

KINDS = ("json", "junit", "html", "markdown")
REPORT = Report([Result("m.tflite", "gl", "pass")])
OTHERS = {
    "c.task": zipped({"m.tflite": models.add().data}),
    "known.txt": b"format 1\nfail gl m.tflite\n",
    "known": b"# a comment\nfail gl m.tflite\n",
    "package.json": b'{"name": "mine"}',
    "index.html": b"<!doctype html><title>mine</title>",
    "pytest.xml": b'<?xml version="1.0"?><testsuites name="pytest"/>',
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    models.saved(models.add(), tmp_path, "m.tflite")


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_replaces_only_an_empty_file_or_its_own_kind(kind):
    for name, data in OTHERS.items():
        Path(name).write_bytes(data)
    Path("own").touch()
    Path("own").chmod(0o600)
    texts = set()
    for _ in range(2):
        assert Outputs(**{kind: "own"}).write(REPORT) == []
        texts.add(Path("own").read_text())
    assert (len(texts), Path("own").stat().st_mode & 0o777) == (1, 0o600)
    for other, name in [*((kind, name) for name in OTHERS), *((k, "own") for k in KINDS if k != kind)]:
        with pytest.raises(UsageError, match=f"won't write over {name}"):
            Outputs(**{other: name})


def test_a_golden_replaces_only_a_golden(cli):
    Path("c.task").write_bytes(OTHERS["c.task"])
    np.savez("data.npz", header=np.ones(3))
    for name in ("c.task", "data.npz"):
        assert "won't write over" in cli("record", "c.task", "-o", name, expect=2).stderr
    for _ in range(2):
        cli("record", "c.task", "-o", "golden.npz", expect=0)


def test_an_export_spares_a_model_of_the_same_name(cli):
    export = "conform", "--filter", "ops/ABS/float/rank1", "--export", "."
    for _ in range(2):
        cli(*export, expect=0)
    Path("ABS-float-rank1.tflite").write_bytes(models.add().data)
    assert "won't write over" in cli(*export, expect=2).stderr


def test_fuzz_spares_files_where_a_reproducer_would_go():
    Path("out/gl/fault").mkdir(parents=True)
    Path("out/gl/fault/README.md").write_text("my notes")
    finding = TracedFault(Result("fuzz/fault", "gl", "fail"), write=pytest.fail)
    result = Campaign(JobRunner(), "gl", FuzzOptions(out="out"))._with_reproducer(finding, 0)
    assert "won't write over out/gl/fault/README.md" in result.notes[0]


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "/dev/stderr"])
def test_a_redirected_stream_is_written_to(name):
    Path("log").write_text("before\n")
    command = [sys.executable, "-m", "liteprobe.harness", "check", "m.tflite", "-b", "cpu", "--json", name]
    with open("log", "a") as log:
        streams = (subprocess.DEVNULL, log) if "err" in name else (log, subprocess.DEVNULL)
        subprocess.run(command, stdout=streams[0], stderr=streams[1], check=True)
        log.write("after")
    text = Path("log").read_text()
    assert text.startswith("before\n")
    assert json.loads(text.removeprefix("before\n").removesuffix("after"))["results"][0]["status"] == "pass"


def test_a_summary_keeps_what_the_file_holds(monkeypatch):
    Path("summary.md").write_text("# Build\nIt went well.")
    Outputs(markdown="summary.md").write(REPORT)
    assert Path("summary.md").read_text().startswith("# Build\nIt went well.\n\n## ")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", os.path.abspath("step"))
    for _ in range(2):
        Outputs(markdown="step").write(REPORT)
    assert Path("step").read_text().count("liteprobe: 1 pass") == 2
