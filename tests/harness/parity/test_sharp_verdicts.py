"""Checking in pieces, and what a pass must have proved."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.device.agent import Agent, Stopped
from liteprobe.harness.inputs.subjects import Subject
from liteprobe.harness.oracle import influence
from liteprobe.harness.oracle.golden import load_golden
from liteprobe.harness.parity.borders import with_float_borders
from liteprobe.harness.result import UnprovedOp
from liteprobe.harness.status import Status
from liteprobe.lowlevel import Model
from liteprobe.lowlevel.model import GraphBuilder, Quantization, Value
from tests import models
from tests.benchmarks import faults
from tests.harness.helpers import bisect, make_oracle
from tests.harness.parity.helpers import fault_in, one
from tests.harness.verdict.helpers import network


def int8_network(depth=12):
    """Rounding noise buries a fault in channel 19, which counts for little."""
    rng, b = np.random.default_rng(2), GraphBuilder()
    grid = Quantization((1 / 64,), (0,))
    x = b.input((1, 4, 4, 64), "int8", quantization=grid)
    for _ in range(depth):
        steps = rng.normal(0, 40, (64, 1, 1, 64)).clip(-127, 127)
        steps[..., 19] /= 20
        weights = b.constant(steps, "int8", Quantization((1 / 320,), (0,)))
        bias = b.constant(np.zeros(64), "int32", Quantization((1 / 320 / 64,), (0,)))
        x = b.op("CONV_2D", x, weights, bias, version=3)
    weights = b.constant(rng.integers(-127, 128, (2, 1, 1, 64)), "int8", Quantization((1 / 1500,), (0,)))
    bias = b.constant(np.zeros(2), "int32", Quantization((1 / 1500 / 64,), (0,)))
    return b.model(b.op("CONV_2D", x, weights, bias, version=3))


@pytest.mark.parametrize("backend", ["cpu", "xnnpack", "cl", "webgpu"])
def test_integer_kernels_and_float_emulation_both_pass_in_pieces(backend):
    result = one(int8_network(), backend)
    assert (result.status, result.pieces, result.unproved_ops) == ("pass", 13, []), result.reason
    assert result.resolution < 0.05 < result.whole_resolution


def dense_then(tail):
    rng, b = np.random.default_rng(0), GraphBuilder()
    x = b.op("FULLY_CONNECTED", b.input((4, 8)), rng.normal(size=(10, 8)).astype("f4"), np.zeros(10, "f4"))
    return b.model(b.op("NEG", tail(b, b.op("NEG", x))))


@pytest.mark.parametrize(
    ("tail", "kind"),
    [
        (lambda b, x: b.op("SQUARE", x), "negated filter"),
        (lambda b, x: b.op("ABS", x), "negated filter"),
        (lambda b, x: b.op("MUL", x, x), "negated filter"),
        (lambda b, x: b.op("POW", x, [2.0]), "negated filter"),
        (lambda b, x: b.op("SLICE", x, [0, 5], [4, 5]), "wrong channel"),
    ],
)
def test_a_fault_in_what_later_ops_discard_is_caught_by_its_piece(backend_with, tail, kind):
    model = dense_then(tail)
    assert one(model, "xnnpack").status == "pass"
    backend_with(fault=fault_in(model, 0, kind))
    assert one(model, "xnnpack", pieces="never").status == "pass"
    result = one(model, "xnnpack")
    assert (result.status, result.culprit.index) == ("fail", 0)


def test_a_small_fault_that_later_ops_spread_is_not_called_low_precision(backend_with):
    model = network(blocks=3)
    backend_with(
        fault=faults.Fault("small scale", 0, model.graph.values[model.graph.ops[0].outputs[0]].name, 0)
    )
    assert one(model, "xnnpack", pieces="never").outputs[0].diagnosis == "lower precision"
    result = one(model, "xnnpack")
    assert (result.status, result.culprit.index, result.outputs[0].diagnosis) == ("fail", 0, None)
    assert "fp16" not in result.reason
    assert "elements are wrong" in result.outputs[0].reason


def test_a_backend_that_rounds_every_result_to_fp16_is_called_so(backend_with):
    def rounded(self, *arguments):
        return [[y.astype("f2").astype(y.dtype) for y in run] for run in Agent.run_batch(self, *arguments)]

    backend_with(Agent, run_batch=rounded)
    result = one(network(blocks=3), "xnnpack")
    assert (result.status, result.outputs[0].diagnosis) == ("fail", "lower precision")
    assert "fp16 precision, where fp32 was asked" in result.reason


def test_an_op_that_also_reaches_the_output_in_full_needs_no_piece():
    result = one(dense_then(lambda b, x: b.op("ADD", x, b.op("SQUARE", x))), "xnnpack")
    assert (result.status, result.pieces) == ("pass", 0)


@pytest.mark.parametrize(("width", "samples"), [(8, 5), (4000, 2)])
def test_pieces_with_small_tensors_get_more_samples(width, samples):
    b = GraphBuilder()
    with make_oracle(b.model(b.op("NEG", b.op("TANH", b.input((1, width))))), samples=5) as oracle:
        piece = oracle.interior.piece(0)
        assert len({piece.inputs(sample)[0].tobytes() for sample in range(len(piece))}) == samples


def test_a_fault_that_noise_buries_is_named_by_its_piece_in_one_more_build(backend_with):
    model, builds = int8_network(), []

    def counted(self, *arguments):
        builds.append(len(arguments[0].inputs))
        return faults.FaultyAgent.open(self, *arguments)

    backend_with(fault=fault_in(model, 2), open=counted)
    whole = one(model, "xnnpack", pieces="never")
    assert (whole.status in ("pass", "inconclusive"), whole.pieces) == (True, 0)
    assert any("resolution is coarse" in note for note in whole.notes)
    builds.clear()
    result = one(model, "xnnpack")
    assert (result.status, result.blame, result.culprit.index) == ("fail", "backend", 2)
    assert result.reason.startswith("op 2 (CONV_2D) is wrong")
    assert builds == [1, 13, 1]  # the whole, all pieces, and the faulty one alone


def test_bisect_finds_what_only_a_piece_shows(tmp_path):
    model = int8_network()
    with faults.FaultyAgent() as agent:
        agent.fault = fault_in(model, 2)
        result = bisect(Subject(model), "xnnpack", tmp_path, worker=agent)
    assert (result.culprit.index, len(Model.load(result.reproducer).graph.ops)) == (2, 1)


def test_a_sharp_float_model_needs_no_pieces_unless_asked():
    auto, always = (one(network(), "xnnpack", pieces=mode) for mode in ("auto", "always"))
    assert (auto.pieces, auto.unproved_ops, always.pieces, always.status) == (0, [], 8, "pass")
    assert auto.resolution == auto.whole_resolution < 1e-3
    assert {"pieces", "resolution", "whole_resolution", "unproved_ops"} <= set(auto.to_json())


@pytest.mark.parametrize("model", [network(), int8_network()], ids=["float", "int8"])
def test_twice_the_resolution_in_one_element_fails(backend_with, model):
    healthy = one(model, "xnnpack")

    def spoiled(self, runs, *rest):
        results = Agent.run_batch(self, runs, *rest)
        last = np.array([outputs[-1] for outputs in results], float)
        error = 2 * healthy.resolution * np.ptp(last)
        for outputs in results:
            outputs[-1].flat[5] += (np.ceil(error) if healthy.pieces else error) * (-1) ** (
                outputs[-1].flat[5] > 0
            )
        return results

    backend_with(Agent, run_batch=spoiled)
    assert one(model, "xnnpack").status == "fail"


@pytest.mark.parametrize("name", ["idle_delegated", "one_in_200", "dead_op"])
def test_zeros_from_ops_that_reach_no_output_never_pass(case, plugin, name):
    zeros, right = check(case(name), [plugin("zeros"), plugin("correct")]).results
    assert (zeros.status, zeros.culprit.op, right.status, right.pieces) == ("fail", "MUL", "pass", 1)
    whole = one(case(name), plugin("zeros"), pieces="never")
    assert (whole.status, [entry.op for entry in whole.unproved_ops]) == ("inconclusive", ["MUL"])


def test_zeroed_scores_fail_beside_large_boxes(case, plugin):
    results = check(case("scores_beside_boxes"), [plugin("zeros"), plugin("correct")]).results
    assert [result.status for result in results] == ["fail", "pass"]


def test_zeros_that_cancel_never_pass(plugin):
    b = GraphBuilder()
    x = b.input(models.SHAPE)
    model = b.model(b.op("SUB", b.op("TANH", x), b.op("SUB", b.op("MUL", x, x), b.op("MUL", x, x))))
    assert [one(model, plugin("zeros"), pieces=mode).status for mode in ("auto", "never")] == [
        "fail",
        "inconclusive",
    ]


def test_an_op_that_nothing_exercises_is_listed(cli, tmp_path):
    b = GraphBuilder()
    x = b.input(models.SHAPE)
    model = b.model(b.op("ADD", x, b.op("RELU", b.op("SUB", x, [9.0]))))
    assert one(model, "xnnpack").unproved_ops == [UnprovedOp(1, "RELU", "unexercised")]
    done = cli("check", models.saved(model, tmp_path), "-b", "xnnpack", "-v", expect=0)
    assert "in 2 pieces" in done.stdout
    assert "nothing exercised op 1 (RELU)" in done.stdout
    assert check(model, "xnnpack", strict=True).exit_code == 1


def test_estimated_influence_is_near_the_exact_one_and_sees_a_discarded_branch(monkeypatch):
    def head(b, x):
        return [b.op("SLICE", b.op("CONCATENATION", x, b.op("TANH", x), axis=3), [0] * 4, [1, 12, 12, 6])]

    found = []
    for budget in (10**12, 0):
        monkeypatch.setattr(influence, "_EXACT_ELEMENTS", budget)
        with make_oracle(network(blocks=4, head=head)) as oracle:
            found.append(oracle.interior.influence("fp32"))
    exact, estimated = found
    assert exact.pop(14) == estimated.pop(14) == 0
    assert all(0.01 < estimated[index] / exact[index] < 100 for index in exact), found


def chain():
    b = GraphBuilder()
    x = b.input(models.SHAPE)
    return b.model(b.op("ADD", b.op("MUL", x, x), x))


def test_a_fault_that_the_cut_made_is_a_note(plugin):
    result = one(chain(), plugin("wrong-as-output"), pieces="always")
    assert (result.status, [entry.index for entry in result.unproved_ops]) == ("pass", [0])
    assert any("the cut made that fault" in note for note in result.notes)


def test_an_operand_that_ops_make_from_constants_reaches_its_piece_at_run_time():
    """`webgpu` gets this ADD wrong if the mask is a constant, which in the whole model it isn't."""
    b = GraphBuilder()
    mask = b.op("NEG", b.constant(np.triu(np.ones((1, 1, 6, 6), "float32"), 1)))
    model = b.model(b.op("SOFTMAX", b.op("ADD", b.input((4, 6, 6)), mask), beta=1.0))
    result = one(model, "webgpu:precision=fp16", pieces="always")
    assert (result.status, result.unproved_ops) == ("pass", []), (result.reason, result.notes)
    assert result.pieces >= 2


def test_a_failure_that_does_not_recur_alone_is_a_note(plugin):
    b = GraphBuilder()
    x = b.input(models.SHAPE)
    b.op("MUL", b.op("ADD", x, x), x)
    result = one(b.model(b.op("TANH", x)), plugin("wrong-in-company"))
    assert (result.status, len(result.unproved_ops)) == ("inconclusive", 2)
    assert any("not when built alone" in note for note in result.notes)


class FloatsOnly(faults.FaultyAgent):
    """Gives zeros for every int8 output."""

    def run_batch(self, *arguments):
        runs = super().run_batch(*arguments)
        return [[array * (array.dtype != np.int8) for array in run] for run in runs]


def test_a_piece_is_not_failed_for_a_border_that_the_whole_model_never_has(backend_with):
    inner = int8_network()
    model = Model.from_graph(with_float_borders(inner.graph))
    backend_with(FloatsOnly)
    result = one(model, "xnnpack")
    assert (result.status, result.unproved_ops) == ("pass", []), result.reason
    assert any("right between floats" in note for note in result.notes)
    assert one(inner, "xnnpack").status == "fail"
    backend_with(FloatsOnly, fault=fault_in(model, 3))
    assert one(model, "xnnpack").culprit.index == 3


def test_a_shader_that_breaks_only_in_a_piece_is_no_failure(backend_with):
    whole = int8_network()

    def open_with_log(self, model, spec):
        self.fault = None if model is whole else fault_in(whole, 2)
        self.stderr = "" if model is whole else "Validation error: [Invalid ComputePipeline]"
        return faults.FaultyAgent.open(self, model, spec)

    backend_with(open=open_with_log, stderr="")
    result = one(whole, "xnnpack")
    assert (result.status, [entry.index for entry in result.unproved_ops]) == ("pass", [2])


def test_a_refused_piece_spares_the_others_and_is_told(backend_with):
    def choosy(self, model, spec):
        if model is not whole and any(op.name == "DEPTHWISE_CONV_2D" for op in model.graph.ops):
            raise Stopped(Status.UNSUPPORTED, "not that one")
        return Agent.open(self, model, spec)

    whole = network()
    backend_with(Agent, open=choosy)
    result = one(whole, "xnnpack", pieces="always")
    assert (result.status, result.pieces, result.unproved_ops) == ("pass", 6, [])
    assert any("no piece was judged for ops 1 (DEPTHWISE_CONV_2D), 4" in note for note in result.notes)


def test_a_piece_outside_the_partition_that_a_delegate_takes_gets_another_build(backend_with):
    """`webgpu` does this with the pieces of a model with sparse weights."""

    def one_partition(self, model, spec):
        info, ops = Agent.open(self, model, spec), model.graph.ops
        left = () if model is whole else tuple(i for i, op in enumerate(ops) if op.name != ops[0].name)
        return replace(info, delegated_ops=len(ops) - len(left), cpu_ops=left)

    whole = network()
    backend_with(Agent, open=one_partition)
    result = one(whole, "xnnpack", pieces="always")
    assert (result.status, result.pieces) == ("pass", len(whole.graph.ops))
    assert not any("no piece was judged" in note for note in result.notes)


def test_a_golden_carries_pieces(cli, backend_with, tmp_path):
    model = int8_network()
    path = models.saved(model, tmp_path)
    assert "13 pieces" in cli("record", path, "-o", tmp_path / "with", expect=0).stdout
    cli("record", path, "-o", tmp_path / "without", "--pieces", "never", expect=0)
    assert one(path, "xnnpack", golden=tmp_path / "with").status == "pass"
    backend_with(fault=fault_in(model, 2))
    assert one(path, "xnnpack", golden=tmp_path / "with").culprit.index == 2
    assert any(
        "record it with --pieces" in note for note in one(path, "xnnpack", golden=tmp_path / "without").notes
    )


def test_the_stored_golden_of_format_2_opens_with_its_pieces(case, plugin):
    golden = Path(__file__).parents[2] / "formats/golden-2.npz"
    with load_golden(golden, Model.load(case("dead_op"))) as oracle:
        assert oracle.interior.influence("fp32")[0] == 0
    results = check(case("dead_op"), [plugin("correct"), plugin("zeros")], golden=golden).results
    assert [(result.status, result.pieces) for result in results] == [("pass", 1), ("fail", 1)]


def test_an_inner_tensor_that_tflite_retypes_is_no_fault():
    b, grid = GraphBuilder(), Quantization((1 / 255,), (0,))
    x = b.input((1, 8, 8, 3), "uint8", quantization=grid)
    inner = b.op("ADD", x, x)
    output = b.op("ADD", inner, x)
    b.values[inner] = Value("inner", (1, 8, 8, 3), "float32", quantization=grid)
    assert one(b.model(output), "cpu", pieces="always").status == "pass"


@pytest.mark.parametrize("backend", ["cpu", "xnnpack", "webgpu", "cl"])
def test_a_piece_without_inputs_passes_also_from_a_golden(cli, tmp_path, backend):
    rng, b = np.random.default_rng(0), GraphBuilder()
    stored = b.op("ADD", *(b.constant(rng.normal(size=models.SHAPE), "float32") for _ in range(2)))
    path = models.saved(b.model(b.op("MUL", b.input(models.SHAPE), stored)), tmp_path)
    golden = tmp_path / "golden"
    cli("record", path, "--pieces", "always", "-o", golden, expect=0)
    for result in one(path, backend, pieces="always"), one(path, backend, pieces="always", golden=golden):
        assert (result.status, result.unproved_ops) == ("pass", [])


def recurrence(steps):
    """Each step shifts its state by one place, so that no change ever covers a tensor. Op 1 is idle."""
    b = GraphBuilder()
    x = b.input((1, 2 * steps))
    state = b.op("ADD", x, b.op("RELU", b.op("SUB", x, [9.0])))
    for step in range(steps):
        one = b.op("TANH", b.op("SLICE", x, [0, step], [1, 1]))
        state = b.op("ADD", state, b.op("PAD", one, [[0, 0], [step, 2 * steps - step - 1]]))
    return b.model(state)


def test_following_a_recurrence_costs_in_proportion_and_loses_no_op(monkeypatch):
    calls, recompute = [], influence._Walk._recompute
    monkeypatch.setenv("LITEPROBE_EXPECTATIONS_MB", "0")
    monkeypatch.setattr(influence, "_EXACT_ELEMENTS", 0)
    monkeypatch.setattr(influence, "_MOST_RUNS", 1)
    monkeypatch.setattr(influence._Walk, "_recompute", lambda *args: calls.append(1) or recompute(*args))
    model = recurrence(30)
    with make_oracle(model) as oracle:
        rough = oracle.interior.influence("fp32")
        assert len(calls) < 8 * len(rough)
        assert rough[4] <= 1 < oracle.interior.settled_influence([4], "fp32")[4]
    for pieces in "auto", "never":
        assert [op.index for op in one(model, "cpu", pieces=pieces).unproved_ops] in ([1], [0, 1])
