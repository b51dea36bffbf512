"""A slice of `conform --quick` with each family's own kernels, at both precisions."""

import json

import pytest

from liteprobe.harness import check
from liteprobe.harness.cases.selection import Selection

CONVOLUTION, BITCAST = "CONV_2D/2x8x8x3-to5-k3x3", "BITCAST/float/rank4"
UPSCALE = "Convolution2DTransposeBias/1x9x8x3-to5-k2x2-s2x2"


@pytest.mark.parametrize("family", ["adreno", "mali", "powervr"])
def test_a_family_fails_only_with_its_known_faults(cli, family):
    flags = [f"--filter=ops/{case}$" for case in (CONVOLUTION, UPSCALE, BITCAST)]
    flags += [f"-blitert-gpu:as={family},precision={precision}" for precision in ("fp32", "fp16")]
    results = json.loads(cli("conform", "--quick", "-j1", *flags, "--json=-", expect=1).stdout)["results"]
    upscale = "upscale-odd-side" if family == "adreno" else "pass"
    assert {(r["precision"], r["model"]): r.get("known_fault", r["status"]) for r in results} == {
        ("fp32", f"ops/{CONVOLUTION}"): "pass",
        ("fp16", f"ops/{CONVOLUTION}"): "pass",
        ("fp32", f"ops/{UPSCALE}"): upscale,
        ("fp16", f"ops/{UPSCALE}"): upscale,
        ("fp32", f"ops/{BITCAST}"): "pass",
        ("fp16", f"ops/{BITCAST}"): "bitcast-half",
    }
    assert all(family in result["presented_as"].lower() for result in results)


def test_what_pocl_does_to_a_sound_kernel_is_not_the_delegates_fault():
    (case,) = Selection(["ops/TRANSPOSE_CONV/1x9x8x3-to5-k4x4-s2x2$"]).cases()
    report = check(case.make()[0], ["litert-gpu:as=powervr", "litert-gpu:as=powervr,optimize=true"])
    assert [(result.status, result.blame, result.known_fault) for result in report.results] == [
        ("fail", "driver", "pocl-early-return"),
        ("pass", None, None),
    ]
