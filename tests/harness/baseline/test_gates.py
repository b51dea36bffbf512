"""Ways in which a gate could stay green over something wrong."""

import json
import shutil

import pytest

from liteprobe.harness import check
from liteprobe.harness.backends import named_backends
from liteprobe.harness.commands.check import check_subjects
from liteprobe.harness.device.remote import remotes
from liteprobe.harness.inputs.subjects import Subject
from liteprobe.harness.jobs import journal
from liteprobe.harness.jobs.fleet import Fleet
from liteprobe.harness.options import Options
from liteprobe.lowlevel import Model
from liteprobe.lowlevel.model import GraphBuilder
from liteprobe.lowlevel.runners.spec import split
from tests import models


def test_full_delegation_fails_a_refused_model_beside_one_that_passes(plugin, case):
    report = check([models.add(), case("softmax_beta")], plugin("correct"), require_full_delegation=True)
    assert ([result.status for result in report.results], report.exit_code) == (["pass", "fail"], 1)
    assert "took none" in report.results[1].reason


def test_full_delegation_fails_a_refused_case_and_is_not_ignored_by_fuzz(cli, plugin):
    flags = "-b", plugin("correct"), "--require-full-delegation"
    cases = "--filter=ADD/1x5x6x3-1x5x6x3$", "--filter=ops/ABS/float/rank1"
    done = cli("conform", *cases, *flags, "--json=-", expect=1)
    assert [result["status"] for result in json.loads(done.stdout)["results"]] == ["pass", "fail"]
    assert "can't --require-full-delegation" in cli("fuzz", "--cases=1", *flags, expect=2).stderr


@pytest.mark.parametrize(
    ("op", "chip", "library"),
    [("edgetpu-custom-op", "Coral", "libedgetpu.so.1"), ("ethos-u", "Ethos-U", "libethosu_delegate.so")],
)
def test_a_precompiled_model_is_called_that(cli, tmp_path, op, chip, library):
    models.saved(models.custom(op), tmp_path, "my net.tflite")
    said = cli("check", "my net.tflite", "-b", "cpu", "-b", "xnnpack", cwd=tmp_path, expect=3).stdout
    command = f"liteprobe check 'my net.tflite' --reference SOURCE.tflite -b external:lib={library}"
    assert (" ".join(said.split()).count(command), "precompiled" in said, chip in said) == (1, True, True)


@pytest.fixture
def own_journals(tmp_path, monkeypatch):
    """In a whole cache of its own, the native agent would be built and pushed anew."""
    monkeypatch.setattr(journal, "cache_root", lambda: tmp_path / "cache")


def resumed(backend, **options):
    """Runs until Ctrl-C, just after the first result. Returns whether that came from the run before."""
    options = Options(backends=named_backends(backend), resume=True, jobs=1, **options)

    def interrupt(result):
        if result.model == "second":
            raise KeyboardInterrupt

    subjects = [Subject(Model(models.add().data, name)) for name in ("first", "second")]
    with pytest.raises(KeyboardInterrupt), Fleet(options, interrupt) as fleet:
        fleet.run(lambda runner: check_subjects(runner, subjects))
    return fleet.runners[0].recalled > 0


@pytest.mark.parametrize(
    ("name", "agent"),
    [("libmine.so", None), ("libmine.so", "python"), ("device:{}/libmine.so", "native")],
)
@pytest.mark.usefixtures("own_journals")
def test_resume_starts_afresh_after_a_library_was_replaced(plugin, tmp_path, monkeypatch, name, agent):
    built = split(plugin("correct"))[1]["lib"]
    if "/" not in name:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))

    def again():
        where = remotes("exec:sh -c", agent, {}) if agent else ()
        return resumed(f"external:lib={name.format(tmp_path)}", remotes=where)

    shutil.copy2(built, tmp_path / "libmine.so")
    assert [again(), again()] == [False, True]
    shutil.copy2(built, tmp_path / "libmine.so")  # of the same size and date
    assert not again()


@pytest.mark.usefixtures("own_journals")
def test_resume_starts_afresh_with_another_version_of_the_driver(layer):
    layer("")
    assert [resumed("cl"), resumed("cl")] == [False, True]
    layer("other_driver")
    assert [resumed("cl"), resumed("cl")] == [False, True]


def test_bench_proves_as_much_as_check(cli, tmp_path):
    builder = GraphBuilder()
    source = builder.input(models.SHAPE)
    model = builder.model(builder.op("ADD", source, builder.op("RELU", builder.op("SUB", source, [9.0]))))
    flags = "-b", "xnnpack", "--runs=2", "--no-cold", "--json=-"
    (timed,) = json.loads(cli("bench", models.saved(model, tmp_path), *flags, expect=0).stdout)["results"]
    assert timed["pieces"] == check(model, "xnnpack").results[0].pieces > 0
