import numpy as np
import pytest

from liteprobe.harness import assert_parity, check
from liteprobe.lowlevel import UsageError
from liteprobe.lowlevel.model import GraphBuilder, Value
from tests import models

# On gl, and on webgpu.
KNOWN = {
    "conv_1x1_single_pixel": ("pass", "pass"),
    "mul_broadcast_second": ("pass", "pass"),
    "buried_control": ("pass", "pass"),
    "div_then_conv": ("fail", "fail"),
    "buried_nan_lane": ("fail", "fail"),
    "output_also_consumed": ("fail", "pass"),
    "pad_rank3": ("unsupported", "fail"),
    "mul_broadcast_first": ("unsupported", "pass"),
    "softmax_beta": ("unsupported", "unsupported"),
    "conv_batch_2": ("pass", "pass"),
}
HEALTHY = list(KNOWN)[:3]


def statuses(report):
    return [result.status for result in report.results]


@pytest.mark.parametrize("backend", ["gl", "gl:io=ssbo", "webgpu", "cpu", "xnnpack", "cl", "tflite-runtime"])
def test_known_verdicts(case, backend):
    expected = {
        name: {"gl": gl, "gl:io=ssbo": gl, "webgpu": webgpu}.get(backend, "pass")
        for name, (gl, webgpu) in KNOWN.items()
    }
    if backend == "gl:io=ssbo":
        expected["conv_batch_2"] = "unsupported"
    if backend == "xnnpack":  # it leaves the model's one op to the built-in kernel
        expected["softmax_beta"] = "unsupported"
    report = check([case(name) for name in KNOWN], backend)
    assert dict(zip(KNOWN, statuses(report), strict=True)) == expected
    assert all(result.reason for result in report.results if result.status != "pass")


def test_healthy_cases_pass_at_fp16(case):
    report = check([case(name) for name in HEALTHY], ["gl:precision=fp16", "webgpu:precision=fp16"])
    assert statuses(report) == ["pass"] * 6, report


def test_the_known_fault_of_mean_on_gl_costs_no_other_result(case):
    """The GL delegate's MEAN shader writes past its shared memory, which llvmpipe keeps on the heap.

    Its numbers are right, so whether the process survives is a matter of luck.
    """
    backends = ["gl", "gl:precision=fp16", "webgpu", "webgpu:precision=fp16", "cpu", "xnnpack", "cl"]
    found = statuses(check(case("mean_32x32x8"), backends))
    assert set(found[:2]) <= {"pass", "crash"}
    assert found[2:] == ["pass"] * 5


def test_batches_are_wrong_without_dynamic_batch(case):
    assert statuses(check(case("conv_batch_2"), "gl:dynamic_batch=false")) == ["fail"]


def test_a_real_model_passes_everywhere(sample_model):
    report = check(sample_model("face_detection_short_range"))
    assert report.ok, report
    assert [(result.backend, result.status, result.delegated_ops) for result in report.results] == [
        (backend, "pass", 164)
        for backend in ("cpu", "xnnpack", "gl", "gl:io=ssbo", "cl", "webgpu", "tflite-runtime")
    ]
    assert all(result.device for result in report.results)


def test_real_models_with_custom_ops_and_sparse_weights(sample_model):
    names = "selfie_segmentation", "face_detection_full_range_sparse"
    report = check([sample_model(name) for name in names], ["xnnpack", "webgpu"], samples=2)
    assert statuses(report) == ["pass"] * 4, report
    assert 0 < report.results[3].delegated_ops < report.results[3].total_ops


def test_each_fault_of_a_plugin_gets_its_status_and_others_still_report(plugin):
    expected = {
        "correct": ("pass", ""),
        "wrong": ("fail", "wrong"),
        "stale": ("fail", "stale"),
        "unwritten": ("fail", "never written"),
        "flaky": ("flaky", ""),
        "segfault": ("crash", "SIGSEGV while running"),
        "abort-on-close": ("crash", "SIGABRT while closing"),
        "hang": ("timeout", "within 8 s"),
        "error": ("error", "device 7 is lost"),
        "refuse": ("unsupported", "not today"),
        "idle": ("unsupported", "took none"),
    }
    report = check(models.add(), [*map(plugin, expected), "xnnpack"], timeout=8)
    *faulty, healthy = report.results
    assert [result.status for result in faulty] == [status for status, _ in expected.values()]
    for result, (_, words) in zip(faulty, expected.values(), strict=True):
        assert words in result.reason
    assert "about to fall over" in faulty[5].stderr
    assert (healthy.status, report.exit_code) == ("pass", 1)
    assert "SIGSEGV" in repr(report)


@pytest.mark.parametrize("options", [{"samples": 1}, {"inputs": [np.ones(models.SHAPE, "float32")] * 2}])
def test_a_stale_output_is_caught_however_few_inputs_are_asked_for(plugin, options):
    assert statuses(check(models.add(), plugin("stale"), **options)) == ["fail"]


def test_a_crash_does_not_cost_the_next_model(plugin):
    builder = GraphBuilder()
    untouched = builder.model(builder.op("TANH", builder.input(models.SHAPE)))
    assert statuses(check([models.add(), untouched], plugin("segfault"))) == ["crash", "unsupported"]


def test_a_crash_that_needs_an_earlier_model_says_so(plugin):
    first, second = check([models.add(), models.add((1, 2, 2, 4))], plugin("abort-on-second-model")).results
    assert (first.status, second.status) == ("pass", "flaky")
    assert "SIGABRT while running the model, after other models" in second.reason


def test_partial_delegation_is_shown_and_can_be_forbidden(plugin):
    (result,) = check(models.add(then="TANH"), plugin("correct")).results
    assert (result.status, result.delegated_ops, result.total_ops) == ("pass", 1, 2)
    assert "1 of 2 ops ran on the CPU" in result.notes
    assert statuses(check(models.add(then="TANH"), plugin("correct"), require_full_delegation=True)) == [
        "fail"
    ]


def test_a_named_backend_that_passes_nothing_is_exit_3(plugin):
    report = check(models.add(), ["xnnpack", plugin("idle")])
    assert (statuses(report), report.exit_code, report.ok) == (["pass", "unsupported"], 3, False)


def test_tolerances_can_be_overridden(plugin):
    (result,) = check(models.add(), plugin("wrong")).results
    enough = result.outputs[0].passing_atol
    assert 0.25 <= enough < 0.3
    assert statuses(check(models.add(), plugin("wrong"), atol=enough)) == ["pass"]


def test_cpu_is_not_passed_against_itself():
    cpu, xnnpack = check(models.with_strings(), ["cpu", "xnnpack"]).results
    assert (cpu.status, xnnpack.status, xnnpack.method) == ("inconclusive", "pass", "fixed")


def test_an_unresolved_custom_op_is_named():
    report = check(models.custom("Frobnicate"), ["cpu", "xnnpack", "gl", "cl", "webgpu", "tflite-runtime"])
    assert report.exit_code == 3
    assert [(result.status, "Frobnicate" in result.reason) for result in report.results] == [
        ("unsupported", True)
    ] * 6


def test_an_output_may_be_an_input_or_be_listed_twice():
    builder = GraphBuilder()
    source = builder.input(models.SHAPE)
    result = builder.op("ABS", source)
    report = check(builder.model(result, source, result), ["cpu", "xnnpack", "gl", "cl", "webgpu"])
    assert statuses(report) == ["pass"] * 5, report


def test_every_signature_is_checked_unless_one_is_named():
    results = check(models.two_signatures(), "xnnpack").results
    assert [(result.signature, result.status) for result in results] == [
        ("double", "pass"),
        ("minus", "pass"),
    ]
    assert [
        result.signature for result in check(models.two_signatures(), "xnnpack", signature="minus").results
    ] == ["minus"]


def test_a_recurrent_model_starts_each_run_from_the_same_state():
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    weights = [rng.uniform(-1, 1, shape) for shape in ((4, 4), (4, 4), (4,))]
    state = builder.add(Value("state", (1, 4), variable=True))
    step = builder.op(
        "RNN",
        builder.input((1, 4)),
        *weights,
        state,
        outputs=[Value("step", (1, 4))],
        fused_activation_function="TANH",
    )
    report = check(builder.model(builder.op("ADD", step, step)), "xnnpack")
    assert statuses(report) == ["pass"], report


def test_dynamic_shapes_reach_every_backend():
    report = check(models.image(shape=(1, 1, 1, 4)), "xnnpack")
    assert report.results[0].outputs[0].shape == (1, 1, 1, 4)
    shapes = dict.fromkeys("ab", (1, 5, 7, 4))
    report = check(
        models.add((1, 1, 1, 4), dynamic_axes=(1, 2)), ["gl", "webgpu", "tflite-runtime"], shapes=shapes
    )
    assert [(result.status, result.outputs[0].shape) for result in report.results] == [
        ("pass", (1, 5, 7, 4))
    ] * 3


@pytest.mark.parametrize(
    "options",
    [{"samples": 0}, {"timeout": 0}, {"jobs": 0}, {"rtol": -1}, {"atol": float("nan")}, {"ranges": (1, 0)}],
)
def test_bad_arguments_raise(options):
    with pytest.raises(UsageError, match="must be"):
        check(models.add(), "cpu", **options)


def test_a_model_too_large_for_the_machine_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr("liteprobe.harness.oracle.memory.usable_memory", lambda: 1 << 30)
    with pytest.raises(UsageError, match=r"needs about 12\.5 GiB .* has 1\.0: .*liteprobe record"):
        check([models.add(), models.add((1, 4096, 4096, 4))], "cpu")


def test_assert_parity_rejects_a_refusal(plugin):
    assert assert_parity(models.add(), plugin("correct")).ok
    with pytest.raises(AssertionError, match=r"unsupported: .*not today"):
        assert_parity(models.add(), plugin("refuse"))


def test_an_output_without_elements_is_no_error_on_googles_interpreter():
    b = GraphBuilder()
    above = b.op("GREATER", b.input((4,)), [5.0])
    model = b.model(b.op("WHERE", above, outputs=[Value("places", (1, 1), "int64")]))
    [result] = check(model, "tflite-runtime", inputs=np.zeros(4, "f4")).results
    assert result.status in ("pass", "inconclusive"), result.reason
    assert len(result.outputs) == 1
