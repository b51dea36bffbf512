"""Ways in which a gate could stay green over something wrong."""

import json

import pytest

from liteprobe.harness import check
from tests import models


def test_full_delegation_fails_a_refused_model_beside_one_that_passes(plugin, case):
    report = check([models.add(), case("softmax_beta")], plugin("correct"), require_full_delegation=True)
    assert ([result.status for result in report.results], report.exit_code) == (["pass", "fail"], 1)
    assert "took none" in report.results[1].reason


def test_full_delegation_fails_a_refused_case_and_is_not_ignored_by_fuzz(cli, plugin):
    flags = "-b", plugin("correct"), "--require-full-delegation"
    cases = "--filter=ADD/1x5x6x3-1x5x6x3$", "--filter=ops/ABS/float/rank1"
    done = cli("conform", *cases, *flags, "--json=-", expect=1)
    assert [result["status"] for result in json.loads(done.stdout)["results"]] == ["pass", "fail"]
    assert "can't --require-full-delegation" in cli("fuzz", "--cases=1", *flags, expect=2).stderr


@pytest.mark.parametrize(
    ("op", "chip", "library"),
    [("edgetpu-custom-op", "Coral", "libedgetpu.so.1"), ("ethos-u", "Ethos-U", "libethosu_delegate.so")],
)
def test_a_precompiled_model_is_called_that(cli, tmp_path, op, chip, library):
    models.saved(models.custom(op), tmp_path, "my net.tflite")
    said = cli("check", "my net.tflite", "-b", "cpu", "-b", "xnnpack", cwd=tmp_path, expect=3).stdout
    command = f"liteprobe check 'my net.tflite' --reference SOURCE.tflite -b external:lib={library}"
    assert (" ".join(said.split()).count(command), "precompiled" in said, chip in said) == (1, True, True)
