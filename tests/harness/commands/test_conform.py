import hashlib
import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from liteprobe.harness import Result
from liteprobe.harness.backends import named_backends
from liteprobe.harness.baseline.baseline import Baseline
from liteprobe.harness.cases import GENERATORS
from liteprobe.harness.cases.selection import Selection, all_cases
from liteprobe.harness.conformance.causes import likely_causes
from liteprobe.harness.conformance.sweep import sweep
from liteprobe.harness.device.agent import Agent
from liteprobe.harness.jobs.runner import JobRunner
from liteprobe.harness.options import Options

TESTS = Path(__file__).parents[2]


def swept(cases, specs, **options):
    with JobRunner(Options(**options)) as runner:
        return sweep(runner, cases, named_backends(specs))


def test_the_catalogue_covers_the_op_set_under_stable_ids():
    ids = [case.id for case in all_cases()]
    assert len(set(ids)) == len(ids) >= 1000
    assert (
        {case.op for case in all_cases()}
        == {case.op for case in all_cases() if case.quick}
        >= set(GENERATORS)
    )
    # Baselines name cases by id. New cases go after these, or into a family of their own.
    assert hashlib.sha256("\n".join(ids[:1401]).encode()).hexdigest()[:16] == "479153b38d193fbc"


def test_cases_are_seeded_and_hold_their_op():
    for case in all_cases()[::23]:
        model = case.make()[0]
        assert model.data == case.make()[0].data
        assert case.op not in GENERATORS or case.op in [op.name for g in model.graphs for op in g.ops]


def test_shards_split_the_cases_evenly_and_without_overlap():
    shards = [Selection(shard=(number, 4)).cases() for number in (1, 2, 3, 4)]
    assert sorted(case.id for shard in shards for case in shard) == sorted(case.id for case in all_cases())
    assert min(map(len, shards)) > len(all_cases()) / 5


def test_the_quick_suites_match_their_baseline(cli, tmp_path):
    baseline, page = TESTS.parent / "baselines/software.txt", tmp_path / "r.html"
    done = cli("conform", "--quick", "--baseline", baseline, "--json", "-", "--html", page, expect=0)
    results = json.loads(done.stdout)["results"]
    assert "unavailable" not in {result["status"] for result in results}
    assert {result["backend"] for result in results if result["status"] == "pass"} >= {
        "xnnpack",
        "gl",
        "cl",
        "webgpu",
    }
    wrong = {(result["backend"], *result.get("ops", ())) for result in results if result["status"] == "fail"}
    assert {
        ("gl", "DIV", "CONV_2D"),
        ("webgpu", "DIV", "CONV_2D"),
        ("gl", "ADD", "TANH"),
        ("webgpu", "PAD"),
    } <= wrong
    assert not {backend for backend, *_ in wrong} & {"xnnpack", "cl"}
    assert "Failures by likely cause" in done.stderr
    assert "Support matrix" in page.read_text()


def test_agents_are_reused_and_a_crash_costs_one_case(plugin, monkeypatch):
    starts, start = [], Agent._start
    monkeypatch.setattr(Agent, "_start", lambda self: starts.append(1) or start(self))
    cases = Selection(
        ["ops/ABS/1x", "ops/ABS/[37a]", "ops/ABS/large", "ADD/1x5x6x4-1x5x6x4", "ops/CONV_2D/*-relu6"]
    ).cases()
    results = swept(cases, [plugin("segfault")], jobs=1)
    assert [result.status for result in results] == ["unsupported"] * 12 + ["crash", "unsupported"]
    assert len(starts) == 3  # the crash is confirmed in a fresh agent, and the next case gets another


def test_a_case_is_right_only_if_the_backend_ran_all_of_it(plugin):
    results = swept(Selection(["ops/ADD/1x5x6x3-1x5x6x3"]).cases(), [plugin("correct")])
    assert [result.status for result in results] == ["pass", "unsupported", "unsupported"]


def test_a_missing_backend_is_reported_once():
    results = swept(all_cases()[:5], ["nnapi"])
    assert [(result.model, result.status) for result in results] == [("ops", "unavailable")]


def test_an_exported_case_fails_the_same_way(cli, tmp_path):
    line = cli("conform", "--filter", "DIV/*then-conv$", "--export", tmp_path / "a b", expect=0).stdout
    assert "NaN" in cli(*shlex.split(line)[1:], "-b", "gl", expect=1).stdout


@pytest.mark.parametrize(
    ("arguments", "message"), [(["--filter", "NOPE"], "no id matches"), (["--shard", "0/2"], "I/N")]
)
def test_bad_selections(cli, arguments, message):
    assert message in cli("conform", *arguments, expect=2).stderr


def test_failures_are_grouped_by_what_sets_them_apart():
    traits = {
        f"{op}/{batch}/{rank}": [op, batch, rank]
        for op in ("ADD", "PAD", "MEAN")
        for batch in ("batch 1", "batch > 1")
        for rank in ("rank 3", "rank 4")
    }
    failing = [name for name in traits if "batch > 1" in name or name == "PAD/batch 1/rank 3"]
    results = [Result(name, "gl", "fail" if name in failing else "pass") for name in traits]
    assert sorted(likely_causes(results, traits).values()) == ["PAD, rank 3", *["batch > 1"] * 6]


def test_cases_can_be_chosen_by_type_and_many_are_fully_integer():
    chosen = Selection(["type=int8", "ops/ADD/"]).cases()
    assert {"ops/ADD/quantized-int8", "ops/ADD/int8/rank0"} <= {case.id for case in chosen}
    assert {value.dtype for case in chosen for value in case.make()[0].inputs} == {"int8"}
    assert sum(case.number_type.integer for case in all_cases()) >= 1000


def test_a_case_without_a_line_must_pass(cli, plugin, tmp_path):
    path = tmp_path / "known.txt"
    path.write_text("format 2\n")
    run = "conform", "-b", plugin("segfault"), "--filter", "ops/ADD/float/rank4", "--baseline", path
    assert "new failure: crash" in cli(*run, expect=1).stdout
    cli(*run, "--update-baseline", expect=0)
    assert "0 worse, 0 otherwise changed." in cli(*run, expect=0).stdout


def test_a_baseline_folds_cases_into_few_lines_and_keeps_comments(tmp_path):
    later = [case.id for case in all_cases()[1401:]]
    path, results = (
        str(tmp_path / "known.txt"),
        [Result(name, "gl", "pass" if "/float/" in name else "unsupported") for name in later],
    )
    for shard in (results[::2], results[1::2]):
        Baseline.load(path, may_be_new=True).update(shard)
    assert Baseline.load(path).compare(results) == []
    lines = Path(path).read_text().splitlines()
    assert len(lines) < len(later) / 20
    commented = next(line for line in lines if line.startswith("unsupported") and "ABS" in line)
    Path(path).write_text("\n".join(lines).replace(commented, commented + "  # mine"))
    assert not any(line.startswith("pass") for line in lines)
    results.sort(key=lambda result: result.status == "pass")
    results[0] = replace(results[0], status="fail")
    assert [change.regression for change in Baseline.load(path).compare(results)] == [True]
    Baseline.load(path).update(results[:1])
    assert Baseline.load(path).compare(results) == []
    assert "# mine" in Path(path).read_text()


def test_a_stored_baseline_with_braces_opens():
    baseline = Baseline.load(str(TESTS / "formats/baseline-2-cases.txt"))
    assert baseline.expected(Result("ops/NEG/int32/rank4.1", "gl", "pass")).status == "unsupported"
    assert baseline.expected(Result("ops/NEG/int32/rank4", "gl", "pass")) is None
