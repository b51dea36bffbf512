import json
import shlex
import statistics

import pytest

from liteprobe.harness.backends import Backend
from liteprobe.harness.cases.selection import Selection
from liteprobe.harness.commands.fuzz import fuzz
from liteprobe.harness.fuzzing.campaign import FuzzOptions
from liteprobe.harness.fuzzing.experience import Experience, Fate
from liteprobe.harness.fuzzing.features import OpUse
from liteprobe.harness.fuzzing.growing import Grower, Grown
from liteprobe.harness.jobs.runner import JobRunner
from liteprobe.harness.options import Options
from liteprobe.harness.status import FAILURES


def fuzzed(cli, *arguments, expect):
    return json.loads(cli("fuzz", *arguments, "--json", "-", expect=expect).stdout)["results"]


def test_a_seeded_slice_leaves_our_own_runner_without_a_fault(cli):
    [summary] = fuzzed(cli, "-b", "cl", "--cases", 4, "--seed", 1, expect=0)
    assert (summary["graphs"], summary["status"]) == (4, "pass")
    assert summary["op_pairs"] > 3


def test_faults_are_found_shrunk_and_repeated_by_a_seed(cli, tmp_path):
    known, run = tmp_path / "known.txt", ("-b", "gl", "--cases", 6, "--seed", 0)
    summary, *faults = fuzzed(
        cli, *run, "--out", tmp_path, "--baseline", known, "--update-baseline", expect=0
    )
    assert summary["statuses"].get("unsupported", 0) <= 0.5 * summary["graphs"]
    assert all("cpu gets it right" in fault["notes"] for fault in faults)
    assert statistics.median(len(fault["ops"]) for fault in faults) <= 3
    assert len({fault["model"] for fault in faults}) == len(faults)
    assert sum(fault["hits"] for fault in faults) == sum(summary["statuses"].get(s, 0) for s in FAILURES)
    readme = (tmp_path / faults[0]["reproducer"]).with_name("README.md")
    [again] = [line for line in readme.read_text().splitlines() if line.startswith("    liteprobe check")]
    cli(*shlex.split(again)[1:], cwd=readme.parent, expect=1)
    assert list(tmp_path.rglob("kernel/kernel_0.glsl"))

    repeated, *same = fuzzed(cli, *run, "--jobs", 1, "--baseline", known, expect=0)
    assert repeated == summary
    assert [(fault["model"], fault["reason"]) for fault in same] == [
        (f["model"], f["reason"]) for f in faults
    ]


def test_once_the_border_fault_is_found_8_bit_ops_are_judged_between_floats(monkeypatch):
    """The graphs are given, since random ones take minutes to get there. The first round has two."""
    names = iter(["TRANSPOSE/int8/rank4"] * 3 + ["LEAKY_RELU/int8/rank4"])

    def given(grower, seed, name):
        (case,) = Selection([f"ops/{next(names)}$"]).cases()
        model, ranges = case.make()
        assert not any(fault.fitting_ops(model.graph) for fault in grower._avoided)
        return Grown(model, ranges, {})

    monkeypatch.setattr(Grower, "grow", given)
    with JobRunner(Options(backends=(Backend("litert-gpu"),), jobs=1)) as runner:
        summary, *faults = fuzz(runner, FuzzOptions(cases=4)).results
    assert summary.fuzz.statuses == {"fail": 3, "pass": 1}
    assert [(fault.model, fault.fuzz.hits) for fault in faults] == [
        ("fuzz/quantized-border", 2),
        ("fuzz/leaky-relu-alpha", 1),
    ]


def test_a_missing_backend_proves_nothing(cli):
    assert [result["status"] for result in fuzzed(cli, "-b", "nnapi", expect=3)] == ["unavailable"]


@pytest.mark.parametrize("flag", ["--seconds=0", "--seconds=nan", "--cases=0", "--seed=-1"])
def test_bad_limits(cli, flag):
    assert flag.partition("=")[0] + " must be" in cli("fuzz", flag, expect=2).stderr


def test_experience_avoids_only_what_has_never_gone_well():
    experience = Experience()
    plain, wide, odd = (OpUse("MEAN", "float", ("rank 4", extra)) for extra in ("plain", "wide", "odd"))
    experience.add(Fate.RIGHT, plain)
    for _ in range(30):
        experience.add(Fate.RIGHT, plain)
        experience.add(Fate.REFUSED, wide)
    experience.add(Fate.WRONG, odd)
    assert experience.chance_of_op("float", "MEAN") == 1
    assert experience.chance_of_use(plain) > 0.9
    assert 0 < experience.chance_of_use(wide) < 0.05
    assert 0 < experience.chance_of_use(odd) < 0.2
    assert (experience.is_sure_of(plain), experience.is_sure_of(wide)) == (True, False)
    assert experience.never_right([odd]) == ["odd"]


def test_refusals_of_whole_ops_put_no_other_op_out_of_reach():
    experience = Experience()
    for number in range(100):
        experience.add(Fate.REFUSED, OpUse(f"OP{number}", "float", ("rank 4",)))
    assert experience.chance_of_use(OpUse("ADD", "float", ("rank 4",))) == 1
