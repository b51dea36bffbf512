"""`--sanitize`, on the real Oclgrind. Faults are planted with build options."""

import json

import numpy as np
import pytest

from liteprobe.harness import check
from liteprobe.harness.kernels import oclgrind
from liteprobe.lowlevel import UsageError
from liteprobe.lowlevel.model import GraphBuilder


def convolution(size):
    builder, weights = GraphBuilder(), np.random.default_rng(0).uniform(-1, 1, (32, 3, 3, 8))
    return builder.model(builder.op("CONV_2D", builder.input((1, size, size, 8)), weights, np.zeros(32)))


def softmax():
    builder = GraphBuilder()
    return builder.model(builder.op("SOFTMAX", builder.input((2, 256))))


def test_a_slice_of_the_sweep_is_clean(cli):
    filters = [f"--filter=ops/{name}" for name in ("BATCH_MATMUL", "MEAN", "HASHTABLE_LOOKUP")]
    done = cli("conform", "--quick", "--sanitize", *filters, "-j1", "--json", "-", expect=0)
    ran = [result for result in json.loads(done.stdout)["results"] if result["status"] != "unsupported"]
    assert all("Oclgrind" in result["device"] for result in ran)
    assert [(result["status"], result["sanitizer"]) for result in ran] == [("pass", [])] * 5


@pytest.mark.parametrize("without_precompiled_header", ["0", "1"])
def test_a_clamp_of_integers_by_scalars_is_no_false_alarm(without_precompiled_header, monkeypatch):
    monkeypatch.setitem(oclgrind.VARIABLES, "OCLGRIND_DISABLE_PCH", without_precompiled_header)
    builder = GraphBuilder()
    model = builder.model(builder.op("SIGN", builder.input((1, 8), "int32")))
    numbers = np.int32([[-7, 5, 0, -2, 9, 3, -1, 1]])
    (result,) = check(model, "litert-gpu", inputs=numbers, sanitize=True).results
    assert (result.status, result.sanitizer) == ("pass", [])


def test_adrenos_weights_fit_in_constant_memory():
    builder, weights = GraphBuilder(), np.random.default_rng(0).uniform(-1, 1, (8, 3, 3, 256))
    model = builder.model(builder.op("CONV_2D", builder.input((1, 2, 2, 256)), weights, np.zeros(8)))
    (result,) = check(model, "litert-gpu:as=adreno", sanitize=True).results
    assert (result.status, result.sanitizer) == ("pass", [])


def test_the_broadcast_product_reads_past_its_tensor():
    builder = GraphBuilder()
    product = builder.op("BATCH_MATMUL", builder.input((3, 4, 5)), builder.input((1, 5, 6)))
    (result,) = check(builder.model(product), "litert-gpu", sanitize=True).results
    assert (result.status, [finding.kind for finding in result.sanitizer]) == ("fail", ["invalid-access"])
    assert result.known_fault == "matmul-batch-broadcast"


def test_powervrs_convolution_never_waits_for_its_copy():
    (result,) = check(convolution(16), "litert-gpu:as=powervr", sanitize=True).results
    assert (result.status, result.blame) == ("fail", "backend"), result
    assert [finding.kind for finding in result.sanitizer] == ["missing-wait"]
    assert result.known_fault == "copy-without-wait"


def test_a_kernel_without_its_barriers_races(monkeypatch):
    monkeypatch.setitem(oclgrind.VARIABLES, "OCLGRIND_BUILD_OPTIONS", "-Drestrict= -Dbarrier(x)=")
    (result,) = check(softmax(), "cl", sanitize=True).results
    assert (result.status, {finding.kind for finding in result.sanitizer}) == ("fail", {"race"})


def test_what_oclgrind_cant_run_is_its_own_error(monkeypatch):
    monkeypatch.setitem(oclgrind.VARIABLES, "OCLGRIND_BUILD_OPTIONS", "-O2")  # which leaves `restrict` in
    report = check(softmax(), "cl", sanitize=True)
    (result,) = report.results
    assert (result.status, result.problem, result.blame, report.exit_code) == ("error", "internal", None, 2)


def test_a_large_model_is_left_out_at_once():
    report = check(convolution(64), "cl", sanitize=True, timeout=2)
    assert [(result.status, result.device) for result in report.results] == [("inconclusive", None)]
    assert report.exit_code == 3


@pytest.mark.parametrize("keywords", [{"backends": "gl"}, {"backends": "cl:device=0"}, {"on": "exec:sh -c"}])
def test_what_would_not_be_sanitized_is_refused(keywords):
    with pytest.raises(UsageError, match="--sanitize"):
        check(softmax(), sanitize=True, **keywords)
