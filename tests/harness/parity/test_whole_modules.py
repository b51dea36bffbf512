"""Models with state, calls, loops and custom ops, through `check`, goldens and `bisect`."""

import json
from dataclasses import replace

import numpy as np
import pytest
from flatbuffers import flexbuffers

from liteprobe.harness import check
from liteprobe.harness.oracle.band import fixed_band
from liteprobe.harness.oracle.computed import Sampling, compute_oracle
from liteprobe.harness.reference import tracer
from liteprobe.harness.reference.evaluator import Evaluator
from liteprobe.harness.result import UnprovedOp
from liteprobe.harness.verdict.judge import Judge
from liteprobe.lowlevel import UnsupportedError, UsageError, open_runner
from liteprobe.lowlevel.model import GraphBuilder, Model, Value
from liteprobe.lowlevel.model.contents import Contents, Signature
from liteprobe.lowlevel.model.edit import exposing
from tests import models
from tests.harness.helpers import make_oracle
from tests.harness.verdict.helpers import verdict_of

RNG = np.random.default_rng(0)
WEIGHTS, RECURRENT, TABLE = RNG.normal(0, 0.3, (8, 8)), RNG.normal(0, 0.3, (8, 8)), RNG.normal(0, 1, (50, 8))
ROW = (1, 8)


def rnn(factor=1):
    b = GraphBuilder()
    state = b.add(Value("state", ROW, variable=True))
    hidden = b.op("RNN", b.input(ROW), WEIGHTS, factor * RECURRENT, np.zeros(8), state)
    return b.model(b.op("MUL", hidden, hidden))


def running_total():
    """Only the state holds the ADD's result. An ARG_MAX follows."""
    b, first = GraphBuilder(), GraphBuilder()
    first.op("ASSIGN_VARIABLE", first.op("VAR_HANDLE", shared_name="total"), np.zeros(ROW))
    b.op("CALL_ONCE", init_subgraph_index=1)
    handle, x = b.op("VAR_HANDLE", shared_name="total"), b.input(ROW)
    before = b.op("READ_VARIABLE", handle, outputs=[Value("before", ROW)])
    b.op("ASSIGN_VARIABLE", handle, b.op("ADD", before, x))
    scores = b.op("SUB", x, before)
    return Model.from_graphs([b.graph(scores, b.op("ARG_MAX", scores, np.int32(1))), first.graph()])


def loop(turns=3):
    b, test, body = GraphBuilder(), GraphBuilder(), GraphBuilder()
    test.input(ROW)
    goes_on = test.op("LESS", test.input((), "int32"), np.int32(turns))
    step = body.op("TANH", body.op("FULLY_CONNECTED", body.input(ROW), WEIGHTS, -1))
    count = body.op("SUB", body.input((), "int32"), np.int32(-1))
    callees = {"cond_subgraph_index": 1, "body_subgraph_index": 2}
    y = b.op(
        "WHILE", b.input(ROW), np.int32(0), outputs=[Value("y", ROW), Value("n", (), "int32")], **callees
    )
    return Model.from_graphs([b.graph(b.op("MUL", y, y)), test.graph(goes_on), body.graph(step, count)])


def with_a_custom_op():
    b, options = GraphBuilder(), {"window_size": 8, "stride": 4, "magnitude_squared": True}
    sound = b.op("TANH", b.input((64, 1)))
    spectra = b.op(
        "AudioSpectrogram", sound, custom=bytes(flexbuffers.Dumps(options)), outputs=[Value("s", (1, 15, 5))]
    )
    scores = b.op("FULLY_CONNECTED", spectra, WEIGHTS[:, :5], -1)
    return b.model(b.op("MUL", scores, scores))


def decoder(names=("kv_cache_0", "kv_cache_0")):
    b = GraphBuilder()
    token, position, cache = b.input((1,), "int32"), b.input((1,), "int32"), b.input((6, 8))
    row = b.op("GATHER", TABLE, token)
    updated = b.op("DYNAMIC_UPDATE_SLICE", cache, row, b.op("CONCATENATION", position, [0], axis=0))
    logits = b.op("BATCH_MATMUL", b.op("SOFTMAX", b.op("BATCH_MATMUL", row, updated, adj_y=True)), updated)
    inputs = {"tokens": token, "input_pos": position, names[0]: cache}
    decode = Signature(0, inputs, {"logits": logits, names[1]: updated})
    return Model.from_contents(Contents((b.graph(logits, updated),), {"decode": decode}))


def judged_in_sequence(model, backend_model, steps=None):
    with compute_oracle(model, Sampling(steps=steps), None) as oracle, open_runner(backend_model) as runner:
        judge = Judge(oracle)
        for sample in range(len(oracle)):
            if sample % oracle.steps == 0:
                runner.reset()
            judge.add(sample, runner.infer(oracle.inputs(sample)))
        return judge.verdict().status


def test_wrong_recurrent_weights_show_from_the_second_step_on():
    assert judged_in_sequence(rnn(), rnn()) == judged_in_sequence(rnn(), rnn(), steps=30) == "pass"
    assert judged_in_sequence(rnn(), rnn(-100), steps=1) == "pass"
    assert judged_in_sequence(rnn(), rnn(-100)) == judged_in_sequence(rnn(), rnn(1.001)) == "fail"


@pytest.mark.parametrize("steps", [0, 1001])
def test_an_impossible_number_of_steps_is_refused(steps):
    with pytest.raises(UsageError, match="steps"):
        check(rnn(), "cpu", steps=steps)


@pytest.mark.parametrize(
    ("names", "steps"),
    [(("kv_cache_0",) * 2, 4), (("past_key_values.0.key", "present.0.key"), 4), (("input_0", "output_0"), 1)],
)
def test_a_cache_is_fed_back_by_its_name_in_the_signature(names, steps):
    model = decoder(names)
    with compute_oracle(model, Sampling(), None) as oracle:
        assert oracle.steps == steps
        assert np.array_equal(oracle.inputs(1)[2], oracle.bands(0, "fp32")[1].expected) == (steps > 1)
        positions = {oracle.inputs(sample)[1].item() for sample in range(len(oracle))}
        assert positions - {0} and positions <= set(range(6))  # noqa: PT018
    assert check(model, "cpu").results[0].status == "pass"


@pytest.mark.parametrize(
    ("build", "method", "op"),
    [
        (rnn, "derived", "MUL"),
        (running_total, "derived", "ADD"),
        (loop, "derived", "MUL"),
        (with_a_custom_op, "mixed", "MUL"),
    ],
)
def test_check_a_golden_and_bisect_agree(build, method, op, cli, plugin, tmp_path):
    path, golden, report = models.saved(build(), tmp_path), tmp_path / "golden.npz", tmp_path / "report.json"
    cli("record", path, "--output", golden, *(("--steps", 3) if build().carries_state else ()), expect=0)
    for source in ((), ("--golden", golden)):
        cli(
            "check",
            path,
            "-b",
            "cpu",
            "-b",
            plugin("wrong"),
            *source,
            "--pieces",
            "never",
            "--json",
            report,
            expect=1,
        )
        results = json.loads(report.read_text())["results"]
        assert [(r["status"], r["method"]) for r in results] == [("pass", method), ("fail", method)]
    cli("bisect", path, "-b", plugin("wrong"), "--json", report, expect=1)
    assert op in json.dumps(json.loads(report.read_text())["results"][0]["culprit"])


def test_the_ops_around_a_custom_op_are_held_tightly():
    model = with_a_custom_op()
    with make_oracle(model) as oracle:
        assert (oracle.method, oracle.reference) == ("mixed", "float64")
        assert "AudioSpectrogram" in oracle.notes[0]
    assert verdict_of(model, "xnnpack").status == "pass"
    assert verdict_of(model, spoil=lambda y: [y[0] * np.float32(1.03)]).status == "fail"


def test_cpu_does_not_prove_an_op_that_it_supplied_itself():
    [result] = check(with_a_custom_op(), "cpu").results
    assert (result.status, result.unproved_ops) == (
        "pass",
        [UnprovedOp(1, "AudioSpectrogram", "no-reference")],
    )


def test_a_cut_keeps_the_ops_that_only_have_effects():
    model = running_total()
    with open_runner(model.part(exposing(model.graph, model.graph.outputs[:1]))) as runner:
        assert [runner.infer([np.ones(ROW, "f4")])[0][0, 0] for _ in range(3)] == [1, 0, -1]


def test_a_loop_without_end_is_refused(monkeypatch):
    monkeypatch.setattr(tracer, "MOST_TURNS", 50)
    graphs = list(loop().graphs)
    graphs[2] = replace(graphs[2], outputs=graphs[2].inputs)
    with pytest.raises(UnsupportedError, match="a loop of more than 50 turns"):
        Evaluator(graphs).run([np.ones(ROW, "f4")])


def test_a_subgraph_that_calls_itself_is_refused():
    graphs = list(loop().graphs)
    graphs[2] = replace(graphs[0], inputs=(*graphs[0].inputs, 1), outputs=(2, 3))
    with pytest.raises(UnsupportedError, match="can't call subgraph 2"):
        Evaluator(graphs).run([np.ones(ROW, "f4")])


@pytest.mark.parametrize("axis", [1, 2])
def test_a_fixed_tolerance_holds_small_scores_to_their_own_size(axis):
    table = np.concatenate([RNG.uniform(0, 640, (1, 50, 4)), RNG.uniform(0, 0.01, (1, 50, 3))], axis=2)
    table, zeroed = (np.moveaxis(x, 2, axis) for x in (table, table * (np.arange(7) < 4)))
    band = fixed_band(Value("y", table.shape), table, "fp16")
    assert (band.accepts(table * 1.01), band.accepts(zeroed)) == (True, False)


def test_a_fixed_tolerance_allows_for_dynamic_range_rounding():
    expected = RNG.normal(0, 1, (4, 30))
    actual, value = expected + RNG.normal(0, 0.01, expected.shape), Value("y", expected.shape)
    assert [fixed_band(value, expected, "fp32", 0, coarse).accepts(actual) for coarse in (False, True)] == [
        False,
        True,
    ]
