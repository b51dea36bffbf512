"""Refusals, fallback and known faults, on Google's real delegates."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from liteprobe.harness import Result, check
from liteprobe.harness.baseline.baseline import Baseline
from liteprobe.harness.cases import Draft, finished
from liteprobe.harness.cases.number_types import INT8
from liteprobe.harness.cases.quantize import quantized_model
from liteprobe.harness.cases.selection import all_cases
from liteprobe.harness.catalogue.faults import KNOWN_FAULTS
from liteprobe.harness.catalogue.matching import matches
from liteprobe.harness.catalogue.refusals import REWRITES, rewrite_for
from liteprobe.harness.catalogue.suspects import Symptom
from liteprobe.harness.delegation.offers import offer
from liteprobe.harness.device.agent import Agent
from liteprobe.harness.inputs.generate import Recipe, generate
from liteprobe.harness.status import FAILURES, Blame, Diagnosis, Status
from liteprobe.harness.verdict.output import OutputResult
from liteprobe.lowlevel.model import Model, Value
from liteprobe.lowlevel.runners.registry import BACKENDS
from tests import models

IMAGE = (1, 4, 4, 4)


def made(build, shape=IMAGE):
    d = Draft(0)
    result = build(d, d.input(shape))
    return finished(d, *(result if isinstance(result, list) else d.results(result)))


def reshaped_at_run_time(d, x):
    size = d.input((2,), (0, 1), "int32")
    return d.op("ABS", d.op("RESHAPE", d.op("NEG", x), size, outputs=[Value("rows", (16, 4))]))


def sliced(d, x, start, length, **masks):
    return d.op("STRIDED_SLICE", x, [0, 0, 0, start], [1, 4, 4, start + length], [1, 1, 1, 1], **masks)


def with_state(d, x):
    state = d.add(Value("state", (1, 4), variable=True))
    weights = d.weights(4, 4), d.weights(4, 4), d.weights(4)
    return d.op("RNN", x, *weights, state, outputs=[Value("y", (1, 4))], fused_activation_function="TANH")


def gathered(d, x, shape):
    return d.op("GATHER", x, d.input(shape, (0, 4), "int32"), outputs=[Value("y", (1, 4, 4, *shape))], axis=3)


# (backend, a model that it refuses, the same after the rewrite)
REWRITTEN = [
    ("gl", made(reshaped_at_run_time), made(lambda d, x: d.op("ABS", d.op("RESHAPE", x, [1, 16, 4])))),
    ("gl", quantized_model(made(lambda d, x: d.conv(x, 4)), INT8), made(lambda d, x: d.conv(x, 4))),
    (
        "gl",
        made(lambda d, x: d.op("MEAN", x, [3], keep_dims=True)),
        made(lambda d, x: d.op("MEAN", d.op("RESHAPE", x, [1, 1, 64, 1]), [1, 2], keep_dims=True)),
    ),
    (
        "gl",
        made(lambda d, x: d.op("SPLIT", 3, x, num_splits=2)),
        made(lambda d, x: [sliced(d, x, 0, 2), sliced(d, x, 2, 2)]),
    ),
    ("gl", made(lambda d, x: d.op("SUM", x, [3], keep_dims=True)), made(lambda d, x: d.conv(x, 1))),
    (
        "webgpu",
        made(lambda d, x: sliced(d, x, 1, 1, shrink_axis_mask=8)),
        made(lambda d, x: d.op("RESHAPE", sliced(d, x, 1, 1), [1, 4, 4])),
    ),
    ("webgpu", made(lambda d, x: d.op("ABS", x), (1, 2, 2, 4, 4)), made(lambda d, x: d.op("ABS", x))),
    (
        "gl",
        made(lambda d, x: d.op("ABS", d.op("RESHAPE", x, [4, 4, 4]))),
        made(lambda d, x: d.op("ABS", d.op("RESHAPE", x, [1, 16, 4]))),
    ),
    (
        "webgpu",
        made(lambda d, x: d.op("SOFTMAX", x, beta=2.0)),
        made(lambda d, x: d.op("SOFTMAX", d.op("MUL", x, [2.0]))),
    ),
    ("webgpu", made(lambda d, x: gathered(d, x, (2, 2))), made(lambda d, x: gathered(d, x, (4,)))),
    (
        "webgpu",
        made(with_state, (1, 4)),
        made(lambda d, x: d.op("TANH", d.op("ADD", x, d.input((1, 4)))), (1, 4)),
    ),
]


def test_each_rewrite_helps():
    advice = []
    with Agent() as gl, Agent() as webgpu:
        for backend, before, after in REWRITTEN:
            agent = gl if backend == "gl" else webgpu
            advice.append(offer(agent, before, backend).refusal.rewrite)
            answer = offer(agent, after, backend)
            assert (answer.stop, answer.left) == (None, frozenset()), advice[-1]
    assert advice == list(REWRITES.values())
    assert rewrite_for("something else") is None


@pytest.mark.parametrize("backend", ["gl", "webgpu"])
def test_a_refusal_is_one_plain_line_for_every_model_of_a_run(backend):
    """TFLite tells of a dynamic shape only on stderr, and only once in a process."""
    dynamic = made(reshaped_at_run_time)
    for result in check([dynamic, Model(dynamic.data, "again")], backend).results:
        assert result.reason == "tensor 3 has a dynamic shape, which op 1 (RESHAPE) works out at run time"
        assert "dynamic-sized" in result.stderr
        assert "refused the model" in result.log


def test_a_kernel_that_does_not_compile_gives_the_compilers_first_error():
    model = made(lambda d, x: d.op("DEPTH_TO_SPACE", x, block_size=2), (2, 3, 2, 16))
    [result] = check(model, "litert-gpu:device=portable").results
    assert (result.status, result.reason) == ("error", "the driver rejects a kernel: expected expression")


def test_int8_on_gl():
    [result] = check(REWRITTEN[1][1], "gl").results
    assert (result.status, result.reason) == ("unsupported", "int8 isn't supported")
    assert "CONV_2D: OP is supported, but" in result.log


def stranding(d, x):
    """The delegate keeps its largest partition, so the op that it refuses strands the convolution."""
    x = d.op("SOFTMAX", d.conv(x, 4), beta=2.0)
    return d.op("SOFTMAX", d.op("ABS", d.op("NEG", x)))


@pytest.mark.parametrize("backend", ["gl", "webgpu"])
def test_each_op_on_the_cpu_has_its_own_reason(backend, cli, tmp_path):
    path, page = models.saved(made(stranding), tmp_path), tmp_path / "page.html"
    done = cli(
        "check", path, "-b", backend, "--json", "-", "--html", page, "--markdown", tmp_path / "m", expect=0
    )
    [result] = json.loads(done.stdout)["results"]
    assert [(entry["index"], entry["op"], entry["why"]) for entry in result["cpu_ops"]] == [
        (0, "CONV_2D", "accepted alone, but outside the partition"),
        (1, "SOFTMAX", "refused alone: Softmax.beta != 1 is not supported"),
    ]
    assert (result["partitions"], result["cpu_share"]) == (1, (256 + 64) / (256 + 4 * 64))
    for text in (done.stderr, page.read_text(), (tmp_path / "m").read_text()):
        assert "2 of 5 ops ran on the CPU, with 62.5% of the arithmetic" in text
        assert "multiply by beta" in text


def test_bisect_traces_a_refusal_and_goes_on_to_the_others(cli, tmp_path):
    def build(d, x):
        x = d.op("SOFTMAX", d.op("ABS", x), beta=2.0)
        x = d.op("MEAN", d.op("NEG", d.op("ABS", x)), [3], keep_dims=True)
        return d.op("ABS", d.op("RESHAPE", d.op("TANH", x), [4, 4]))

    path, out = models.saved(made(build), tmp_path), tmp_path / "repro"
    done = cli("bisect", path, "-b", "gl", "--out", out, "--json", "-", expect=3)
    [result] = json.loads(done.stdout)["results"]
    found = {entry["index"]: entry for entry in result["refused_ops"]}
    assert {index: entry["stops_build"] for index, entry in found.items()} == {
        1: False,
        4: True,
        5: True,
        6: True,
    }
    assert found[5]["why"].startswith("refused together with op 7 (ABS): Batch size mismatch")
    assert (found[4]["inputs"][0]["shape"], found[4]["options"]) == (list(IMAGE), {"keep_dims": True})
    assert "only for height and width" in found[4]["why"]
    assert result["culprit"]["index"] in (4, 6)
    assert result["culprit"]["explains_all"]
    again = shlex.split(done.stderr.partition("To repeat it: ")[2].splitlines()[0])
    assert (
        found[result["culprit"]["index"]]["why"].partition(": ")[2][:20] in cli(*again[1:], expect=3).stdout
    )


def showing(fault):
    """The fault's case, a result with its symptom, and the inputs."""
    model, ranges = next(case for case in all_cases() if case.id == f"ops/{fault.case}").make()
    result = Result("", fault.backends[0], Status.CRASH if fault.symptom is Symptom.CRASH else Status.FAIL)
    result.outputs = [OutputResult("", (), "float32", diagnosis=Diagnosis.NOT_FINITE)]
    return model.graph, result, generate(model, Recipe(0, 0), ranges)


@pytest.mark.parametrize("fault", KNOWN_FAULTS, ids=lambda fault: fault.name)
def test_a_known_fault_fits_its_case_and_is_documented(fault, request):
    graph, result, inputs = showing(fault)
    assert next(matches(graph, result, inputs))[0] is fault
    assert not list(matches(graph, replace(result, backend="cl"), inputs))
    crash_of_tflite = Result("", result.backend, Status.CRASH, blame=Blame.RUNTIME)
    assert not list(matches(graph, crash_of_tflite, inputs))
    assert f"`{fault.name}`" in (request.config.rootpath / "docs/delegate-faults.md").read_text()


def test_each_backend_that_fails_a_known_faults_case_has_a_fault_named(request):
    baselines = [Baseline.load(str(path)) for path in (request.config.rootpath / "baselines").glob("*.txt")]
    named = {}
    for fault in KNOWN_FAULTS:
        graph, result, inputs = showing(fault)
        for backend in BACKENDS:
            tried = replace(result, model=f"ops/{fault.case}", backend=backend)
            outcomes = [baseline.expected(tried) for baseline in baselines]
            if any(outcome and outcome.status in FAILURES for outcome in outcomes):
                named[fault.case, backend] = any(matches(graph, tried, inputs))
    assert {backend for _, backend in named} >= {"gl", "webgpu", "litert-gpu"}
    assert [pair for pair, is_named in named.items() if not is_named] == []


def test_a_reproducer_names_the_known_fault_and_runs_without_liteprobe(cli, case, tmp_path):
    [suspected] = check(case("buried_nan_lane"), "webgpu").results
    assert any("op 9 (DIV) fits the known fault padding-lanes" in note for note in suspected.notes)
    done = cli("bisect", case("buried_nan_lane"), "-b", "webgpu", "--out", tmp_path, "--json", "-", expect=1)
    assert json.loads(done.stdout)["results"][0]["known_fault"] == "padding-lanes"
    script = tmp_path / "repeat.py"
    assert "liteprobe" not in script.read_text()

    def repeat():
        environment = {"VK_ADD_DRIVER_FILES": "/usr/lib/chromium/vk_swiftshader_icd.json"}
        return subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)

    wrong = repeat()
    assert (wrong.returncode, "nan, expected" in wrong.stdout) == (1, True), wrong.stderr
    script.write_text(script.read_text().replace('BACKEND = "webgpu"', 'BACKEND = "cpu"'))
    assert repeat().returncode == 0
    assert np.load(tmp_path / "tolerance_0.npy").max() < 1e-3
