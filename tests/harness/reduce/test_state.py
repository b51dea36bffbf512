"""Faults that show only once a model has built up state."""

import subprocess
import sys
from dataclasses import replace

import numpy as np

from liteprobe.harness.device.agent import Agent
from liteprobe.harness.inputs.subjects import InputOptions, Subject
from liteprobe.harness.reduce.parts import Cutter
from liteprobe.lowlevel.model import GraphBuilder, Model, Value
from tests.benchmarks import faults
from tests.harness.helpers import bisect

ROW = (1, 8)


def test_an_op_is_fed_what_the_state_held_at_the_failing_step(tmp_path):
    b, first = GraphBuilder(), GraphBuilder()
    first.op("ASSIGN_VARIABLE", first.op("VAR_HANDLE", shared_name="last"), np.zeros(ROW))
    b.op("CALL_ONCE", init_subgraph_index=1)
    handle, x = b.op("VAR_HANDLE", shared_name="last"), b.input(ROW)
    before = b.op("READ_VARIABLE", handle, outputs=[Value("before", ROW)])
    b.op("ASSIGN_VARIABLE", handle, x)
    product = b.op("MUL", before, x, outputs=[Value("product", ROW)])  # zeros at the first step
    model = Model.from_graphs([b.graph(b.op("ADD", product, x)), first.graph()])
    with faults.FaultyAgent() as worker:
        worker.fault = faults.Fault("small scale", 4, "product", 0.9)
        result = bisect(Subject(model), "xnnpack", tmp_path, worker=worker)
    assert (result.culprit.op, result.culprit.shows_with) == ("MUL", [])
    assert [op.name for op in Model.load(result.reproducer).graph.ops] == ["MUL"]
    assert not list(tmp_path.glob("before_*"))


def test_a_piece_with_state_is_tried_on_the_steps_that_the_model_gave_it():
    b, rng = GraphBuilder(), np.random.default_rng(0)
    state, weights = b.add(Value("h", ROW, variable=True)), np.eye(8)
    model = b.model(b.op("RNN", b.op("NEG", b.input(ROW)), weights, weights, np.zeros(8), state))
    steps = rng.normal(size=(3, 1, *ROW)).astype(np.float32)
    piece = Cutter(model, [list(step) for step in steps], None).part([1])
    with piece.oracle(InputOptions(), None) as oracle:
        assert np.array_equal(oracle.steps_to(2), -steps)


class WrongMemory(Agent):
    """Every backend but `cpu` negates the recurrent weights."""

    def open(self, model, spec):
        if spec != "cpu":
            values = [replace(v, data=-v.data) if v.name == "recurrent" else v for v in model.graph.values]
            model = model.part(replace(model.graph, values=tuple(values)))
        return super().open(model, spec)


def test_a_reproducer_repeats_the_steps_before_the_failing_one(tmp_path):
    b, rng = GraphBuilder(), np.random.default_rng(0)
    weights, memory = rng.normal(0, 0.3, (2, 8, 8)).astype(np.float32)
    recurrent, state = b.add(Value("recurrent", (8, 8), data=memory)), b.add(Value("h", ROW, variable=True))
    hidden = b.op("RNN", b.op("NEG", b.input(ROW)), weights, recurrent, np.zeros(8), state)
    (tmp_path / "before_9_input_0.npy").touch()
    (tmp_path / "README.md").write_text("# A liteprobe reproducer")
    with WrongMemory() as worker:
        result = bisect(Subject(b.model(b.op("TANH", hidden))), "cpu:threads=1", tmp_path, worker=worker)
    assert result.culprit.op == "RNN"

    h = np.zeros(ROW)
    for path in [*sorted(tmp_path.glob("before_*_input_0.npy")), tmp_path / "input_0.npy"]:
        h = np.tanh(np.load(path) @ weights.T + h @ memory.T)
    assert np.allclose(np.load(tmp_path / "expected_0.npy"), h, atol=1e-5)
    assert not np.allclose(np.load(tmp_path / "actual_0.npy"), h, atol=1e-2)
    healthy = subprocess.run([sys.executable, tmp_path / "repeat.py"], capture_output=True, text=True)
    assert (healthy.returncode, healthy.stdout) == (0, "output 0: 0 of 8 elements are wrong\n")
