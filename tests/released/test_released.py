"""Each folder here is what one release promised, as literal data. It is never edited."""

import importlib
import inspect
import json
from pathlib import Path

import numpy as np
import pytest

from liteprobe.harness import assert_parity, check
from tests import models
from tests.released import surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/flags.json"))


def read(release, name):
    return json.loads((release / name).read_text())


def test_the_first_release_is_frozen():
    assert "27130ce" in [release.name for release in RELEASES]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
class TestRelease:
    def test_flags(self, release):
        present = surface.flags()
        old = read(release, "flags.json")
        assert [
            (command, flag) for command in old for flag in old[command] if flag not in present[command]
        ] == []

    @pytest.mark.parametrize("command", ["check", "bisect", "conform", "bench", "record", "devices", "diff"])
    def test_json_keys(self, release, command):
        assert set(read(release, "keys.json")[command]) - set(surface.json_keys(command)) == set()

    def test_case_ids(self, release):
        assert set((release / "ids.txt").read_text().split()) - set(surface.ids()) == set()


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("harness", "check assert_parity"),
        ("lowlevel", "GlContext SsboRunner Tensor open_runner Buffer SharedBuffer Interpreter UsageError"),
        ("lowlevel.cl", "ClBuilder ClEnvironment ClOptions ObjectDef"),
    ],
)
def test_the_imports_that_the_manuals_show(module, names):
    found = importlib.import_module(f"liteprobe.{module}")
    assert [name for name in names.split() if not callable(getattr(found, name, None))] == []


def test_the_calls_that_the_manuals_show(tmp_path):
    model = models.add()
    path, (value, *_) = models.saved(model, tmp_path), model.inputs
    array = np.random.default_rng(0).random(value.shape, np.float32)
    report = check(path, backends=["cpu", "xnnpack"], inputs={value.name: array}, samples=5)
    assert report.ok, report
    assert [(result.backend, result.status) for result in report.results] == [
        ("cpu", "pass"),
        ("xnnpack", "pass"),
    ]
    assert assert_parity(path, "xnnpack", baseline=None, samples=5).ok
    keywords = "inputs expected mean std ranges shapes signature samples seed rtol atol golden timeout jobs"
    assert {*keywords.split(), "require_full_delegation", "resume"} <= set(
        inspect.signature(check).parameters
    )
