import json
import shlex

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.device.agent import Agent
from liteprobe.harness.inputs.subjects import InputOptions, Subject
from liteprobe.harness.oracle.expectations import Expectations
from liteprobe.harness.parity.check import check_subject
from liteprobe.harness.reduce.culprits import find_culprits
from liteprobe.harness.reduce.parts import Trials
from liteprobe.lowlevel.errors import UsageError
from liteprobe.lowlevel.model import GraphBuilder, Model, Value
from tests.benchmarks import faults
from tests.harness.catalogue.helpers import made, reshaped_at_run_time
from tests.harness.helpers import bisect
from tests.harness.verdict.helpers import network


@pytest.fixture(scope="module")
def faulty():
    with faults.FaultyAgent() as worker:
        yield worker


def fault_at(model, index, kind="small scale"):
    return faults.Fault(kind, index, model.graph.values[model.graph.ops[index].outputs[0]].name, 0.5)


def test_the_buried_nan_lane(cli, case, tmp_path):
    out, page = tmp_path / "for the vendor", tmp_path / "page.html"
    arguments = "-b", "gl", "--out", out, "--json", "-", "--html", page
    [result] = json.loads(cli("bisect", case("buried_nan_lane"), *arguments, expect=1).stdout)["results"]
    assert (result["status"], result["culprit"]["index"], result["culprit"]["op"]) == ("fail", 9, "DIV")
    small = Model.load(result["reproducer"])
    assert [op.name for op in small.graph.ops] == ["DIV", "CONV_2D"]
    assert small.inputs[0].size <= 12
    assert [r.status for r in check(result["reproducer"], ["gl", "xnnpack"]).results] == ["fail", "pass"]
    assert np.isnan(np.load(out / "actual_0.npy")).all()
    assert np.isfinite(np.load(out / "expected_0.npy")).all()
    assert (out / "input_1.bin").read_bytes() == np.load(out / "input_1.npy").tobytes()
    assert json.loads((out / "report.json").read_text())["environment"]["devices"]["gl"]
    [command] = [line for line in (out / "README.md").read_text().splitlines() if "liteprobe check m" in line]
    cli(*shlex.split(command)[1:], cwd=out, expect=1)
    assert (result["blame"], result["second_opinions"][-1]) == (
        "backend",
        {"driver": "softpipe", "status": "fail"},
    )
    assert "nan for" in cli("replay", out / "kernel", expect=1).stdout


def test_a_fault_from_exposing_a_tensor_is_found_where_the_model_has_it(case):
    result = bisect(Subject(Model.load(case("output_also_consumed"))), "gl")
    assert (result.culprit.op, result.culprit.shows_with) == ("ADD", [1])


@pytest.mark.parametrize("kind", faults.IN_ONE_OP)
def test_a_planted_fault_is_named_and_shrunk(faulty, kind, tmp_path):
    model = network((1, 20, 20, 3), blocks=5)
    faulty.fault = fault_at(model, 8, kind)
    result = bisect(Subject(model), "xnnpack", tmp_path, worker=faulty)
    assert (result.culprit.index, result.culprit.explains_all) == (8, True)
    assert result.builds["search"] <= 6
    small = Model.load(result.reproducer)
    assert len(small.graph.ops) == 1
    assert small.inputs[0].size <= 16


def test_a_second_fault_is_found_too():
    model = network(blocks=4)

    class Twice(faults.FaultyAgent):
        fault = fault_at(model, 2)

        def open(self, part, spec):
            return super().open(faults.plant(part, fault_at(model, 10)) if spec == "xnnpack" else part, spec)

    with Twice() as worker:
        culprit = bisect(Subject(model), "xnnpack", worker=worker).culprit
    assert (culprit.index, culprit.others, culprit.explains_all) == (2, [10], True)


def test_a_fault_that_only_a_cut_has_is_not_blamed():
    model = network(blocks=4)
    exposed, real = fault_at(model, 6), fault_at(model, 11)

    class WrongWhenLast(Agent):
        def open(self, part, spec):
            if spec == "xnnpack":
                last = exposed.tensor in [value.name for value in part.outputs]
                part = faults.plant(faults.plant(part, exposed) if last else part, real)
            return super().open(part, spec)

    with WrongWhenLast() as worker:
        culprit = bisect(Subject(model), "xnnpack", worker=worker).culprit
    assert (culprit.index, culprit.others) == (11, [])


def test_an_op_that_the_reference_lacks(faulty, tmp_path):
    def head(b, x):
        return [b.op("TANH", b.op("LOG_SOFTMAX", x, outputs=[Value("logs", b.values[x].shape)]))]

    model = network(head=head)
    faulty.fault = fault_at(model, 8)
    result = bisect(Subject(model), "xnnpack", tmp_path, worker=faulty)
    assert (result.culprit.index, result.culprit.op) == (8, "LOG_SOFTMAX")
    assert len(Model.load(result.reproducer).graph.ops) == 1


@pytest.mark.parametrize(("mode", "status"), [("segfault", "crash"), ("hang", "timeout")])
def test_crashes_and_hangs(plugin, mode, status, tmp_path):
    b = GraphBuilder()
    x = b.op("TANH", b.op("NEG", b.input((1, 2, 2, 1))))
    result = bisect(Subject(b.model(b.op("ABS", b.op("ADD", x, x)))), plugin(mode), tmp_path, timeout=3)
    assert (result.status, result.culprit.index, result.culprit.op) == (status, 2, "ADD")
    assert "--timeout 3" in (tmp_path / "README.md").read_text()


def test_layers_set_each_ops_own_error_against_its_allowance(faulty):
    model = network()
    faulty.fault = fault_at(model, 4)
    layers = bisect(Subject(model), "xnnpack", layers=True, worker=faulty).layers
    assert [layer.op for layer in layers] == [op.name for op in model.graph.ops]
    assert [layer.index for layer in layers if layer.error > layer.allowance] == [4]


def test_a_healthy_model_has_no_culprit(cli, case, tmp_path):
    done = cli(
        "bisect", case("buried_control"), "-b", "xnnpack", "--out", tmp_path / "r", "--layers", expect=0
    )
    assert "nothing to bisect" in done.stdout
    assert done.stdout.count("CONV_2D") == 7
    assert not (tmp_path / "r").exists()


def test_bad_usage(cli, case, tmp_path):
    assert "one backend" in cli("bisect", case("buried_control"), expect=2).stderr
    (tmp_path / "README.md").write_text("mine")
    for out, words in ((tmp_path, "won't write over"), (tmp_path / "README.md" / "x", "not a folder")):
        with pytest.raises(UsageError, match=words):
            bisect(Subject(network()), "cpu", out)
    assert (tmp_path / "README.md").read_text() == "mine"


def test_a_stale_op(plugin):
    b = GraphBuilder()
    x = b.op("TANH", b.input((1, 4, 4, 2)))
    result = bisect(Subject(b.model(b.op("NEG", b.op("MUL", x, x)))), plugin("stale"))
    assert result.culprit.op == "MUL"
    assert "stale" in result.reason


def test_a_shrunk_piece_must_fail_in_a_new_process(tmp_path):
    model = network((1, 20, 20, 3))
    planted, size = fault_at(model, 0), model.inputs[0].size

    class Poisoned(faults.FaultyAgent):
        """Only the full size has the fault, but it spoils whatever the process builds next."""

        def open(self, part, spec):
            if part.inputs[0].size == size:
                self.fault = planted
            return super().open(part, spec)

        def restart(self):
            self.fault = None
            super().restart()

    with Poisoned() as worker:
        result = bisect(Subject(model), "xnnpack", tmp_path, worker=worker)
    assert Model.load(result.reproducer).inputs[0].size == size


@pytest.mark.parametrize(
    ("name", "backend", "status", "ops"),
    [
        ("div_then_conv", "gl", "fail", ["DIV"]),
        (None, "gl", "unsupported", ["RESHAPE"]),
        ("div_then_conv", "xnnpack", "pass", []),
    ],
)
def test_the_culprits_of_a_failure_and_of_a_refusal_come_in_one_form(case, name, backend, status, ops):
    model = Model.load(case(name)) if name else made(reshaped_at_run_time)
    with Agent() as agent, Expectations(Subject(model), InputOptions(), Agent()) as expectations:
        checked = check_subject(agent, backend, expectations)
        culprits = find_culprits(Trials(agent, expectations, checked.result))
    assert (culprits.result.status, [model.graph.ops[index].name for index in culprits.ops]) == (status, ops)
    assert (culprits.reproduce is not None) == bool(ops)
