"""Each entry of the catalogue against its case."""

from dataclasses import replace

import pytest

from liteprobe.harness import Result, check
from liteprobe.harness.baseline.baseline import Baseline
from liteprobe.harness.cases.selection import Selection, all_cases
from liteprobe.harness.catalogue.entry import STATUS_OF, Kind
from liteprobe.harness.catalogue.matching import ENTRIES, FAULTS, fitting, matches
from liteprobe.harness.delegation.offers import offer
from liteprobe.harness.device.agent import Agent
from liteprobe.harness.hazards import SanitizerFinding
from liteprobe.harness.inputs.generate import Recipe, generate
from liteprobe.harness.status import FAILURES, Blame, Diagnosis, Problem, Status
from liteprobe.harness.verdict.output import OutputResult
from liteprobe.lowlevel.runners.registry import BACKENDS
from tests.harness.catalogue.helpers import IMAGE, made

REFUSALS = [entry for entry in ENTRIES if entry.kind is Kind.REFUSAL]

# As NVIDIA's driver and the delegate word them.
ERRORS = {
    "nan-declared-twice": 'error C1038: declaration of "nan" conflicts with previous declaration at 0(53)',
    "one-program": "ConvertFromPHWC4: Output data size does not match expected size: 0 != 5",
    "upscale-overrun": "buffer_handler_opencl.cc:122] clEnqueueMapBuffer failed with: -36",
    "fully-connected-rows": "buffer_handler_opencl.cc:122] clEnqueueMapBuffer failed with: -36",
}


def case_of(entry):
    return next(case for case in all_cases() if case.id == f"ops/{entry.case}")


def test_ids_are_unique():
    assert len({entry.id for entry in ENTRIES}) == len(ENTRIES)


def showing(fault):
    """The fault's case, a result with its symptom, and the inputs."""
    model, ranges = case_of(fault).make()
    found = [SanitizerFinding(fault.hazard, "", None, None, 1)] if fault.hazard else None
    result = Result("", fault.spec_on(fault.backends[0]), STATUS_OF[fault.kind], sanitizer=found)
    result = replace(result, device=fault.driver or None, stderr=ERRORS.get(fault.id))
    result.outputs.append(OutputResult("", (), "float32", diagnosis=Diagnosis.NOT_FINITE))
    return model.graph, result, generate(model, Recipe(0, 0), ranges)


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.id)
def test_a_known_fault_fits_its_case(fault):
    graph, result, inputs = showing(fault)
    assert next(matches([graph], result, inputs))[0] is fault
    assert not list(matches([graph], replace(result, backend="cl"), inputs))
    crash_of_tflite = Result("", result.backend, Status.CRASH, blame=Blame.RUNTIME)
    assert not list(matches([graph], crash_of_tflite, inputs))
    index = next(matches([graph], result, inputs))[1]
    likely = fitting(graph, index, f"{fault.backends[0]}:precision=fp16", fault.kind, inputs)
    assert fault not in likely if fault.hazard or fault.driver else likely[0] is fault
    assert fitting(graph, index, "cl", fault.kind, inputs) == []


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_is_named_only_with_the_faults_own_words(name):
    (fault,) = (entry for entry in FAULTS if entry.id == name)
    graph, result, inputs = showing(fault)
    result = replace(result, status=Status.ERROR)
    assert [entry for entry, _ in matches([graph], result, inputs)] == [fault]
    assert not list(matches([graph], replace(result, stderr="error: out of registers"), inputs))
    assert not list(matches([graph], replace(result, problem=Problem.INTERNAL), inputs))


def test_a_fault_is_not_named_on_a_release_that_has_cured_it():
    (fault,) = (entry for entry in FAULTS if entry.id == "grouped-convolution")
    graph, result, inputs = showing(fault)
    for release, named in (("2.3.0", [fault]), ("2.4.1", [])):
        on_release = replace(result, backend=f"webgpu:release={release}")
        assert [entry for entry, _ in matches([graph], on_release, inputs) if entry is fault] == named


@pytest.mark.parametrize(
    ("name", "backend", "device", "is_named"),
    [
        ("upscale-odd-side", "litert-gpu:as=adreno-650", "NVIDIA H100", True),
        ("upscale-odd-side", "litert-gpu:as=mali", "NVIDIA H100", False),
        ("upscale-odd-side", "litert-gpu", "QUALCOMM Adreno(TM) 740", True),
        ("upscale-odd-side", "litert-gpu", "Mali-G78", False),
        ("pocl-early-return", "litert-gpu:as=powervr", "NVIDIA H100", False),
        ("bitcast-half", "litert-gpu:precision=mixed", None, True),
        ("bitcast-half", "litert-gpu", None, False),
    ],
)
def test_a_fault_is_named_only_for_its_family_and_precision(name, backend, device, is_named):
    graph, result, inputs = showing(next(fault for fault in FAULTS if fault.id == name))
    named = matches([graph], replace(result, backend=backend, device=device), inputs)
    assert [fault.id for fault, _ in named] == [name] * is_named


def test_the_same_padding_fault_fits_just_the_cases_that_have_it(request):
    (fault,) = (entry for entry in FAULTS if entry.id == "transpose-conv-same")
    baseline = Baseline.load(str(request.config.rootpath / "baselines/software.txt"))
    for case in Selection(["ops/TRANSPOSE_CONV/", "type=float"]).cases():
        outcome = baseline.expected(Result(case.id, "webgpu", Status.PASS))
        if (status := outcome.status if outcome else Status.PASS) != Status.UNSUPPORTED:
            assert bool(fault.fitting_ops(case.make()[0].graph)) == (status == Status.FAIL), case.id


def test_a_fault_in_a_subgraph_is_put_down_to_its_caller():
    (case,) = Selection(["ops/IF/float/rank1"]).cases()
    model = case.make()[0]
    fault, index = next(matches(model.graphs, Result("", "webgpu", Status.FAIL)))
    assert (fault.id, model.graph.ops[index].name) == ("constant-batch", "IF")


def test_each_backend_that_fails_a_known_faults_case_has_a_fault_named(request):
    """An `error` is left out, since a baseline lacks the words that it is named by."""
    baselines = [Baseline.load(str(path)) for path in (request.config.rootpath / "baselines").glob("*.txt")]
    named = {}
    for fault in FAULTS:
        graph, result, inputs = showing(fault)
        for backend in BACKENDS:
            tried = replace(result, model=f"ops/{fault.case}", backend=backend)
            outcomes = [baseline.expected(tried) for baseline in baselines]
            if any(outcome and outcome.status in {*FAILURES} - {Status.ERROR} for outcome in outcomes):
                named[fault.case, backend] = any(matches([graph], tried, inputs))
    assert {backend for _, backend in named} >= {"gl", "webgpu", "litert-gpu"}
    assert [pair for pair, is_named in named.items() if not is_named] == []


@pytest.fixture(scope="module")
def agent():
    with Agent() as agent:
        yield agent


@pytest.mark.parametrize("entry", REFUSALS, ids=lambda entry: entry.id)
def test_a_refusal_is_known_by_its_op_and_by_the_delegates_log(entry, agent):
    model, _ = case_of(entry).make()
    backend = "webgpu" if "webgpu" in entry.backends else entry.backends[0]
    assert any(entry in fitting(model.graph, i, backend, Kind.REFUSAL) for i in range(len(model.graph.ops)))
    if entry.log:
        assert offer(agent, model, backend).refusal.entry is entry
    else:
        [result] = check(model, backend).results
        assert (result.status, result.rewrite) == ("unsupported", entry.rewrite)


def test_words_that_stand_for_several_causes_name_no_entry_that_does_not_fit(agent):
    refusal = offer(
        agent, made(lambda d, x: d.op("ADD", *(d.input(IMAGE, (0, 9), "int64") for _ in "ab"))), "gl"
    ).refusal
    assert (refusal.words, refusal.entry) == ("int64 isn't supported for ADD", None)
