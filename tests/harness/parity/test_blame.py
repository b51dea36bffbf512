"""What a failure is put down to, how it is worded, and what `--strict` accepts."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.cases import Draft, finished
from liteprobe.harness.catalogue.logs import first_complaint
from liteprobe.harness.device.agent import Agent, Stopped
from liteprobe.harness.inputs.subjects import InputOptions, Subject
from liteprobe.harness.status import Status
from liteprobe.lowlevel import Model, UsageError
from liteprobe.lowlevel.model import GraphBuilder, Quantization, Value
from tests import models
from tests.benchmarks import faults
from tests.harness.helpers import bisect
from tests.harness.parity.helpers import fault_in, one
from tests.harness.verdict.helpers import verdict_of


def test_an_overflow_fails_and_blames_the_model(cli, case):
    arguments = case("overflows_fp16"), case("mul_broadcast_second"), "-b", "webgpu:precision=fp16"
    ruined, healthy = json.loads(cli("check", *arguments, "--json", "-", expect=1).stdout)["results"]
    assert (ruined["status"], ruined["blame"], ruined["culprit"]["op"]) == ("fail", "model", "MUL")
    assert ruined["outputs"][0]["status"] == "fail"
    assert "To fix it" in ruined["reason"]
    assert (healthy["status"], "blame" in healthy) == ("pass", False)
    found = bisect(Subject(Model.load(case("overflows_fp16"))), "webgpu:precision=fp16")
    assert (found.blame, found.culprit.op, found.builds is not None) == ("model", "MUL", False)


def test_a_constant_that_fp16_cannot_hold_is_named():
    b = GraphBuilder()
    mask = b.add(Value("mask", (4,), data=np.full(4, -3e38, "float32")))
    gate = b.op("RELU", b.op("SUB", b.input(models.SHAPE), [2.0]))
    model = b.model(b.op("ADD", b.op("MUL", gate, mask), b.op("TANH", b.inputs[0])))
    result = one(model, "webgpu:precision=fp16")
    assert (result.status, result.blame) == ("fail", "model")
    assert "the constant 'mask'" in result.reason
    assert "-1e4" in result.reason


def group_norm_decomposed_as(decomposition):
    d = Draft(0)
    operands = d.input((2, 4)), d.constant(d.numbers(4, (1, 2))), d.constant(d.numbers(4))
    attributes = {"channel_axis": -1, "epsilon": 1e-6, "num_groups": 2}

    def body(inner, x, scale, offset):
        return [decomposition(inner, x)]

    return finished(d, d.composite("odml.group_norm", operands, Value("normed", (2, 4)), body, **attributes))


def test_a_composite_whose_decomposition_is_a_stub_blames_the_model():
    stub = one(group_norm_decomposed_as(lambda d, x: d.op("SUB", x, x)), "webgpu")
    assert (stub.status, stub.blame, stub.culprit.op) == ("fail", "model", "STABLEHLO_COMPOSITE")
    assert "true decomposition" in stub.reason
    other = one(group_norm_decomposed_as(lambda d, x: d.op("TANH", x)), "webgpu", pieces="always")
    assert (other.status, other.blame) == ("fail", "backend")


def test_an_overflow_on_added_inputs_alone_is_a_note():
    b = GraphBuilder()
    x = b.input(models.SHAPE)
    model = b.model(b.op("RELU", b.op("SUB", b.op("MUL", b.op("SQUARE", x), [2000.0]), [30000.0])))
    result = one(model, "webgpu:precision=fp16")
    assert (result.status != "fail", result.blame) == (True, None)
    assert "overflow" in result.reason


def test_numbers_where_the_reference_has_nan_get_a_note(case):
    result = one(case("exp_of_log"), "xnnpack")
    assert (result.status, any("reference has NaN" in note for note in result.notes)) == ("pass", True)


def test_a_fault_in_an_op_on_the_cpu_is_the_runtimes(backend_with, plugin):
    b = GraphBuilder()
    x = b.op("ADD", b.input(models.SHAPE), b.input(models.SHAPE))
    model = b.model(b.op("CONV_2D", x, np.random.default_rng(0).normal(size=(4, 1, 1, 4)), np.ones(4)))
    fault = fault_in(model, 1, "negated filter")
    backend_with(Agent, open=lambda self, part, spec: Agent.open(self, faults.plant(part, fault), spec))
    right, wrong, cpu = check(model, [plugin("correct"), plugin("wrong"), "cpu"]).results
    assert (right.status, right.blame, right.culprit.op) == ("fail", "runtime", "CONV_2D")
    assert (wrong.blame, wrong.culprit.op, cpu.blame) == ("backend", "ADD", "runtime")


def test_a_crash_in_tflites_own_kernel_is_the_runtimes(plugin):
    """TFLite aborts while it prepares an int8 ADD whose result has so fine a scale."""

    def int8(name, scale):
        return [Value(name, models.SHAPE, "int8", quantization=Quantization((scale,), (0,)))]

    b = GraphBuilder()
    x = b.op("QUANTIZE", b.op("ADD", b.input(models.SHAPE), b.input(models.SHAPE)), outputs=int8("x", 0.1))
    model = b.model(b.op("ADD", x, x, outputs=int8("y", 1e-12)))
    for result in check(model, ["xnnpack", "gl", plugin("correct")]).results:
        assert (result.status, result.blame) == ("crash", "runtime")
        assert result.reason.endswith("while building the model, as it does on cpu, without the delegate")
    found = bisect(Subject(model), "webgpu")
    assert (found.blame, found.culprit.index) == ("runtime", 2)


@pytest.mark.parametrize("mode", ["crash-when-applied", "segfault"])
def test_a_crash_that_cpu_does_not_share_is_the_backends(plugin, mode):
    result = one(models.add(then="ABS"), plugin(mode))
    assert (result.status, result.blame) == ("crash", "backend")


def test_a_crash_in_a_run_is_the_runtimes_only_if_tflite_ran_an_op(backend_with, plugin):
    def die(self, runs, route="host"):
        raise Stopped(Status.CRASH, "the agent died of SIGFPE while running the model")

    backend_with(Agent, run_batch=die)
    results = check(models.add(then="ABS"), [plugin("correct"), "xnnpack", "cl"]).results
    assert [result.blame for result in results] == ["runtime", "backend", "backend"]
    assert one(models.add(then="ABS"), plugin("crash-when-applied")).blame == "backend"


@pytest.mark.parametrize(
    ("backend", "status", "on_cpu", "blame"),
    [
        ("xnnpack", Status.CRASH, "SIGABRT", "runtime"),
        ("xnnpack", Status.CRASH, "SIGSEGV", "backend"),
        ("xnnpack", Status.ERROR, "SIGABRT", "backend"),
        ("cl", Status.CRASH, "SIGABRT", "backend"),  # it doesn't run on TFLite
    ],
)
def test_only_a_delegates_matching_crash_is_the_runtimes(backend_with, backend, status, on_cpu, blame):
    def stop(self, model, spec):
        raise Stopped(status, on_cpu if spec == "cpu" else "SIGABRT")

    backend_with(Agent, open=stop)
    result = one(models.add(), backend)
    assert (result.status, result.blame) == (status, blame)


def attention_of_two_int8_constants():
    """A dynamic-range quantizer leaves this where attention is between learned queries.

    TFLite's scores are wrong. Its FULLY_CONNECTED swallows the NaN, and the tiny weights hide the rest.
    """
    rng, b = np.random.default_rng(0), GraphBuilder()
    x = b.op("NEG", b.op("TANH", b.op("NEG", b.input((2, 8, 8)))))
    grid = Quantization((0.01,) * 8, (0,) * 8, 2)
    left, right = (b.constant(rng.integers(-127, 128, (2, 8, 8)), "int8", grid) for _ in range(2))
    scores = b.op("BATCH_MATMUL", left, right)
    b.values[scores] = Value("scores", (2, 8, 8), "float32")
    weights = b.constant(rng.integers(-127, 128, (8, 8)), "int8", Quantization((1e-12,), (0,)))
    mixed = b.op("FULLY_CONNECTED", b.op("SOFTMAX", scores), weights, np.ones(8, "f4"), keep_num_dims=True)
    return b.model(b.op("ADD", x, mixed))


@pytest.mark.parametrize("backend", ["cpu", "xnnpack"])
def test_a_wrong_op_on_stored_operands_is_named(backend):
    model = attention_of_two_int8_constants()
    for result in one(model, backend), bisect(Subject(model), backend):
        assert (result.status, result.blame, result.culprit.index) == ("fail", "runtime", 3)


def test_bisect_does_not_blame_an_op_that_only_keeps_the_delegate_in_use():
    options = InputOptions(rtol=1e-3)  # which turns the pieces off
    result = bisect(Subject(attention_of_two_int8_constants()), "xnnpack", options=options)
    assert (result.status, result.culprit.index) == ("fail", 3)


def test_strict_accepts_only_passes_and_what_a_baseline_knows(cli, case, tmp_path):
    arguments = "check", case("softmax_beta"), case("mul_broadcast_second"), "-b", "xnnpack"
    cli(*arguments, expect=0)
    assert "--strict" in cli(*arguments, "--strict", "--junit", tmp_path / "r.xml", expect=1).stdout
    assert ElementTree.parse(tmp_path / "r.xml").getroot().get("failures") == "1"
    cli(*arguments, "--strict", "--baseline", tmp_path / "known", "--update-baseline", expect=0)
    report = check(models.add(), ["xnnpack", "nnapi"], strict=True)
    assert report.exit_code == 1
    report.required = ("xnnpack",)
    assert report.exit_code == 0
    with pytest.raises(UsageError, match="pieces must be"):
        check(models.add(), "cpu", pieces=True)


def test_rounding_to_steps_is_not_called_fp16():
    rng, b = np.random.default_rng(0), GraphBuilder()
    grid = Quantization((1 / 2048,), (0,))
    model = b.model(b.op("TANH", b.op("DEQUANTIZE", b.input((1, 64), "int8", quantization=grid))))
    verdict = verdict_of(
        model, spoil=lambda y: [y[0] * (1 + 4e-4 * rng.uniform(-1, 1, 64)).astype("float32")]
    )
    assert (verdict.status, "fp16" in verdict.reason) == ("fail", False)


def test_an_error_that_the_driver_logged_leads_the_reason(backend_with, plugin):
    log = "I0000 fine\nE0000 00:1 environment.cc:105] Validation error: Error while parsing WGSL: :57:22\n"
    assert first_complaint("INFO: Failed to load OpenCL library with dlopen") == ""
    backend_with(Agent, stderr=log)
    wrong, right = check(models.add(), [plugin("wrong"), plugin("correct")]).results
    assert wrong.reason.startswith("the driver logged “Validation error: Error while parsing WGSL: :57:22”; ")
    assert (right.status, "Validation error" in right.notes[0]) == ("pass", True)


def test_bisect_names_the_ops_whose_outputs_are_lost(case):
    result = bisect(Subject(Model.load(case("layer_norm_exposed"))), "webgpu")
    assert (result.culprit.index, result.culprit.others) == (3, [4])
    assert "is lost" in result.reason


def test_a_long_tensor_name_is_abbreviated(plugin):
    b = GraphBuilder()
    x, name = b.input(models.SHAPE), "first;" + "model/block/" * 30 + "last"
    result = bisect(Subject(b.model(b.op("ADD", x, x, outputs=[Value(name, models.SHAPE)]))), plugin("wrong"))
    assert ("first;" in result.reason, "last" in result.reason, len(result.reason) < 250) == (
        True,
        True,
        True,
    )
    assert result.outputs[0].name == name
