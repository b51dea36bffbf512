"""A slice of `conform --quick` with each family's own kernels, at both precisions."""

import json
import re

import pytest

from liteprobe.harness import check
from liteprobe.harness.cases.selection import Selection

CONVOLUTION, BITCAST = "CONV_2D/2x8x8x3-to5-k3x3", "BITCAST/float/rank4"
UPSCALE = "Convolution2DTransposeBias/1x9x8x3-to5-k2x2-s2x2"
TRANSPOSED, LANES = "TRANSPOSE_CONV/1x4x6x3-to5-k3x3-s2x2", "DIV/1x5x6x3-1x5x6x3-then-conv"
FAMILIES, PRECISIONS = ("adreno", "mali", "powervr"), ("fp32", "fp16")


def quick(cli, specs, *cases, flags=()):
    flags = [*flags, *(f"--filter=ops/{case}$" for case in cases), *(f"-b{spec}" for spec in specs)]
    results = json.loads(cli("conform", "--quick", "-j1", *flags, "--json=-", expect=1).stdout)["results"]
    assert all(re.search(r"as=(\w+)", r["backend"])[1] in r["presented_as"].lower() for r in results)
    return results


def verdicts(cli, specs, *cases, flags=()):
    results = quick(cli, specs, *cases, flags=flags)
    return {
        (r["backend"], r["model"].removeprefix("ops/")): r.get("known_fault", r["status"]) for r in results
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_fails_only_with_its_known_faults(cli, family):
    specs = [f"litert-gpu:as={family},precision={precision}" for precision in PRECISIONS]
    results = quick(cli, specs, CONVOLUTION, UPSCALE, BITCAST)
    upscale = "upscale-odd-side" if family == "adreno" else "pass"
    assert {(r["precision"], r["model"]): r.get("known_fault", r["status"]) for r in results} == {
        ("fp32", f"ops/{CONVOLUTION}"): "pass",
        ("fp16", f"ops/{CONVOLUTION}"): "pass",
        ("fp32", f"ops/{UPSCALE}"): upscale,
        ("fp16", f"ops/{UPSCALE}"): upscale,
        ("fp32", f"ops/{BITCAST}"): "pass",
        ("fp16", f"ops/{BITCAST}"): "bitcast-half",
    }


def test_each_familys_shaders_fail_only_with_their_known_faults(cli):
    specs = [f"gl:as={family},precision={precision}" for family in FAMILIES for precision in PRECISIONS]
    assert verdicts(cli, specs, CONVOLUTION, LANES) == {
        (spec, case): verdict
        for spec in specs
        for case, verdict in ((CONVOLUTION, "pass"), (LANES, "padding-lanes"))
    }


def test_the_sanitizer_finds_only_powervrs_missing_wait(cli):
    specs = [f"litert-gpu:as={family}" for family in FAMILIES]
    found = verdicts(cli, specs, TRANSPOSED, flags=["--sanitize"])
    assert [found[spec, TRANSPOSED] for spec in specs] == ["pass", "pass", "copy-without-wait"]


def test_what_pocl_does_to_a_sound_kernel_is_not_the_delegates_fault():
    (case,) = Selection(["ops/TRANSPOSE_CONV/1x9x8x3-to5-k4x4-s2x2$"]).cases()
    report = check(case.make()[0], ["litert-gpu:as=powervr", "litert-gpu:as=powervr,optimize=true"])
    assert [(result.status, result.blame, result.known_fault) for result in report.results] == [
        ("fail", "driver", "pocl-early-return"),
        ("pass", None, None),
    ]
