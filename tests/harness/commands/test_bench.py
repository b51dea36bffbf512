import json

import numpy as np
import pytest

from liteprobe.harness import Result
from liteprobe.harness.agent.session import HOST, RESIDENT, Session
from liteprobe.harness.backends import named_backends
from liteprobe.harness.commands.bench import bench_subjects
from liteprobe.harness.device.agent import Agent
from liteprobe.harness.device.connection import Connection
from liteprobe.harness.inputs.subjects import load_subjects
from liteprobe.harness.jobs.runner import JobRunner
from liteprobe.harness.options import Options
from liteprobe.harness.reports.bench import speed_ups
from liteprobe.harness.result import Timing
from liteprobe.harness.timing import BenchOptions
from tests import models


def bench(model, *backends, **options):
    run = Options(backends=named_backends(backends))
    options = BenchOptions(**{"runs": 4, "cold": False, **options})
    with JobRunner(run) as runner:
        return bench_subjects(runner, load_subjects(model, run), options)


def test_the_command_reports_every_figure_beside_the_verdict(cli, tmp_path):
    path, report = models.saved(models.add(), tmp_path), tmp_path / "bench.json"
    backends = "-b", "xnnpack", "-b", "gl", "-b", "cl"
    done = cli(
        "bench", path, *backends, "--runs", 25, "--seconds", 600, "--profile", "--json", report, expect=0
    )
    results = {result["backend"]: result for result in json.loads(report.read_text())["results"]}
    for backend, result in results.items():
        assert (result["status"], result["median_ms"]) == ("pass", result["host_ms"]["median"])
        assert min(result[key] for key in ("cold_start_ms", "warm_start_ms", "peak_memory_mb")) > 0
        assert result["outputs"]
        routes = [result[key] for key in ("host_ms", "resident_ms") if key in result]
        assert len(routes) == (1 if backend == "xnnpack" else 2)
        assert all(
            0 < route["median"] <= route["p90"] <= route["p99"] and route["runs"] == 25 for route in routes
        )
    (launch,) = results["cl"]["profile"]
    assert launch["kernel"].startswith("ADD")
    assert launch["ms"] > 0
    assert "as fast as xnnpack" in done.stdout
    assert launch["kernel"] in done.stdout


def test_a_wrong_answer_never_counts_and_a_crash_stops_only_its_backend(plugin):
    report = bench(models.add(), plugin("wrong"), plugin("segfault"), "nnapi", plugin("correct"))
    results = [result.to_json() for result in report.results]
    assert [result["status"] for result in results] == ["fail", "crash", "unavailable", "pass"]
    assert [result["median_ms"] is not None for result in results] == [False, False, False, True]
    assert (report.exit_code, speed_ups(report.results)) == (1, [])


def test_backends_take_turns_and_are_judged_afterwards(monkeypatch, case):
    requests, backends, send = [], {}, Connection.send

    def noting(connection, message):
        if message["request"] == "open":
            backends[connection] = message["backend"]
        requests.append((message["request"], backends.get(connection)))
        send(connection, message)

    monkeypatch.setattr(Connection, "send", noting)
    report = bench(case("conv_batch_2"), "cpu", "gl", runs=3)
    assert [backend for name, backend in requests if name == "time"] == [
        "cpu",
        "gl",
        "gl",
        "cpu",
        "cpu",
        "gl",
    ]
    names = [name for name, _ in requests]
    assert "time" not in names[names.index("run") :]
    assert report.ok
    assert report.results[1].timing.resident_ms is None
    assert any("no resident I/O" in note for note in report.results[1].notes)


def test_a_resident_route_that_is_wrong_fails_the_backend(monkeypatch):
    run = Agent.run_batch

    def spoiled(agent, runs, route):
        return [[output + (route == RESIDENT) for output in outputs] for outputs in run(agent, runs, route)]

    monkeypatch.setattr(Agent, "run_batch", spoiled)
    (result,) = bench(models.add(), "gl").results
    assert (result.status, result.timing.median_ms, result.timing.resident_ms) == ("fail", None, None)
    assert result.reason.startswith("with resident I/O")


def test_resident_runs_copy_nothing_through_the_host_and_the_time_budget_holds():
    model = models.add()
    session = Session(model, "gl", {}, [np.ones(value.shape, "float32") for value in model.inputs])
    try:
        session.add_resident_route()
        before = session.gl.transfers.through_host
        assert len(session.time_runs(RESIDENT, 5, 600)) == 5
        assert session.gl.transfers.through_host == before
        assert len(session.time_runs(HOST, 10**9, 0)) == 1
    finally:
        session.close()


def test_speed_ups_are_geometric_means_over_what_both_pass():
    rows = [("a", "x", "pass", 8), ("a", "y", "pass", 1), ("b", "x", "pass", 1), ("b", "y", "pass", 2)]
    rows += [("c", "x", "pass", 100), ("c", "y", "inconclusive", 1)]
    results = [Result(model, backend, status, timing=Timing(ms)) for model, backend, status, ms in rows]
    assert speed_ups(results) == ["y is 2.00x as fast as x (geometric mean of 2 models)"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--runs", "0"], "at least 1"),
        (["--seconds", "nan"], "positive"),
        (["--profile", "-b", "gl"], "add -b cl"),
    ],
)
def test_bad_usage(cli, case, flags, message):
    assert message in cli("bench", case("mean_32x32x8"), *flags, expect=2).stderr
